"""Lets calls go out in batches while there are many."""

import asyncio
import math


class Batches:
    """A lone call goes at once. One that follows closely waits, and goes with those after it."""

    def __init__(self, seconds_apart: float) -> None:
        self._seconds_apart = seconds_apart
        self._due = -math.inf  # of the latest batch

    async def join(self) -> None:
        now = asyncio.get_running_loop().time()
        if self._due <= now:
            self._due = max(now, self._due + self._seconds_apart)
        if self._due > now:
            await asyncio.sleep(self._due - now)
