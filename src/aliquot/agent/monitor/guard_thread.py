"""The one thread that keeps asking NVML: for corrections, the guard, health and utilization."""

import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from aliquot.agent.monitor.driver_limits import DriverLimits
from aliquot.agent.monitor.tenants import NodeBookings, owner_of
from aliquot.enforce.guard.guard import (
    UNEXPLAINED_MIB,
    CardState,
    EndMpsClient,
    EndRestored,
    Finding,
    Guard,
    Rules,
    none_is_restored,
)
from aliquot.enforce.guard.history import UsageHistory
from aliquot.enforce.guard.idleness import Shares
from aliquot.enforce.guard.loop import CardStates, GuardLoop, Scope
from aliquot.enforce.guard.processes import Processes
from aliquot.enforce.guard.verdicts import Who, crowding_mib, unsold_mib
from aliquot.enforce.limiter.correction import Corrector
from aliquot.gpu.observer import Observer, Reading
from aliquot.model.conditions import Condition
from aliquot.model.health import Signs, Trouble, trouble_after
from aliquot.model.inventory import Gpu
from aliquot.model.xids import PROGRAM_FAULTS

ROUND_SECONDS = 0.1
SLOW_CHECK_SECONDS = 2.0
# Less than this is a display's or the driver's own, and must not keep a whole card from sale.
UNSOLD_STEP_MIB = 128
# The memory of a process that has just ended is nobody's too, until the driver has freed it.
CROWDING_SECONDS = 1.5


class GuardInput(NamedTuple):
    """What the thread works from. The event loop replaces it whole."""

    gpus: tuple[Gpu, ...]
    bookings: NodeBookings
    rules: Rules
    sets_driver_limits: bool
    slice_folders: Collection[Path]
    number: int = 0  # Each has a higher one than the last.
    shrinking_on: Collection[str] = ()  # cards
    reclaimable_on: Collection[str] = ()  # cards on which work must be noticed at once


class CardStatus(NamedTuple):
    """Of one card. It changes seldom enough to be published."""

    trouble: Condition | None = None
    blind: str = ""
    unsold_mib: int = 0
    has_xid_events: bool = True
    last_program_fault: tuple[int, float] | None = None  # its Xid, and when
    crowding_mib: int = 0  # of booked room, when use that no process explains first took it


class Hooks(NamedTuple):
    """They are called from the thread."""

    report: Callable[[Finding], None]
    time_round: Callable[[float], None]
    end_mps_client: EndMpsClient
    end_restored: EndRestored = none_is_restored


class GuardThread:
    def __init__(self, driver_root: Path, first_input: GuardInput, hooks: Hooks) -> None:
        self.input = first_input
        self.history = UsageHistory()
        self.seen = -1  # the number of an input that is older than all figures of shrinking slices
        self._raised = -1
        self._hooks = hooks
        self._observer = observer = Observer(str(driver_root))
        self._corrector = Corrector(observer.figures)
        endings = hooks.end_mps_client, hooks.end_restored
        guard = Guard(self._read, Processes(owner_of), self._found, time.monotonic, *endings)
        self._loop = GuardLoop(guard, self._correct, self._scope, self._review, ROUND_SECONDS)
        self._limits = DriverLimits(observer)
        self._statuses: dict[str, CardStatus] = {}
        self._troubles: dict[str, Trouble | None] = {}
        self._needs_reset: dict[str, bool | None] = {}
        self._crowded_since: dict[str, float] = {}
        self._samples: dict[str, list[Shares]] = {}  # since the last slow check
        self._followed: GuardInput | None = None
        self._slow_check_at = -SLOW_CHECK_SECONDS

    def start(self) -> None:
        self._loop.start()

    @property
    def held_by_driver(self) -> frozenset[Who]:
        return self._limits.held

    @property
    def bypassed(self) -> frozenset[Who]:
        states = self.history.states.values()
        return frozenset(t.who for state in states for t in state.tenants if t.is_bypassed)

    def has_raised(self, who: Who, number: int) -> bool:
        """Whether the guard and the driver allow what the input with this number books."""
        return self._raised >= number and who not in self._limits.lagging

    def statuses(self) -> dict[str, CardStatus]:
        if blind := self._loop.problem:
            return {g.uuid: self._status(g.uuid)._replace(blind=blind) for g in self.input.gpus}
        return self._statuses

    def _status(self, uuid: str) -> CardStatus:
        return self._statuses.get(uuid) or CardStatus()

    def _read(self, uuid: str, may_reuse: bool) -> Reading:
        """A card for MIG on demand is watched whole, since a handle on an instance is reported to
        keep it from being destroyed. Its foreign instances are watched by themselves."""
        reading = self._observer.read(uuid, may_reuse)
        for gpu in (gpu for gpu in self.input.gpus if gpu.mig and gpu.card_uuid == uuid):
            part = self._observer.read(gpu.uuid, True)
            own = {pid: mib for pid, mib in reading.processes.items() if pid not in part.processes}
            used_mib = max(0, reading.used_mib - part.used_mib)
            reading = reading._replace(used_mib=used_mib, processes=own)
        return reading

    def _correct(self) -> None:
        self._corrector.run_round(self.input.slice_folders)
        self._follow(self.input, time.monotonic())  # An allocation may be waiting for it.

    def _scope(self) -> Scope:
        now = self.input
        return Scope([gpu.uuid for gpu in now.gpus], now.bookings, now.rules)

    def _review(self, states: CardStates, now: float) -> None:
        is_slow_check = now - self._slow_check_at >= SLOW_CHECK_SECONDS
        if is_slow_check:
            self._slow_check_at = now
            self._needs_reset = {uuid: self._observer.needs_reset(uuid) for uuid in states}
        xids, statuses = self._observer.take_xids(), {}
        for uuid, state in states.items():
            is_new = self.history.states.get(uuid) is not state
            self.history.see(uuid, state, now)
            if is_slow_check or uuid in self.input.reclaimable_on:
                self._sample(uuid, now)
            if is_new or is_slow_check or uuid in xids or uuid in self._crowded_since:
                statuses[uuid] = self._next_status(uuid, state, tuple(xids.get(uuid, ())), now)
            else:
                statuses[uuid] = self._status(uuid)
        self._statuses = statuses
        self.seen = self._raised
        if is_slow_check:
            self.history.utilization = {uuid: _mean(self._samples.pop(uuid)) for uuid in states}
        self._hooks.time_round(time.monotonic() - now)

    def _sample(self, uuid: str, now: float) -> None:
        shares = self._observer.utilization(uuid)
        self._samples.setdefault(uuid, []).append(shares)
        self.history.idleness[uuid].sample(shares, now)

    def _follow(self, current: GuardInput, now: float) -> None:
        if current is not self._followed:
            self._followed = current
            self.history.keep_only(current.bookings.pods.keys())
            for uuid in current.shrinking_on:  # The next look must not reuse an earlier reading.
                self._observer.read(uuid)
        elif not self._limits.is_due(now):
            return
        self._limits.apply(current.bookings, current.sets_driver_limits, now)
        self._raised = current.number

    def _next_status(
        self, uuid: str, state: CardState, xids: tuple[int, ...], now: float
    ) -> CardStatus:
        reading = state.reading
        # An Xid may have come since the reading, and taken the card with it.
        is_lost = self._observer.read(uuid).lost if xids else reading.lost
        signs = Signs(is_lost, xids, self._needs_reset.get(uuid), bool(reading.processes))
        trouble = self._troubles[uuid] = trouble_after(self._troubles.get(uuid), signs, now)
        # No instance can take another's memory, and an idle one shows some use.
        is_divided = any(gpu.on_demand for gpu in self.input.gpus if gpu.uuid == uuid)
        beyond_mib = 0 if is_divided else unsold_mib(state.tenants, reading.used_mib)
        faults = ((xid, now) for xid in xids if xid in PROGRAM_FAULTS)
        return CardStatus(
            trouble.condition if trouble else None,
            "" if is_lost else state.blind,
            self._unsold_in_steps(uuid, beyond_mib, bool(reading.problem)),
            self._observer.listen_for_xids(uuid),
            next(faults, self._status(uuid).last_program_fault),
            0 if is_divided else self._lasting_crowding_mib(uuid, state, now),
        )

    def _unsold_in_steps(self, uuid: str, beyond_mib: int, is_incomplete: bool) -> int:
        steps = -(-beyond_mib // UNSOLD_STEP_MIB) if beyond_mib > UNSOLD_STEP_MIB else 0
        earlier = self._status(uuid).unsold_mib if is_incomplete else 0
        return max(steps * UNSOLD_STEP_MIB, earlier)

    def _lasting_crowding_mib(self, uuid: str, state: CardState, now: float) -> int:
        mib = 0 if state.blind else state.unattributed_mib
        if mib > UNEXPLAINED_MIB:
            declared_mib = self._corrector.managed_mib(uuid)
            mib = crowding_mib(state.tenants, state.reading.free_mib, mib, declared_mib)
        if mib <= UNEXPLAINED_MIB:
            self._crowded_since.pop(uuid, None)
            return 0
        is_lasting = now - self._crowded_since.setdefault(uuid, now) >= CROWDING_SECONDS
        return self._status(uuid).crowding_mib or mib * is_lasting

    def _found(self, finding: Finding) -> None:
        self.history.note(finding, time.monotonic())
        self._hooks.report(finding)


def _mean(samples: list[Shares]) -> Shares:
    known = [shares for shares in samples if shares is not None]
    pids = {pid for shares in known for pid in shares}
    return {pid: sum(s.get(pid, 0) for s in known) / len(known) for pid in pids} if known else None
