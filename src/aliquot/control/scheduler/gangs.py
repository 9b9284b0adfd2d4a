"""Starts a gang whole, or not at all.

Its members are turned down until there is a place for each. All those places are then kept at once,
so no two gangs ever hold half of what each needs. The members are woken, and each bind waits until
the last has come. Meanwhile the scheduler counts the earlier ones for its own rules.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from aliquot.control.scheduler.members import Members, Membership
from aliquot.control.scheduler.node_choice import NodeChoice
from aliquot.model.gang import Gang, why_incomplete
from aliquot.model.pod import LivePod
from aliquot.model.waiting import Wait, noted
from aliquot.placement.placer import Placer
from aliquot.placement.queue.kept_room import KeptRoom
from aliquot.placement.queue.room import Member, Room, free_room, room_for_all, why_too_few
from aliquot.placement.queue.scheduling_queue import Queue

# The scheduler's longest back-off is 10 s, and it waits 15 s for a bind.
BIND_SECONDS = 12.0
ATTEMPT_SECONDS = 30.0
LONGEST_REST_SECONDS = 120.0
MOST_FAILURES = 3  # in a row. After those, it keeps no room between its attempts.
CALLED_OFF = "not all members of its gang could be bound together, so it will be tried again"


@dataclass
class Attempt:
    gang: Gang
    nodes: dict[str, str]  # as planned, by UID
    ends_at: float
    arrived: dict[str, str] = field(default_factory=dict)  # at their binds, with their nodes
    outcome: "Future[str | None]" = field(default_factory=Future)  # what went wrong


class _Trial(NamedTuple):
    changes: int
    room: Room
    why: str


@dataclass
class _Progress:
    attempt: Attempt | None = None
    trial: _Trial | None = None  # the last, if it failed
    failures: int = 0
    rests_until: float = -math.inf
    most_on_a_node: dict[Hashable, int] = field(default_factory=dict)  # by Request


class Gangs(Membership):
    def __init__(
        self,
        placer: Placer,
        queue: Queue,
        kept: KeptRoom,
        nodes: NodeChoice,
        clock: Callable[[], float],
        release: Callable[[str], None],
    ) -> None:
        """`release` gives up the place that is held for a member."""
        super().__init__()
        self._placer = placer
        self._queue = queue
        self._kept = kept
        self._nodes = nodes
        self._clock = clock
        self._release = release
        self._progress: dict[Gang, _Progress] = {}  # of those that wait
        self._to_wake: dict[str, LivePod] = {}

    def holds_back(self, pod: LivePod) -> bool:
        return pod.gang is not None and self.missing(pod.gang) != 0

    def see_pod(self, uid: str, gang: Gang | None, pod: LivePod | None) -> None:
        if (old := self.gang_of.get(uid)) is None and gang is None:
            return
        before = {each: self._standing(each, uid) for each in (old, gang) if each}
        self.see(uid, gang, pod)
        for each, standing in before.items():
            if standing != self._standing(each, uid):
                attempt = self.attempt_of(each)
                if attempt and uid in attempt.nodes and not self._standing(each, uid)[1]:
                    self.call_off(attempt, is_its_fault=False)
                self._reconsider(each)

    def _standing(self, gang: Gang, uid: str) -> tuple[int | None, bool, bool]:
        pod = self.members[gang].waiting.get(uid) if gang in self.members else None
        return self.missing(gang), bool(pod), bool(pod and pod.lacks_host)

    def see_size(self, gang: Gang, size: int | None) -> None:
        self.sizes.pop(gang, None)
        if size is not None:
            self.sizes[gang] = size
        if attempt := self.attempt_of(gang):
            self.call_off(attempt, is_its_fault=False)
        if gang in self.members:
            self._wake(self.members[gang].unplaced)
            self._reconsider(gang)

    def see_full_list(self) -> None:
        """An earlier process may have turned members down, or ended between their binds."""
        for gang, members in self.members.items():
            unheard = [pod for pod in members.unplaced if pod.key not in members.offered]
            members.offered |= dict.fromkeys(pod.key for pod in unheard)
            self._wake(unheard)
            self._reconsider(gang)

    def note_release(self, uid: str) -> None:
        """Its bind has come to nothing, unless the watch shows otherwise."""
        if (gang := self.gang_of.get(uid)) and uid in self.members[gang].being_bound:
            self.members[gang].being_bound.remove(uid)
            self._reconsider(gang)

    def _reconsider(self, gang: Gang, is_checked: bool = False) -> None:
        """It is in the queue while it has enough members, and no attempt is under way."""
        members, missing = self.members.get(gang), self.missing(gang)
        if not (members and members.waiting) or missing == 0:
            if self._progress.pop(gang, None) and members:
                self._wake([pod for pod in members.unplaced if pod.key in members.offered])
            self._queue.remove(gang.key)
            self._kept.give_up(gang.key)
            return
        progress = self._progress.setdefault(gang, _Progress())
        progress.trial = progress.trial if is_checked else None
        if progress.attempt or self._why_incomplete(gang):
            self._queue.remove(gang.key)
            if not progress.attempt:
                self._kept.give_up(gang.key)
            return
        start = partial(self._start_if_free, gang)
        entry = members.candidates, members.holds_gpus, progress.rests_until
        self._queue.add_gang(gang.key, *entry, start, is_checked)

    def attempt_of(self, gang: Gang) -> Attempt | None:
        return progress.attempt if (progress := self._progress.get(gang)) else None

    def why_not_yet(self, pod: LivePod, nodes: Sequence[str]) -> str | None:
        """None if it may take its place now."""
        gang = pod.gang
        assert gang
        members = self._heard_of(pod)
        if members.offer(pod.key, frozenset(nodes)):
            self._reconsider(gang)
        if not self.attempt_of(gang) and (why := self._why_incomplete(gang) or self._try(gang)):
            return "it starts only together with its gang" + noted(Wait.GANG, why)
        attempt = self.attempt_of(gang)
        if not (attempt and pod.key in attempt.nodes):
            return "enough other members of its gang are being placed, and it will follow them"
        self._to_wake.pop(pod.key, None)
        self._kept.take(gang.key, pod.key)
        return None

    def propose(self, pod: LivePod, nodes: Sequence[str]) -> None:
        assert pod.gang
        members = self._heard_of(pod)
        members.proposed[pod.key] = frozenset(nodes)
        members.offered.setdefault(pod.key, frozenset())
        self._reconsider(pod.gang)

    def _heard_of(self, pod: LivePod) -> Members:
        """The scheduler's watch may be ahead of ours."""
        assert pod.gang
        if self.gang_of.get(pod.key) != pod.gang:
            self.see_pod(pod.key, pod.gang, pod)
        return self.members[pod.gang]

    def _why_incomplete(self, gang: Gang) -> str | None:
        size, missing, members = self.size_of(gang), self.missing(gang), self.members[gang]
        if size is None or missing is None:
            return f"its PodGroup, of the API group {gang.api_group}, does not exist"
        there = len(members.waiting) - len(members.being_bound)
        if why := why_incomplete(size, size - missing + there):
            return why
        if len(members.candidates) < missing:
            return "the scheduler has not yet found a node for another member of its gang"
        return None

    def _try(self, gang: Gang) -> str | None:
        progress = self._progress[gang]
        if self._clock() < progress.rests_until:
            return CALLED_OFF
        is_out_of_turn = gang.key not in self._kept.firm and self._queue.is_out_of_turn(gang.key)
        if not is_out_of_turn and self._start_if_free(gang):
            return None
        if progress.trial is None:
            return "free GPU room goes first to those ahead of its gang"
        why = progress.trial.why
        self._reconsider(gang, is_checked=not is_out_of_turn)
        return why

    def _start_if_free(self, gang: Gang) -> bool:
        progress, missing, key = self._progress[gang], self.missing(gang), gang.key
        assert missing
        if progress.trial and progress.trial.changes == self._queue.changes:
            return False
        members, turn, own = self.as_offered(gang), self._queue.turn_of(key), self._kept.get(key)
        trial = partial(room_for_all, self._placer, members, missing, self._free_room)
        planned = {place.pod for place in own.room.places} if own else set()
        is_for_these = len(planned) == missing and planned <= {each.pod for each in members}
        if own and is_for_these and self._kept.is_free(key):
            room = own.room._replace(leaving=())
        else:
            with self._kept.without_own(key):
                room = trial()
                if len(room.places) < missing and self._kept.is_any_behind(turn):
                    with self._kept.set_aside(turn):
                        room = trial()
        if len(room.places) < missing:
            with self._kept.without_own(key):
                why = why_too_few(self._placer, members, missing, room)
            progress.trial = _Trial(self._queue.changes, room, why)
            return False
        self._kept.keep(key, turn, room, is_firm=True)
        nodes = {place.pod.key: place.node for place in room.places}
        progress.attempt = Attempt(gang, nodes, self._clock() + ATTEMPT_SECONDS)
        self._wake([self.members[gang].waiting[uid] for uid in nodes])
        self._reconsider(gang)
        return True

    def _free_room(self, member: Member) -> Room | None:
        return free_room(self._placer, member)

    def as_offered(self, gang: Gang, may_preempt: bool = False) -> list[Member]:
        members = self.members[gang]
        found = []
        for pod in members.candidates:
            nodes = self._nodes.now(pod, members.offered.get(pod.key, frozenset()))
            if may_preempt and pod.key in members.proposed:
                nodes |= members.proposed[pod.key]
            found.append(Member(self._placer.domains.brought_up_to_date(pod.info), nodes))
        return found

    def for_keeping(self, gang: Gang) -> list[Member]:
        members, limits = self.members[gang], self._progress[gang].most_on_a_node
        own = self._kept.get(gang.key)
        kept = frozenset(own.room.nodes if own else ())
        known: dict[Hashable, frozenset[str]] = {}
        found = []
        for pod in members.candidates:
            offered = members.offered.get(pod.key, frozenset())
            if (sort := (pod.node_rules, pod.host, offered)) not in known:
                known[sort] = self._nodes.later(pod, offered, kept)
            info = self._placer.domains.brought_up_to_date(pod.info)
            found.append(Member(info, known[sort], limits.get(pod.request, 0)))
        return found

    def may_keep_room(self, gang: Gang) -> bool:
        progress = self._progress[gang]
        return progress.failures < MOST_FAILURES or self._clock() >= progress.rests_until

    def have_failed(self) -> bool:
        return any(progress.failures for progress in self._progress.values())

    def lacks_room(self, gang: Gang) -> bool:
        progress = self._progress.get(gang)
        return bool(progress and progress.trial and not progress.attempt)

    def arrive(self, attempt: Attempt, uid: str, node: str) -> None:
        """At its bind, with its place confirmed."""
        attempt.arrived[uid] = node
        attempt.ends_at = min(attempt.ends_at, self._clock() + BIND_SECONDS)
        if len(attempt.arrived) >= (self.missing(attempt.gang) or 0):
            self.members[attempt.gang].being_bound |= attempt.arrived.keys()
            self._progress[attempt.gang].attempt = None
            self._reconsider(attempt.gang)
            attempt.outcome.set_result(None)

    def call_off(self, attempt: Attempt, is_its_fault: bool = True) -> None:
        """All binds fail together, so that their pods come back together."""
        if attempt.outcome.done():
            return
        gang = attempt.gang
        attempt.outcome.set_result(CALLED_OFF)
        if (progress := self._progress.get(gang)) and progress.attempt is attempt:
            progress.attempt = None
            self._kept.give_up(gang.key)
            if is_its_fault:
                self._learn(progress, attempt)
        for uid in attempt.nodes:
            if gang not in self.members or uid not in self.members[gang].running:
                self._release(uid)
        self._reconsider(gang)

    def _learn(self, progress: _Progress, attempt: Attempt) -> None:
        """The scheduler knows rules that we do not, such as one member to a node."""
        members = self.members[attempt.gang]
        progress.failures += 1
        progress.rests_until = self._clock() + min(2.0**progress.failures, LONGEST_REST_SECONDS)
        there = Counter((members.waiting[uid].request, n) for uid, n in attempt.arrived.items())
        for uid in attempt.nodes.keys() - attempt.arrived.keys():
            request = members.waiting[uid].request
            if beside := there[request, attempt.nodes[uid]]:
                progress.most_on_a_node[request] = beside
            members.offered.pop(uid, None)
            self._wake([members.waiting[uid]])

    def _wake(self, pods: Sequence[LivePod]) -> None:
        self._to_wake |= {pod.key: pod for pod in pods}

    def take_pods_to_wake(self) -> list[LivePod]:
        now = self._clock()
        for progress in list(self._progress.values()):
            if progress.attempt and progress.attempt.ends_at <= now:
                self.call_off(progress.attempt)
        woken, self._to_wake = self._to_wake, {}
        return [pod for uid, pod in woken.items() if uid in self.gang_of]

    def waiting_gangs(self) -> list[Gang]:
        return list(self._progress)

    def is_broken(self, gang: Gang) -> bool:
        """It holds cards, and the members that it lacks are there but have no place."""
        members, missing = self.members.get(gang), self.missing(gang)
        return bool(members and missing and len(members.unplaced) >= missing and members.holds_gpus)
