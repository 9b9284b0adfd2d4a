"""Answers that are kept for a while, so that the work does not grow with the viewers."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

MOST_KEPT = 4096
FAILURE_SECONDS = 2.0
_REST = 4  # A costly answer is kept for this many times what it took.


@dataclass
class _Entry(Generic[T]):
    task: asyncio.Task[T]
    until: float = math.inf


class Cache(Generic[T]):
    def __init__(self, seconds: float, most: int = MOST_KEPT) -> None:
        self._seconds = seconds
        self._most = most
        self._entries: dict[Hashable, _Entry[T]] = {}  # the least recently used first

    async def get(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """All who ask meanwhile share one call, which goes on if they leave."""
        entry = self._entries.pop(key, None)
        if entry is None or entry.until < time.monotonic():
            entry = self._begin(make())
        self._entries[key] = entry
        if len(self._entries) > self._most:
            del self._entries[next(iter(self._entries))]
        return await asyncio.shield(entry.task)

    def _begin(self, work: Coroutine[Any, Any, T]) -> _Entry[T]:
        began, entry = time.monotonic(), _Entry(asyncio.create_task(work))

        def finish(task: asyncio.Task[T]) -> None:
            now = time.monotonic()
            has_failed = task.cancelled() or task.exception()
            kept = FAILURE_SECONDS if has_failed else max(self._seconds, _REST * (now - began))
            entry.until = now + kept

        entry.task.add_done_callback(finish)
        return entry
