"""Corrects what the limiter charges each process, from NVML's figure for it."""

import mmap
import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress

from aliquot.enforce.limiter.live_page import is_gate_shut
from aliquot.enforce.limiter.slice_folder import MEASURED_FILE, Folder, UsageReader, read_grant
from aliquot.host.proc import innermost_identity
from aliquot.model import usage
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.grant import PARKS, uuid_bytes
from aliquot.model.usage import Account, Correction, Holding

# From a GPU's UUID to the MiB of each process on it, by our own PIDs.
Meter = Callable[[str], Mapping[int, int]]
Identity = tuple[int, int]  # a PID namespace, and the PID inside it
Figures = dict[str, dict[Identity, int]]

# A process that asks is measured in the next round. The rest is for growth that nobody announced.
REMEASURE_NS = 1_000_000_000
# Among this many slices, one that has asked for nothing for a while is read only in some rounds.
MANY_SLICES = 16
QUIET_READS = 10
ROUNDS_BETWEEN_QUIET_READS = 5
# A tenant decides how many accounts it has. Slices with more than a few share a budget.
FEW_ACCOUNTS = 32
ACCOUNTS_PER_ROUND = 2048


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
    """A round costs at most one read of each Usage file, unless something has changed.

    It asks for no lock, because that takes as long as a tenant likes. NVML says who lives.
    """

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._slices: dict[Folder, _Slice] = {}
        self._folders: Collection[Folder] = ()
        self._remeasured_at = self._rounds_since = 0
        self._lively: list[_Slice] = []
        self._identities: dict[str, dict[int, Identity]] = {}

    def run_round(self, folders: Collection[Folder]) -> None:
        """Where NVML fails, the estimates stand, and nobody waits for long."""
        began = time.monotonic_ns()
        is_remeasuring = began - self._remeasured_at >= REMEASURE_NS
        is_following = is_remeasuring or folders is not self._folders
        if is_following:
            self._follow(folders)
        self._rounds_since += 1
        if is_remeasuring:
            self._remeasured_at, self._rounds_since = began, 0
        reads_all = is_following or self._rounds_since % ROUNDS_BETWEEN_QUIET_READS == 0
        slices = list(self._slices.values()) if reads_all else self._lively
        if is_remeasuring:
            for each in slices:
                each.is_stale = True
        slices = self._within_budget(slices)
        due = [each for each in slices if each.is_due()]
        if reads_all:
            is_few, everyone = len(self._slices) < MANY_SLICES, self._slices.values()
            self._lively = [each for each in everyone if is_few or each.same_reads < QUIET_READS]
        figures: Figures = {}
        for uuid in {uuid for each in due for uuid in each.uuids}:
            with suppress(UnavailableError):
                figures[uuid] = self._by_identity(uuid, self._meter(uuid))
        unmeasured = [each for each in due if not each.correct(figures)]
        for each in slices:
            if not (unmeasured and each in unmeasured):
                each.announce_round(began)

    def managed_mib(self, uuid: str) -> int:
        """What the slices on a card say that they hold of managed memory."""
        return sum(each.managed_mib(uuid_bytes(uuid)) for each in self._slices.values())

    def close(self) -> None:
        self._follow(())

    def _within_budget(self, slices: list["_Slice"]) -> list["_Slice"]:
        """Each gets an equal part of it, so one with fewer accounts is read more often."""
        large = [each for each in slices if each.accounts > FEW_ACCOUNTS]
        if not large:
            return slices
        for each in large:
            each.credit = min(each.credit + ACCOUNTS_PER_ROUND / len(large), 2 * each.accounts)
        chosen = [each for each in slices if each.accounts <= FEW_ACCOUNTS]
        left = ACCOUNTS_PER_ROUND
        for each in sorted(large, key=lambda each: -each.credit / each.accounts):
            if left > 0 and each.credit >= each.accounts:
                each.credit -= each.accounts
                left -= each.accounts
                chosen.append(each)
        return chosen

    def _follow(self, folders: Collection[Folder]) -> None:
        """The agent replaces the files of a container whose tenant has spoilt them."""
        self._folders, known = folders, self._slices
        self._slices = {f: known.pop(f) for f in folders if f in known and known[f].is_current()}
        for gone in known.values():
            gone.close()
        for folder in (folder for folder in folders if folder not in self._slices):
            with suppress(OSError, FormatError, ValueError):  # it is being written or removed
                self._slices[folder] = _Slice(folder)

    def _by_identity(self, uuid: str, mib_by_pid: Mapping[int, int]) -> dict[Identity, int]:
        earlier = self._identities.get(uuid, {})
        known = {pid: found for pid in mib_by_pid if (found := earlier.get(pid) or _identity(pid))}
        self._identities[uuid] = known
        return {identity: mib_by_pid[pid] for pid, identity in known.items()}


class _Slice:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._grant = folder, read_grant(folder)
        self._most_mib = [gpu.memory_mib for gpu in self._grant]
        self.uuids = [gpu.uuid for gpu in self._grant]
        with ExitStack() as files:
            self._usage = files.enter_context(UsageReader(folder))
            with open(os.path.join(folder, MEASURED_FILE), "r+b") as file:
                # In a hole, a store would raise SIGBUS once the file system is full.
                os.posix_fallocate(file.fileno(), 0, usage.MEASURED_SIZE)
                mapped = files.enter_context(mmap.mmap(file.fileno(), usage.MEASURED_SIZE))
            # Mapped, so that each correction is stored as one word and is never seen in part.
            self._words = files.enter_context(memoryview(mapped).cast("Q"))
            self.close = files.pop_all().close
        self._seen = b""
        self._wishes: object = None
        self._holdings: list[Holding] = []
        self._answered: object = []
        self._is_asking = False
        self.same_reads = 0
        self._corrected_from: object = None
        self._living: list[Holding] = []
        self.is_stale = False  # It is to be measured, also if it has not asked.
        self.credit = 0.0

    @property
    def accounts(self) -> int:
        return self._usage.most_slots * len(self.uuids)

    def is_current(self) -> bool:
        return self._usage.is_current()

    def managed_mib(self, uuid: bytes) -> int:
        """No more than the largest size that it has had, since a shrink takes nothing away."""
        for number in (n for n, gpu in enumerate(self._grant) if uuid_bytes(gpu.uuid) == uuid):
            declared_mib = sum(held.accounts[number].unattributed_mib for held in self._living)
            if declared_mib > self._most_mib[number]:
                with suppress(OSError, FormatError):
                    size_mib = read_grant(self._folder)[number].memory_mib
                    self._most_mib[number] = max(self._most_mib[number], size_mib)
            return min(self._most_mib[number], declared_mib)
        return 0

    def is_due(self) -> bool:
        if self._is_behind_a_shut_gate():
            return False
        accounts, contents = self.accounts, self._usage.read()
        if accounts <= FEW_ACCOUNTS < self.accounts:  # It has to wait for the budget now.
            return False
        is_remeasuring, self.is_stale = self.is_stale, False
        self.same_reads += 1
        if contents != self._seen:
            # Allocations and frees ask for nothing, and most changes are only those.
            if (wishes := usage.wishes_in(contents, len(self.uuids))) != self._wishes:
                self._wishes, self.same_reads = wishes, 0
            elif not (is_remeasuring or self._is_asking):
                return False
            self._seen, self._holdings = contents, usage.decode_slots(contents, len(self.uuids))
            self._living = self._living if self._holdings else []
            self._is_asking = self._stamps() != self._answered
        return bool(self._holdings) and (is_remeasuring or self._is_asking)

    def correct(self, figures: Figures) -> bool:
        """An account that changed while NVML was asked cannot be compared with the answer.

        False if NVML gave none.
        """
        if not all(uuid in figures for uuid in self.uuids):
            return False
        if self._is_behind_a_shut_gate():
            return True
        own = [
            [figures[u].get((h.pid_namespace, h.pid)) for u in self.uuids] for h in self._holdings
        ]
        if (self._seen, own) == self._corrected_from and not self._is_asking:
            return True
        contents = self._usage.read()
        is_same = contents == self._seen
        now = self._holdings if is_same else usage.decode_slots(contents, len(self.uuids))
        afterwards = {held.slot: held for held in now}
        self._living = [held for held, mib in zip(self._holdings, own, strict=True) if any(mib)]
        orphaned_mib = [self._orphaned_mib(gpu) for gpu in range(len(self.uuids))]
        self._is_asking = False
        for held, measured in zip(self._holdings, own, strict=True):
            later = afterwards.get(held.slot)
            for gpu, account in enumerate(held.accounts):
                if not later or later.accounts[gpu] != account:
                    self._is_asking = True
                elif account.asked_mib:  # One that was killed as it asked will never settle.
                    self._is_asking |= any(measured)
                else:
                    offset = usage.correction_offset(gpu, held.slot)
                    _store(self._words, offset, account, measured[gpu], orphaned_mib[gpu])
        self._answered, self._corrected_from = self._stamps(), (self._seen, own)
        if self._is_asking:
            self._answered, self._seen = None, b""
        return True

    def announce_round(self, began: int) -> None:
        self._words[usage.ROUND_BEGAN_OFFSET // self._words.itemsize] = began

    def _is_behind_a_shut_gate(self) -> bool:
        """Its memory may be on the way to the host or back, and is still its own."""
        with suppress(OSError):
            return any(gpu.flags & PARKS for gpu in self._grant) and is_gate_shut(self._folder)
        return False

    def _orphaned_mib(self, gpu: int) -> int:
        accounts = [held.accounts[gpu] for held in self._living]
        imported_mib = max((a.imported_mib for a in accounts), default=0)
        return imported_mib - sum(a.exported_mib for a in accounts)

    def _stamps(self) -> object:
        return [(h.slot, [(a.stamp, a.context_mib) for a in h.accounts]) for h in self._holdings]


def _store(
    words: memoryview, offset: int, account: Account, figure: int | None, orphaned_mib: int
) -> None:
    index = offset // words.itemsize
    earlier = Correction(*usage.CORRECTION.unpack(words[index].to_bytes(8, "little")))
    mib = earlier.mib if earlier.holds_for(account) else 0
    if figure and account.context_mib:
        found_mib = corrected_mib(account, figure, mib, orphaned_mib)
        # A free waits for the device, and a figure from the middle of one can only be too low.
        mib = max(mib, found_mib) if account.frees_under_way else found_mib
        mib = max(-(1 << 31), min(mib, (1 << 31) - 1))
    words[index] = int.from_bytes(usage.CORRECTION.pack(mib, account.stamp), "little")


def _identity(pid: int) -> Identity | None:
    with suppress(OSError):
        return innermost_identity(pid)
    return None
