"""The ledger of a live cluster: what the API shows, and what we have assumed since.

The scheduler filters the next pod while the last one is still being bound, and an extender has no
reserve call. So `offer` holds the best place at once, and `commit` confirms it or moves it.

A server calls the methods that decide through `decisions.make`. Those that bring news may be
called at any time.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aliquot.control.scheduler.decisions import Decisions, between_decisions
from aliquot.control.scheduler.preferences import Preferences
from aliquot.kube.objects import LiveNamespace, LiveNode, OtherPod
from aliquot.model.assignment import Assignment
from aliquot.model.bounds import why_too_large
from aliquot.model.config import Config
from aliquot.model.host import AMPLE
from aliquot.model.pod import LivePod
from aliquot.model.quota import Quota
from aliquot.placement.filter.effort import OutOfTime
from aliquot.placement.placer import Option, Placer
from aliquot.placement.queue.scheduling_queue import Queue

HOLD_SECONDS = 10.0
# A bind with no clear answer may yet take effect; the API server gives up on it within a minute.
DOUBT_SECONDS = 70.0
OTHERS_GO_FIRST = "free GPU room goes first to more important pods, and then to older ones"


class _Assumed(NamedTuple):
    """As in kube-scheduler: a pod that counts as placed before the API shows it so."""

    pod: LivePod
    ranking: list[str]
    expires_at: float
    held: Option | None = None
    news: int = 0  # how much there had been, when it was held
    committed: bool = False
    bound_at: float = math.inf


class Cache:
    def __init__(
        self, config: Config, clock: Callable[[], float], decisions: Decisions | None = None
    ) -> None:
        self.decisions = decisions or Decisions()
        self.placer = Placer(config, self.decisions.checkpoint)
        self.ledger = self.placer.ledger
        self.queue = Queue(self.placer, clock)
        self._clock = clock
        self._preferences = Preferences()
        self._waiting: dict[str, LivePod] = {}
        self._assumed: dict[str, _Assumed] = {}
        self._booked_by_api: dict[str, str] = {}  # with their namespaces
        self._unheard_of: set[str] = set()  # waiting at the last list, and not shown to us since
        self._news = 0  # counts the changes that could spoil a hold

    @between_decisions
    def see_node(self, name: str, node: LiveNode | None) -> None:
        self.ledger.set_inventory(name, node.inventory if node else None)
        self.placer.hosts.set_capacity(name, node.host if node else AMPLE)
        self._preferences.see_node(name, bool(node and node.is_avoided))
        self._news += 1
        self.queue.note_room(name)

    @between_decisions
    def see_quota(self, key: str, quota: Quota | None) -> None:
        namespace, _, name = key.partition("/")
        self.placer.quotas.set(quota or Quota(namespace, name, ()))
        self._news += 1
        self.queue.note_quota(namespace)

    @between_decisions
    def see_namespace(self, name: str, namespace: LiveNamespace | None) -> None:
        self.placer.set_domain(name, namespace.trust_domain if namespace else None)
        self.placer.neighbours.label_namespace(name, namespace.labels if namespace else None)
        self._news += 1
        self.queue.note_new_domain(name)

    @between_decisions
    def see_other_pod(self, uid: str, pod: OtherPod | None) -> None:
        self._preferences.see_pod(uid, pod.steers if pod else ())
        if pod:
            self.placer.hosts.book(uid, pod.node, pod.host)
        else:
            self.placer.hosts.release(uid)

    @between_decisions
    def see_pod(self, uid: str, pod: LivePod | None) -> None:
        self._preferences.see_pod(uid, pod.steers if pod and not pod.finished else ())
        if pod and pod.is_waiting:
            self._waiting[uid] = pod  # This may be older news than what is assumed, so that stays.
            self._wake_if_refused_unheard(pod)
            return
        if pod and not (pod.node or pod.finished):
            return  # It has no GPUs, and `suggest` may hold its CPU already.
        self._unheard_of.discard(uid)
        self._waiting.pop(uid, None)
        self.queue.remove(uid)
        if pod and pod.holds_gpus:
            if not self.placer.has_booked(pod.info, pod.node, pod.assignment):
                self._news += 1
                self._release(uid)  # What we held for it may be elsewhere.
            self._assumed.pop(uid, None)
            self.placer.book(pod.info, pod.node, pod.assignment)
            self._booked_by_api[uid] = pod.namespace
        else:
            self._release(uid)
            self._booked_by_api.pop(uid, None)
            if pod and pod.node and not pod.finished:
                self.placer.book_host(pod.info, pod.node)

    @between_decisions
    def see_full_list(self, asked_at: float) -> None:
        """A pod that we bound before a list was asked for, and that is not in it, is gone.

        Whoever waits may have been refused by an earlier process, or on a stale cache.
        """
        for uid, assumed in list(self._assumed.items()):
            if assumed.bound_at < asked_at:
                self._release(uid)
        self._unheard_of = set(self._waiting)
        for pod in self._waiting.values():
            self._wake_if_refused_unheard(pod)

    def _wake_if_refused_unheard(self, pod: LivePod) -> None:
        if pod.was_turned_down and pod.key in self._unheard_of:
            self._unheard_of.remove(pod.key)
            if pod.request and not why_too_large(pod.request):
                self.queue.add_unchecked(pod)

    def offer(
        self, pod: LivePod, nodes: Sequence[str], has_kept_room: bool = False
    ) -> list[str] | str:
        """The nodes worth the scheduler's scoring, best first, or why none fits."""
        self._unheard_of.discard(pod.key)
        if self._is_taken(pod.key):
            if pod.key in self._assumed:  # If that attempt comes to nothing, only we can wake it.
                self.queue.add_unchecked(pod, nodes)
            return "an earlier attempt to place this pod may still take effect"
        self._release(pod.key)
        with self.placer.deciding():
            options = self._options(pod, nodes)
            if not options:
                reason, cause = self.placer.explain(pod.info, list(map(self.ledger.node, nodes)))
                self.queue.add_refused(pod, nodes, cause)
                return reason
        if not has_kept_room and self.queue.is_out_of_turn(pod):
            self.queue.add_unchecked(pod, nodes)
            return OTHERS_GO_FIRST
        self.queue.remove(pod.key)
        ranking = [option.node for option in options]
        until = self._clock() + HOLD_SECONDS
        self._assumed[pod.key] = _Assumed(pod, ranking, until, options[0], self._news)
        self.placer.book(pod.info, *options[0])
        return ranking

    @between_decisions
    def set_aside(self, uid: str) -> None:
        """For a pod that was turned down for its own sake, so that no room can help it."""
        self._unheard_of.discard(uid)
        self.queue.remove(uid)

    def _options(self, pod: LivePod, nodes: Sequence[str]) -> list[Option]:
        if self._preferences.bear_on(pod, nodes):
            return self.placer.rank(pod.info, map(self.ledger.node, nodes))
        return [best] if (best := self._best(pod, nodes)) else []

    def _best(self, pod: LivePod, nodes: Sequence[str]) -> Option | None:
        return self.placer.best(pod.info, self.placer.survey(pod.info).among(nodes))

    def suggest(self, pod: LivePod, nodes: Sequence[str]) -> list[str]:
        """For a pod without GPUs: the nodes where it strands the least of them, all as good."""
        self._release(pod.key)
        if without_gpus := [name for name in nodes if name not in self.ledger.nodes]:
            return without_gpus
        if (best := self._best(pod, nodes)) is None:
            return []
        self._assumed[pod.key] = _Assumed(pod, [], self._clock() + HOLD_SECONDS)
        self.placer.book_host(pod.info, best.node)
        return [best.node]

    def pending_by_cause(self) -> Counter[tuple[str, str]]:
        """By namespace. We hear nothing of a pod that the scheduler's own rules turn down."""
        waiting = (pod for uid, pod in self._waiting.items() if uid not in self._assumed)
        return Counter(
            (pod.namespace, self.queue.cause_of(pod.key) or "scheduler") for pod in waiting
        )

    def assumed_pods(self) -> dict[str, LivePod]:
        """Those that are booked, but that our watch does not show as bound."""
        return {uid: each.pod for uid, each in self._assumed.items() if each.pod.request}

    def ranking(self, uid: str) -> list[str]:
        return assumed.ranking if (assumed := self._assumed.get(uid)) else []

    def commit(self, uid: str, node: str) -> Assignment | str:
        """Books the pod where the scheduler chose, or says why it no longer fits."""
        pod = self._assumed[uid].pod if uid in self._assumed else self._waiting.get(uid)
        if pod is None or pod.request is None or self._is_taken(uid):
            return "the pod is not waiting for a place"
        if not self.placer.domains.is_current(pod.info):
            self._release(uid)
            return "its namespace's trust domain has just changed"
        given = self._still_held(uid, node) or self._book_afresh(pod, node)
        if isinstance(given, Assignment):
            self._assumed[uid] = _Assumed(pod, [], self._clock() + DOUBT_SECONDS, committed=True)
        return given

    def _still_held(self, uid: str, node: str) -> Assignment | None:
        assumed = self._assumed.get(uid)
        if assumed and assumed.held and (assumed.held.node, assumed.news) == (node, self._news):
            return assumed.held.assignment
        return None

    def _book_afresh(self, pod: LivePod, node: str) -> Assignment | str:
        self._release(pod.key)
        try:
            with self.placer.deciding():
                assignment = self.placer.fit(pod.info, self.ledger.node(node))
                if not assignment:
                    return self.placer.explain(pod.info, [self.ledger.node(node)]).text
        except OutOfTime:  # The next try must still know the pod, which our watch may not yet.
            self._assumed[pod.key] = _Assumed(pod, [], self._clock() + HOLD_SECONDS)
            raise
        self.placer.book(pod.info, node, assignment)
        return assignment

    @between_decisions
    def bind_succeeded(self, uid: str) -> None:
        """The booking now lasts until the API shows the pod, however far behind our watch is."""
        if assumed := self._assumed.get(uid):
            self._assumed[uid] = assumed._replace(expires_at=math.inf, bound_at=self._clock())

    @between_decisions
    def bind_failed(self, uid: str) -> None:
        if uid in self._assumed:
            self._release(uid)

    def take_pods_to_wake(self) -> list[LivePod]:
        """Expires what is stale, and returns the refused pods for which there is room now."""
        now = self._clock()
        for uid, assumed in list(self._assumed.items()):
            if assumed.expires_at <= now:
                self._release(uid)
        self.queue.share_out_room(self._assumed)
        return self.queue.take_woken()

    @between_decisions
    def wake_failed(self, pod: LivePod) -> None:
        if pod.key in self._waiting:
            self.queue.wake_later(pod)

    def was_refused(self, uid: str) -> bool:
        return self.queue.is_asleep(uid) and not self._is_taken(uid)

    def unbook(self, key: str, namespace: str) -> None:
        """For what was booked with the placer directly."""
        if node := self.ledger.node_of(key):
            self.queue.note_room(node)
            self.queue.note_quota(namespace)
        self.placer.release(key)

    def _is_taken(self, uid: str) -> bool:
        return uid in self._booked_by_api or (uid in self._assumed and self._assumed[uid].committed)

    def _release(self, uid: str) -> None:
        assumed = self._assumed.pop(uid, None)
        self.unbook(uid, assumed.pod.namespace if assumed else self._booked_by_api.get(uid, ""))
