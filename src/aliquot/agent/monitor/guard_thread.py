"""The one thread that keeps asking NVML: for corrections, the guard, health and utilization."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from aliquot.agent.monitor.driver_limits import DriverLimits
from aliquot.agent.monitor.tenants import NodeRoster, owner_of
from aliquot.enforce.guard.guard import (
    UNEXPLAINED_MIB,
    CardState,
    EndMpsClient,
    Finding,
    Guard,
    Rules,
)
from aliquot.enforce.guard.history import Census
from aliquot.enforce.guard.pace import Pace
from aliquot.enforce.guard.processes import Processes
from aliquot.enforce.guard.verdicts import Who, crowding_mib, unsold_mib
from aliquot.enforce.limiter.correction import Corrector
from aliquot.gpu.nvml import HANGS, HUNG_SECONDS
from aliquot.gpu.observer import Observer
from aliquot.model.health import PROGRAM_FAULTS, Signs, Trouble, trouble_after
from aliquot.model.inventory import Gpu

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.1
ROUNDS_BETWEEN_LOOKS = 3
SLOW_CHECK_SECONDS = 2.0
# Less than this is a display's or the driver's own, and must not keep a whole card from sale.
UNSOLD_STEP_MIB = 128
# The memory of a process that has just ended is nobody's too, until the driver has freed it.
CROWDING_SECONDS = 1.5


class Orders(NamedTuple):
    """What the thread works from. The event loop replaces it whole."""

    gpus: tuple[Gpu, ...]
    roster: NodeRoster
    rules: Rules
    sets_driver_limits: bool


class Condition(NamedTuple):
    """Of one card. It changes seldom enough to be published."""

    trouble: str = ""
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


class Watch:
    def __init__(
        self,
        driver_root: Path,
        orders: Orders,
        slice_folders: Callable[[], Collection[Path]],
        hooks: Hooks,
    ) -> None:
        self.orders = orders
        self.census = Census()
        self._observer = Observer(str(driver_root))
        self._slice_folders = slice_folders
        self._report = hooks.report
        self._time_round = hooks.time_round
        self._corrector = Corrector(self._observer.figures)
        self._guard = Guard(
            self._observer.read,
            Processes(owner_of),
            self._found,
            time.monotonic,
            hooks.end_mps_client,
        )
        self._limits = DriverLimits(self._observer)
        self._conditions: dict[str, Condition] = {}
        self._troubles: dict[str, Trouble | None] = {}
        self._needs_reset: dict[str, bool | None] = {}
        self._crowded_since: dict[str, float] = {}
        self._followed: Orders | None = None
        self._failure = ""
        self._round_ended_at = time.monotonic()
        self._slow_check_at = -SLOW_CHECK_SECONDS

    def start(self) -> None:
        """NVML can hang for good, so nothing ever waits for this thread."""
        threading.Thread(target=self._run, daemon=True, name="watch").start()

    @property
    def held_by_driver(self) -> frozenset[Who]:
        return self._limits.held

    @property
    def bypassed(self) -> frozenset[Who]:
        states = self.census.states.values()
        return frozenset(t.who for state in states for t in state.tenants if t.is_bypassed)

    def conditions(self) -> dict[str, Condition]:
        is_hung = time.monotonic() - self._round_ended_at > HUNG_SECONDS
        if blind := HANGS if is_hung else self._failure:
            known = (self._conditions.get(gpu.uuid, Condition()) for gpu in self.orders.gpus)
            uuids = (gpu.uuid for gpu in self.orders.gpus)
            return {uuid: c._replace(blind=blind) for uuid, c in zip(uuids, known, strict=False)}
        return self._conditions

    def _run(self) -> None:
        pace = Pace(PAUSE_SECONDS)
        while True:
            try:
                for _ in range(ROUNDS_BETWEEN_LOOKS):
                    pace.wait()
                    self._corrector.run_round(self._slice_folders())
                began = time.monotonic()
                self._look(self.orders, began)
                self._time_round(time.monotonic() - began)
                self._failure = ""
            except Exception as error:  # A guard that has died must not look alive.
                if not self._failure:
                    log.exception("the guard has failed, and will try again")
                self._failure = f"it has failed: {error}"
            self._round_ended_at = time.monotonic()

    def _look(self, orders: Orders, now: float) -> None:
        is_slow_check = now - self._slow_check_at >= SLOW_CHECK_SECONDS
        if is_slow_check:
            self._slow_check_at = now
        xids = self._observer.take_xids()
        conditions = {}
        for gpu in orders.gpus:
            state = self._guard.look_at(gpu.uuid, orders.roster, orders.rules)
            is_same = self.census.states.get(gpu.uuid) is state
            is_same &= gpu.uuid not in self._crowded_since
            self.census.see(gpu.uuid, state, now)
            if is_same and not is_slow_check and gpu.uuid not in xids:
                conditions[gpu.uuid] = self._conditions.get(gpu.uuid, Condition())
                continue
            if is_slow_check:
                self._needs_reset[gpu.uuid] = self._observer.needs_reset(gpu.uuid)
                shares = {gpu.uuid: self._observer.utilization(gpu.uuid)}
                self.census.utilization = self.census.utilization | shares
            reading = state.reading
            signs = Signs(
                reading.lost,
                tuple(xids.get(gpu.uuid, ())),
                self._needs_reset.get(gpu.uuid),
                bool(reading.processes),
            )
            trouble = self._troubles[gpu.uuid] = trouble_after(
                self._troubles.get(gpu.uuid), signs, now
            )
            beyond_mib = unsold_mib(state.tenants, reading.used_mib)
            faults = ((xid, now) for xid in signs.xids if xid in PROGRAM_FAULTS)
            conditions[gpu.uuid] = Condition(
                trouble.reason if trouble else "",
                "" if reading.lost else state.blind,
                self._unsold_in_steps(gpu.uuid, beyond_mib, bool(reading.problem)),
                self._observer.listen_for_xids(gpu.uuid),
                next(faults, self._conditions.get(gpu.uuid, Condition()).last_program_fault),
                self._lasting_crowding_mib(gpu.uuid, state, now),
            )
        self._conditions = conditions
        if orders is not self._followed:
            self._followed = orders
            self.census.keep_only(orders.roster.pods.keys())
        elif not self._limits.is_due(now):
            return
        self._limits.apply(orders.roster, orders.sets_driver_limits, now)

    def _unsold_in_steps(self, uuid: str, beyond_mib: int, is_incomplete: bool) -> int:
        steps = -(-beyond_mib // UNSOLD_STEP_MIB) if beyond_mib > UNSOLD_STEP_MIB else 0
        earlier = self._conditions.get(uuid, Condition()).unsold_mib if is_incomplete else 0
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
        return self._conditions.get(uuid, Condition()).crowding_mib or mib * is_lasting

    def _found(self, finding: Finding) -> None:
        self.census.note(finding, time.monotonic())
        self._report(finding)
