"""The room that is kept for urgent pods while others leave.

It is booked under a key of its own, on top of those who are leaving, so nobody else fits into it.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.decisions import between_decisions
from aliquot.control.scheduler.reclaiming import IDLE_PRIORITY, IdlePods
from aliquot.model.budget import Budget
from aliquot.model.pod import LivePod
from aliquot.placement.filter.fit import fit
from aliquot.placement.preemption.candidates import Nomination, find_room, harm, promising_nodes
from aliquot.placement.preemption.victims import Candidate
from aliquot.placement.state.ledger import NodeInfo

# A pod that outstays its grace period by this much is stuck, and no longer waited for.
OVERDUE_SECONDS = 60.0
# For a pod to take its room. The scheduler's longest back-off is 10 s.
COLLECT_SECONDS = 30.0
RETRY_SECONDS = 10.0
BINDING_SECONDS = 0.5
# For our watch to show an eviction, and before a refused one is tried again.
MEMORY_SECONDS = 60.0


class _Kept(NamedTuple):
    pod: LivePod
    room: Nomination
    free_since: float | None = None


class _Retry(NamedTuple):
    pod: LivePod
    likeness: Hashable
    at: float
    seconds: float


def _key(uid: str) -> str:
    return f"kept-for-{uid}"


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
        if not (pod and pod.is_waiting and pod.ends_by is None):
            self.give_up(uid)

    def outranks_anyone(self, pod: LivePod) -> bool:
        assumed = (other.priority for other in self._cache.assumed_pods().values())
        return any(other < _reach(pod) for other in (*+self._priorities, *assumed))

    def find(
        self, pod: LivePod, nodes: Iterable[str], budgets: Sequence[Budget]
    ) -> Nomination | None:
        """Idle pods go first. One that is only now being bound goes only if that harms less."""
        placer, leaving = self._cache.placer, self._leaving(pod)
        with placer.deciding():
            hopeful = promising_nodes(placer, pod.info, map(placer.ledger.node, nodes), leaving)
            lesser, is_settled = self._candidates(pod, hopeful, budgets)
            bound = {key: other for key, other in lesser.items() if self.is_bound(key)}
            idle = {key: other for key, other in bound.items() if other.priority == IDLE_PRIORITY}
            among = partial(find_room, placer, pod.info, hopeful, leaving=leaving)
            room = among(idle) if 0 < len(idle) < len(lesser) else None
            if room is None:
                found = map(among, [bound] if len(bound) == len(lesser) else [bound, lesser])
                room = min(filter(None, found), key=partial(harm, lesser), default=None)
        if not (room or is_settled):
            self.retry_later(pod)
        elif not (room or budgets):
            self._drop_retries(self._likeness(pod))
        return room

    def _candidates(
        self, pod: LivePod, nodes: list[NodeInfo], budgets: Sequence[Budget]
    ) -> tuple[dict[str, Candidate], bool]:
        """Those that may be evicted for it, and whether the nodes that have some are at rest."""
        by_namespace: dict[str, list[Budget]] = {}
        for budget in budgets:
            by_namespace.setdefault(budget.namespace, []).append(budget)
        assumed, candidates, is_settled = self._cache.assumed_pods(), {}, True
        for node in nodes:
            holders = [self.pods.get(key) or assumed.get(key) for key in node.pods]
            lesser = [other for other in holders if other and _as_victim(other) < _reach(pod)]
            if lesser:
                self._cache.placer.checkpoint()
                is_settled &= all(h and h.holds_gpus and h.key not in self._spared for h in holders)
            for other in lesser:
                if other.ends_by is None and other.key not in self._spared:
                    candidates[other.key] = _candidate(other, by_namespace.get(other.namespace, ()))
        return candidates, is_settled

    def is_bound(self, uid: str) -> bool:
        return uid in self.pods and self.pods[uid].holds_gpus

    def fits_without(self, pod: LivePod, node: str, victims: Collection[str]) -> bool:
        after = self._cache.ledger.node(node).without({*victims, *self._ending()})
        placer = self._cache.placer
        return bool(placer.fit(placer.domains.brought_up_to_date(pod.info), after))

    def keep(self, pod: LivePod, room: Nomination) -> None:
        self._kept[pod.key] = _Kept(pod, room)
        self._retried.pop(self._likeness(pod), None)  # The next like it may succeed too.
        self._idle.look_again(room.node)
        self._evicted |= dict.fromkeys(room.victims, self._clock() + MEMORY_SECONDS)
        self._cache.placer.book(pod.info._replace(key=_key(pod.key)), room.node, room.assignment)

    def is_kept_for(self, uid: str) -> bool:
        return uid in self._kept

    def give_up(self, uid: str) -> None:
        self._retries.pop(uid, None)
        if kept := self._kept.pop(uid, None):
            self._cache.unbook(_key(uid), kept.pod.namespace)

    @between_decisions
    def eviction_failed(self, pod: LivePod, culprit: str, not_evicted: Iterable[str]) -> None:
        for uid in not_evicted:
            self._evicted.pop(uid, None)
        self._spared[culprit] = self._clock() + MEMORY_SECONDS
        self.give_up(pod.key)
        self.retry_later(pod)

    @between_decisions
    def retry_later(self, pod: LivePod, seconds: float = RETRY_SECONDS) -> None:
        self._retries[pod.key] = _Retry(pod, self._likeness(pod), self._clock() + seconds, seconds)

    def _likeness(self, pod: LivePod) -> Hashable:
        return pod.priority, self._cache.queue.likeness(pod.key)

    def _take_retries(self, now: float) -> list[LivePod]:
        """Of alike pods one tries at a time, since what stops it stops them all."""
        self._retried = {likeness: at for likeness, at in self._retried.items() if at > now}
        due = []
        for uid, retry in list(self._retries.items()):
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
        for uid, kept in list(self._kept.items()):
            is_unclaimed = kept.free_since is not None and now >= kept.free_since + COLLECT_SECONDS
            if is_unclaimed or not self._is_free(kept, self._leaving(kept.pod)):
                self.give_up(uid)
                due.append(kept.pod)
            elif kept.free_since is None and self._is_free(kept, ()):
                self._kept[uid] = kept._replace(free_since=now)
                due.append(kept.pod)
        return due

    def _would_reclaim(self, pod: LivePod, node: str, idle: Collection[str]) -> bool:
        self._cache.placer.checkpoint()
        return pod.key not in self._kept and self.fits_without(pod, node, idle)

    def _is_free(self, kept: _Kept, gone: Collection[str]) -> bool:
        node = self._cache.ledger.node(kept.room.node)
        return bool(fit(kept.room.assignment, node.without({*gone, _key(kept.pod.key)})))

    def _leaving(self, pod: LivePod) -> set[str]:
        """What is kept for a less important pod gives way, too."""
        lesser = (uid for uid, kept in self._kept.items() if kept.pod.priority < pod.priority)
        return {*self._ending(), *map(_key, lesser)}

    def _ending(self) -> list[str]:
        now = self._clock()
        return [uid for uid, until in (self._evicted | self._deadlines).items() if until > now]


def _as_victim(pod: LivePod) -> int:
    return IDLE_PRIORITY if pod.is_reclaimable else pod.priority


def _reach(pod: LivePod) -> int:
    """It may evict those below this. Taking an idle pod's room is no preemption."""
    return pod.priority if pod.may_preempt else IDLE_PRIORITY + 1


def _candidate(pod: LivePod, budgets: Sequence[Budget]) -> Candidate:
    """With two budgets it cannot be evicted, so further ones do not matter."""
    if not budgets:
        return Candidate(pod.key, _as_victim(pod))
    labels = dict(pod.labels)
    covering = (budget for budget in budgets if budget.covers(pod.namespace, labels))
    return Candidate(pod.key, _as_victim(pod), tuple(islice(covering, 2)))
