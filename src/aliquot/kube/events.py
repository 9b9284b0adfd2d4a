"""Tells an object's owner something, where they already look."""

import asyncio
import logging
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from aliquot.kube.client import ApiError, Client
from aliquot.model.reasons import GOOD_NEWS

log = logging.getLogger(__name__)

REPEAT_SECONDS = 10.0
MOST_WAITING = 1000
ATTEMPTS = 5
RETRY_SECONDS = 1.0


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str
    uid: str  # kubectl finds a node's events by its name here


class Event(NamedTuple):
    about: Subject
    reason: str
    message: str
    node: str


@dataclass
class _Series:
    first: str
    last: str
    count: int = 1


class Recorder:
    """Sends events in the background, one at a time.

    One that only repeats the last about its subject is held back for a while. Those that are
    alike then go out as one, with their count.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: dict[Event, _Series] = {}
        self._recent: dict[Subject, tuple[Event, float]] = {}  # and when it may be repeated
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()

    def record(self, event: Event) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        if series := self._waiting.get(event):
            series.last, series.count = now, series.count + 1
        elif len(self._waiting) < MOST_WAITING:
            self._waiting[event] = _Series(now, now)
            task = asyncio.create_task(self._send(event, self._delay_for(event)))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def flush(self, seconds: float) -> None:
        """Waits at most this long for what has been recorded to go out."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    def _delay_for(self, event: Event) -> float:
        now = time.monotonic()
        self._recent = {about: last for about, last in self._recent.items() if last[1] > now}
        last, free_at = self._recent.get(event.about, (None, now))
        delay = free_at - now if last == event else 0.0
        self._recent[event.about] = event, now + delay + REPEAT_SECONDS
        return delay

    async def _send(self, event: Event, delay: float) -> None:
        await asyncio.sleep(delay)
        async with self._turn:
            body = _body(event, self._waiting.pop(event))
            for attempt in range(ATTEMPTS):
                try:
                    await self._client.create("events", event.about.namespace or "default", body)
                    return
                except ApiError as error:
                    log.warning("cannot record an event: %s", error)
                    if error.had_no_effect and error.status != 429:
                        return
                    await asyncio.sleep(RETRY_SECONDS * 2**attempt)


def _body(event: Event, series: _Series) -> dict[str, object]:
    return {
        "metadata": {"generateName": "aliquot-"},
        "involvedObject": {"apiVersion": "v1", **event.about._asdict()},
        "type": "Normal" if event.reason in GOOD_NEWS else "Warning",
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "aliquot", "host": event.node},
        "firstTimestamp": series.first,
        "lastTimestamp": series.last,
        "count": series.count,
    }
