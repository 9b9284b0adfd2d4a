"""The nodes as arrays, with a column for each, so that one pass prices them all."""

from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from aliquot.model.host import Host
from aliquot.model.inventory import Gpu
from aliquot.model.trust import UNLABELLED
from aliquot.placement.state.ledger import NodeInfo

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

STEPS = 1000  # to a card
GAPS = STEPS + 1
NO_CARD = 0
_ANY_DOMAIN = 0
_NAME_COST = 1e-12


def steps(mib: int, gpu: Gpu) -> int:
    """Rounds down, gaps and slices alike, so a slice that fits never seems too large."""
    return mib * STEPS // gpu.usable_mib


class NodeTable:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.nodes: dict[int, NodeInfo] = {}  # by column, as last written
        self.kinds: list[Gpu] = []  # one card of each
        # A card is 1 + GAPS * its kind + its free steps: an index into a list of prices.
        self.cards = np.zeros((1, 0), np.intp)
        self.compute = np.zeros((1, 0), np.int16)
        self.has_memory_only = np.zeros((1, 0), np.bool_)
        self.is_idle = np.zeros((1, 0), np.bool_)
        self.idle = np.zeros(0, np.intp)
        self.free = np.zeros(0)  # in cards
        self.left = np.zeros((len(Host._fields), 0))
        self._domains = np.zeros((1, 0), np.intp)
        self._domain_numbers: dict[str | None, int] = {None: _ANY_DOMAIN}
        self._domains_due: dict[int, tuple[NodeInfo, list[Gpu]]] = {}  # by column
        self._has_domains = False
        self._columns: dict[str, int] = {}
        self._spare: list[int] = []
        self._stamps: dict[str, object] = {}
        self._kind_numbers: dict[object, int] = {}
        self._ties: Floats | None = None

    def column(self, node: NodeInfo) -> int | None:
        """None if the column is missing or out of date."""
        return self._columns[node.name] if self._stamps.get(node.name) is node.stamp else None

    def write(self, node: NodeInfo, left: Host) -> int:
        column = self._columns.get(node.name)
        if column is None:
            column = self._add(node.name)
        self._stamps[node.name], self.nodes[column] = node.stamp, node
        offered = [] if node.why_closed() else node.layout.offered
        if len(offered) > len(self.cards):
            self._grow(len(offered) - len(self.cards), 0)
        gpus, gaps, cards, compute, has_memory_only = [], [], [], [], []
        for gpu, kind in offered:
            load, usable_mib = node.load(gpu), gpu.usable_mib
            free_mib = load.room_mib(gpu)
            gap = free_mib * STEPS // usable_mib if free_mib > 0 else 0
            number = self._kind_numbers.get(kind)
            gpus.append(gpu)
            gaps.append(gap)
            cards.append(1 + GAPS * (self.kind(gpu) if number is None else number) + gap)
            compute.append(min(load.compute_percent, 101))
            has_memory_only.append(load.has_memory_only)
        padding = [NO_CARD] * (len(self.cards) - len(gpus))
        self.cards[:, column] = cards + padding
        self.compute[:, column] = compute + padding
        self.has_memory_only[:, column] = has_memory_only + padding
        self._domains_due[column] = node, gpus
        self._has_domains = self._has_domains or node.may_refuse_unlabelled
        self.is_idle[:, column] = [gap == STEPS for gap in gaps] + padding
        self.idle[column] = gaps.count(STEPS)
        self.free[column] = sum(gaps) / STEPS
        self.left[:, column] = left
        return column

    def drop(self, name: str) -> None:
        if name in self._columns:
            self._spare.append(self.write(NodeInfo(name), Host(-1, -1)))
            del self._columns[name], self._stamps[name]

    def is_oversized_for(self, nodes: Collection[NodeInfo]) -> bool:
        """Whether it has rows or kinds for cards that are no longer on offer."""
        kinds = set().union(*(node.layout.kinds for node in nodes))
        rows = max((len(node.layout.offered) for node in nodes), default=0)
        return len(self.cards) > max(1, rows) or not self._kind_numbers.keys() <= kinds

    def cards_of_each_kind(self) -> list[int]:
        kinds = (self.cards[self.cards != NO_CARD] - 1) // GAPS
        return list(map(int, np.bincount(kinds, minlength=len(self.kinds))))

    def among(self, names: Iterable[str]) -> Mask:
        chosen = np.zeros(len(self.names), np.bool_)
        chosen[[column for column in map(self._columns.get, names) if column is not None]] = True
        return chosen

    def closed_to(self, domain: str) -> Mask | None:
        """For each card. None while no trust domain has been named, which saves the work."""
        if domain == UNLABELLED and not self._has_domains:
            return None
        numbers = self._domain_numbers
        while self._domains_due:
            column, (node, gpus) = self._domains_due.popitem()
            kept_for = [numbers.setdefault(node.domains.get(g.uuid), len(numbers)) for g in gpus]
            self._domains[: len(gpus), column] = kept_for
        own = numbers.get(domain, _ANY_DOMAIN)
        closed: Mask = (self._domains != _ANY_DOMAIN) & (self._domains != own)
        return closed

    def has_room_for(self, need: Host) -> Mask:
        room: Mask = self.left[0] >= need.cpu_milli
        room &= self.left[1] >= need.memory_mib
        return room

    def ties(self) -> Floats:
        """Costs too small to matter, in the order of the names."""
        if self._ties is None:
            self._ties = np.argsort(np.argsort(self.names)).astype(np.float64) * _NAME_COST
        return self._ties

    def kind(self, gpu: Gpu) -> int:
        key = gpu.kind
        number = self._kind_numbers.setdefault(key, len(self.kinds))
        if number == len(self.kinds):
            self.kinds.append(gpu)
        return number

    def _add(self, name: str) -> int:
        if not self._spare:
            known, more = len(self.names), len(self.names) // 16 + 1
            self._grow(0, more)
            self.names += [""] * more
            self.left[:, known:] = -1
            self._spare += reversed(range(known, known + more))
        column = self._columns[name] = self._spare.pop()
        self.names[column] = name
        self._ties = None
        return column

    def _grow(self, cards: int, nodes: int) -> None:
        both = (0, cards), (0, nodes)
        self.cards = np.pad(self.cards, both)
        self.compute = np.pad(self.compute, both)
        self.has_memory_only = np.pad(self.has_memory_only, both)
        self._domains = np.pad(self._domains, both)
        self.is_idle = np.pad(self.is_idle, both)
        self.idle = np.pad(self.idle, (0, nodes))
        self.free = np.pad(self.free, (0, nodes))
        self.left = np.pad(self.left, ((0, 0), (0, nodes)))
