"""The pods that were turned down, and which of them to wake when room appears.

Room is shared out in the scheduler's order. What one pod is woken for does not count for the next,
until that pod has come back or is overdue. The scheduler also retries pods by itself, in an order
of its own, and those are sent back to wait for their turn.
"""

import math
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import compress, count, islice, takewhile
from typing import NamedTuple

from aliquot.model.pod import LivePod
from aliquot.model.quota import PodInfo
from aliquot.placement.placer import Option, Placer
from aliquot.placement.queue.kept_room import KeptRoom
from aliquot.placement.queue.order import Turn, least_important, turn_of
from aliquot.placement.state.ledger import NodeInfo

# The scheduler tries every waiting pod again within five minutes, which renews its entry.
REFUSAL_SECONDS = 600.0
RETURN_SECONDS = 15.0  # The scheduler's longest back-off is 10 s.
FAILED_WAKE_SECONDS = 5.0
MOST_WOKEN = 256  # at one time, so that the scheduler gets to them all before they are overdue

_NEVER = -1


@dataclass(slots=True)
class _Entry:
    pod: LivePod  # For a gang, the member that speaks for it, under the gang's key.
    order: Turn
    offered: bytes | None = None  # a flag for each node's number. None stands for every node.
    cause: str = ""
    is_over_quota: bool = False
    checked: int = _NEVER  # the last change that is known not to help it
    not_before: float = -math.inf
    expires_at: float = math.inf
    failed_wakes: int = 0
    start_gang: Callable[[], bool] | None = None  # if there is room


class _Woken(NamedTuple):
    info: PodInfo
    place: Option | None
    due_at: float


class Queue:
    def __init__(self, placer: Placer, kept: KeptRoom, clock: Callable[[], float]) -> None:
        self._placer = placer
        self._kept = kept
        self._clock = clock
        self._entries: dict[str, _Entry] = {}
        self._woken: dict[str, _Woken] = {}
        self._untold: list[LivePod] = []
        self._arrivals = count()
        self._numbers: dict[str, int] = {}  # of the nodes that have been offered
        self._change = 0
        self._freed: dict[str, int] = {}  # by node, its last change. The latest comes last.
        self._quota_freed: dict[str, int] = {}  # by namespace
        self._overdue = 0  # in a row
        self._spare_wakes = 0
        self._absent: set[Hashable] = set()  # the likenesses of those that were overdue
        self._in_hand: _Entry | None = None
        self._first_in_hand: _Entry | None = None

    def add_refused(self, pod: LivePod, nodes: Sequence[str], cause: str) -> None:
        """For a pod that fits none of `nodes` now."""
        self._has_returned(pod.key)
        entry = self._renewed(pod)
        entry.offered, entry.checked = self._flags(nodes), self._change
        entry.cause, entry.is_over_quota, entry.failed_wakes = cause, cause == "quota", 0
        self._absent.discard(self.likeness(pod.key))

    def add_unchecked(self, pod: LivePod, nodes: Sequence[str] | None = None) -> None:
        """For one that may fit already. Room is shared out anew, since one ahead may be back."""
        self._end_turn(pod.key)
        entry = self._renewed(pod)
        entry.checked = _NEVER
        if nodes is not None:
            entry.offered = self._flags(nodes)

    def add_gang(
        self,
        key: str,
        members: Collection[LivePod],
        is_partly_placed: bool,
        not_before: float,
        start: Callable[[], bool],
        is_checked: bool,
    ) -> None:
        """It is not woken, but started. It stays until it is removed."""
        entry = self._renewed(least_important(members)._replace(key=key))
        entry.order = turn_of(members, entry.order.arrival, is_partly_placed)
        entry.not_before, entry.start_gang, entry.expires_at = not_before, start, math.inf
        entry.checked = self._change if is_checked else _NEVER

    def see_waiting(self, pod: LivePod) -> None:
        """We hear nothing of a pod that finds no node with CPU and memory, but it waits too."""
        if entry := self._entries.get(pod.key):
            entry.pod = entry.pod._replace(lacks_host=pod.lacks_host)
        elif pod.lacks_host:
            self.add_unoffered(pod)

    def add_unoffered(self, pod: LivePod) -> None:
        entry = self._renewed(pod)
        entry.offered, entry.checked, entry.cause = b"", self._change, ""

    def wake_later(self, pod: LivePod) -> None:
        """For one that could not be told. Meanwhile its place goes to the next."""
        self._end_turn(pod.key)
        entry = self._entries.get(pod.key) or self._renewed(pod)
        entry.checked, entry.not_before = _NEVER, self._clock() + FAILED_WAKE_SECONDS
        entry.failed_wakes += 1

    def remove(self, uid: str) -> None:
        self._has_returned(uid)
        self._entries.pop(uid, None)
        if not self._entries:
            self._numbers.clear()
            self._freed.clear()
            self._quota_freed.clear()
            self._absent.clear()

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __bool__(self) -> bool:
        return bool(self._entries)

    @property
    def changes(self) -> int:
        """It rises whenever room or quota comes free."""
        return self._change

    def in_turn(self) -> list[str]:
        return sorted(self._entries, key=self.turn_of)

    def turn_of(self, key: str) -> Turn:
        return self._entries[key].order

    def turn_for(self, pod: LivePod) -> Turn:
        """Also for one that does not wait yet."""
        entry = self._entries.get(pod.key)
        return entry.order if entry else turn_of([pod], next(self._arrivals))

    def pod_of(self, key: str) -> LivePod:
        return self._entries[key].pod

    def offered_to(self, uid: str) -> frozenset[str] | None:
        offered = self._entries[uid].offered
        return None if offered is None else frozenset(compress(self._numbers, offered))

    def count_ahead(self, key: str, most: int) -> int:
        turn = self.turn_of(key)
        return sum(1 for _ in islice((e for e in self._entries.values() if e.order < turn), most))

    def may_not_come(self, uid: str) -> bool:
        """It cannot be told, or the last one like it that was woken has not come."""
        is_like_the_absent = bool(self._absent) and self.likeness(uid) in self._absent
        return is_like_the_absent or self._entries[uid].failed_wakes > 1

    def is_asleep(self, uid: str) -> bool:
        return uid in self._entries and uid not in self._woken

    def may_fit_already(self, uid: str) -> bool:
        return self._entries[uid].checked == _NEVER

    def is_out_of_turn(self, key: str) -> bool:
        """Whether it comes unwoken, while room may still be due to a pod ahead of it."""
        if not self.is_asleep(key):
            return False
        order, now = self._entries[key].order, self._clock()
        return any(
            (uid in self._woken or (entry.checked < self._change and entry.not_before <= now))
            and entry.order < order
            for uid, entry in self._entries.items()
        )

    def asleep_for(self, node: str) -> list[LivePod]:
        """The first of each sort of pod that could run there if it had room, in their order."""
        first: dict[Hashable, LivePod] = {}
        for entry in sorted(self._entries.values(), key=lambda entry: entry.order):
            uid, offered = entry.pod.key, entry.offered
            is_asleep = uid not in self._woken and not entry.start_gang
            if is_asleep and (offered is None or self._is_among(node, offered)):
                first.setdefault(self.likeness(uid), entry.pod)
        return list(first.values())

    def cause_of(self, uid: str) -> str:
        return entry.cause if (entry := self._entries.get(uid)) else ""

    def likeness(self, uid: str) -> Hashable:
        """The same for pods that fit the same places."""
        if (entry := self._entries.get(uid)) is None:
            return uid
        pod, barred = entry.pod, self._placer.neighbours.likeness(entry.pod.info)
        return pod.request, pod.namespace, pod.traits, barred, entry.offered

    def note_room(self, node: str) -> None:
        if self._entries:
            self._change += 1
            self._freed.pop(node, None)
            self._freed[node] = self._change

    def note_quota(self, namespace: str) -> None:
        if self._entries:
            self._change += 1
            self._quota_freed[namespace] = self._change

    def note_new_domain(self, namespace: str) -> None:
        for pod, _ in self._placer.quotas.bookings_in(namespace):
            self.note_room(self._placer.ledger.node_of(pod.key))
        for entry in self._entries.values():
            if entry.pod.namespace == namespace:
                entry.checked = _NEVER

    def share_out_room(self, assumed: Container[str]) -> None:
        """If it runs out of time, the next call goes on from there."""
        now = self._clock()
        self.expire()
        behind = [
            entry
            for uid, entry in self._entries.items()
            if entry.checked < self._change and entry.not_before <= now
            if uid not in self._woken and uid not in assumed
        ]
        if not behind:
            self._spare_wakes = 0
            return
        behind.sort(key=lambda entry: entry.order)
        # Room only shrinks from here on, so what fails for one pod fails for those like it.
        failed: dict[Hashable, bool] = {}
        self._first_in_hand = behind[0]
        with self.counting_the_woken():
            for entry in behind:
                if len(self._woken) >= MOST_WOKEN:
                    return
                self._in_hand = entry
                self._placer.checkpoint()
                if entry.start_gang:
                    entry.start_gang()
                    entry.checked = self._change
                else:
                    self._try(entry, failed, now)
        self._spare_wakes = 0

    def take_woken(self) -> list[LivePod]:
        woken, self._untold = self._untold, []
        return woken

    def take_woken_so_far(self) -> list[LivePod]:
        """After `share_out_room` has run out of time. A pod that took all of it must not again."""
        entry = self._in_hand
        if entry and entry is self._first_in_hand and self.is_asleep(entry.pod.key):
            if entry.start_gang:
                entry.not_before = self._clock() + RETURN_SECONDS
            else:
                self._wake(entry, None, self._clock())
        return self.take_woken()

    def _try(self, entry: _Entry, failed: dict[Hashable, bool], now: float) -> None:
        has_quota_now = entry.is_over_quota and (
            self._quota_freed.get(entry.pod.namespace, _NEVER) > entry.checked
        )
        since = _NEVER if has_quota_now else entry.checked
        key, placer, kept = entry.pod.key, self._placer, self._kept
        if key in kept.draining and entry.offered != b"" and kept.is_free(key):
            room = kept.draining[key].room
            # What it counted on others to leave is not booked for it while they stay.
            is_booked = placer.booked.keys().isdisjoint(room.leaving)
            own = None if is_booked else Option(room.places[0].node, room.places[0].assignment)
            self._count(self._wake(entry, own, now))
            return
        if (likeness := (self.likeness(key), entry.pod.host, since)) not in failed:
            pod, nodes = (
                placer.domains.brought_up_to_date(entry.pod.info),
                self._nodes_for(entry, since),
            )
            is_ahead = nodes and kept.is_any_behind(entry.order)
            with kept.set_aside(entry.order) if is_ahead else nullcontext(), placer.deciding():
                short = kept.short_of_host(pod)
                nodes = [node for node in nodes if node.name not in short]
                place = placer.first_option(pod, nodes) if nodes else None
                if place is None:
                    failed[likeness] = bool(nodes and placer.why_over_quota(pod, *nodes))
            if place:
                is_spare = self._spare_wakes > 0
                self._spare_wakes -= is_spare
                self._count(self._wake(entry, None if is_spare else place, now))
                return
        entry.is_over_quota |= failed[likeness]
        entry.checked = self._change

    def _nodes_for(self, entry: _Entry, since: int) -> list[NodeInfo]:
        nodes, offered = self._placer.ledger.nodes, entry.offered
        names: Iterator[str]
        if since == _NEVER:
            names = iter(nodes) if offered is None else compress(self._numbers, offered)
        else:
            names = takewhile(lambda name: self._freed[name] > since, reversed(self._freed))
            if offered is not None:
                names = (name for name in names if self._is_among(name, offered))
        return [nodes[name] for name in names if name in nodes]

    def _is_among(self, node: str, flags: bytes) -> bool:
        number = self._numbers.get(node, len(flags))
        return number < len(flags) and bool(flags[number])

    def _flags(self, nodes: Sequence[str]) -> bytes:
        """A set of names for each pod would take 50 times the memory."""
        if len(self._numbers) > 2 * max(len(self._placer.ledger.nodes), len(nodes)):
            self._forget_lost_nodes()
        numbers = [self._numbers.setdefault(name, len(self._numbers)) for name in nodes]
        flags = bytearray(max(numbers, default=-1) + 1)
        for number in numbers:
            flags[number] = 1
        return bytes(flags)

    def _forget_lost_nodes(self) -> None:
        """The scheduler tries its waiting pods again by itself when a node is added."""
        nodes = self._placer.ledger.nodes
        is_left = [name in nodes for name in self._numbers]
        self._numbers = dict(zip(compress(self._numbers, is_left), count()))
        self._freed = {name: change for name, change in self._freed.items() if name in nodes}
        for entry in self._entries.values():
            entry.offered = entry.offered and bytes(compress(entry.offered, is_left))

    def _renewed(self, pod: LivePod) -> _Entry:
        entry = self._entries.setdefault(pod.key, _Entry(pod, turn_of([pod], next(self._arrivals))))
        entry.order = turn_of([pod], entry.order.arrival)
        entry.pod, entry.expires_at = pod, self._clock() + REFUSAL_SECONDS
        return entry

    def _wake(self, entry: _Entry, place: Option | None, now: float) -> _Woken:
        pod = entry.pod.info._replace(key=f"woken-{entry.pod.key}")
        woken = self._woken[entry.pod.key] = _Woken(pod, place, now + RETURN_SECONDS)
        self._untold.append(entry.pod)
        return woken

    def _has_returned(self, uid: str) -> None:
        if self._end_turn(uid):
            self._overdue = 0
            self._absent.discard(self.likeness(uid))

    def _end_turn(self, uid: str) -> bool:
        woken = self._woken.pop(uid, None)
        if woken and woken.place:
            self.note_room(woken.place.node)
            self.note_quota(woken.info.namespace)
        return woken is not None

    def expire(self) -> None:
        """An overdue pod fails one of the scheduler's own rules, and the scheduler will wake it.

        Many may, so each time twice as many are woken. Otherwise a pod far back would wait long.
        """
        now = self._clock()
        overdue = [uid for uid, woken in self._woken.items() if woken.due_at <= now]
        for uid in overdue:
            self._end_turn(uid)
            if len(self._absent) >= MOST_WOKEN:
                self._absent.pop()
            self._absent.add(self.likeness(uid))
            self._forget(uid)
        if overdue:
            self._overdue += len(overdue)
            self._spare_wakes = self._overdue - 1
        for uid in [uid for uid, entry in self._entries.items() if entry.expires_at <= now]:
            self._forget(uid)

    def _forget(self, uid: str) -> None:
        if (pod := self._entries[uid].pod).lacks_host:
            self.add_unoffered(pod)
        else:
            self.remove(uid)

    @contextmanager
    def counting_the_woken(self) -> Iterator[None]:
        try:
            for woken in self._woken.values():
                self._count(woken)
            yield
        finally:
            for woken in self._woken.values():
                self._placer.release(woken.info.key)

    def _count(self, woken: _Woken) -> None:
        if woken.place:
            self._placer.ledger.book(woken.info.key, *woken.place)
            self._placer.neighbours.book(woken.info, *woken.place)
            self._placer.quotas.book(woken.info, woken.place.assignment)
