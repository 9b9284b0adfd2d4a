"""`run --park-after`: the keeper parks its own slice, and wakes it once the card has room."""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from aliquot.enforce.parking.parker import LOOK_SECONDS
from aliquot.enforce.parking.record import Phase
from aliquot.enforce.parking.slice import News, ParkableSlice
from aliquot.enforce.parking.steps import IDLE_CARD_MIB, Spec
from aliquot.gpu.checkpoint import Checkpoints
from aliquot.host.files import write_atomically
from aliquot.host.proc import ancestors_of
from aliquot.local.owners import PARKING_FILE, size_mib
from aliquot.local.reservations import CardRoom
from aliquot.model.codec import encode
from aliquot.model.errors import AliquotError
from aliquot.placement.parking import next_moves

T = TypeVar("T")

REVIEW_SECONDS = 1.0
NO_ROOM_SECONDS = 0.1
TELLING_SECONDS = 2.0  # Before this, it may only be waiting for its turn.
_STOPPING_SECONDS = 1.0


class InThreads:
    """The keeper is no tenant, and nothing waits for a thread of its that hangs."""

    def __init__(self) -> None:
        self._attached: Checkpoints | None = None

    async def call(self, method: Callable[..., T], *arguments: object) -> T:
        self._attached = self._attached or await asyncio.to_thread(Checkpoints)
        return await asyncio.to_thread(method, self._attached, *arguments)


class LocalParker:
    def __init__(
        self, folder: str, uuid: str, seconds: int, room: CardRoom, say: Callable[[str], None]
    ) -> None:
        self._room, self._say = room, say
        self._spec = Spec(Path(folder), uuid, 0, seconds, _is_below_us)
        self._driver = InThreads()
        self._slice = ParkableSlice(self._spec, self._driver, self._hear)
        self._doomed: frozenset[int] = frozenset()
        self._reserved_mib: int | None = None
        self._has_said_so = False
        self._stop: Callable[[], object] = int
        self._is_stopping = False
        self._stopped = threading.Event()

    @property
    def state(self) -> str:
        return self._slice.status.state

    def run(self) -> None:
        """In a thread of the keeper's."""
        with suppress(asyncio.CancelledError):
            asyncio.run(self._run())

    def stop(self) -> None:
        """Before its folder is removed, which a new file would prevent."""
        self._is_stopping = True  # Its thread may not have begun.
        with suppress(RuntimeError):  # Or it has ended, and its loop is closed.
            if self._stop():
                self._stopped.wait(_STOPPING_SECONDS)

    def end_restored(self, pid: int) -> bool:
        """For the guard's thread."""
        restored = self._slice.steps.record.restored
        if is_restored := any(each.pid == pid and each.is_alive for each in restored):
            self._doomed |= {pid}
        return is_restored

    async def _run(self) -> None:
        own, loop, reviewed_at = asyncio.current_task(), asyncio.get_running_loop(), 0.0
        assert own
        self._stop = lambda: loop.call_soon_threadsafe(own.cancel)
        try:
            while not self._is_stopping:
                self._slice.steps.spec = self._spec._replace(mib=self._size_mib())
                self._slice.look(now := time.monotonic())
                if now - reviewed_at > REVIEW_SECONDS:
                    reviewed_at = now
                    await self._slice.review(now)
                try:
                    await (self._slice.job or self._move(now))
                    self._reserve(0 if self._slice.is_away else self._slice.steps.spec.mib)
                except (AliquotError, OSError) as error:
                    self._say_once(f"the command cannot be woken yet: {error}")
                await asyncio.sleep(LOOK_SECONDS)
        finally:
            self._slice.close()
            self._stopped.set()

    def _size_mib(self) -> int:
        return size_mib(str(self._spec.folder), self._spec.uuid)

    async def _move(self, now: float) -> None:
        tenant = self._slice.as_tenant("own", now)
        moves = next_moves([tenant], tenant.mib, now)
        if self._doomed and self._slice.phase == Phase.RUNNING:
            doomed, self._doomed = self._doomed, frozenset()
            await self._in_turn(partial(self._slice.end, doomed))
        elif moves.park:
            await self._in_turn(partial(self._slice.park, insists=False))
        elif moves.wake and not await self._wake_if_there_is_room():
            if now - (tenant.wished_at or now) > TELLING_SECONDS:
                self._say_once(f"the command waits until the GPU has {self._size_mib()} MiB free")
            await asyncio.sleep(NO_ROOM_SECONDS)

    async def _in_turn(self, copy_to_the_host: Callable[[], Awaitable[None]]) -> None:
        """The wait holds up only this thread, and the slice runs meanwhile."""
        with self._room.turn_to_park():
            if not self._is_stopping:
                await copy_to_the_host()

    async def _wake_if_there_is_room(self) -> bool:
        with self._room.turn_to_wake() as has_turn:
            if not has_turn or await self._free_mib() < self._size_mib() - IDLE_CARD_MIB:
                return False
            self._reserve(self._size_mib())
            await self._slice.wake()
        self._has_said_so = False
        return True

    async def _free_mib(self) -> int:
        """What other commands have reserved and do not use is theirs."""
        reading = await self._driver.call(Checkpoints.read, self._spec.uuid)
        unused_mib = {each.pid: each.mib for each in self._room.others()}
        for pid, mib in reading.processes.items():
            with suppress(OSError):
                for above in unused_mib.keys() & ancestors_of(pid):
                    unused_mib[above] -= mib
        return reading.free_mib - sum(max(0, mib) for mib in unused_mib.values())

    def _reserve(self, mib: int) -> None:
        if mib != self._reserved_mib:
            self._room.reserve(mib, parks=True)
            self._reserved_mib = mib

    def _say_once(self, text: str) -> None:
        if not self._has_said_so:
            self._say(text)
        self._has_said_so = True

    def _hear(self, news: News) -> None:
        if news.kind != "changed":
            self._say(f"the command {news.text}")
        elif not self._stopped.is_set():
            with suppress(OSError):
                status = encode(self._slice.status).encode()
                write_atomically(self._spec.folder / PARKING_FILE, status, sync=False)


def _is_below_us(pid: int) -> bool:
    return os.getpid() in ancestors_of(pid)[1:]
