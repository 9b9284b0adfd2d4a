"""Pods and nodes, with what reports need of them beyond what the servers keep."""

from typing import NamedTuple

from aliquot.kube.client import Object
from aliquot.kube.metadata import conditions_of
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import LiveNode, live_node, live_pod
from aliquot.kube.snapshot import maker_of
from aliquot.model.endpoint import Endpoint
from aliquot.model.pod import LivePod
from aliquot.model.waiting import from_the_scheduler

_LONGEST_WORKLOAD = 320  # A pod's author may write anything as its owner.
_LONGEST_REASON = 2000


class SeenPod(NamedTuple):
    key: str  # the UID
    live: LivePod
    workload: str = ""  # as kubectl names it, such as deployment/web
    waits_because: str = ""  # in the scheduler's words, with the codes of `model.waiting`


class SeenNode(NamedTuple):
    key: str  # the name
    live: LiveNode
    endpoint: Endpoint | None = None


def seen_pod(raw: Object) -> SeenPod:
    live, (kind, name) = live_pod(raw), maker_of(raw)
    workload = "" if kind == "Pod" else f"{kind.lower()}/{name}"[:_LONGEST_WORKLOAD]
    said = conditions_of(raw, "False").get("PodScheduled", {}).get("message", "")
    return SeenPod(live.key, live, workload, from_the_scheduler(said)[:_LONGEST_REASON])


def seen_node(raw: Object) -> SeenNode:
    live = live_node(raw)
    return SeenNode(live.key, live, KubeNode(raw).endpoint)
