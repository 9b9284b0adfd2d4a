"""Waits on the event loop for a thread or a process that may never end."""

import asyncio
import time
from collections.abc import Callable

_POLL_SECONDS = 0.02


async def comes_true(condition: Callable[[], bool], seconds: float) -> bool:
    """A wait in the loop's executor could not be cancelled, and would hold up our exit."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return True
