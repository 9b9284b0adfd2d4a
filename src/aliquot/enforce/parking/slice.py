"""One slice with `park-after`: what it does, what is under way for it, and what came of that."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from msgspec import structs

from aliquot.enforce.limiter.live_page import is_gate_shut, set_gate
from aliquot.enforce.parking.activity import Activity
from aliquot.enforce.parking.driver import Driver
from aliquot.enforce.parking.obstacles import declared_obstacle, is_declared, is_near_its_limit
from aliquot.enforce.parking.record import Phase, Process
from aliquot.enforce.parking.steps import (
    Hooks,
    InUseError,
    NoRoomError,
    NotParkableError,
    Spec,
    Steps,
)
from aliquot.model.conditions import Condition
from aliquot.model.errors import AliquotError
from aliquot.model.parking import BLOCKED, Obstacle, Parking, State, not_parkable
from aliquot.placement.parking import Tenant

log = logging.getLogger(__name__)

OBSTACLE_SECONDS = 30.0  # before it is tried again
RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 15.0
LONG_WAIT_SECONDS = 60.0
# A call has hung after this, and the time that its copy would take at the slowest.
HUNG_SECONDS, SLOWEST_MIB_PER_SECOND = 60.0, 200

_Job = Coroutine[None, None, None]
_HUNG = not_parkable(Obstacle.DRIVER, "a call to the driver has not returned")


class News(NamedTuple):
    kind: Literal["changed", "parked", "woken", "not-parkable", "waits", "lost"]
    text: str = ""  # It goes on from the tenant's name.
    seconds: float = 0  # of a wake

    @classmethod
    def of_obstacle(cls, obstacle: Condition) -> "News":
        return cls("not-parkable", f"cannot be parked, and keeps its room: {obstacle.message}")


class ParkableSlice:
    def __init__(
        self,
        spec: Spec,
        driver: Driver,
        tell: Callable[[News], None],
        pending: Callable[[], frozenset[Process]] = frozenset,
    ) -> None:
        now = time.monotonic()
        self.steps = Steps(spec, driver, Hooks(self._changed, self._lost, pending))
        self.activity = Activity(spec.folder, now)
        self.job: asyncio.Task[None] | None = None
        self.short_mib = 0  # by which NVML has found less room than the books
        self.is_blocked = False  # Another tenant of its card cannot be parked.
        self._has_lost = False
        self._tell = tell
        self._heading = State.WAKING  # of the job
        self._job_began = self._woken_at = self._phase_began = now
        self._retry_at = -math.inf
        self._failures = 0
        self._has_told_of_wait = False

    @property
    def phase(self) -> Phase:
        return self.steps.record.phase

    @property
    def is_away(self) -> bool:
        return self._state == State.PARKED

    @property
    def status(self) -> Parking:
        state = self._state
        if state == State.PARKED and self.activity.wished_at is not None:
            state = State.WAITING
        elif state != State.RUNNING and not self.steps.record.processes:
            state = State.EMPTY if state == State.PARKED else State.RUNNING
        is_blocked = self.is_blocked and state == State.WAITING
        return structs.replace(self.steps.record.status, state=state, blocked=is_blocked)

    @property
    def _state(self) -> State:
        if self.job or self.phase not in (Phase.RUNNING, Phase.PARKED):
            return self._heading
        return State.PARKED if self.phase == Phase.PARKED else State.RUNNING

    def as_tenant(self, key: str, now: float) -> Tenant:
        """As the rules see it."""
        spec, rests, state = self.steps.spec, now < self._retry_at, self._state
        return Tenant(
            *(key, spec.mib + self.short_mib * (state == State.PARKED), state, spec.park_after),
            active_at=self.activity.active_at,
            woken_at=self._woken_at,
            wished_at=None if rests else self.activity.wished_at,
            stays=rests or self._is_hung(now),
        )

    def look(self, now: float) -> None:
        """Also finishes what an earlier caller, or a call that failed, has left."""
        had_wished = self.activity.wished_at is not None
        self.activity.look(now)
        if self._state == State.RUNNING:
            self.activity.wished_at = None
        if had_wished != (self.activity.wished_at is not None):
            self._changed()
        is_settled = self.phase in (Phase.RUNNING, Phase.PARKED)
        if not (self.job or is_settled or now < self._retry_at):
            self._start(
                State.PARKING if self.phase == Phase.LOCKED else State.WAKING, self._go_on()
            )

    async def review(
        self, now: float, is_on_the_card: bool = False, is_raised: bool = False
    ) -> None:
        """Now and then. NVML may list a process of its, and its host limits may be raised."""
        await self._look_for_obstacles()
        record, wished_at = self.steps.record, self.activity.wished_at
        with suppress(OSError):
            if self._is_hung(now):
                self._note_obstacle(_HUNG)
            if is_gate_shut(self.steps.spec.folder) == (record.phase == Phase.RUNNING):
                set_gate(self.steps.spec.folder, record.phase != Phase.RUNNING)
        waits_long = wished_at is not None and now - wished_at > LONG_WAIT_SECONDS
        if waits_long and not self._has_told_of_wait:
            text = f"has waited over {LONG_WAIT_SECONDS:g} s for room on its card"
            self._tell(News("waits", text + BLOCKED * self.is_blocked))
        self._has_told_of_wait = waits_long
        if self._state != State.PARKED:
            return
        if record.processes and not any(each.is_alive for each in record.processes):
            with suppress(OSError):
                self.steps.save(processes=())
        is_settled = now - self._phase_began > RETRY_SECONDS * 4  # NVML's list may be that old.
        is_near = partial(is_near_its_limit, record.processes, is_raised)
        if (is_on_the_card and is_settled) or (
            record.processes and await asyncio.to_thread(is_near)
        ):
            self.activity.wish(time.monotonic())

    def park(self, insists: bool, order: str = "") -> asyncio.Task[None]:
        return self._start(State.PARKING, self._park(insists), order)

    def wake(self) -> asyncio.Task[None]:
        return self._start(State.WAKING, self._wake())

    def end(self, pids: frozenset[int]) -> asyncio.Task[None]:
        return self._start(State.PARKING, self.steps.end(pids))

    def note(self, **changes: object) -> None:
        self.steps.save(status=structs.replace(self.steps.record.status, **changes))

    def close(self) -> None:
        if self.job:
            self.job.cancel()
        self.activity.close()

    async def _look_for_obstacles(self) -> None:
        """Long before its first park, so that no more is oversold on its card."""
        if self._state != State.RUNNING:
            return
        if obstacle := await asyncio.to_thread(declared_obstacle, self.steps.spec.folder):
            self._note_obstacle(obstacle)
        elif is_declared(self.steps.record.status.obstacle):
            with suppress(OSError):
                self.note(obstacle=None)

    async def _go_on(self) -> None:
        await self.steps.go_on()
        self._woken_at = self.activity.active_at = time.monotonic()

    async def _park(self, insists: bool) -> None:
        idle_since = self.activity.active_at

        def is_wanted() -> bool:
            self.activity.look(time.monotonic())
            return self.activity.wished_at is not None or self.activity.active_at != idle_since

        await self.steps.park(insists, is_wanted)
        processes = self.steps.record.processes
        self.note(obstacle=None, parks=self.steps.record.status.parks + bool(processes))
        if processes:
            mib, seconds = sum(each.mib for each in processes), time.monotonic() - self._job_began
            text = f"was parked: {mib} MiB went to the host in {seconds:.1f} s"
            self._tell(News("parked", f"{text}, and come back at its next CUDA call"))

    async def _wake(self) -> None:
        began = self.activity.wished_at or self._job_began
        was_parked = any(each.is_alive for each in self.steps.record.processes)
        self._has_lost = False
        await self.steps.wake()
        self._woken_at = self.activity.active_at = time.monotonic()
        self.short_mib, self.activity.wished_at = 0, None
        if was_parked and not self._has_lost:
            status, seconds = self.steps.record.status, round(self._woken_at - began, 3)
            all_seconds = round(status.all_wake_seconds + seconds, 3)
            self.note(
                wakes=status.wakes + 1, last_wake_seconds=seconds, all_wake_seconds=all_seconds
            )
            self._tell(News("woken", f"was woken in {seconds:.1f} s", seconds))

    def _start(self, heading: State, steps: _Job, order: str = "") -> asyncio.Task[None]:
        self._heading, self._job_began = heading, time.monotonic()
        self.job = asyncio.create_task(self._carry_out(steps, order))
        self._changed()
        return self.job

    async def _carry_out(self, steps: _Job, order: str) -> None:
        try:
            await steps
            self._failures = 0
        except InUseError:
            self.activity.active_at = time.monotonic()
        except NotParkableError as error:
            self._retry_at = time.monotonic() + OBSTACLE_SECONDS
            self._note_obstacle(error.obstacle)
        except NoRoomError as error:
            self.short_mib += error.short_mib
            self._rest()
        except (AliquotError, OSError) as error:
            log.warning("cannot park or wake %s yet: %s", self.steps.spec.folder, error)
            self._rest()
            if self.phase == Phase.RUNNING:
                self._note_obstacle(not_parkable(Obstacle.DRIVER, str(error)))
        finally:
            self.job, self._phase_began = None, time.monotonic()
        if order:
            with suppress(OSError):
                self.note(answered=order)
        self._changed()

    def _rest(self) -> None:
        pause = min(RETRY_SECONDS * 2 ** min(self._failures, 10), LONGEST_RETRY_SECONDS)
        self._retry_at, self._failures = time.monotonic() + pause, self._failures + 1

    def _is_hung(self, now: float) -> bool:
        seconds = HUNG_SECONDS + self.steps.spec.mib / SLOWEST_MIB_PER_SECOND
        return bool(self.job) and now - self._job_began > seconds

    def _note_obstacle(self, obstacle: Condition) -> None:
        """Its figures may change at each try, and that is no news."""
        earlier = self.steps.record.status.obstacle
        if not (earlier and earlier.reason == obstacle.reason):
            with suppress(OSError):
                self.note(obstacle=obstacle)
            self._tell(News.of_obstacle(obstacle))

    def _changed(self) -> None:
        self._tell(News("changed"))

    def _lost(self, pid: int, error: str) -> None:
        self._has_lost = True
        self._tell(
            News("lost", f"lost process {pid}, which the driver could not restore ({error})")
        )
