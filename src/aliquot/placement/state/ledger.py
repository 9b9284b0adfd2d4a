"""Who has booked what. Nothing here is stored: it is rebuilt from Inventories and Assignments."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set
from copy import copy
from operator import attrgetter

import msgspec

from aliquot.model.affinity import NEVER
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.inventory import Gpu, Inventory
from aliquot.placement.state.card_domains import card_domains
from aliquot.placement.state.layout import Kind, Layout
from aliquot.placement.state.load import IDLE, Load, pod_load

_UNSCRUBBED = attrgetter("unscrubbed")
_NO_INVENTORY = Layout(None)


class Signature(msgspec.Struct, frozen=True, cache_hash=True):
    """All that decides whether a Request fits a node, and how well. It has no name or UUID."""

    layout: bytes
    loads: tuple[Load, ...]
    domains: tuple[str | None, ...]
    pods: tuple[int, ...]  # how many there are of each sort that matters
    aversion: tuple[float, ...]


class NodeInfo:
    def __init__(self, name: str, inventory: Inventory | None = None) -> None:
        self.name = name
        self.layout = Layout(inventory) if inventory else _NO_INVENTORY
        self.stamp = object()  # replaced at each change
        # None stands for an Assignment that could not be read: that pod may hold anything.
        self.pods: dict[str, Assignment | None] = {}
        # Only as one pod sees the node: how much it avoids each card, and which pods bar any.
        self.aversion: Mapping[str, float] = {}
        self.anti_affine: tuple[str, ...] = ()
        self._loads: dict[str, Load] = {}
        self._unreadable: set[str] = set()
        self._limited: set[str] = set()
        self._schedule_only: set[str] = set()
        self._under_mps: set[str] = set()
        self._in_named_domains: set[str] = set()
        self._spans: dict[str, int] = {}  # how many cards a pod is on, if on several
        self._domains: Mapping[str, str] | None = None
        self._signature: Signature | None = None
        self._all_free_mib: int | None = None

    @classmethod
    def holding(cls, layout: Layout, assignments: Iterable[Assignment]) -> "NodeInfo":
        """For a question about cards, in which no node or pod needs a name."""
        node = cls("")
        node.layout = layout
        for number, assignment in enumerate(assignments):
            node.book(str(number), assignment)
        return node

    @property
    def inventory(self) -> Inventory | None:
        return self.layout.inventory

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.layout.gpus

    @property
    def signature(self) -> Signature:
        if self._signature is None:
            # While all pods are unlabelled, the loads show which cards are theirs.
            named = self.gpus if self.may_refuse_unlabelled else ()
            sorts = self._unreadable, self._limited, self._schedule_only, self._under_mps
            self._signature = Signature(
                self.layout.digest,
                tuple(map(self.load, self.gpus)),
                tuple(self.domains.get(gpu.uuid) for gpu in named),
                (len(self.pods), *map(len, sorts)),
                tuple(map(self.aversion_to, self.gpus)) if self.aversion else (),
            )
        return self._signature

    def without(self, gone: Collection[str]) -> "NodeInfo":
        """The node as it would be. Only for reading: if nobody goes, it is this very one."""
        staying = [(key, given) for key, given in self.pods.items() if key not in gone]
        if len(staying) == len(self.pods):
            return self
        after = NodeInfo(self.name)
        after.layout = self.layout
        for key, given in staying:
            after.book(key, given)
        return after

    def avoiding(self, weights: Mapping[str, float]) -> "NodeInfo":
        """As a pod sees it that avoids these pods. Only for reading, and only for that pod."""
        if not self.aversion and self.pods.keys().isdisjoint(weights.keys()):
            return self
        indexes = {gpu.uuid: gpu.index for gpu in self.gpus}  # MIG instances have their card's.
        here = sorted(self.pods.keys() & weights.keys())
        by_card: dict[int | None, float] = {}
        for key in here:
            given = self.pods[key]
            for index in set(map(indexes.get, given.uuids if given else ())):
                by_card[index] = by_card.get(index, 0) + weights[key]
        view = self._with({uuid: by_card[n] for uuid, n in indexes.items() if n in by_card})
        view.anti_affine = tuple(key for key in here if weights[key] == NEVER)
        return view

    def only(self, uuids: Collection[str]) -> "NodeInfo":
        """With its other cards barred."""
        barred = {gpu.uuid: NEVER for gpu in self.gpus if gpu.uuid not in uuids}
        return self._with({**self.aversion, **barred})

    def _with(self, aversion: Mapping[str, float]) -> "NodeInfo":
        view = copy(self)
        view.aversion, view._signature = aversion, None
        return view

    def aversion_to(self, gpu: Gpu) -> float:
        return self.aversion.get(gpu.uuid, 0)

    def is_barred(self, gpu: Gpu) -> bool:
        return self.aversion.get(gpu.uuid) == NEVER

    def anti_affine_on(self, gpus: Iterable[Gpu]) -> tuple[str, ...]:
        """The pods that bar these cards."""
        cards = {gpu.index for gpu in gpus}
        uuids = {gpu.uuid for gpu in self.gpus if gpu.index in cards}
        return tuple(
            key for key in self.anti_affine if (its := self.pods[key]) and its.uuids & uuids
        )

    def load(self, gpu: Gpu) -> Load:
        return self._loads.get(gpu.uuid, IDLE)

    def free_mib(self, gpu: Gpu, parks: bool = False) -> int:
        return max(0, self.load(gpu).room_mib(gpu, parks))

    @property
    def all_free_mib(self) -> int:
        if self._all_free_mib is None:
            self._all_free_mib = sum(self.free_mib(gpu) for gpu, _ in self.layout.offered)
        return self._all_free_mib

    def opponents_of(self, piece: Slice) -> Set[str]:
        """The pods here with which this slice may not share a node."""
        if piece.schedule_only:
            return self._limited
        return self._schedule_only if piece.needs_limiter else frozenset()

    @property
    def domains(self) -> Mapping[str, str]:
        """By UUID, the one trust domain that may use a card. Any may use those not listed."""
        if self._domains is None:
            self._domains = card_domains(self.gpus, filter(None, self.pods.values()), self.has_mps)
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
            if assignment and assignment.trust_domain != domain
            if any(piece.uuid in uuids and not piece.place for piece in assignment.slices)
        )

    @property
    def has_mps(self) -> bool:
        return bool(self._under_mps) or self.layout.offers_mps

    @property
    def widest_reach(self) -> int:
        """At most on how many cards the pods of any one card are."""
        alone, together = 1, 1
        for pod, cards in self._spans.items():
            if (given := self.pods[pod]) and all(s.whole and not s.place for s in given.slices):
                alone = max(alone, cards)
            else:
                together += cards - 1
        return max(alone, together)

    def holders_of_whole(self, gpus: Iterable[Gpu]) -> tuple[str, ...]:
        uuids = {gpu.uuid for gpu in gpus}
        return tuple(
            pod
            for pod, assignment in self.pods.items()
            if assignment and any(s.whole and s.uuid in uuids for s in assignment.slices)
        )

    def why_closed(self) -> str | None:
        if self.inventory and self._unreadable:
            return "a pod there has an Assignment that this release cannot read"
        return self.layout.why_closed

    def book(self, pod: str, assignment: Assignment | None) -> None:
        self.release(pod)
        self.note_change()
        self.pods[pod] = assignment
        self._count(assignment, 1)
        if assignment is None:
            self._unreadable.add(pod)
        slices = assignment.slices if assignment else ()
        if any(piece.needs_limiter for piece in slices):
            self._limited.add(pod)
        if any(piece.schedule_only for piece in slices):
            self._schedule_only.add(pod)
        if any(piece.mps for piece in slices):
            self._under_mps.add(pod)
        if assignment and len(assignment.uuids) > 1:
            self._spans[pod] = len(assignment.uuids)
        if assignment and assignment.trust_domain:
            self._in_named_domains.add(pod)

    def release(self, pod: str) -> None:
        if pod not in self.pods:
            return
        self.note_change()
        self._count(self.pods.pop(pod), -1)
        self._unreadable.discard(pod)
        self._limited.discard(pod)
        self._schedule_only.discard(pod)
        self._under_mps.discard(pod)
        self._in_named_domains.discard(pod)
        self._spans.pop(pod, None)

    def note_change(self) -> None:
        self.stamp = object()
        self._domains = self._signature = self._all_free_mib = None

    def _count(self, assignment: Assignment | None, times: int) -> None:
        for uuid, load in pod_load(assignment.slices if assignment else ()).items():
            self._loads[uuid] = self._loads.get(uuid, IDLE).beside(load, times)
            if times < 0 and load.largest_mib:
                others = (pod_load(given.slices) for given in self.pods.values() if given)
                largest_mib = max((each.get(uuid, IDLE).largest_mib for each in others), default=0)
                self._loads[uuid] = self._loads[uuid]._replace(largest_mib=largest_mib)
            if self._loads[uuid] == IDLE:
                del self._loads[uuid]


class Ledger:
    """Pods and nodes may be heard of in any order, and more than once."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.changed: set[str] = set()  # nodes, until the reader clears it
        self._node_of: dict[str, str] = {}
        self.kinds: dict[Kind, Gpu] = {}  # one card of each
        self.losses = 0  # counts the Inventories that have shrunk, changed their kinds or gone
        self._nodes_with: Counter[Kind] = Counter()

    def node(self, name: str) -> NodeInfo:
        return self.nodes.get(name) or NodeInfo(name)

    def node_of(self, pod: str) -> str:
        """Empty if the pod has no booking."""
        return self._node_of.get(pod, "")

    def set_inventory(self, node: str, inventory: Inventory | None) -> None:
        node_info = self.nodes[node] = self.node(node)
        old, node_info.layout = node_info.layout, Layout(inventory)
        self._count_kinds(old.samples, node_info.layout.samples)
        self.losses += len(node_info.layout.offered) < len(old.offered) or not (
            old.kinds <= node_info.layout.kinds
        )
        node_info.note_change()
        self.changed.add(node)
        self._drop_if_empty(node)

    def _count_kinds(self, old: Mapping[Kind, Gpu], new: Mapping[Kind, Gpu]) -> None:
        self._nodes_with.update(new.keys())
        self._nodes_with.subtract(old.keys())
        self.kinds.update(new)
        for kind in old:
            if not self._nodes_with[kind]:
                del self._nodes_with[kind], self.kinds[kind]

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
