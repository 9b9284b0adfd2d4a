"""Who has booked what. Nothing here is stored: it is rebuilt from Inventories and Assignments."""

from collections.abc import Iterable, Mapping, Set
from operator import attrgetter
from typing import Any

from aliquot.model.assignment import Assignment, Slice
from aliquot.model.inventory import Gpu, Inventory
from aliquot.placement.card_domains import card_domains, has_mps
from aliquot.placement.load import IDLE, Load, pod_load

_UNSCRUBBED = attrgetter("unscrubbed")


class NodeBooks:
    def __init__(self, name: str, inventory: Inventory | None = None) -> None:
        self.name = name
        self.inventory = inventory
        # What has been worked out from these books, until they next change.
        self.memo: dict[object, Any] = {}
        self.stamp = object()  # replaced at each change
        # None stands for an Assignment that could not be read: that pod may hold anything.
        self.pods: dict[str, Assignment | None] = {}
        self._loads: dict[str, Load] = {}
        self._limited: set[str] = set()
        self._schedule_only: set[str] = set()
        self._in_named_domains: set[str] = set()
        self._domains: Mapping[str, str] | None = None

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.inventory.gpus if self.inventory else ()

    def load(self, gpu: Gpu) -> Load:
        return self._loads.get(gpu.uuid, IDLE)

    def free_mib(self, gpu: Gpu) -> int:
        return max(0, gpu.usable_mib - gpu.unsold_mib - self.load(gpu).memory_mib)

    def opponents_of(self, piece: Slice) -> Set[str]:
        """The pods here with which this slice may not share a node."""
        if piece.schedule_only:
            return self._limited
        return self._schedule_only if piece.needs_limiter else frozenset()

    @property
    def domains(self) -> Mapping[str, str]:
        """By UUID, the one trust domain that may use a card. Any may use those not listed."""
        if self._domains is None:
            self._domains = card_domains(self.gpus, self._assignments)
        return self._domains

    @property
    def may_refuse_unlabelled(self) -> bool:
        """Far cheaper than `domains`, which a cluster without labels never needs."""
        return bool(self._in_named_domains) or any(map(_UNSCRUBBED, self.gpus))

    def is_open(self, gpu: Gpu, domain: str) -> bool:
        return self.domains.get(gpu.uuid, domain) == domain

    def strangers(self, gpus: Iterable[Gpu], domain: str) -> tuple[str, ...]:
        """The pods that keep a trust domain off these cards."""
        uuids = {gpu.uuid for gpu in (self.gpus if self.has_mps else gpus)}
        return tuple(
            pod
            for pod, assignment in self.pods.items()
            if assignment and assignment.trust_domain != domain and assignment.uuids & uuids
        )

    @property
    def has_mps(self) -> bool:
        return has_mps(self.gpus, self._assignments)

    def holders_of_whole(self, gpus: Iterable[Gpu]) -> tuple[str, ...]:
        uuids = {gpu.uuid for gpu in gpus}
        return tuple(
            pod
            for pod, assignment in self.pods.items()
            if assignment and any(s.whole and s.uuid in uuids for s in assignment.slices)
        )

    def why_closed(self) -> str | None:
        if self.inventory is None:
            return "no aliquot agent has reported GPUs there"
        if any(assignment is None for assignment in self.pods.values()):
            return "a pod there has an Assignment that this release cannot read"
        return self.inventory.withheld

    def book(self, pod: str, assignment: Assignment | None) -> None:
        self.release(pod)
        self.note_change()
        self.pods[pod] = assignment
        self._add(assignment)
        slices = assignment.slices if assignment else ()
        if any(piece.needs_limiter for piece in slices):
            self._limited.add(pod)
        if any(piece.schedule_only for piece in slices):
            self._schedule_only.add(pod)
        if assignment and assignment.trust_domain:
            self._in_named_domains.add(pod)

    def release(self, pod: str) -> None:
        if pod in self.pods:
            self.note_change()
            del self.pods[pod]
            self._limited.discard(pod)
            self._schedule_only.discard(pod)
            self._in_named_domains.discard(pod)
            self._loads = {}
            for assignment in self.pods.values():
                self._add(assignment)

    def note_change(self) -> None:
        self.memo.clear()
        self.stamp = object()
        self._domains = None

    def _add(self, assignment: Assignment | None) -> None:
        for uuid, load in pod_load(assignment.slices if assignment else ()).items():
            self._loads[uuid] = self._loads.get(uuid, IDLE).beside(load)

    @property
    def _assignments(self) -> list[Assignment]:
        return list(filter(None, self.pods.values()))


class Ledger:
    """Pods and nodes may be heard of in any order, and more than once."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeBooks] = {}
        self.changed: set[str] = set()  # nodes, until the reader clears it
        self._node_of: dict[str, str] = {}
        self._kinds: list[Gpu] | None = None

    def kinds(self) -> list[Gpu]:
        """One card of each kind."""
        if self._kinds is None:
            cards = (gpu for node in self.nodes.values() for gpu in node.gpus)
            self._kinds = list({gpu.kind: gpu for gpu in cards}.values())
        return self._kinds

    def node(self, name: str) -> NodeBooks:
        return self.nodes.get(name) or NodeBooks(name)

    def node_of(self, pod: str) -> str:
        return self._node_of[pod]

    def set_inventory(self, node: str, inventory: Inventory | None) -> None:
        self.nodes[node] = self.node(node)
        kinds = {gpu.kind for gpu in self.nodes[node].gpus}
        self.nodes[node].inventory = inventory
        if kinds != {gpu.kind for gpu in self.nodes[node].gpus}:
            self._kinds = None
        self.nodes[node].note_change()
        self.changed.add(node)
        self._drop_if_empty(node)

    def book(self, pod: str, node: str, assignment: Assignment | None) -> None:
        self.release(pod)
        self.nodes[node] = self.node(node)
        self.nodes[node].book(pod, assignment)
        self._node_of[pod] = node
        self.changed.add(node)

    def release(self, pod: str) -> bool:
        """Whether the pod had a booking."""
        node = self._node_of.pop(pod, None)
        if node is not None:
            self.nodes[node].release(pod)
            self.changed.add(node)
            self._drop_if_empty(node)
        return node is not None

    def _drop_if_empty(self, node: str) -> None:
        if self.nodes[node].inventory is None and not self.nodes[node].pods:
            del self.nodes[node]
