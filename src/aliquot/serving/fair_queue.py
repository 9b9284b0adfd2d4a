"""Lets callers take turns, so that one that floods us delays only itself."""

import asyncio
import itertools
from typing import NamedTuple

MOST_REMEMBERED = 4096


class Caller(NamedTuple):
    peer: str
    forwarded_for: str  # A peer can invent this, so it only orders that peer's own calls.


class FairQueue:
    """One turn at a time. The next goes to whoever has gone longest without one."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Caller] = {}
        self._last_turns: dict[str | Caller, int] = {}  # oldest first
        self._numbers = itertools.count(1)
        self._is_taken = False

    async def acquire(self, caller: Caller, seconds: float) -> bool:
        """Whether the turn came in time. If so, `release` must follow."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = caller
        if not self._is_taken:
            self._pass_on()
        await asyncio.wait([turn], timeout=seconds)
        self._waiting.pop(turn, None)
        return turn.done()

    def release(self, pause_seconds: float) -> None:
        asyncio.get_running_loop().call_later(pause_seconds, self._pass_on)

    def _pass_on(self) -> None:
        def last_served(turn: asyncio.Future[None]) -> tuple[int, int]:
            caller = self._waiting[turn]
            return self._last_turns.get(caller.peer, 0), self._last_turns.get(caller, 0)

        self._is_taken = bool(self._waiting)
        if not self._waiting:
            return
        turn = min(self._waiting, key=last_served)
        caller = self._waiting.pop(turn)
        for key in (caller.peer, caller):
            self._last_turns.pop(key, None)
            self._last_turns[key] = next(self._numbers)
        while len(self._last_turns) > MOST_REMEMBERED:
            del self._last_turns[next(iter(self._last_turns))]
        turn.set_result(None)
