"""Tells a pod's owner of parks and wakes. A tenant decides how many there are, so not of each."""

import math
import time
from collections.abc import Set

from aliquot.agent.context import Context
from aliquot.enforce.parking.slice import News
from aliquot.model import reasons

QUIET_SECONDS = 30.0

_REASONS = {
    "parked": reasons.PARKED,
    "woken": reasons.WOKEN,
    "not-parkable": reasons.NOT_PARKED,
    "waits": reasons.WAKE_DELAYED,
    "lost": reasons.RESTORE_FAILED,
}


class ParkingEvents:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._time_wake = context.status.timer("wake")
        self._told_at: dict[str, float] = {}  # of a park
        self._untold: set[str] = set()

    def tell(self, key: str, news: News) -> None:
        """`key` is a pod's UID, a slash and a container's name."""
        if news.kind == "woken":
            self._time_wake(news.seconds)
        if news.kind == "parked":
            self._untold.add(key)
            if (now := time.monotonic()) >= self._told_at.get(key, -math.inf) + QUIET_SECONDS:
                self._told_at[key] = now
                self._untold.remove(key)
        uid, _, container = key.partition("/")
        is_held_back = news.kind in ("parked", "woken") and key in self._untold
        if not is_held_back and (pod := self._context.pods.get(uid)):
            message = f"Container {container} {news.text}."
            self._context.events.about_parking(pod, container, _REASONS[news.kind], message)

    def keep_only(self, keys: Set[str]) -> None:
        self._told_at = {key: at for key, at in self._told_at.items() if key in keys}
        self._untold &= keys
