"""The ledger of a live cluster: what the API shows, and what we have assumed since.

The scheduler filters the next pod while the last one is still being bound, and an extender has no
reserve call. So `offer` holds the best place at once, and `commit` confirms it or moves it.

A server calls the methods that decide through `decisions.make`. Those that bring news may be
called at any time.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aliquot.control.scheduler.decisions import Decisions, between_decisions
from aliquot.control.scheduler.gangs import CALLED_OFF, Attempt, Gangs
from aliquot.control.scheduler.keeping import Keeping
from aliquot.control.scheduler.node_choice import NodeChoice
from aliquot.control.scheduler.options import Options
from aliquot.kube.objects import LiveNamespace, LiveNode, OtherPod
from aliquot.model.assignment import Assignment
from aliquot.model.bounds import why_too_large
from aliquot.model.config import Config
from aliquot.model.gang import Gang
from aliquot.model.host import AMPLE
from aliquot.model.pod import LivePod
from aliquot.model.quota import Quota
from aliquot.placement.filter.effort import OutOfTime
from aliquot.placement.placer import Option, Place, Placer
from aliquot.placement.queue.kept_room import KeptRoom
from aliquot.placement.queue.scheduling_queue import Queue

HOLD_SECONDS = 10.0
# A bind with no clear answer may yet take effect; the API server gives up on it within a minute.
DOUBT_SECONDS = 70.0
MOST_GONE = 4096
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
        self,
        config: Config,
        clock: Callable[[], float],
        decisions: Decisions | None = None,
        time_of_day: Callable[[], float] | None = None,
    ) -> None:
        self.decisions = decisions or Decisions()
        self.placer = Placer(config, self.decisions.checkpoint)
        self.ledger = self.placer.ledger
        self.kept = KeptRoom(self.placer, self._note_freed)
        self.queue = Queue(self.placer, self.kept, clock)
        self._nodes = NodeChoice(self.placer)
        self._booked_by_api: dict[str, LivePod] = {}
        parts = self.placer, self.queue, self.kept
        self.gangs = Gangs(*parts, self._nodes, clock, self._release_if_assumed)
        self.keeping = Keeping(
            *parts,
            self.gangs,
            self._nodes,
            self._booked_by_api,
            self.decisions,
            time_of_day or clock,
        )
        self._clock = clock
        self._options = Options(*parts)
        self._waiting: dict[str, LivePod] = {}
        self._assumed: dict[str, _Assumed] = {}
        self._unheard_of: set[str] = set()  # waiting at the last list, and not shown to us since
        self._gone: OrderedDict[str, None] = OrderedDict()
        self._news = 0  # counts the changes that could spoil a hold

    @between_decisions
    def see_node(self, name: str, node: LiveNode | None) -> None:
        self.ledger.set_inventory(name, node.inventory if node else None)
        self.placer.hosts.set_capacity(name, node.host if node else AMPLE)
        self._options.preferences.see_node(name, bool(node and node.is_avoided))
        self._nodes.see_node(name, node)
        self._note_news()
        self.queue.note_room(name)

    @between_decisions
    def see_quota(self, key: str, quota: Quota | None) -> None:
        namespace, _, name = key.partition("/")
        self.placer.quotas.set(quota or Quota(namespace, name, ()))
        self._note_news()
        self.queue.note_quota(namespace)

    @between_decisions
    def see_namespace(self, name: str, namespace: LiveNamespace | None) -> None:
        self.placer.set_domain(name, namespace.trust_domain if namespace else None)
        self.placer.neighbours.label_namespace(name, namespace.labels if namespace else None)
        self._note_news()
        self.queue.note_new_domain(name)

    @between_decisions
    def see_pod_group(self, gang: Gang, size: int | None) -> None:
        self.gangs.see_size(gang, size)
        self.keeping.has_news = True

    def _note_news(self) -> None:
        self._news += 1
        self.keeping.has_news = True

    @between_decisions
    def see_other_pod(self, uid: str, pod: OtherPod | None) -> None:
        self._options.preferences.see_pod(uid, pod.steers if pod else ())
        self.gangs.see_pod(uid, pod.gang if pod else None, None)
        if pod:
            self.placer.hosts.book(uid, pod.node, pod.host)
            self.keeping.has_news |= pod.node in self.ledger.nodes
        else:
            self._note_freed_host(self.placer.hosts.node_of(uid))
            self.placer.hosts.release(uid)

    @between_decisions
    def see_pod(self, uid: str, pod: LivePod | None) -> None:
        self._options.preferences.see_pod(uid, pod.steers if pod and not pod.finished else ())
        self._note_whether_gone(uid, pod)
        self.gangs.see_pod(uid, pod.gang if pod else None, pod)
        self.keeping.has_news = True
        if pod and pod.is_waiting:
            self._waiting[uid] = pod  # This may be older news than what is assumed, so that stays.
            self._wake_if_refused_unheard(pod)
            if not pod.is_queued:
                self._leave_queue(uid)
            elif (pod.lacks_host or uid in self.queue) and self._waits_alone(pod):
                self.queue.see_waiting(pod)
            return
        if pod and not (pod.node or pod.finished):
            return  # It has no GPUs, and `suggest` may hold its CPU already.
        self._unheard_of.discard(uid)
        self._waiting.pop(uid, None)
        self._leave_queue(uid)
        if pod and pod.holds_gpus:
            if not self.placer.has_booked(pod.info, pod.node, pod.assignment):
                self._news += 1
                self._release(uid)  # What we held for it may be elsewhere.
            self._assumed.pop(uid, None)
            self.placer.book(pod.info, pod.node, pod.assignment)
            self._booked_by_api[uid] = pod
            self.kept.follow(uid)
        else:
            self._release(uid)
            if ended := self._booked_by_api.pop(uid, None):
                self.keeping.note_end(ended)
            if pod and pod.node and not pod.finished:
                self.placer.book_host(pod.info, pod.node)

    def _note_whether_gone(self, uid: str, pod: LivePod | None) -> None:
        """The scheduler may still ask about it, and room must not be kept for it then."""
        self._gone.pop(uid, None)
        if pod is None or not pod.is_staying:
            self._gone[uid] = None
            if len(self._gone) > MOST_GONE:
                self._gone.popitem(last=False)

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
        self.gangs.see_full_list()
        self.keeping.has_news = self.keeping.is_urgent = True

    def _wake_if_refused_unheard(self, pod: LivePod) -> None:
        if pod.was_turned_down and pod.key in self._unheard_of:
            self._unheard_of.remove(pod.key)
            if self._waits_alone(pod):
                self.queue.add_unchecked(pod)

    def _waits_alone(self, pod: LivePod) -> bool:
        is_placeable = pod.request and pod.is_queued and not why_too_large(pod.request)
        return bool(is_placeable) and not (pod.key in self._assumed or self.gangs.holds_back(pod))

    def _leave_queue(self, uid: str) -> None:
        self.queue.remove(uid)
        if uid in self.kept.draining:
            self.kept.give_up(uid)

    def offer(
        self, pod: LivePod, nodes: Sequence[str], has_kept_room: bool = False
    ) -> list[str] | str:
        """The nodes worth the scheduler's scoring, best first, or why none fits."""
        self._unheard_of.discard(pod.key)
        if self._is_taken(pod.key):
            # If that attempt comes to nothing, only we can wake it.
            if pod.key in self._assumed and pod.request:
                self.queue.add_unchecked(pod, nodes)
            return "an earlier attempt to place this pod may still take effect"
        if self.is_gone(pod):
            return "the pod is being deleted"
        self._release(pod.key)
        if pod.gang and self.gangs.holds_back(pod):
            options = self._options_with_its_gang(pod, pod.gang, nodes)
        else:
            options = self._options_alone(pod, nodes, has_kept_room)
        if isinstance(options, str):
            self.keeping.has_news = True
            return options
        ranking = [option.node for option in options]
        until = self._clock() + HOLD_SECONDS
        self._assumed[pod.key] = _Assumed(pod, ranking, until, options[0], self._news)
        self.placer.book(pod.info, *options[0])
        return ranking

    def _options_alone(
        self, pod: LivePod, nodes: Sequence[str], has_kept_room: bool
    ) -> list[Option] | str:
        with self.placer.deciding():
            if not (options := self._options.in_turn(pod, nodes, pod.key)):
                reason, cause = self._options.explain(pod, nodes)
                self.queue.add_refused(pod, nodes, cause)
                return reason
        if not has_kept_room and self.queue.is_out_of_turn(pod.key):
            self.queue.add_unchecked(pod, nodes)
            return OTHERS_GO_FIRST
        self._leave_queue(pod.key)
        return options

    def _options_with_its_gang(
        self, pod: LivePod, gang: Gang, nodes: Sequence[str]
    ) -> list[Option] | str:
        self._leave_queue(pod.key)
        if why := self.gangs.why_not_yet(pod, nodes):
            return why
        with self.placer.deciding():
            options = self._options.in_turn(pod, nodes, gang.key)
        if not options and (attempt := self.attempt_for(pod.key)):
            self.call_off(attempt)
        return options or CALLED_OFF

    @between_decisions
    def set_aside(self, uid: str) -> None:
        """For a pod that was turned down for its own sake, so that no room can help it."""
        self._unheard_of.discard(uid)
        self._leave_queue(uid)

    def suggest(self, pod: LivePod, nodes: Sequence[str]) -> list[str]:
        """For a pod without GPUs. Its CPU and memory are held on the first of them."""
        if pod.key in self._assumed and self._assumed[pod.key].held:
            return []  # It is a gang's member, and has been through `offer`.
        self._release(pod.key)
        best = self._options.without_gpus(pod, nodes)
        if best and best[0] in self.ledger.nodes:
            self._assumed[pod.key] = _Assumed(pod, [], self._clock() + HOLD_SECONDS)
            self.placer.book_host(pod.info, best[0])
        return best

    def pending_by_cause(self) -> Counter[tuple[str, str]]:
        """By namespace. We hear nothing of a pod that the scheduler's own rules turn down."""
        waiting = (pod for uid, pod in self._waiting.items() if uid not in self._assumed)
        return Counter((pod.namespace, self._cause_of(pod)) for pod in waiting)

    def _cause_of(self, pod: LivePod) -> str:
        return "gang" if self.gangs.holds_back(pod) else self.queue.cause_of(pod.key) or "scheduler"

    def assumed_pods(self) -> dict[str, LivePod]:
        """Those that are booked, but that our watch does not show as bound."""
        return {
            uid: each.pod
            for uid, each in self._assumed.items()
            if each.held or each.pod.request or each.committed
        }

    def ranking(self, uid: str) -> list[str]:
        return assumed.ranking if (assumed := self._assumed.get(uid)) else []

    def attempt_for(self, uid: str) -> Attempt | None:
        attempt = self.gangs.attempt_of(gang) if (gang := self.gangs.gang_of.get(uid)) else None
        return attempt if attempt and uid in attempt.nodes else None

    def commit_with_its_gang(self, uid: str, node: str) -> tuple[Assignment | str, Attempt | None]:
        """The bind must wait for the attempt's outcome."""
        given, attempt = self.commit(uid, node), self.attempt_for(uid)
        if attempt and isinstance(given, str):
            self.call_off(attempt)
        elif attempt:
            self.gangs.arrive(attempt, uid, node)
        return given, attempt

    @between_decisions
    def call_off(self, attempt: Attempt) -> None:
        self.gangs.call_off(attempt)
        self.keeping.has_news = self.keeping.is_urgent = True

    def commit(self, uid: str, node: str) -> Assignment | str:
        """Books the pod where the scheduler chose, or says why it no longer fits."""
        pod = self._assumed[uid].pod if uid in self._assumed else self._waiting.get(uid)
        if pod is None or self._is_taken(uid):
            return "the pod is not waiting for a place"
        if self.gangs.holds_back(pod) and not self.attempt_for(uid):
            self._release(uid)
            return CALLED_OFF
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
        key = pod.gang.key if pod.gang and self.gangs.holds_back(pod) else pod.key
        try:
            with self.placer.deciding():
                if not (options := self._options.in_turn(pod, [node], key)):
                    return self._options.explain(pod, [node]).text
        except OutOfTime:  # The next try must still know the pod, which our watch may not yet.
            self._assumed[pod.key] = _Assumed(pod, [], self._clock() + HOLD_SECONDS)
            raise
        self.placer.book(pod.info, *options[0])
        return options[0].assignment

    @between_decisions
    def bind_succeeded(self, uid: str) -> None:
        """The booking now lasts until the API shows the pod, however far behind our watch is."""
        if assumed := self._assumed.get(uid):
            self._assumed[uid] = assumed._replace(expires_at=math.inf, bound_at=self._clock())

    @between_decisions
    def bind_failed(self, uid: str) -> None:
        self._release_if_assumed(uid)
        self.keeping.is_urgent |= uid in self.gangs.gang_of

    def _release_if_assumed(self, uid: str) -> None:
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
        if pod.key in self._waiting and not self.gangs.holds_back(pod):
            self.queue.wake_later(pod)
            self.keeping.has_news = True

    def is_gone(self, pod: LivePod) -> bool:
        return pod.key in self._gone or not pod.is_staying

    def was_refused(self, uid: str) -> bool:
        return self.queue.is_asleep(uid) and not self._is_taken(uid)

    def _note_freed(self, place: Place) -> None:
        self.queue.note_room(place.node)
        self.queue.note_quota(place.pod.namespace)
        self.keeping.has_news = True

    def _note_freed_host(self, node: str) -> None:
        """The scheduler itself wakes a pod that only its own rules have turned down."""
        if node and (self.kept.draining or self.kept.firm or self.gangs.waiting_gangs()):
            self.queue.note_room(node)
            self.keeping.has_news = True

    def _is_taken(self, uid: str) -> bool:
        return uid in self._booked_by_api or (uid in self._assumed and self._assumed[uid].committed)

    def _release(self, uid: str) -> None:
        assumed = self._assumed.pop(uid, None)
        pod = assumed.pod if assumed else self._booked_by_api.get(uid)
        if node := self.ledger.node_of(uid):
            self.queue.note_room(node)
            self.queue.note_quota(pod.namespace if pod else "")
        else:
            self._note_freed_host(self.placer.hosts.node_of(uid))
        self.placer.release(uid)
        self.kept.follow(uid)
        self.gangs.note_release(uid)
