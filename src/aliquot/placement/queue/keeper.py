"""Keeps room for the first in the queue that could fit.

The room does not move while it is still good. Otherwise the cards that it left would fill again,
and nothing would bound the wait.
"""

from collections.abc import Callable, Container, Hashable, Iterable
from typing import NamedTuple

from aliquot.model.host import Host
from aliquot.placement.placer import Placer
from aliquot.placement.queue.clearing import large_enough
from aliquot.placement.queue.draining import Drainer
from aliquot.placement.queue.kept_room import KeptRoom
from aliquot.placement.queue.order import Turn
from aliquot.placement.queue.room import Member, Room, is_free, is_within_quota

MOST_KEEPERS = 16  # Each after the first keeps room only where none ahead of it could run.
MOST_SORTS = 64  # that could fit, in one review
MOST_RETRIES = 16  # in one review, of sorts that could not
# A sort that can keep nothing is left alone for a twentieth of its wait so far, within these.
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 120.0
# Nothing keeps a pod without GPUs from taking the CPU. The cards wait this long for it to leave.
HOST_SECONDS = 1800.0


class Waiter(NamedTuple):
    """A pod, or a gang."""

    key: str
    turn: Turn
    since: float
    sort: Hashable  # the same for those that fit the same places
    members: Callable[[], list[Member]]
    needed: int = 1
    placed: Container[str] = ()  # its members that have a place already


class Keeper:
    def __init__(self, placer: Placer, kept: KeptRoom, drainer: Drainer) -> None:
        self._placer = placer
        self._kept = kept
        self._drainer = drainer
        self._paused: dict[Hashable, float] = {}  # by sort: until when
        self._judged: set[Hashable] = set()  # the sorts that keep room, or whose nodes are claimed
        self._last: Turn | None = None  # after which the review ended
        self._short_since: dict[str, float] = {}  # by key
        self._in_hand: Waiter | None = None

    def is_news(self, waiter: Waiter) -> bool:
        """Whether a pod that has begun to wait could change what is kept."""
        if waiter.sort in self._paused:
            return False
        is_behind = waiter.sort in self._judged or (self._last and waiter.turn > self._last)
        return not is_behind or self._kept.is_any_behind(waiter.turn)

    def is_due(self, now: float) -> bool:
        return any(until <= now for until in self._paused.values())

    def review(self, waiters: Iterable[Waiter], now: float) -> None:
        """`waiters` come in their order. If it runs out of time, the next call goes on."""
        self._judged, self._last = set(), None
        claimed: set[str] = set()
        keepers, paused, retries = set[str](), set[Hashable](), 0
        for waiter in waiters:
            if waiter.sort in self._judged or waiter.sort in paused:
                continue
            if (until := self._paused.get(waiter.sort)) is not None:
                retries += until <= now
                if until > now or retries > MOST_RETRIES:
                    paused.add(waiter.sort)
                    continue
            self._in_hand = waiter
            for key, kept in list(self._kept.draining.items()):
                if kept.turn < waiter.turn and key not in {*keepers, waiter.key}:
                    self._kept.give_up(key)
            if (nodes := self._keep(waiter, claimed, now)) is None:
                paused.add(waiter.sort)
                self.pass_over(now)
                continue
            keepers.update([waiter.key] * bool(nodes))
            claimed |= nodes
            self._judged.add(waiter.sort)
            is_enough = len(keepers) == MOST_KEEPERS or len(self._judged) == MOST_SORTS
            if is_enough or claimed >= self._placer.ledger.nodes.keys():
                self._last = waiter.turn
                break
        self._short_since = {key: at for key, at in self._short_since.items() if key in keepers}
        self._paused = {sort: self._paused[sort] for sort in paused}
        for key in self._kept.draining.keys() - keepers:
            self._kept.give_up(key)

    def pass_over(self, now: float, seconds: float = SHORTEST_PAUSE_SECONDS) -> None:
        """The sort that was last in hand keeps nothing for a while."""
        if waiter := self._in_hand:
            pause = min((now - waiter.since) / 20, LONGEST_PAUSE_SECONDS)
            self._paused[waiter.sort] = now + max(seconds, pause)

    def _keep(self, waiter: Waiter, claimed: set[str], now: float) -> set[str] | None:
        """The further nodes that it could use, and so claims. None if it finds no room there."""
        placer, kept = self._placer, self._kept.draining.get(waiter.key)
        with self._kept.set_aside(waiter.turn):
            members = waiter.members()
            nodes = {
                node.name
                for member in {each.sort: each for each in members if each.pod.request}.values()
                for node in large_enough(placer, member.pod, member.gpu_nodes(placer))
            }
            if nodes <= claimed:
                return set() if nodes else None
            if claimed:
                rest = {names: names - claimed for names in {each.nodes for each in members}}
                members = [m._replace(nodes=rest[m.nodes]) if m.pod.request else m for m in members]
            room = kept.room if kept and self._is_good(waiter, kept.room, members, now) else None
            room = room or self._drainer.soonest(
                members, waiter.needed, waiter.placed, waiter.since, now
            )
        if room is None:
            return None
        if kept is None or (kept.room, kept.turn) != (room, waiter.turn):
            self._kept.keep(waiter.key, waiter.turn, room)
        return nodes - claimed

    def _is_good(self, waiter: Waiter, room: Room, members: list[Member], now: float) -> bool:
        placer, by_pod = self._placer, {member.pod: member.nodes for member in members}
        if len(room.places) != waiter.needed or not is_within_quota(placer, room.places):
            return False
        if not all(place.node in by_pod.get(place.pod, ()) for place in room.places):
            return False
        with placer.without(room.leaving):
            if is_free(placer, room.places):
                self._short_since.pop(waiter.key, None)
                return True
            is_patient = now < self._short_since.setdefault(waiter.key, now) + HOST_SECONDS
            cards = (each._replace(pod=each.pod._replace(host=Host())) for each in room.places)
            return is_patient and is_free(placer, cards)
