"""Keeps on each node what `model/autoscalers` has it tell an autoscaler."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from aliquot.kube.client import ApiError, Client, Object, object_path
from aliquot.kube.informer import Informer
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import NODES
from aliquot.model.autoscalers import (
    ANNOTATIONS,
    CLOUDS_GPU_LABEL,
    KARPENTER_POOL,
    READY_RESOURCE,
    RESOURCES,
    ScaledNode,
    changes_for,
    is_daemon,
)
from aliquot.model.conditions import Reason
from aliquot.model.config import Pool
from aliquot.model.keys import NVIDIA_GPU
from aliquot.model.names import NODE_LABEL
from aliquot.model.pod import LivePod
from aliquot.model.pools import STARTUP_TAINT, count_cards, pool_of
from aliquot.serving.lifetime import run_together, wait_at_most

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0
RETRY_SECONDS = 5.0
_OFFERED_BY_OTHERS = (Reason.OFFERED_BY_PLUGIN, Reason.OFFERED_BY_DRA)
_GONE, _CHANGED = 404, 409


class AutoscalerMarks:
    def __init__(self, client: Client, pools: Sequence[Pool] = ()) -> None:
        self._client = client
        keep = partial(scaled_node, pools=pools)
        self.nodes = Informer(client, NODES, keep, lambda name, _: self._recheck(name))
        self._node_of: dict[str, str] = {}  # by the UID of each pod that holds its node
        self._holders: Counter[str] = Counter()
        self._due: set[str] = set()
        self._changed = asyncio.Event()

    def see_pod(self, uid: str, pod: LivePod | None) -> None:
        if pod and _holds_its_node(pod):
            if uid not in self._node_of:
                self._node_of[uid] = pod.node
                self._holders[pod.node] += 1
                if self._holders[pod.node] == 1:
                    self._recheck(pod.node)
        elif node := self._node_of.pop(uid, None):
            self._holders[node] -= 1
            if not self._holders[node]:
                del self._holders[node]
                self._recheck(node)

    async def run(self, is_leading: Callable[[], bool]) -> None:
        await run_together(self.nodes.run(), self._keep(is_leading))

    async def mark_due_nodes(self) -> bool:
        """Whether it reached them all. Those with slices come first, since they are at risk."""
        failure = None
        for name in sorted(self._due, key=lambda name: name not in self._holders):
            self._due.discard(name)
            try:
                await self._mark(name)
            except ApiError as error:
                if error.status not in (_GONE, _CHANGED):  # The watch brings those.
                    self._due.add(name)
                    failure = f"cannot mark node {name} for autoscalers yet: {error}"
        if failure:
            log.warning("%s", failure)
        return not failure

    async def _keep(self, is_leading: Callable[[], bool]) -> None:
        while True:
            await wait_at_most(ROUND_SECONDS, self._changed)
            if is_leading() and not await self.mark_due_nodes():
                await asyncio.sleep(RETRY_SECONDS)

    async def _mark(self, name: str) -> None:
        """The startup taint goes last, or a node would seem ready that absorbs no placeholder."""
        if (node := self.nodes.items.get(name)) is None:
            return
        path, as_seen = object_path("nodes", name), {"resourceVersion": node.version}
        if any(changes := changes_for(node, name in self._holders)):
            patch = {
                "metadata": {**as_seen, "annotations": changes.annotations},
                "status": {"capacity": changes.resources, "allocatable": changes.resources},
            }
            await self._client.patch(f"{path}/status", patch)
        elif (taints := node.taints_once_started) is not None:
            await self._client.patch(path, {"metadata": as_seen, "spec": {"taints": taints}})

    def _recheck(self, name: str) -> None:
        self._due.add(name)
        self._changed.set()


def _holds_its_node(pod: LivePod) -> bool:
    """One that is being deleted does not: on a dead node it would stay for good."""
    return pod.holds_gpus and pod.is_staying and not is_daemon(pod)


def scaled_node(raw: Object, pools: Sequence[Pool] = ()) -> ScaledNode:
    node = KubeNode(raw)
    annotations, allocatable = node.annotations, node.allocatable
    capacity = raw.get("status", {}).get("capacity", {})
    resource = _resource_to_show(node, pools)
    gpus = node.gpus if resource else ()
    return ScaledNode(
        key=node.name,
        version=raw["metadata"]["resourceVersion"],
        annotations={key: annotations[key] for key in ANNOTATIONS if key in annotations},
        is_karpenters=KARPENTER_POOL in node.labels,
        resource=resource,
        cards=count_cards(gpus),
        healthy_cards=count_cards(gpu for gpu in gpus if not gpu.withheld),
        shown={key: (capacity.get(key, ""), allocatable.get(key, "")) for key in RESOURCES},
        taints_once_started=_taints_once_started(node),
    )


def _resource_to_show(node: KubeNode, pools: Sequence[Pool]) -> str:
    if node.labels.get(NODE_LABEL) != "true":
        return ""
    if pool_of(pools, node.labels):
        return "" if any(gpu.reason in _OFFERED_BY_OTHERS for gpu in node.gpus) else NVIDIA_GPU
    has_gpu_label = any(map(CLOUDS_GPU_LABEL.search, node.labels))
    return READY_RESOURCE if has_gpu_label and NVIDIA_GPU not in node.from_other_plugins else ""


def _taints_once_started(node: KubeNode) -> list[Object] | None:
    taints = node.raw.get("spec", {}).get("taints", ())
    others = [taint for taint in taints if taint["key"] != STARTUP_TAINT]
    if len(others) == len(taints) or not node.has_seats:
        return None
    return others if node.inventory and not node.inventory.withheld else None
