"""Evicts what is left of a gang, where that would only hold cards that it cannot use."""

import logging
from collections.abc import Callable, Iterator
from datetime import datetime

from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.evictions import Evictor
from aliquot.control.scheduler.keeping import BROKEN_SECONDS
from aliquot.kube.client import ApiError, Client, Ignoring
from aliquot.model.gang import Gang
from aliquot.model.pod import LivePod
from aliquot.model.reasons import GANG_BROKEN, PREEMPTED

log = logging.getLogger(__name__)

_ANEW = "If no controller replaces this pod, create it again."
_PREEMPTED = PREEMPTED, "Evicted because the scheduler has preempted another member of its gang."
_TORN = GANG_BROKEN, f"Evicted because the rest of its gang could not be started. {_ANEW}"
_IN_THE_WAY = (
    GANG_BROKEN,
    "Evicted because its gang has lost members that cannot be placed again, and other pods wait "
    f"for its GPUs. {_ANEW}",
)


class BrokenGangs:
    def __init__(self, client: Client, cache: Cache, clock: Callable[[], float]) -> None:
        self._evictor = Evictor(client)
        self._cache = cache
        self._gangs = cache.gangs
        self._clock = clock
        self._since: dict[Gang, float] = {}
        self._preempted: dict[Gang, float] = {}  # when a member was
        self._known: set[str] = set()  # the members that were

    def see_pod(self, uid: str, pod: LivePod | None) -> None:
        """The scheduler preempts for CPU by itself, and knows of no gang."""
        if pod is None:
            self._known.discard(uid)
        elif pod.gang and pod.was_preempted and not pod.finished and uid not in self._known:
            self._known.add(uid)
            self._preempted[pod.gang] = self._clock()

    async def evict(self) -> None:
        preempted, self._preempted = self._preempted, {}
        for pod, why in await self._cache.decisions.make(lambda: list(self._due(preempted))):
            try:
                with Ignoring(404):
                    await self._evictor.evict(pod, *why)
            except ApiError as error:
                log.warning("cannot evict %s/%s yet: %s", pod.namespace, pod.name, error)

    def _due(self, preempted: dict[Gang, float]) -> Iterator[tuple[LivePod, tuple[str, str]]]:
        gangs, now = self._gangs, self._clock()
        # A replica that did not lead at the time must not act on it much later.
        for gang in (gang for gang, at in preempted.items() if now < at + BROKEN_SECONDS):
            if gang in gangs.members and gangs.missing(gang):
                yield from ((pod, _PREEMPTED) for pod in gangs.members[gang].running.values())
        broken = filter(gangs.is_broken, gangs.waiting_gangs())
        self._since = {gang: self._since.get(gang, now) for gang in broken}
        for gang, since in self._since.items():
            is_hopeful = gang.key in self._cache.kept.firm
            if now >= since + BROKEN_SECONDS and not is_hopeful and (why := self._why(gang)):
                yield from ((pod, why) for pod in gangs.members[gang].running.values())
                self._since = {}  # Its cards may be all that the others lacked.
                return

    def _why(self, gang: Gang) -> tuple[str, str] | None:
        """A gang that has run whole may be worth its wait, as for a new node."""
        members = self._gangs.members[gang]
        placed_at = min(pod.lifetime.placed_at or 0 for pod in members.running.values())
        first = [pod for pod in members.unplaced if _seconds(pod.created_at) <= placed_at]
        if len(first) >= (self._gangs.missing(gang) or 0):
            return _TORN
        awaited = (key for kept in self._cache.kept.draining.values() for key in kept.room.leaving)
        return _IN_THE_WAY if any(key in members.running for key in awaited) else None


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0
