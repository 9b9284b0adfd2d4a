"""Keeps the admission of large objects off the event loop, and out of smaller ones' way."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aliquot.model.errors import UnavailableError

T = TypeVar("T")

# A review up to the first size is answered on the loop. Each further class has one thread.
SIZE_CLASSES = (16 << 10, 128 << 10)
LONGEST_SECONDS = 8.0  # The API server waits for 10.


class Workers:
    def __init__(self) -> None:
        self._threads = [ThreadPoolExecutor(1, "admission") for _ in SIZE_CLASSES]

    async def run(self, work: Callable[[], T], size_bytes: int) -> T:
        """Work that is given up before its turn has come is never started."""
        if not (size_class := bisect_left(SIZE_CLASSES, size_bytes)):
            return work()
        answer = asyncio.get_running_loop().run_in_executor(self._threads[size_class - 1], work)
        try:
            async with asyncio.timeout(LONGEST_SECONDS):
                return await answer
        except TimeoutError:
            raise UnavailableError(
                f"aliquot could not check this object of {size_bytes >> 10} KiB within "
                f"{LONGEST_SECONDS:g} s; try again, or make it smaller"
            ) from None
