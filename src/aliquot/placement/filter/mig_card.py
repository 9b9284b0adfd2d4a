"""During a search, a card on which MIG instances are made.

The pod's instances are arranged anew whenever it gains one, so their order does not matter.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec import structs

from aliquot.model.assignment import Slice
from aliquot.model.on_demand import MOST_SLOTS
from aliquot.placement.filter.cards import Card, Held
from aliquot.placement.filter.profile import Wanted
from aliquot.placement.score.instances import Arrangement, arrange, loss, tally_in


class MigCard(Card):
    __slots__ = ()

    @property
    def state(self) -> tuple[int, int, int]:
        return self.family, self.mib, hash(_profiles(self.held))

    def replicas_for(self, wanted: Wanted, piece: Slice) -> int:
        ask, count = wanted.container.ask, 0
        most = min(ask.gpus, MOST_SLOTS) if ask.offer else 1
        while count < most and self._arranged((*self.held, (wanted, piece, count + 1))):
            count += 1
        return count

    def give(self, wanted: Wanted, piece: Slice, replicas: int) -> None:
        self.held = (*self.held, (wanted, piece, replicas))
        self.peak_mib += replicas * piece.memory_mib
        self.mib -= replicas * piece.memory_mib * (wanted.container.role != "init")

    def loss_by(self, wanted: Wanted) -> int:
        piece = self.pieces[wanted.variety]
        assert self.gpu.on_demand and piece
        before, after = (
            tally_in(self._arranged(held) or ())
            for held in (self.held, (*self.held, (wanted, piece, 1)))
        )
        return loss(self.gpu.on_demand, self.load.taken_slots(self.gpu) + before, after - before)

    def slices_of(self, wanted: Wanted, piece: Slice) -> list[Slice]:
        assert piece.place
        places = [p for p in self._arranged(self.held) or () if p.profile == piece.place.profile]
        own = next(numbers for each, _, numbers in _numbered(self.held) if each == wanted)
        return [structs.replace(piece, place=places[number]) for number in own]

    def _arranged(self, held: Held) -> Arrangement | None:
        assert self.gpu.on_demand
        return arrange(self.gpu.on_demand, self.load.taken_slots(self.gpu), _profiles(held))


def _numbered(held: Held) -> Iterator[tuple[Wanted, str, range]]:
    """Which instances of its profile each container gets. An init container passes its on."""
    running: Counter[str] = Counter()
    for wanted, piece, count in sorted(held, key=lambda each: each[0].position):
        assert piece.place
        profile = piece.place.profile
        yield wanted, profile, range(running[profile], running[profile] + count)
        running[profile] += count * (wanted.container.role != "init")


def _profiles(held: Held) -> tuple[str, ...]:
    """Of all the instances that the pod needs here."""
    counts: Counter[str] = Counter()
    for _, profile, numbers in _numbered(held):
        counts[profile] = max(counts[profile], numbers.stop)
    return tuple(sorted(counts.elements(), reverse=True))
