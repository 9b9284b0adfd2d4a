"""Pods, nodes and events, with what reports need of them beyond what the servers keep."""

from typing import NamedTuple

from aliquot.kube.client import Object
from aliquot.kube.metadata import conditions_of
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import LiveNode, live_node, live_pod
from aliquot.kube.snapshot import maker_of
from aliquot.model.endpoint import Endpoint
from aliquot.model.pod import LivePod
from aliquot.model.podspec import field_at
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


class SeenEvent(NamedTuple):
    time: str
    kind: str  # This, the name and the UID are of what it is about.
    name: str
    uid: str
    is_warning: bool
    reason: str
    message: str
    key: str = ""
    namespace: str = ""


def seen_pod(raw: Object) -> SeenPod:
    live, (kind, name) = live_pod(raw), maker_of(raw)
    workload = "" if kind == "Pod" else f"{kind.lower()}/{name}"[:_LONGEST_WORKLOAD]
    said = conditions_of(raw, "False").get("PodScheduled", {}).get("message", "")
    return SeenPod(live.key, live, workload, from_the_scheduler(said)[:_LONGEST_REASON])


def seen_node(raw: Object) -> SeenNode:
    live = live_node(raw)
    return SeenNode(live.key, live, KubeNode(raw).endpoint)


def seen_event(raw: Object) -> SeenEvent:
    about, metadata = raw["involvedObject"], raw["metadata"]
    repeated_at = field_at(raw, ("series", "lastObservedTime")) or raw.get("lastTimestamp")
    return SeenEvent(
        time=repeated_at or raw.get("eventTime") or metadata["creationTimestamp"],
        kind=about.get("kind", ""),
        name=about.get("name", ""),
        uid=about.get("uid", ""),
        is_warning=raw.get("type") == "Warning",
        reason=raw.get("reason", ""),
        message=raw.get("message", ""),
        key=metadata["uid"],
        namespace=metadata["namespace"],
    )
