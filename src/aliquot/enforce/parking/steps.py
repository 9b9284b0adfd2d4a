"""The steps of a park and of a wake, for one slice.

Each phase is on the disk before its steps begin, and each step first asks the driver where a
process stands. So `go_on` finishes whatever an earlier caller has left, wherever that died.
"""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from aliquot.enforce.limiter.live_page import set_gate
from aliquot.enforce.parking import obstacles
from aliquot.enforce.parking.activity import has_calls_under_way
from aliquot.enforce.parking.driver import Driver
from aliquot.enforce.parking.record import Phase, Process, Record, read_record, write_record
from aliquot.gpu.checkpoint import TIMED_OUT, Checkpoints, ProcessState
from aliquot.host import proc
from aliquot.host.polling import comes_true
from aliquot.model.conditions import Condition
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.parking import Obstacle, not_parkable

INSISTING_SECONDS = 10.0  # for a busy tenant's calls to end, and again for its kernels
LOCKING_SECONDS = 0.2  # for an idle one
DYING_SECONDS = 3.0  # A process that is being killed fails every call, and is no failure of ours.
CONFIRMING_SECONDS = 1.0  # The driver frees memory some time after a process has ended.
POLL_SECONDS = 0.02
# The driver takes a little beside a process's own figure, and an idle card shows some use too.
SPARE_MIB, IDLE_CARD_MIB = 32, 128

_LONG_WORK = not_parkable(
    Obstacle.LONG_WORK, f"its work on the GPU did not pause within {INSISTING_SECONDS:g} s"
)


class Spec(NamedTuple):
    folder: Path
    uuid: str
    mib: int
    park_after: float
    owns: Callable[[int], bool]  # given a PID. It may raise OSError.


class InUseError(Exception):
    """The tenant is not idle after all."""


class NotParkableError(Exception):
    def __init__(self, obstacle: Condition) -> None:
        self.obstacle = obstacle


class NoRoomError(Exception):
    def __init__(self, short_mib: int) -> None:
        self.short_mib = short_mib


class Hooks(NamedTuple):
    changed: Callable[[], None]
    lost: Callable[[int, str], None]  # a PID that has to be ended, and the driver's error
    pending: Callable[[], frozenset[Process]]  # that other parks are about to copy to the host


class Steps:
    def __init__(self, spec: Spec, driver: Driver, hooks: Hooks) -> None:
        self.spec = spec
        self._driver = driver
        self._hooks = hooks
        self._is_lost = False
        try:
            self.record = read_record(spec.folder)
        except FormatError:
            self.record, self._is_lost = Record(phase=Phase.WAKING), True

    @property
    def copying(self) -> list[Process]:
        """Those for whose copies it has found room on the host, and which it may yet make."""
        if self.record.phase == Phase.ENDING:  # One at a time, and of a size not yet read.
            doomed = (each for each in self.record.doomed if each.is_alive)
            return [structs.replace(each, mib=self.spec.mib) for each in doomed][:1]
        is_parking = self.record.phase in (Phase.CLOSING, Phase.LOCKED)
        return list(self.record.processes) if is_parking else []

    def save(self, **changes: object) -> None:
        record = structs.replace(self.record, **changes)
        write_record(self.spec.folder, record)
        self.record = record
        set_gate(self.spec.folder, record.phase != Phase.RUNNING)
        self._hooks.changed()

    async def park(self, insists: bool, is_wanted: Callable[[], bool]) -> None:
        """Raises InUseError or NotParkableError, and then leaves the tenant running."""
        await self._parkable_processes()  # One that cannot be parked is not held up.
        try:
            self.save(phase=Phase.CLOSING, processes=())
            await self._drain(insists)
            self.save(processes=tuple(await self._parkable_processes()))
            for process in self.record.processes:
                await self._lock(process, insists)
            if not insists and is_wanted():
                raise InUseError
        except (InUseError, NotParkableError):
            await self._resume()
            raise
        self.save(phase=Phase.LOCKED)
        await self._checkpoint_all()

    async def wake(self) -> None:
        """Its room must have been reserved. Raises NoRoomError, and then leaves it parked."""
        self.save(phase=Phase.WAKING)
        await self._resume()

    async def end(self, pids: Iterable[int]) -> None:
        """For processes of a running tenant that have been restored."""
        await self._end([each for each in self.record.restored if each.pid in pids])

    async def go_on(self) -> None:
        if self._is_lost:
            await self._find_processes()
        if self.record.phase == Phase.ENDING:
            await self._end(self.record.doomed)
        elif self.record.phase == Phase.LOCKED and await self._in(ProcessState.CHECKPOINTED):
            await self._checkpoint_all()
        elif self.record.phase not in (Phase.RUNNING, Phase.PARKED):
            await self._resume()

    async def _parkable_processes(self) -> list[Process]:
        reading = await self._driver.call(Checkpoints.read, self.spec.uuid)
        if reading.problem:
            raise NotParkableError(not_parkable(Obstacle.DRIVER, reading.problem))

        def look(pending: frozenset[Process]) -> list[Process]:
            own = self._own(reading.processes.items())
            if obstacle := obstacles.first_obstacle(self.spec.folder, own, pending):
                raise NotParkableError(obstacle)
            return own

        while True:  # Of two parks that look at once, the second must count the first.
            own = await asyncio.to_thread(look, counted := self._hooks.pending())
            if self._hooks.pending() <= counted:
                return own

    def _own(self, sizes: Iterable[tuple[int, int]]) -> list[Process]:
        found = []
        for pid, mib in sizes:
            with suppress(FileNotFoundError, ProcessLookupError):
                if (started_at := proc.started_at(pid)) is not None and self.spec.owns(pid):
                    found.append(Process(pid=pid, started_at=started_at, mib=mib))
        return found

    async def _drain(self, insists: bool) -> None:
        deadline = time.monotonic() + INSISTING_SECONDS * insists
        while await asyncio.to_thread(has_calls_under_way, self.spec.folder):
            if time.monotonic() >= deadline:
                raise NotParkableError(_LONG_WORK) if insists else InUseError
            await asyncio.sleep(POLL_SECONDS)

    async def _lock(self, process: Process, insists: bool) -> None:
        seconds = INSISTING_SECONDS if insists else LOCKING_SECONDS
        error = await self._driver.call(Checkpoints.lock, process.pid, seconds)
        if error == TIMED_OUT:
            raise NotParkableError(_LONG_WORK) if insists else InUseError
        if error and not await _dies(process):
            raise _refused("lock", error)

    async def _checkpoint_all(self) -> None:
        for process in await self._in(ProcessState.LOCKED, ProcessState.FAILED):
            error = await self._driver.call(Checkpoints.checkpoint, process.pid)
            if error and not await _dies(process):
                await self.wake()
                raise _refused("checkpoint", error)
        pids = {each.pid for each in self.record.processes}
        while pids & (await self._driver.call(Checkpoints.read, self.spec.uuid)).processes.keys():
            await asyncio.sleep(POLL_SECONDS)
        self.save(phase=Phase.PARKED)

    async def _resume(self) -> None:
        """Brings every process back to running, from wherever it stands."""
        if failed := await self._in(ProcessState.FAILED):
            await self._lose(failed[0], "it has failed")
            return
        if parked := await self._in(ProcessState.CHECKPOINTED):
            await self._confirm_room(parked)
            earlier = (each for each in self.record.restored if each.is_alive)
            self.save(restored=tuple({each.pid: each for each in (*earlier, *parked)}.values()))
        for process in parked:
            error = await self._driver.call(Checkpoints.restore, process.pid)
            if error and not await _dies(process):
                await self._lose(process, error)
                return
        for process in await self._in(ProcessState.LOCKED):
            error = await self._driver.call(Checkpoints.unlock, process.pid)
            if error and not await _dies(process):
                raise UnavailableError(f"process {process.pid} cannot be unlocked: {error}")
        self.save(phase=Phase.RUNNING, processes=())

    async def _confirm_room(self, parked: list[Process]) -> None:
        """A restore without room fails for good, so the books alone are not enough."""
        needed_mib = sum(each.mib for each in parked) + SPARE_MIB
        is_all = len(parked) == sum(each.is_alive for each in self.record.processes)
        if is_all:
            needed_mib = max(needed_mib, self.spec.mib - IDLE_CARD_MIB)
        deadline = time.monotonic() + CONFIRMING_SECONDS
        while True:
            free_mib = (await self._driver.call(Checkpoints.read, self.spec.uuid)).free_mib
            if free_mib >= needed_mib:
                return
            if is_all and time.monotonic() > deadline:
                self.save(phase=Phase.PARKED)
                raise NoRoomError(needed_mib - free_mib)
            await asyncio.sleep(POLL_SECONDS)

    async def _lose(self, process: Process, error: str) -> None:
        self._hooks.lost(process.pid, error)
        await self._end([process])

    async def _end(self, doomed: Iterable[Process]) -> None:
        """To kill a restored process has hung a host, and to park it first has not."""
        self.save(phase=Phase.ENDING, doomed=tuple(doomed))
        for process in (each for each in self.record.doomed if each.is_alive):
            figures = (await self._driver.call(Checkpoints.read, self.spec.uuid)).processes
            copy = [structs.replace(process, mib=figures.get(process.pid, 0))]
            pending = self._hooks.pending()
            if not await asyncio.to_thread(obstacles.lack_of_host_memory, copy, pending):
                await self._driver.call(Checkpoints.lock, process.pid, INSISTING_SECONDS)
                await self._driver.call(Checkpoints.checkpoint, process.pid)
            with suppress(ProcessLookupError):
                if process.is_alive:
                    os.kill(process.pid, signal.SIGKILL)
        others = (each for each in self.record.processes if each not in self.record.doomed)
        self.save(phase=Phase.WAKING, processes=tuple(others), doomed=())
        await self._resume()

    async def _in(self, *states: ProcessState) -> list[Process]:
        found = []
        for process in (each for each in self.record.processes if each.is_alive):
            state = await self._driver.call(Checkpoints.state, process.pid)
            if state is None and not await _dies(process):
                raise UnavailableError(
                    f"the driver does not say where process {process.pid} stands"
                )
            found += [process] * (state in states)
        return found

    async def _find_processes(self) -> None:
        """Without a record, any of them may be parked, and may have filled the slice."""
        gated = await asyncio.to_thread(
            lambda: [p for p, has in proc.scan(obstacles.has_gate) if has]
        )
        own = self._own((pid, 0) for pid in gated)
        known = [p for p in own if await self._driver.call(Checkpoints.state, p.pid) is not None]
        share_mib = (self.spec.mib - SPARE_MIB) // max(1, len(known))
        found = tuple(structs.replace(each, mib=share_mib) for each in known)
        self.save(processes=found, restored=found)
        self._is_lost = False


async def _dies(process: Process) -> bool:
    return await comes_true(lambda: not process.is_alive, DYING_SECONDS)


def _refused(call: str, error: str) -> NotParkableError:
    return NotParkableError(not_parkable(Obstacle.DRIVER, f"the driver's {call} gave {error}"))
