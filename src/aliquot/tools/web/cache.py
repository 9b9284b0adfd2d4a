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
PATIENCE_SECONDS = 0.15
_REST = 4  # A costly answer that may go stale is kept for this many times what it took.


@dataclass
class _Entry(Generic[T]):
    task: asyncio.Task[T]
    earlier: asyncio.Task[T] | None  # the answer that it replaces
    until: float = math.inf


class Cache(Generic[T]):
    def __init__(self, seconds: float, most: int = MOST_KEPT, stale_seconds: float = 0) -> None:
        """For `stale_seconds` more, an answer stands in while its successor is slow to come."""
        self._stale_seconds = stale_seconds
        self._seconds = seconds
        self._most = most
        self._entries: dict[Hashable, _Entry[T]] = {}  # the least recently used first

    async def get(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """All who ask meanwhile share one call, which goes on if they leave."""
        entry, now = self._entries.pop(key, None), time.monotonic()
        if entry is None or entry.until + self._stale_seconds < now:
            entry = self._begin(make(), None)
        elif entry.until < now:
            entry = self._begin(make(), None if _has_failed(entry.task) else entry.task)
        self._entries[key] = entry
        if len(self._entries) > self._most:
            del self._entries[next(iter(self._entries))]
        if earlier := entry.earlier:
            await asyncio.wait([entry.task], timeout=PATIENCE_SECONDS)
            if not entry.task.done():
                return earlier.result()
        return await asyncio.shield(entry.task)

    def _begin(self, work: Coroutine[Any, Any, T], earlier: asyncio.Task[T] | None) -> _Entry[T]:
        began, entry = time.monotonic(), _Entry(asyncio.create_task(work), earlier)

        def finish(task: asyncio.Task[T]) -> None:
            now = time.monotonic()
            kept = max(self._seconds, min(_REST * (now - began), self._stale_seconds))
            entry.until = now + (FAILURE_SECONDS if _has_failed(task) else kept)
            entry.earlier = None

        entry.task.add_done_callback(finish)
        return entry


def _has_failed(task: asyncio.Task[T]) -> bool:
    return task.cancelled() or task.exception() is not None
