"""Parks and wakes the slices of some cards, by the rules in `placement/parking.py`."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from aliquot.enforce.parking.driver import Driver
from aliquot.enforce.parking.record import Phase, Process
from aliquot.enforce.parking.slice import News, ParkableSlice
from aliquot.enforce.parking.steps import Spec
from aliquot.model.parking import PARK, WAKE, State
from aliquot.placement.parking import USUAL, Tenant, Timing, next_moves

LOOK_SECONDS = 0.04


class Parker:
    def __init__(
        self, driver: Driver, tell: Callable[[str, News], None], timing: Timing = USUAL
    ) -> None:
        self.slices: dict[str, ParkableSlice] = {}
        self.orders: Mapping[str, str] = {}
        self._driver = driver
        self._tell = tell
        self._timing = timing
        self._room_mib: Mapping[str, int] = {}
        self._doomed: dict[str, frozenset[int]] = {}
        self._stirred = asyncio.Event()
        self._is_stopping = False

    def follow(self, specs: Mapping[str, Spec], room_mib: Mapping[str, int]) -> None:
        """`room_mib` has, by UUID, what the slices that never park leave of each card."""
        self._room_mib = room_mib
        for key in self.slices.keys() - specs.keys():
            self.slices.pop(key).close()
            self._doomed.pop(key, None)
        for key, spec in specs.items():
            if key not in self.slices:
                tell, pending = partial(self._hear, key), partial(self._pending, key)
                self.slices[key] = ParkableSlice(spec, self._driver, tell, pending)
            self.slices[key].steps.spec = spec
        self._stirred.set()

    def end(self, key: str, pids: frozenset[int]) -> None:
        self._doomed[key] = self._doomed.get(key, frozenset()) | pids
        self._stirred.set()

    async def run(self, look_seconds: float = LOOK_SECONDS) -> None:
        while not self._is_stopping:
            self.step(time.monotonic())
            self._stirred.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(look_seconds if self.slices else None):
                    await self._stirred.wait()
        await asyncio.Future()

    def step(self, now: float) -> None:
        by_card: dict[str, list[Tenant]] = {}
        for key, each in self.slices.items():
            each.look(now)
            if key in self._doomed and not each.job and each.phase == Phase.RUNNING:
                each.end(self._doomed.pop(key))
            self._obey(key, each, now)
            by_card.setdefault(each.steps.spec.uuid, []).append(each.as_tenant(key, now))
        self._note_who_is_blocked()
        for uuid, tenants in by_card.items():
            room_mib = self._room_mib.get(uuid, 0)
            self._forget_hopeless_needs(tenants, room_mib)
            moves = next_moves(tenants, room_mib, now, self._timing)
            if moves.wake:
                self.slices[moves.wake].wake()
            if moves.park:
                self.slices[moves.park].park(moves.insists)

    async def come_to_rest(self, seconds: float) -> None:
        """What the driver does when its caller dies in mid-call is not documented."""
        self._is_stopping = True
        if jobs := [each.job for each in self.slices.values() if each.job]:
            await asyncio.wait(jobs, timeout=seconds)

    def _note_who_is_blocked(self) -> None:
        present = (each.steps for each in self.slices.values() if each.phase == Phase.RUNNING)
        blocked = {steps.spec.uuid for steps in present if steps.record.status.obstacle}
        for key, each in self.slices.items():
            if each.is_blocked != (each.steps.spec.uuid in blocked):
                each.is_blocked = not each.is_blocked
                self._tell(key, News("changed"))

    def _forget_hopeless_needs(self, tenants: list[Tenant], room_mib: int) -> None:
        """If an empty card would not do by the books, only another look at NVML can help."""
        most_mib = room_mib - sum(t.mib for t in tenants if t.stays and t.state != State.PARKED)
        for tenant in (each for each in tenants if each.mib > most_mib):
            self.slices[tenant.key].short_mib = 0

    def _obey(self, key: str, each: ParkableSlice, now: float) -> None:
        order = self.orders.get(key, "")
        if each.job or order in ("", each.steps.record.status.answered):
            return
        verb = order.partition(" ")[0]
        if verb == WAKE and each.phase == Phase.PARKED and each.steps.record.processes:
            each.activity.wish(now)
        elif verb == PARK and each.phase == Phase.RUNNING:
            each.park(insists=True, order=order)
        elif each.phase in (Phase.RUNNING, Phase.PARKED):
            with suppress(OSError):
                each.note(answered=order)

    def _hear(self, key: str, news: News) -> None:
        self._stirred.set()
        self._tell(key, news)

    def _pending(self, own: str) -> frozenset[Process]:
        others = (each for key, each in self.slices.items() if key != own)
        return frozenset(process for each in others for process in each.steps.copying)
