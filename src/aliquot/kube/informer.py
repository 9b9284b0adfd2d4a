"""Keeps a copy of some objects, and says what changes."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from aliquot.kube.client import ApiError, Client, Object, Selection, ThrottledError, until_served

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 8.0
SHORTEST_WATCH_SECONDS = 1.0  # One that ends sooner has failed, even if it ends in good order.
ABSENT_API_SECONDS = 300.0


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


T = TypeVar("T", bound=Keyed)


@dataclass(eq=False)
class Informer(Generic[T]):
    client: Client
    selection: Selection
    keep: Callable[[Object], T]
    on_change: Callable[[str, T | None], None]  # gets None for a deletion
    on_listed: Callable[[float], None] = lambda started_at: None  # when that list was asked for
    may_be_absent: bool = False
    items: dict[str, T] = field(default_factory=dict)
    _version: str = ""
    _watched_since: float = math.inf

    async def sync(self) -> None:
        """Lists afresh, and reports the differences, so a deletion that was missed is not lost."""
        started_at = time.monotonic()
        try:
            listed, self._version = await until_served(
                lambda: self.client.list(self.selection, self.keep)
            )
        except ApiError as error:
            if not (self.may_be_absent and error.status == 404):
                raise
            listed = []
        for key in self.items.keys() - {item.key for item in listed}:
            self._set(key, None)
        for item in listed:
            self._set(item.key, item)
        self.on_listed(started_at)

    async def run(self) -> None:
        pause = RETRY_SECONDS
        while True:
            least = await self._list_and_watch()
            if time.monotonic() - self._watched_since >= SHORTEST_WATCH_SECONDS:
                pause = RETRY_SECONDS
                if least is None:
                    continue
            await asyncio.sleep(max(pause, least or 0))
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    async def _list_and_watch(self) -> float | None:
        """After a failure, returns the least time to wait."""
        self._watched_since = math.inf
        try:
            if not self._version:
                await self.sync()
            if not self._version:
                return ABSENT_API_SECONDS
            self._watched_since = time.monotonic()
            await self._follow()
        except ThrottledError as error:  # Nothing was missed, and a list would add to the load.
            log.warning("cannot watch %s yet: %s", self.selection.resource, error)
            return error.retry_after
        except ApiError as error:
            log.warning("lost track of %s, and will list again: %s", self.selection.resource, error)
            self._version = ""
            return 0
        return None

    async def _follow(self) -> None:
        async for event, raw in self.client.watch(self.selection, self._version):
            self._version = raw["metadata"]["resourceVersion"]
            if event != "BOOKMARK":
                item = self.keep(raw)
                self._set(item.key, None if event == "DELETED" else item)

    def _set(self, key: str, item: T | None) -> None:
        earlier = self.items.get(key)
        if earlier == item:
            return
        # An item that could be read only in part says so in its `problem`.
        problem = getattr(item, "problem", "")
        if problem and problem != getattr(earlier, "problem", ""):
            log.warning("%s", problem)
        if item is None:
            del self.items[key]
        else:
            self.items[key] = item
        self.on_change(key, item)
