"""Cuts back the files that tenants have made longer."""

import asyncio
import time

from aliquot.agent.state import writable
from aliquot.agent.state.limiter_files import LimiterFiles

ROUND_SECONDS = 5.0
# Nothing can refuse the growth of a format 1 container's file, which takes the node's memory.
QUICK_SECONDS = 0.02


async def keep_trimmed(files: LimiterFiles) -> None:
    while True:
        await asyncio.to_thread(files.trim)
        if growing := await asyncio.to_thread(files.files_that_can_grow):
            await asyncio.to_thread(_hold_down, {str(path): n for path, n in growing.items()})
        else:
            await asyncio.sleep(ROUND_SECONDS)


def _hold_down(sizes: dict[str, int]) -> None:
    """For a second only, since the agent's exit waits for this thread."""
    until = time.monotonic() + 1
    while time.monotonic() < until:
        for path, size in sizes.items():
            writable.trim(path, size)
        time.sleep(QUICK_SECONDS)
