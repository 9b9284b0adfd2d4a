"""A card in MIG mode on which instances are made as pods need them.

An instance takes a run of the card's memory slots, and each profile may start only at some. A
*tally* counts the takers of every slot in one number, so that bookings can simply be added up.
"""

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, field

from aliquot.model.codec import Value
from aliquot.model.keys import MIG_PREFIX
from aliquot.model.mig import Shape
from aliquot.model.quantity import LARGEST_SLICE_MIB

MOST_SLOTS = 16
_BITS = 16  # of a tally, for each slot

_Slots = Annotated[
    tuple[Annotated[int, Meta(ge=0, lt=MOST_SLOTS)], ...], Meta(max_length=MOST_SLOTS)
]
_Size = Annotated[int, Meta(ge=1, le=MOST_SLOTS)]
_Mib = Annotated[int, Meta(ge=1, le=LARGEST_SLICE_MIB)]


def tally_of(slots: Iterable[int]) -> int:
    return sum(1 << _BITS * slot for slot in slots)


def overlap(tally: int, single: int) -> bool:
    """`single` counts no slot twice."""
    return bool(tally & single * ((1 << _BITS) - 1))


class MigPlace(Value, frozen=True, kw_only=True, order=True):
    profile: str
    start: Annotated[int, Meta(ge=0, lt=MOST_SLOTS)]
    size: _Size

    @property
    def slots(self) -> range:
        return range(self.start, self.start + self.size)

    @property
    def tally(self) -> int:
        return tally_of(self.slots)

    def __str__(self) -> str:
        return f"{self.profile} at slot {self.start}"


class MigProfile(Value, frozen=True, kw_only=True):
    name: str
    memory_mib: _Mib = field(name="memoryMiB")
    size: _Size
    starts: Annotated[_Slots, Meta(min_length=1)]

    @property
    def resource(self) -> str:
        return MIG_PREFIX + self.name

    @property
    def compute_slices(self) -> int:
        return int(match[1]) if (match := re.match("([0-9])g", self.name)) else 1

    def free_places(self, tally: int) -> list[MigPlace]:
        """NVML's places for one profile do not overlap, so there is room in all at once."""
        places = (MigPlace(profile=self.name, start=at, size=self.size) for at in self.starts)
        return [place for place in places if not overlap(tally, place.tally)]


class OnDemand(Value, frozen=True, kw_only=True, cache_hash=True):
    # The smallest first.
    profiles: Annotated[tuple[MigProfile, ...], Meta(min_length=1, max_length=32)]
    card_mib: _Mib = field(name="cardMiB")
    foreign: _Slots = ()  # of instances that somebody else has made
    stuck: _Slots = ()  # of ours that could not be destroyed

    @classmethod
    def of(
        cls,
        shapes: Iterable[Shape],
        card_mib: int,
        foreign: Iterable[int] = (),
        stuck: Iterable[int] = (),
    ) -> "OnDemand":
        ordered = sorted(shapes, key=lambda shape: (shape.memory_mib, shape.compute_slices))
        profiles = (
            MigProfile(name=s.name, memory_mib=s.memory_mib, size=s.size, starts=s.starts)
            for s in ordered
        )
        slots = {"foreign": tuple(sorted(foreign)), "stuck": tuple(sorted(stuck))}
        return cls(profiles=tuple(profiles), card_mib=card_mib, **slots)

    @property
    def tally(self) -> int:
        """Of the slots that no pod has booked, and none can have."""
        return tally_of({*self.foreign, *self.stuck})

    @property
    def possible(self) -> list[MigProfile]:
        """Those that the foreign instances leave a place for."""
        return [each for each in self.profiles if self.most_of(each)]

    @property
    def stuck_mib(self) -> int:
        """They count as booked."""
        whole = self.profiles[-1]
        return whole.memory_mib * len(self.stuck) // whole.size

    def most_of(self, profile: MigProfile) -> int:
        return len(profile.free_places(tally_of(self.foreign)))

    @property
    def memory_mib(self) -> int:
        """No set of instances has more."""
        foreign = tally_of(self.foreign)
        places = (place for each in self.profiles for place in each.free_places(foreign))
        slots = len({slot for place in places for slot in place.slots})
        return max((-(-p.memory_mib * slots // p.size) for p in self.possible), default=0)
