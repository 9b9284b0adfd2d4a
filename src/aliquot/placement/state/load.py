"""How much of each card a pod takes."""

from collections.abc import Iterable
from typing import NamedTuple

from aliquot.model.assignment import Slice
from aliquot.model.inventory import Gpu
from aliquot.model.on_demand import overlap


class Load(NamedTuple):
    memory_mib: int = 0
    compute_percent: int = 0
    memory_only: int = 0  # how many slices are without a compute share
    parkable_mib: int = 0  # of `memory_mib`
    largest_mib: int = 0  # of the pods that can be parked
    slots: int = 0  # the tally of the MIG instances that are made for them

    @property
    def has_memory_only(self) -> bool:
        return self.memory_only > 0

    @property
    def has_compute_share(self) -> bool:
        return self.compute_percent > 0

    def beside(self, other: "Load", times: int = 1) -> "Load":
        """Taking one away leaves `largest_mib` as it was."""
        return Load(
            self.memory_mib + times * other.memory_mib,
            self.compute_percent + times * other.compute_percent,
            self.memory_only + times * other.memory_only,
            self.parkable_mib + times * other.parkable_mib,
            max(self.largest_mib, other.largest_mib),
            self.slots + times * other.slots,
        )

    def room_mib(self, gpu: Gpu, parks: bool = False) -> int:
        """For one more pod; below 0 on a card that is overbooked.

        Those that never park must fit beside the largest that may, and all within the oversell.
        """
        free_mib = gpu.usable_mib - gpu.unsold_mib - self.memory_mib
        if gpu.oversell == 1:
            return free_mib
        beside_fixed_mib = free_mib + self.parkable_mib
        if not parks or self.largest_mib > beside_fixed_mib:
            beside_fixed_mib -= self.largest_mib
        return min(beside_fixed_mib, free_mib + int((gpu.oversell - 1) * gpu.usable_mib))

    def fits(self, gpu: Gpu) -> bool:
        return self.room_mib(gpu) >= 0 and self.compute_percent <= 100

    def taken_slots(self, gpu: Gpu) -> int:
        return self.slots + (gpu.on_demand.tally if gpu.on_demand else 0)

    def clashes(self, pod: "Load", gpu: Gpu) -> bool:
        """Whether a slot of that pod's instances is taken."""
        return bool(pod.slots) and overlap(self.taken_slots(gpu), pod.slots)


IDLE = Load()


def load_of(piece: Slice) -> Load:
    if piece.place:
        return Load(piece.memory_mib, memory_only=1, slots=piece.place.tally)
    return Load(piece.memory_mib, piece.compute_percent or 0, int(not piece.compute_percent))


def pod_load(slices: Iterable[Slice]) -> dict[str, Load]:
    """The peak on each card, by UUID, of slices given in starting order.

    A pod's slices on one card may be needed together, so they count as one that can be parked.
    """
    fixed: set[str] = set()
    running: dict[str, Load] = {}
    peak: dict[str, Load] = {}
    for piece in slices:
        now = load_of(piece)
        if piece.place:  # An instance lasts as long as its pod, whose containers may take turns.
            earlier = peak.get(piece.uuid, IDLE)
            peak[piece.uuid] = earlier if overlap(earlier.slots, now.slots) else earlier.beside(now)
        elif piece.uuid in peak:
            now = running.get(piece.uuid, IDLE).beside(now)
            peak[piece.uuid] = Load(*map(max, peak[piece.uuid], now))
        else:
            peak[piece.uuid] = now
        if piece.role != "init":
            running[piece.uuid] = now
        if not piece.park_after_seconds:
            fixed.add(piece.uuid)
    if len(fixed) < len(peak):
        for uuid in peak.keys() - fixed:
            mib = peak[uuid].memory_mib
            peak[uuid] = peak[uuid]._replace(parkable_mib=mib, largest_mib=mib)
    return peak
