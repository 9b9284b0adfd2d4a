"""Shows the live queue to the `Keeper`, and tells a waiting pod where it stands."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from aliquot.control.scheduler.decisions import Decisions
from aliquot.control.scheduler.gangs import Gangs
from aliquot.control.scheduler.node_choice import NodeChoice
from aliquot.model.pod import LivePod
from aliquot.model.waiting import Wait, noted
from aliquot.placement.filter.effort import OutOfTime
from aliquot.placement.placer import Place, Placer
from aliquot.placement.queue.draining import Drainer, Running
from aliquot.placement.queue.keeper import Keeper, Waiter
from aliquot.placement.queue.kept_room import KeptRoom
from aliquot.placement.queue.room import Member, Room
from aliquot.placement.queue.scheduling_queue import Queue

log = logging.getLogger(__name__)

REVIEW_SECONDS = 2.0  # of CPU time. The scheduler waits meanwhile.
TOO_SLOW_SECONDS = 240.0
COLLECT_SECONDS = 30.0  # for a pod to take its room. The scheduler's longest back-off is 10 s.
LONGEST_REST_SECONDS = 1800.0
BROKEN_SECONDS = 60.0  # for which a gang may hold cards that it cannot use, if others need them
# The scheduler patches a pod whenever its text changes, so those far back are not told each step.
MOST_PLACES = 10
MOST_NODES_NAMED = 4


class _Rest(NamedTuple):
    """After room that it did not take. One of the scheduler's own rules must keep it out."""

    until: float = -math.inf
    seconds: float = COLLECT_SECONDS / 2
    nodes: frozenset[str] = frozenset()


class Keeping:
    def __init__(
        self,
        placer: Placer,
        queue: Queue,
        kept: KeptRoom,
        gangs: Gangs,
        nodes: NodeChoice,
        running: Mapping[str, LivePod],
        decisions: Decisions,
        time_of_day: Callable[[], float],
    ) -> None:
        self._placer = placer
        self._queue = queue
        self._kept = kept
        self._gangs = gangs
        self._nodes = nodes
        self._running = running
        self._decisions = decisions
        self._clock = time_of_day
        self._is_broken = gangs.is_broken
        self._drainer = Drainer(placer, self._described)
        self._keeper = Keeper(placer, kept, self._drainer)
        self._free_since: dict[str, float] = {}
        self._rests: dict[str, _Rest] = {}
        self._told: dict[str, tuple[Place, ...]] = {}
        self.has_news = False
        self.is_urgent = False  # No pod may be placed before the next review.

    def note_end(self, pod: LivePod) -> None:
        if pod.lifetime.placed_at is not None:
            self._drainer.note_end(self._clock() - pod.lifetime.placed_at)

    async def review(self) -> None:
        if not (self._queue or self._kept.draining):
            self.is_urgent = False
            return
        try:
            await self._decisions.make(self._review, REVIEW_SECONDS)
        except OutOfTime:
            log.warning("gave up choosing the room to keep for a pod, which took too long")
            self.is_urgent = False
            await self._decisions.make(
                lambda: self._keeper.pass_over(self._clock(), TOO_SLOW_SECONDS)
            )

    def _review(self) -> None:
        now = self._clock()
        self._queue.expire()
        self._rests = {uid: rest for uid, rest in self._rests.items() if uid in self._queue}
        self._note_unclaimed(now)
        is_resting = bool(self._rests) or self._gangs.have_failed()
        is_stale = any(key not in self._queue for key in self._kept.draining)
        if self.has_news or is_resting or is_stale or self._keeper.is_due(now):
            self._is_broken = cache(self._gangs.is_broken)
            self._keeper.review(self._waiters(now), now)
        self.has_news = self.is_urgent = False

    def _note_unclaimed(self, now: float) -> None:
        """The queue itself forgets a pod that does not come, unless that may be for lack of CPU."""
        free = [
            uid
            for uid in self._kept.draining
            if uid in self._queue and self._is_short_alone(uid) and self._kept.is_free(uid)
        ]
        self._free_since = {uid: self._free_since.get(uid, now) for uid in free}
        for uid in (uid for uid in free if now >= self._free_since[uid] + COLLECT_SECONDS):
            _, seconds, nodes = self._rests.get(uid, _Rest())
            seconds = min(2 * seconds, LONGEST_REST_SECONDS)
            nodes = nodes.union(self._kept.draining[uid].room.nodes)
            self._rests[uid] = _Rest(now + seconds, seconds, nodes)

    def _is_short_alone(self, key: str) -> bool:
        pod = self._queue.pod_of(key)
        return pod.lacks_host and not self._gangs.holds_back(pod)

    def _waiters(self, now: float) -> Iterator[Waiter]:
        waiters = (self._waiter(key, now) for key in self._queue.in_turn())
        return filter(None, waiters)

    def _waiter(self, key: str, now: float) -> Waiter | None:
        pod, turn = self._queue.pod_of(key), self._queue.turn_of(key)
        if key in self._kept.firm or now < self._rests.get(key, _Rest()).until:
            return None
        since = now
        with suppress(ValueError):
            since = datetime.fromisoformat(turn.created_at).timestamp()
        if (gang := pod.gang) and key == gang.key:
            members, missing = partial(self._gangs.for_keeping, gang), self._gangs.missing(gang)
            running = self._gangs.members[gang].running
            is_ready = missing and self._gangs.may_keep_room(gang)
            return (
                Waiter(key, turn, since, key, members, missing or 0, running) if is_ready else None
            )
        if self._gangs.holds_back(pod) or self._queue.may_not_come(key):
            return None
        sort = self._queue.likeness(key), pod.host, pod.node_rules, key in self._rests and key
        return Waiter(key, turn, since, sort, partial(self._alone, pod))

    def _alone(self, pod: LivePod) -> list[Member]:
        own, offered = self._kept.get(pod.key), self._queue.offered_to(pod.key)
        nodes = self._nodes.later(pod, offered, set(own.room.nodes if own else ()))
        barred = self._rests.get(pod.key, _Rest()).nodes - (offered or frozenset())
        return [Member(self._placer.domains.brought_up_to_date(pod.info), nodes - barred)]

    def _described(self, key: str) -> Running:
        if (pod := self._running.get(key)) is None:
            return Running()
        if pod.gang and pod.ends_by is None and self._is_broken(pod.gang):
            return Running(pod.lifetime, self._clock() + BROKEN_SECONDS)
        return Running(pod.lifetime, pod.ends_by)

    def needs_review(self, key: str) -> bool:
        """For one that has just been turned down, before the next pod is placed."""
        if key not in self._queue or (waiter := self._waiter(key, self._clock())) is None:
            return False
        is_near = self.has_news and self._queue.count_ahead(key, MOST_PLACES) < MOST_PLACES
        self.has_news |= (is_news := self._keeper.is_news(waiter))
        return is_news or is_near

    def notes(self, key: str, whom: str) -> str:
        if key not in self._queue:
            return ""
        ahead = self._queue.count_ahead(key, MOST_PLACES)
        place = f"number {ahead + 1}" if ahead < MOST_PLACES else f"not among the first {ahead}"
        text = noted(Wait.QUEUED, f"{whom} is {place} in the queue")
        if kept := self._kept.draining.get(key):
            count = sum(each in self._placer.booked for each in kept.room.leaving)
            until = f", until {count} pod{'s have' if count > 1 else ' has'} ended" * bool(count)
            text += noted(Wait.DRAINING, f"room is kept for {whom} {self.where(kept.room)}{until}")
        return text

    def take_news(self) -> list[tuple[LivePod, str]]:
        """For those whom the scheduler may never ask us about, so that no refusal tells them."""
        alone = (key for key in self._kept.draining if key in self._queue)
        rooms = {key: self._kept.draining[key].room for key in alone if self._is_short_alone(key)}
        news = dict.fromkeys(self._told.keys() - rooms.keys(), "no room is kept for it now")
        for key, room in rooms.items():
            if self._told.get(key) != room.places:
                news[key] = f"room is kept for it {self.where(room)}"
        self._told = {key: room.places for key, room in rooms.items()}
        return [(self._queue.pod_of(key), text) for key, text in news.items() if key in self._queue]

    def where(self, room: Room) -> str:
        uuids = {uuid for place in room.places for uuid in place.assignment.uuids}
        parts = []
        for name in room.nodes[:MOST_NODES_NAMED]:
            labels = [g.label for g in self._placer.ledger.node(name).gpus if g.uuid in uuids]
            cards = f"GPU{'s' * (len(labels) > 1)} {', '.join(labels)} of " * bool(labels)
            parts.append(f"{cards}node {name}")
        more = len(room.nodes) - len(parts)
        return "on " + " and ".join([*parts, *[f"{more} more"] * bool(more)])
