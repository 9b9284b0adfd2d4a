"""Sets each slice as a limit on its container's cgroup, where the driver has those."""

import logging
from typing import NamedTuple

from aliquot.agent.monitor.tenants import NodeBookings
from aliquot.enforce.guard.verdicts import Who
from aliquot.gpu.observer import Observer
from aliquot.host.cgroups import unified_folders, unified_root
from aliquot.model.errors import UnavailableError

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 60.0


class _Retry(NamedTuple):
    at: float
    pause: float


class DriverLimits:
    def __init__(self, observer: Observer) -> None:
        self.held: frozenset[Who] = frozenset()
        self.lagging: frozenset[Who] = frozenset()  # The driver still has a lower limit on them.
        self._observer = observer
        self._root = unified_root()
        self._settled: dict[str, dict[str, int]] = {}  # the sizes set or lifted, by container id
        self._last_set: dict[str, dict[str, int]] = {}
        self._retries: dict[str, _Retry] = {}
        self._sets_them = True

    def is_due(self, now: float) -> bool:
        return any(retry.at <= now for retry in self._retries.values())

    def apply(self, bookings: NodeBookings, sets_them: bool, now: float) -> None:
        """A container's cgroup appears only when it starts, and its limits go with that. They
        outlast the agent, so one that sets none lifts those of its predecessor."""
        if sets_them != self._sets_them:
            self._sets_them, self._settled, self._retries = sets_them, {}, {}
        sizes = {key: _limits_of(who, bookings) for key, who in bookings.containers.items()}
        self._settled = {k: done for k, done in self._settled.items() if sizes.get(k) == done}
        earlier = self._retries
        self._retries = {k: r for k, r in earlier.items() if k in sizes and r.at > now}
        wanted = {
            key: limits
            for key, limits in sizes.items()
            if limits and key not in self._settled and key not in self._retries
        }
        for key in self._attempt(wanted):
            pause = 2 * earlier[key].pause if key in earlier else FIRST_RETRY_SECONDS
            self._retries[key] = _Retry(now + pause, min(pause, LONGEST_RETRY_SECONDS / 2))
        self.held = frozenset(bookings.containers[key] for key in self._settled if sets_them)
        last_set = self._last_set | self._settled if sets_them else {}
        self._last_set = {key: limits for key, limits in last_set.items() if key in sizes}
        self.lagging = frozenset(
            bookings.containers[key]
            for key, limits in self._last_set.items()
            if any(mib < sizes[key].get(uuid, 0) for uuid, mib in limits.items())
        )

    def _attempt(self, wanted: dict[str, dict[str, int]]) -> list[str]:
        """Returns those that failed. A driver that has no limits may only have failed to say so."""
        uuids = {uuid for limits in wanted.values() for uuid in limits}
        able = {u for u in uuids if self._root and self._observer.has_limits(u, self._root)}
        possible = {key for key, limits in wanted.items() if limits.keys() <= able}
        folders = unified_folders(possible, self._root) if possible and self._root else {}
        change = self._observer.set_limit if self._sets_them else self._observer.lift_limit
        for key, folder in folders.items():
            try:
                for uuid, mib in wanted[key].items():
                    change(uuid, folder, mib)
                self._settled[key] = wanted[key]
            except UnavailableError as error:
                log.warning("%s; the agent tries again", error)
        return [key for key in wanted if key not in self._settled]


def _limits_of(who: Who, bookings: NodeBookings) -> dict[str, int]:
    return {
        uuid: on_card[who].tenant.limit_mib
        for uuid, on_card in bookings.by_card.items()
        if who in on_card and on_card[who].tenant.mode == "enforced"
    }
