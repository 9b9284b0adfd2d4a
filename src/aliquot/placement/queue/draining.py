"""The cards that should be free soonest, judged by how long their pods have run."""

from collections import deque
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from aliquot.model.lifetime import Lifetime
from aliquot.placement.placer import Placer
from aliquot.placement.queue.clearing import Clearer, Leaver
from aliquot.placement.queue.room import Member, Room, is_within_quota, room_for_all

YOUNG_SECONDS = 600
SERVICE_SECONDS = 30 * 86400
STUCK_SECONDS = 60  # beyond its grace period
# A long runner has run for this long, and for longer than all but a twentieth of the latest pods.
LONG_SECONDS = 4 * 3600
FEWEST_ENDED, MOST_ENDED = 100, 1000
LATECOMER_SECONDS = 30 * 86400


class Running(NamedTuple):
    lifetime: Lifetime = Lifetime()
    ends_by: float | None = None  # once it is being deleted

    def age(self, now: float) -> float:
        return 0 if self.lifetime.placed_at is None else max(0, now - self.lifetime.placed_at)

    def seconds_left(self, now: float) -> float:
        """Most pods are brief, and one that has run for long goes on for long."""
        if self.ends_by is not None:
            return self.ends_by - now if now < self.ends_by + STUCK_SECONDS else SERVICE_SECONDS
        seconds = YOUNG_SECONDS + self.age(now) + SERVICE_SECONDS * self.lifetime.is_service
        deadline = self.lifetime.most_seconds
        return seconds if deadline is None else min(seconds, deadline - self.age(now))


class Drainer:
    def __init__(self, placer: Placer, running: Callable[[str], Running]) -> None:
        """`running` describes the booking with a key."""
        self._placer = placer
        self._running = running
        self._ended: deque[float] = deque(maxlen=MOST_ENDED)

    def note_end(self, seconds_run: float) -> None:
        self._ended.append(seconds_run)

    def soonest(
        self,
        members: Sequence[Member],
        needed: int,
        placed: Container[str],
        waits_since: float,
        now: float,
    ) -> Room | None:
        """No card is to stand idle beside one that a long runner holds: that may take weeks.

        One that started over a month into the wait does not count, so the wait stays bounded.
        """
        long_seconds, own = self._long_seconds(), {member.pod.key for member in members}
        cards = sum(map(_width, members[:needed]))

        def leaver(key: str) -> Leaver | None:
            pod, place = self._running(key), self._placer.booked.get(key)
            age, left = pod.age(now), pod.seconds_left(now)
            is_latecomer = now - age > waits_since + LATECOMER_SECONDS
            runs_long = min(age, left) > long_seconds and not is_latecomer
            if key in own or key in placed or place is None:
                return None
            if runs_long and len(place.assignment.uuids) < cards:
                return None
            # With the root, a sum grows as does the chance that one pod is there much later.
            return Leaver((key,), max(1, left) ** 0.5)

        room = room_for_all(self._placer, members, needed, Clearer(self._placer, leaver).find)
        is_whole = len(room.places) == needed and is_within_quota(self._placer, room.places)
        return room if is_whole else None

    def _long_seconds(self) -> float:
        if len(self._ended) < FEWEST_ENDED:
            return float("inf")
        return max(LONG_SECONDS, sorted(self._ended)[-len(self._ended) // 20])


def _width(member: Member) -> int:
    return max(each.ask.gpus for each in member.pod.request.containers) if member.pod.request else 0
