"""A node's cards during a search, and the ways in which one container can have some of them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from aliquot.model.assignment import Slice
from aliquot.model.grant import MAX_GPUS
from aliquot.model.inventory import Gpu
from aliquot.model.keys import SHARED_SUFFIX
from aliquot.model.request import Ask
from aliquot.placement.filter.profile import Wanted
from aliquot.placement.state.load import Load


def all_park(pieces: Iterable[Slice | None]) -> bool:
    return all(piece.park_after_seconds for piece in pieces if piece)


Held = tuple[tuple[Wanted, Slice, int], ...]  # containers, each with so many MIG instances


class Card:
    """What is left of it beside the other pods, and beside this pod's containers so far."""

    __slots__ = ("_marks", "family", "gpu", "held", "load", "mib", "peak_mib", "percent", "pieces")

    def __init__(self, gpu: Gpu, load: Load, pieces: list[Slice | None]) -> None:
        self.gpu = gpu
        self.load = load
        self.pieces = pieces
        self.family = 0  # the same for cards that differ in nothing but what is left
        self.mib = load.room_mib(gpu, gpu.oversell > 1 and all_park(pieces))
        self.percent = 100 - load.compute_percent
        self.peak_mib = 0
        self.held: Held = ()
        # By starting position: what is left once that sidecar runs.
        self._marks = [(-1, self.mib, self.percent)]

    @property
    def state(self) -> tuple[int, int, int]:
        """Cards that are alike in this are as good as each other for the containers to come."""
        return self.family, self.mib, self.percent

    def left_for(self, wanted: Wanted) -> tuple[int, int]:
        if wanted.container.role != "init":
            return self.mib, self.percent
        return self._marks[bisect_left(self._marks, (wanted.position,)) - 1][1:]

    def replicas_for(self, wanted: Wanted, piece: Slice) -> int:
        """How many times it has room for the slice."""
        mib, percent = self.left_for(wanted)
        most = min(
            self.gpu.offer.replicas if wanted.container.ask.offer else 1, mib // piece.memory_mib
        )
        if piece.compute_percent:
            return min(most, percent // piece.compute_percent)
        return most if percent >= 0 else 0

    def give(self, wanted: Wanted, piece: Slice, replicas: int) -> None:
        mib, percent = piece.memory_mib, piece.compute_percent or 0
        own_mib = self._marks[0][1] - self.left_for(wanted)[0]
        self.peak_mib = max(self.peak_mib, own_mib + mib)
        if wanted.container.role != "init":
            self.mib -= mib
            self.percent -= percent

    def loss_by(self, wanted: Wanted) -> int:
        """Of large MIG instances that could no longer be made."""
        return 0

    def slices_of(self, wanted: Wanted, piece: Slice) -> list[Slice]:
        """Once all containers have their cards."""
        return [piece]

    def mark_sidecars(self, sidecars: Iterable[tuple[int, int, int]]) -> None:
        """Each is a starting position, with memory and compute."""
        del self._marks[1:]
        for position, mib, percent in sorted(sidecars):
            _, mib_left, percent_left = self._marks[-1]
            self._marks.append((position, mib_left - mib, percent_left - percent))


Pick = tuple[tuple[Card, int], ...]  # cards, with the number of replicas on each


def picks(ask: Ask, cards: list[Card], room: Mapping[Card, int]) -> Iterable[Pick]:
    """Replicas under the plain name go to distinct cards where they can, as the manifest may have
    been written for whole ones. Those that are called shared stay together, as do MIG instances."""
    count = ask.gpus
    apart = _distinct_sets(cards, count) if count <= MAX_GPUS else ()
    if count == 1 or not has_replicas(ask, cards) or sum(room[card] for card in cards) < count:
        return apart
    together = [((card, count),) for card in cards if room[card] >= count]
    is_shared = ask.offer.endswith(SHARED_SUFFIX) or any(card.gpu.on_demand for card in cards)
    spread = (_filling if is_shared else _dealing)(cards, room, count)
    mixed = [spread] * (len(spread) <= MAX_GPUS)
    return chain(together, mixed, apart) if is_shared else chain(apart, mixed, together)


def has_replicas(ask: Ask, cards: list[Card]) -> bool:
    return bool(ask.offer) and any(c.gpu.offer.replicas > 1 or c.gpu.on_demand for c in cards)


def _distinct_sets(cards: list[Card], count: int) -> Iterator[Pick]:
    """As `combinations`, without those that only exchange alike cards."""
    while len(cards) >= count:
        first, *cards = cards
        for others in _distinct_sets(cards, count - 1) if count > 1 else [()]:
            yield (first, 1), *others
        state = first.state
        cards = [card for card in cards if card.state != state]


def _filling(cards: list[Card], room: Mapping[Card, int], count: int) -> Pick:
    given = []
    for card in cards:
        if count:
            given.append((card, min(count, room[card])))
            count -= given[-1][1]
    return tuple(given)


def _dealing(cards: list[Card], room: Mapping[Card, int], count: int) -> Pick:
    """One replica to each card in turn. Rounds that leave no card full are dealt at once."""
    given = dict.fromkeys(cards[:count], 0)
    while count:
        cards = [card for card in given if given[card] < room[card]][:count]
        rounds = min(count // len(cards), *(room[card] - given[card] for card in cards))
        for card in cards:
            given[card] += rounds
        count -= rounds * len(cards)
    return tuple(given.items())
