"""Keeps on each node what `model/autoscalers` has it tell an autoscaler."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable

from aliquot.kube.client import ApiError, Client, Object, object_path
from aliquot.kube.informer import Informer
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import NODES
from aliquot.model.autoscalers import (
    ANNOTATIONS,
    CLOUDS_GPU_LABEL,
    KARPENTER_POOL,
    READY_RESOURCE,
    ScaledNode,
    changes_for,
)
from aliquot.model.keys import NVIDIA_GPU
from aliquot.model.names import NODE_LABEL
from aliquot.model.pod import LivePod
from aliquot.serving.lifetime import run_together, wait_at_most

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0
RETRY_SECONDS = 5.0
_DAEMON_SETS_LABEL = "pod-template-generation"  # Only that controller sets it.
_GONE, _CHANGED = 404, 409


class AutoscalerMarks:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.nodes = Informer(client, NODES, scaled_node, lambda name, _: self._recheck(name))
        self._node_of: dict[str, str] = {}  # by the UID of each pod that holds its node
        self._holders: Counter[str] = Counter()
        self._due: set[str] = set()
        self._changed = asyncio.Event()

    def see_pod(self, uid: str, pod: LivePod | None) -> None:
        if pod and _holds_its_node(pod):
            if uid not in self._node_of:
                self._node_of[uid] = pod.node
                self._holders[pod.node] += 1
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
        node = self.nodes.items.get(name)
        if node is None or not any(changes := changes_for(node, name in self._holders)):
            return
        patch = {
            "metadata": {"resourceVersion": node.version, "annotations": changes.annotations},
            "status": {"capacity": changes.resources, "allocatable": changes.resources},
        }
        await self._client.patch(f"{object_path('nodes', name)}/status", patch)

    def _recheck(self, name: str) -> None:
        self._due.add(name)
        self._changed.set()


def _holds_its_node(pod: LivePod) -> bool:
    """One that is being deleted does not: on a dead node it would stay for good."""
    is_daemon = any(key == _DAEMON_SETS_LABEL for key, _ in pod.labels)
    return pod.holds_gpus and pod.is_staying and not is_daemon


def scaled_node(raw: Object) -> ScaledNode:
    node = KubeNode(raw)
    labels, annotations, allocatable = node.labels, node.annotations, node.allocatable
    capacity = raw.get("status", {}).get("capacity", {})
    has_gpu_label = any(map(CLOUDS_GPU_LABEL.search, labels))
    seems_unready = has_gpu_label and allocatable.get(NVIDIA_GPU, "0") == "0"
    gpus = node.gpus if labels.get(NODE_LABEL) == "true" and seems_unready else ()
    return ScaledNode(
        key=node.name,
        version=raw["metadata"]["resourceVersion"],
        annotations={key: annotations[key] for key in ANNOTATIONS if key in annotations},
        is_karpenters=KARPENTER_POOL in labels,
        cards_to_show=len({gpu.index for gpu in gpus}),
        shown=(capacity.get(READY_RESOURCE, ""), allocatable.get(READY_RESOURCE, "")),
    )
