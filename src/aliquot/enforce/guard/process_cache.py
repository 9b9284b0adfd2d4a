"""What is known of the processes on one card. /proc is slow, so it is read only when due."""

import math

from aliquot.enforce.guard.processes import Process, Processes
from aliquot.gpu.observer import Reading

# A process that has grown is looked into again, since it may have found a way around the limiter.
GROWTH_MIB = 32
LOOK_AGAIN_SECONDS = 2.0
LOOK_LATER_SECONDS = 15.0  # if it has been that large before
# A PID that is listed twice in a row is seldom another process's, and nobody is ended on that.
INODE_SECONDS = 2.0


class _Look:
    """When a process was last looked into, its least figure since, and its most at any look."""

    def __init__(self, at: float, least_mib: int, most_mib: int) -> None:
        self.at, self.least_mib, self.most_mib = at, least_mib, most_mib


class ProcessCache:
    def __init__(self, processes: Processes) -> None:
        self.known: dict[int, Process] = {}
        self.due = math.inf  # of the first look that was put off
        self._processes = processes
        self._inodes: dict[int, int | None] = {}
        self._inodes_at = 0.0
        self._looks: dict[int, _Look] = {}

    def forget_the_departed(self, reading: Reading, now: float, expects_deaths: bool) -> None:
        self.due = math.inf
        if reading.problem and not reading.processes:
            return
        is_same_list = reading.processes.keys() == self._inodes.keys()
        if is_same_list and not expects_deaths and now - self._inodes_at < INODE_SECONDS:
            self.due = self._inodes_at + INODE_SECONDS
            return
        earlier, self._inodes_at = self._inodes, now
        self._inodes = {p: self._processes.inode(p) for p in reading.processes}
        self.known = {
            p: k for p, k in self.known.items() if self._inodes.get(p, -1) == earlier.get(p)
        }
        self._looks = {p: look for p, look in self._looks.items() if p in self.known}

    def look_into(self, reading: Reading, now: float) -> None:
        for pid, mib in reading.processes.items():
            known, look = self.known.get(pid), self._looks.get(pid)
            if known and look:
                look.least_mib = min(look.least_mib, mib)
                if mib < look.least_mib + GROWTH_MIB or not known.has_limiter:
                    continue
                is_new_peak = mib >= look.most_mib + GROWTH_MIB
                due = look.at + (LOOK_AGAIN_SECONDS if is_new_peak else LOOK_LATER_SECONDS)
                if now < due:
                    self.due = min(self.due, due)
                    continue
            if process := self._processes.describe(pid, known):
                self.known[pid] = process
                self._looks[pid] = _Look(now, mib, max(mib, look.most_mib if look else 0))
