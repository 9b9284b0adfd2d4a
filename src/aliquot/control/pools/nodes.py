"""The nodes as an autoscaler sees them: which are a pool's, and which of those hold slices."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aliquot.kube.client import Client, Ignoring, Object, object_path
from aliquot.kube.informer import Informer
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import NODES
from aliquot.model.autoscalers import is_daemon
from aliquot.model.config import Pool
from aliquot.model.inventory import Inventory
from aliquot.model.names import SLICE_LABEL
from aliquot.model.node import Node
from aliquot.model.pod import LivePod
from aliquot.model.pools import pool_of
from aliquot.placement.pools.templates import Resident

# A node counts as taken from just before a bind until our watch shows the pod there.
CLAIM_SECONDS = 10.0
MOST_LABELLED = 50  # in one round

_IN_THE_LEDGER = Inventory(gpus=())


class SeenNode(NamedTuple):
    key: str  # the name
    node: Node  # Its capacity is what is allocatable.
    pool: Pool | None


class PoolNodes:
    def __init__(
        self,
        client: Client,
        pools: Sequence[Pool],
        on_change: Callable[[str, SeenNode | None], None],
        clock: Callable[[], float],
    ) -> None:
        self._client = client
        self._pools = pools
        self._on_change = on_change
        self._clock = clock
        self.informer = Informer(client, NODES, self._seen, self._see_node)
        self.residents: dict[str, Resident] = {}
        self._slices: dict[str, LivePod] = {}  # other than DaemonSets'
        self._counts: Counter[str] = Counter()  # of those, by node
        self._unlabelled: dict[str, LivePod] = {}
        self._claimed_until: dict[str, float] = {}  # stays while the node does

    def see_pod(self, uid: str, pod: LivePod | None) -> None:
        self.residents.pop(uid, None)
        self._unlabelled.pop(uid, None)
        if old := self._slices.pop(uid, None):
            self._counts[old.node] -= 1
            if not self._counts[old.node]:
                del self._counts[old.node]
            if old.node in self.informer.items:
                self._claimed_until[old.node] = 0
        if pod and pod.holds_gpus:
            self.residents[uid] = Resident(pod.host, is_daemon(pod))
            if not is_daemon(pod):
                self._slices[uid] = pod
                self._counts[pod.node] += 1
                if SLICE_LABEL not in dict(pod.labels):
                    self._unlabelled[uid] = pod

    def pool_of(self, name: str) -> Pool | None:
        return seen.pool if (seen := self.informer.items.get(name)) else None

    def has_slices(self, name: str) -> bool:
        return name in self._counts or self._clock() < self._claimed_until.get(name, 0)

    def is_new(self, name: str) -> bool:
        return name not in self._claimed_until

    def claim(self, name: str) -> None:
        self._claimed_until[name] = self._clock() + CLAIM_SECONDS

    async def label_slices(self) -> None:
        """A pod from an earlier release has no label, and its node would pass for an empty one."""
        due = [pod for pod in self._unlabelled.values() if self.pool_of(pod.node)]
        for pod in due[:MOST_LABELLED]:
            patch = {"metadata": {"uid": pod.key, "labels": {SLICE_LABEL: "true"}}}
            with Ignoring(400, 403, 404, 409, 422):  # The pod's next change brings another try.
                await self._client.patch(object_path("pods", pod.name, pod.namespace), patch)
            self._unlabelled.pop(pod.key, None)

    def _seen(self, raw: Object) -> SeenNode:
        node = KubeNode(raw)
        seen = Node(node.name, node.labels, node.taints, node.capacity.known, _IN_THE_LEDGER)
        return SeenNode(node.name, seen, pool_of(self._pools, node.labels))

    def _see_node(self, name: str, seen: SeenNode | None) -> None:
        if seen is None:
            self._claimed_until.pop(name, None)
        self._on_change(name, seen)
