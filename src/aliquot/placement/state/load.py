"""How much of each card a pod takes."""

from collections.abc import Iterable
from typing import NamedTuple

from aliquot.model.assignment import Slice
from aliquot.model.inventory import Gpu


class Load(NamedTuple):
    memory_mib: int = 0
    compute_percent: int = 0
    memory_only: int = 0  # how many slices are without a compute share

    @property
    def has_memory_only(self) -> bool:
        return self.memory_only > 0

    @property
    def has_compute_share(self) -> bool:
        return self.compute_percent > 0

    def beside(self, other: "Load", times: int = 1) -> "Load":
        return Load(
            self.memory_mib + times * other.memory_mib,
            self.compute_percent + times * other.compute_percent,
            self.memory_only + times * other.memory_only,
        )

    def fits(self, gpu: Gpu) -> bool:
        return self.memory_mib <= gpu.usable_mib - gpu.unsold_mib and self.compute_percent <= 100


IDLE = Load()


def load_of(piece: Slice) -> Load:
    return Load(piece.memory_mib, piece.compute_percent or 0, int(not piece.compute_percent))


def pod_load(slices: Iterable[Slice]) -> dict[str, Load]:
    """The peak on each card, by UUID, of slices given in starting order."""
    running: dict[str, Load] = {}
    peak: dict[str, Load] = {}
    for piece in slices:
        now = load_of(piece)
        if piece.uuid in peak:
            now = running.get(piece.uuid, IDLE).beside(now)
            peak[piece.uuid] = Load(*map(max, peak[piece.uuid], now))
        else:
            peak[piece.uuid] = now
        if piece.role != "init":
            running[piece.uuid] = now
    return peak
