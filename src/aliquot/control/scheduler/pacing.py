"""Lets calls go out in batches while there are many."""

import asyncio
import math


class Batches:
    """A lone call goes at once. One that follows closely waits, and goes with those after it."""

    def __init__(self, seconds_apart: float) -> None:
        self._seconds_apart = seconds_apart
        self._last_at = -math.inf
        self._next: asyncio.Event | None = None

    async def join(self) -> None:
        loop = asyncio.get_running_loop()
        if self._next is None:
            due = self._last_at + self._seconds_apart
            if due <= loop.time():
                self._last_at = loop.time()
                return
            self._last_at, self._next = due, asyncio.Event()
            loop.call_at(due, self._let_go, self._next)
        await self._next.wait()

    def _let_go(self, batch: asyncio.Event) -> None:
        self._next = None
        batch.set()
