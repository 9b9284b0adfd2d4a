"""Chooses the victims for urgent pods and gangs, and keeps the room while they leave."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.decisions import between_decisions
from aliquot.control.scheduler.keeping import COLLECT_SECONDS
from aliquot.control.scheduler.reclaiming import IDLE_PRIORITY, IdlePods
from aliquot.model.budget import Budget, covering
from aliquot.model.gang import Gang
from aliquot.model.pod import LivePod
from aliquot.placement.preemption.candidates import harm
from aliquot.placement.preemption.choice import choose_victims, hopeful_nodes
from aliquot.placement.preemption.victims import Candidate
from aliquot.placement.queue.order import Turn
from aliquot.placement.queue.room import Member, Room
from aliquot.placement.state.ledger import NodeInfo

# A pod that outstays its grace period by this much is stuck, and no longer waited for.
OVERDUE_SECONDS = 60.0
RETRY_SECONDS = 10.0
BINDING_SECONDS = 0.5
# For our watch to show an eviction, and before a refused one is tried again.
MEMORY_SECONDS = 60.0


class Urgent(NamedTuple):
    """A pod or a gang that has been turned down."""

    key: str
    pod: LivePod  # to be woken. For a gang, it has the gang's priority.
    turn: Turn
    members: Sequence[Member]
    needed: int = 1


class _Kept(NamedTuple):
    pod: LivePod
    room: Room
    free_since: float | None = None


class _Retry(NamedTuple):
    pod: LivePod
    likeness: Hashable
    at: float
    seconds: float


class Nominations:
    def __init__(self, cache: Cache, clock: Callable[[], float]) -> None:
        """`clock` tells the time of day, as the API server's deadlines do."""
        self.pods: dict[str, LivePod] = {}
        self.decisions = cache.decisions
        self._cache = cache
        self._clock = clock
        self._priorities: Counter[int] = Counter()
        self._idle = IdlePods(cache, clock)
        self._kept: dict[str, _Kept] = {}
        self._retries: dict[str, _Retry] = {}
        self._retried: dict[Hashable, float] = {}  # by likeness: when the next may be
        self._deadlines: dict[str, float] = {}  # of pods that are being deleted
        self._evicted: dict[str, float] = {}
        self._spared: dict[str, float] = {}

    @between_decisions
    def see_pod(self, uid: str, pod: LivePod | None) -> None:
        if old := self.pods.pop(uid, None):
            self._priorities[_as_victim(old)] -= 1
        self._deadlines.pop(uid, None)
        if pod and not pod.finished:
            self.pods[uid] = pod
            self._priorities[_as_victim(pod)] += 1
            if pod.ends_by is not None:
                self._deadlines[uid] = pod.ends_by + OVERDUE_SECONDS
        self._idle.see_pod(old, self.pods.get(uid))
        if not (pod and pod.is_queued):
            self.give_up(uid)
        if pod and pod.is_reclaimable and not (old and old.is_reclaimable):
            for gang in filter(self._cache.gangs.lacks_room, self._cache.gangs.waiting_gangs()):
                self.retry_later(self._cache.gangs.members[gang].unplaced[0])

    def now(self) -> float:
        return self._clock()

    def outranks_anyone(self, pod: LivePod) -> bool:
        assumed = (other.priority for other in self._cache.assumed_pods().values())
        return any(other < _reach(pod) for other in (*+self._priorities, *assumed))

    def find(self, urgent: Urgent, budgets: Sequence[Budget]) -> Room | None:
        """Idle pods go first. One that is only now being bound goes only if that harms less.

        Nobody goes if it is enough to wait for those who are leaving.
        """
        placer, pod = self._cache.placer, urgent.pod
        with self._cache.kept.if_others_left(urgent.turn), placer.without(self._leaving(pod)):
            limited = placer.quotas.limits(pod.namespace)
            booked = (info.key for info, _ in placer.quotas.bookings_in(pod.namespace) if limited)
            own = [k for k in booked if k in self.pods and _as_victim(self.pods[k]) < _reach(pod)]
            hopeful = hopeful_nodes(placer, urgent.members, own)
            lesser, is_settled = self._candidates(pod, hopeful, own, budgets)
            bound = {key: other for key, other in lesser.items() if self.is_bound(key)}
            idle = {key: other for key, other in bound.items() if other.priority == IDLE_PRIORITY}
            among = partial(choose_victims, placer, urgent.members, urgent.needed)
            room = among(idle) if 0 < len(idle) < len(lesser) else None
            if room is None and hopeful:
                found = map(among, [bound] if len(bound) == len(lesser) else [bound, lesser])
                rooms = filter(None, found)
                room = min(rooms, key=lambda each: harm(lesser, each.leaving), default=None)
        if not (room or is_settled):
            self.retry_later(pod)
        elif not (room or budgets):
            self._drop_retries(self._likeness(pod))
        return room

    def _candidates(
        self, pod: LivePod, nodes: list[NodeInfo], own: list[str], budgets: Sequence[Budget]
    ) -> tuple[dict[str, Candidate], bool]:
        """Those that may be evicted for it, and whether the nodes that have some are at rest."""
        by_namespace: dict[str, list[Budget]] = {}
        for budget in budgets:
            by_namespace.setdefault(budget.namespace, []).append(budget)
        assumed, candidates, is_settled = self._cache.assumed_pods(), {}, True

        def add(keys: Sequence[str], together: tuple[str, ...] = ()) -> None:
            pods = [other for key in keys if (other := self.pods.get(key) or assumed.get(key))]
            priority = _as_victims(pods)
            may_go = all(each.ends_by is None and each.key not in self._spared for each in pods)
            for other in pods if may_go and priority < _reach(pod) else ():
                nearby = by_namespace.get(other.namespace, ())
                guarding = covering(nearby, other.namespace, other.labels)
                candidates[other.key] = Candidate(other.key, priority, guarding, together)

        @cache
        def add_gang(gang: Gang) -> None:
            members, booked = self._cache.gangs.members[gang], self._cache.placer.booked
            keys = tuple(key for key in (*members.running, *members.waiting) if key in booked)
            if gang != pod.gang:
                add(keys, keys)

        for keys in (*(node.pods for node in nodes), own if nodes else ()):
            holders = [self.pods.get(key) or assumed.get(key) for key in keys]
            lesser = [other for other in holders if other and _as_victim(other) < _reach(pod)]
            if lesser:
                self._cache.placer.checkpoint()
                is_settled &= all(h and h.holds_gpus and h.key not in self._spared for h in holders)
            for other in lesser:
                gang = self._cache.gangs.gang_of.get(other.key)
                if gang and self._cache.gangs.size_of(gang) != 1:
                    add_gang(gang)
                else:
                    add([other.key])
        return candidates, is_settled

    def is_bound(self, uid: str) -> bool:
        return uid in self.pods and bool(self.pods[uid].node)

    def fits_without(self, pod: LivePod, node: str, victims: Collection[str]) -> bool:
        placer, info = self._cache.placer, self._cache.placer.domains.brought_up_to_date(pod.info)
        with self._cache.kept.if_others_left(self._cache.queue.turn_for(pod)):
            after = placer.ledger.node(node).without({*victims, *self._ending()})
            return bool(placer.fit(info, after))

    def keep(self, urgent: Urgent, room: Room) -> None:
        self._kept[urgent.key] = _Kept(urgent.pod, room)
        self._retried.pop(self._likeness(urgent.pod), None)  # The next like it may succeed too.
        for node in room.nodes:
            self._idle.look_again(node)
        self._evicted |= dict.fromkeys(room.leaving, self._clock() + MEMORY_SECONDS)
        self._cache.kept.keep(urgent.key, urgent.turn, room, is_firm=True)

    def room_for(self, key: str) -> Room | None:
        """A gang's room passes to its attempt, or goes with it."""
        kept, firm = self._kept.get(key), self._cache.kept.firm.get(key)
        return kept.room if kept and firm and firm.room is kept.room else None

    def is_kept_for(self, uid: str) -> bool:
        gang = self._cache.gangs.gang_of.get(uid)
        return bool(self.room_for(uid) or (gang and self.room_for(gang.key)))

    def give_up(self, key: str) -> None:
        self._retries.pop(key, None)
        if self.room_for(key):
            self._cache.kept.give_up(key)
        self._kept.pop(key, None)

    @between_decisions
    def eviction_failed(self, urgent: Urgent, culprit: str, not_evicted: Iterable[str]) -> None:
        for uid in not_evicted:
            self._evicted.pop(uid, None)
        self._spared[culprit] = self._clock() + MEMORY_SECONDS
        self.give_up(urgent.key)
        self.retry_later(urgent.pod)

    @between_decisions
    def retry_later(self, pod: LivePod, seconds: float = RETRY_SECONDS) -> None:
        self._retries[pod.key] = _Retry(pod, self._likeness(pod), self._clock() + seconds, seconds)

    def _likeness(self, pod: LivePod) -> Hashable:
        return pod.priority, self._cache.queue.likeness(pod.key)

    def _take_retries(self, now: float) -> list[LivePod]:
        """Of alike pods only the first tries, since what stops it stops them all."""
        self._retried = {likeness: at for likeness, at in self._retried.items() if at > now}
        due = []
        turn_for = self._cache.queue.turn_for
        for uid, retry in sorted(self._retries.items(), key=lambda each: turn_for(each[1].pod)):
            if retry.at <= now and retry.likeness not in self._retried:
                self._retried[retry.likeness] = now + retry.seconds
                due.append(self._retries.pop(uid).pod)
        return due

    def _drop_retries(self, likeness: Hashable) -> None:
        if self._retried.pop(likeness, None):
            self._retries = {u: r for u, r in self._retries.items() if r.likeness != likeness}

    def take_pods_to_wake(self) -> list[LivePod]:
        """Those whose room has become free or will not, and those due for another attempt."""
        now = self._clock()
        self._evicted = {uid: until for uid, until in self._evicted.items() if until > now}
        self._spared = {uid: until for uid, until in self._spared.items() if until > now}
        due = [*self._take_retries(now), *self._idle.take_pods_to_wake(self._would_reclaim)]
        is_free = self._cache.kept.is_free
        for key, kept in list(self._kept.items()):
            is_unclaimed = kept.free_since is not None and now >= kept.free_since + COLLECT_SECONDS
            if not self.room_for(key):
                self.give_up(key)
            elif is_unclaimed or not is_free(key, self._leaving(kept.pod, kept.room)):
                self.give_up(key)
                due.append(kept.pod)
            elif kept.free_since is None and is_free(key):
                self._kept[key] = kept._replace(free_since=now)
                due.append(kept.pod)
        return due

    def _would_reclaim(self, pod: LivePod, node: str, idle: Collection[str]) -> bool:
        self._cache.placer.checkpoint()
        return pod.key not in self._kept and self.fits_without(pod, node, idle)

    def _leaving(self, pod: LivePod, room: Room | None = None) -> list[str]:
        """What is kept for a less important pod gives way, too. `room` narrows them down."""
        firm = self._cache.kept.firm.values()
        lesser = (
            key for kept in firm if -kept.turn.unimportance < pod.priority for key in kept.keys
        )
        booked = self._cache.placer.booked
        keys = [key for key in (*self._ending(), *lesser) if key in booked]
        if room is None:
            return keys
        nodes = set(room.nodes)
        shares_quota = self._cache.placer.quotas.limits(pod.namespace)
        return [
            key
            for key in keys
            if booked[key].node in nodes
            or (shares_quota and booked[key].pod.namespace == pod.namespace)
        ]

    def _ending(self) -> list[str]:
        now = self._clock()
        return [uid for uid, until in (self._evicted | self._deadlines).items() if until > now]


def _as_victim(pod: LivePod) -> int:
    return IDLE_PRIORITY if pod.is_reclaimable else pod.priority


def _reach(pod: LivePod) -> int:
    """It may evict those below this. Taking an idle pod's room is no preemption."""
    return pod.priority if pod.may_preempt else IDLE_PRIORITY + 1


def _as_victims(pods: Sequence[LivePod]) -> int:
    """A gang is idle only if all its GPUs are."""
    holders = [pod for pod in pods if pod.request] or pods
    if len(holders) == 1 or all(pod.is_reclaimable for pod in holders):
        return min(map(_as_victim, holders), default=0)
    return min(pod.priority for pod in holders)
