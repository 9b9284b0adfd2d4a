"""Corrects what the limiter charges each process, from NVML's figure for it."""

import mmap
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from aliquot.enforce.slice_folder import MEASURED_FILE, Folder, read_grant, read_holdings
from aliquot.model import usage
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.usage import Account, Correction, Holding

# From a GPU's UUID to the MiB of each process on it, by our own PIDs.
Meter = Callable[[str], dict[int, int]]
Identity = tuple[int, int]  # a PID namespace, and the PID inside it

# A process that asks is measured in the next round. The rest is for growth that nobody announced.
REMEASURE_NS = 1_000_000_000


def corrected_mib(account: Account, measured_mib: int, earlier_mib: int, orphaned_mib: int) -> int:
    """What to add to the account, so that it covers NVML's figure.

    Importers pay for `orphaned_mib`, which NVML may still show under the process that made it.
    """
    difference = measured_mib - (account.held_mib - account.unattributed_mib)
    if difference > 0:
        return max(0, difference - max(account.imported_mib, orphaned_mib))
    # Only the estimates for contexts may shrink. Where other charges may be too high as well, a
    # low figure says nothing new about those.
    is_exact = not (account.inexact_mib or account.exported_mib)
    return max(difference, -account.context_mib if is_exact else min(earlier_mib, 0))


class Corrector:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._slices: dict[Folder, _Slice] = {}

    def run_round(self, folders: Iterable[Folder]) -> bool:
        """Returns whether any process holds memory. Raises UnavailableError if NVML fails."""
        began = time.monotonic_ns()
        known, self._slices = self._slices, {}
        for folder in folders:
            with suppress(OSError, FormatError):  # it is being written or removed, or is spoilt
                self._slices[folder] = (known.get(folder) or _Slice(folder)).looked_at()
        due = {each for each in self._slices.values() if each.is_due(began)}
        uuids = {uuid for each in due for uuid in each.uuids}
        figures = {uuid: _by_identity(self._meter(uuid)) for uuid in uuids}
        for each in self._slices.values():
            with suppress(OSError, FormatError, ValueError):
                if each in due:
                    each.correct(figures, began)
                each.announce_round(began)
        return any(each.holdings for each in self._slices.values())

    def run_for_ever(self, folder: Folder, pause_seconds: float) -> None:
        while True:
            time.sleep(pause_seconds)
            with suppress(UnavailableError):  # The estimates stand, and nobody waits for long.
                self.run_round([folder])


class _Slice:
    def __init__(self, folder: Folder) -> None:
        self.uuids = [gpu.uuid for gpu in read_grant(folder)]
        self.holdings: list[Holding] = []
        self._folder = folder
        self._measured_file = os.path.join(folder, MEASURED_FILE)
        self._answered: object = None
        self._measured_at = 0

    def looked_at(self) -> "_Slice":
        self.holdings = read_holdings(self._folder, len(self.uuids))
        return self

    def is_due(self, now: int) -> bool:
        is_stale = now - self._measured_at >= REMEASURE_NS
        return bool(self.holdings) and (is_stale or self._stamps() != self._answered)

    def correct(self, figures: dict[str, dict[Identity, int]], now: int) -> None:
        """An account that changed while NVML was asked cannot be compared with the answer."""
        afterwards = {held.slot: held for held in read_holdings(self._folder, len(self.uuids))}
        self._answered, self._measured_at = self._stamps(), now
        with self._corrections() as words:
            for held in self.holdings:
                for gpu, account in enumerate(held.accounts):
                    later = afterwards.get(held.slot)
                    is_busy = account.asked_mib or account.frees_under_way
                    if is_busy or not later or later.accounts[gpu] != account:
                        self._answered = None
                        continue
                    figure = figures[self.uuids[gpu]].get((held.pid_namespace, held.pid))
                    offset = usage.correction_offset(gpu, held.slot)
                    _store(words, offset, account, figure, self._orphaned_mib(gpu))

    def announce_round(self, began: int) -> None:
        descriptor = os.open(self._measured_file, os.O_WRONLY)
        try:
            os.pwrite(descriptor, usage.ROUND_BEGAN.pack(began), usage.ROUND_BEGAN_OFFSET)
        finally:
            os.close(descriptor)

    def _orphaned_mib(self, gpu: int) -> int:
        accounts = [held.accounts[gpu] for held in self.holdings]
        return max(a.imported_mib for a in accounts) - sum(a.exported_mib for a in accounts)

    def _stamps(self) -> object:
        return [
            (held.slot, [(a.stamp, a.context_mib) for a in held.accounts]) for held in self.holdings
        ]

    @contextmanager
    def _corrections(self) -> Iterator[memoryview]:
        """Mapped, so that each correction is stored as one word and is never seen in part."""
        with (
            open(self._measured_file, "r+b") as file,
            mmap.mmap(file.fileno(), usage.MEASURED_SIZE) as mapped,
            memoryview(mapped).cast("Q") as words,
        ):
            yield words


def _store(
    words: memoryview, offset: int, account: Account, figure: int | None, orphaned_mib: int
) -> None:
    index = offset // words.itemsize
    earlier = Correction(*usage.CORRECTION.unpack(words[index].to_bytes(8, "little")))
    mib = earlier.mib if earlier.holds_for(account) else 0
    if figure and account.context_mib:
        mib = max(-(1 << 31), min(corrected_mib(account, figure, mib, orphaned_mib), (1 << 31) - 1))
    words[index] = int.from_bytes(usage.CORRECTION.pack(mib, account.stamp), "little")


def _by_identity(mib_by_pid: dict[int, int]) -> dict[Identity, int]:
    figures = {}
    for pid, mib in mib_by_pid.items():
        with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
            pids = next((line for line in status if line.startswith(b"NSpid:")), b"%d" % pid)
            figures[os.stat(f"/proc/{pid}/ns/pid").st_ino, int(pids.split()[-1])] = mib
    return figures
