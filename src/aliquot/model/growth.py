"""By how much a slice with `grow-to` grows, and when it shrinks back. For the agent and `run`."""

from collections import deque

# A program that grows by small blocks gets more than it needs, so that few of them wait.
LEAST_SPARE_MIB = 64
MOST_SPARE_MIB = 256
# Of the room that is left, the spare of all that may grow on a card is at most one part in this.
_PARTS_OF_THE_ROOM = 8

QUIET_SECONDS = 60.0
LEAST_SHRINK_MIB = 128


def ample_mib(size_mib: int, wanted_mib: int, most_mib: int, room_mib: int, growers: int) -> int:
    """The size to ask for. `room_mib` is the most that its cards could give it."""
    spare_mib = LEAST_SPARE_MIB
    if wanted_mib - size_mib <= MOST_SPARE_MIB:
        own_part_mib = (room_mib - wanted_mib) // (_PARTS_OF_THE_ROOM * growers)
        spare_mib = max(LEAST_SPARE_MIB, min(own_part_mib, MOST_SPARE_MIB))
    return min(wanted_mib + spare_mib, most_mib, room_mib)


class RecentUse:
    """Of one slice, since its size last changed."""

    def __init__(self) -> None:
        self._size_mib = 0
        self._samples: deque[tuple[float, int]] = deque()

    def enough_mib(self, used_mib: int | None, size_mib: int, floor_mib: int, now: float) -> int:
        """Takes a sample, None if its use is not known. Returns the size that it should have."""
        if used_mib is None or size_mib != self._size_mib:
            self._size_mib = size_mib
            self._samples.clear()
        if used_mib is None:
            return size_mib
        samples = self._samples
        samples.append((now, used_mib))
        while len(samples) > 1 and now - samples[1][0] >= QUIET_SECONDS:
            samples.popleft()
        if now - samples[0][0] < QUIET_SECONDS:
            return size_mib
        peak_mib = max(mib for _, mib in samples)
        if peak_mib <= floor_mib:
            return floor_mib
        enough_mib = peak_mib + LEAST_SPARE_MIB
        return enough_mib if size_mib - enough_mib >= LEAST_SHRINK_MIB else size_mib
