"""Evicts pods for an urgent one. The scheduler does not, when only an extender refuses a node."""

import logging
import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.evictions import Evictor
from aliquot.control.scheduler.nominations import BINDING_SECONDS, Nominations, Urgent
from aliquot.kube.client import ApiError, Client, Ignoring, object_path
from aliquot.kube.objects import BUDGETS, live_pod
from aliquot.model.budget import Budget, parse_budget
from aliquot.model.names import RECLAIM_AFTER_ANNOTATION
from aliquot.model.pod import LivePod
from aliquot.model.reasons import PREEMPTED, RECLAIMED
from aliquot.model.waiting import Wait, noted, notes_in
from aliquot.placement.queue.room import Member, Room

log = logging.getLogger(__name__)

GANG_SECONDS = 2.0  # Each member asks, and one search serves them all.


class _Plan(NamedTuple):
    remark: str = ""  # to add to the reason for which the pod waits
    urgent: Urgent | None = None
    victims: Sequence[LivePod] = ()
    needs_budgets: bool = False


class Preemptor:
    def __init__(self, client: Client, cache: Cache, nominations: Nominations) -> None:
        self._client = client
        self._evictor = Evictor(client)
        self._cache = cache
        self._nominations = nominations
        self._decide = cache.decisions.make
        self._searched: dict[str, tuple[float, object, str]] = {}  # by gang: until when, for what

    async def offer(self, pod: LivePod, nodes: list[str]) -> list[str] | str:
        """As `Cache.offer`. `nodes` have passed the scheduler's own rules with nobody evicted."""
        keeping = self._cache.keeping
        if keeping.is_urgent:
            await keeping.review()
        offer, plan = await self._decide(partial(self._offer, pod, nodes))
        if isinstance(offer, list) or Wait.INFEASIBLE in notes_in(offer):
            return offer
        remark, key = await self._carry_out(plan), self._key_of(pod)
        if await self._decide(partial(keeping.needs_review, key)):
            await keeping.review()
        whom = "it" if key == pod.key else "its gang"
        return offer + await self._decide(partial(keeping.notes, key, whom)) + remark

    async def make_room(self, pod: LivePod, nodes: list[str]) -> None:
        """On nodes where the scheduler would evict for CPU or memory, but too few for the GPUs."""

        def plan() -> _Plan:
            if self._cache.is_gone(pod):
                return _Plan()
            if pod.gang and self._cache.gangs.holds_back(pod):
                self._cache.gangs.propose(pod, nodes)
            elif pod.request and pod.key not in self._cache.queue:
                self._cache.queue.add_unoffered(pod)
            return self._first_plan(pod, nodes)

        await self._carry_out(await self._decide(plan))

    async def _carry_out(self, plan: _Plan) -> str:
        if (urgent := plan.urgent) is None:
            return plan.remark
        try:
            if plan.needs_budgets:
                budgets, _ = await self._client.list(BUDGETS, parse_budget)
                if not await self._still_needs_room(urgent.pod):
                    return ""
                plan = await self._decide(partial(self._plan, urgent, budgets))
            await self._evict_all(urgent, plan.victims)
        except ApiError as error:
            pod = urgent.pod
            log.warning("cannot make room for %s/%s: %s", pod.namespace, pod.name, error)
            self._nominations.retry_later(pod)
            return noted(Wait.NO_VICTIMS, "an eviction was refused, and will be tried again")
        return plan.remark

    def approves(self, pod: LivePod, node: str, victims: Collection[str]) -> bool:
        """Whether the scheduler's own preemption, for CPU for instance, would let the pod run."""
        if self._cache.gangs.holds_back(pod) or self._nominations.is_kept_for(pod.key):
            return False
        return pod.request is None or self._nominations.fits_without(pod, node, victims)

    def _key_of(self, pod: LivePod) -> str:
        return pod.gang.key if pod.gang and self._cache.gangs.holds_back(pod) else pod.key

    def _offer(self, pod: LivePod, nodes: list[str]) -> tuple[list[str] | str, _Plan]:
        """One decision, so that the room is either taken or, if still good, kept again."""
        room = self._nominations.room_for(pod.key)
        self._nominations.give_up(pod.key)
        offer = self._cache.offer(pod, nodes, has_kept_room=bool(room))
        if isinstance(offer, list):
            return offer, _Plan()
        return offer, self._first_plan(pod, [*nodes, *(room.nodes if room else ())])

    def _first_plan(self, pod: LivePod, nodes: list[str]) -> _Plan:
        cache, key = self._cache, self._key_of(pod)
        if room := self._nominations.room_for(key):
            return _Plan(self._kept_remark(room))
        if not cache.was_refused(key):
            return _Plan()
        speaker = cache.queue.pod_of(key)
        pod = pod._replace(priority=speaker.priority, may_preempt=speaker.may_preempt)
        if not self._nominations.outranks_anyone(pod):
            return _Plan(_why_nobody(pod, "no pod that holds a GPU is less important"))
        turn = cache.queue.turn_of(key)
        if key == pod.key:
            if cache.queue.may_fit_already(key):  # Those ahead of it may take it all.
                self._nominations.retry_later(pod, BINDING_SECONDS)
                return _Plan()
            return self._plan(Urgent(key, pod, turn, [Member(pod.info, frozenset(nodes))]), None)
        assert pod.gang
        if not cache.gangs.lacks_room(pod.gang):
            return _Plan()
        members, missing = cache.gangs.as_offered(pod.gang, True), cache.gangs.missing(pod.gang)
        until, earlier, remark = self._searched.get(key, (-math.inf, None, ""))
        if self._nominations.now() < until and earlier == members:
            return _Plan(remark)
        return self._plan(Urgent(key, pod, turn, members, missing or 0), None)

    def _plan(self, urgent: Urgent, budgets: Sequence[Budget] | None) -> _Plan:
        plan = self._search(urgent, budgets)
        if urgent.key != urgent.pod.key:
            now = self._nominations.now()
            self._searched = {key: each for key, each in self._searched.items() if each[0] > now}
            self._searched[urgent.key] = now + GANG_SECONDS, urgent.members, plan.remark
        return plan

    def _search(self, urgent: Urgent, budgets: Sequence[Budget] | None) -> _Plan:
        """The budgets are listed only once it is known that somebody has to go."""
        if budgets is not None and not self._cache.was_refused(urgent.key):
            return _Plan()
        room, pod = self._nominations.find(urgent, budgets or ()), urgent.pod
        if room is None and self._would_find_without_kept_room(urgent, budgets or ()):
            if budgets is None:
                return _Plan(urgent=urgent, needs_budgets=True)
            self._nominations.retry_later(pod)
            return _Plan(_why_nobody(pod, "that room would be kept for a pod ahead of it"))
        if budgets is None and room is None:
            return _Plan(_why_nobody(pod, "the less important pods could not make room for it"))
        if budgets is None and room and room.leaving:
            return _Plan(urgent=urgent, needs_budgets=True)
        if room is None:
            self._nominations.retry_later(pod)
            message = "disruption budgets protect the pods that could make room"
            return _Plan(noted(Wait.BUDGETS_PROTECT, message))
        if not all(map(self._nominations.is_bound, room.leaving)):
            seconds = BINDING_SECONDS if urgent.key == pod.key else GANG_SECONDS
            self._nominations.retry_later(pod, seconds)
            message = "a less important pod, which is only now being placed, can make room"
            return _Plan(noted(Wait.VICTIM_BEING_PLACED, message))
        self._nominations.keep(urgent, room)
        victims = [self._nominations.pods[uid] for uid in room.leaving]
        return _Plan(self._kept_remark(room), urgent, victims)

    def _would_find_without_kept_room(self, urgent: Urgent, budgets: Sequence[Budget]) -> bool:
        first = min((kept.turn for kept in self._cache.kept.draining.values()), default=urgent.turn)
        room = first < urgent.turn and self._nominations.find(urgent._replace(turn=first), budgets)
        return bool(room and room.leaving)

    def _kept_remark(self, room: Room) -> str:
        where = self._cache.keeping.where(room)
        return noted(Wait.ROOM_KEPT, f"room is kept for it {where}, where pods are ending")

    async def _still_needs_room(self, pod: LivePod) -> bool:
        raw = await self._client.get(object_path("pods", pod.name, pod.namespace))
        now = live_pod(raw)
        if now.key != pod.key or not now.is_queued:
            return False
        if raw.get("status", {}).get("nominatedNodeName"):  # The scheduler has evicted for it.
            self._nominations.retry_later(pod)
            return False
        return True

    async def _evict_all(self, urgent: Urgent, victims: Sequence[LivePod]) -> None:
        """Half of them would be of no use, so each eviction is rehearsed before the first."""
        left = {victim.key for victim in victims}
        try:
            for victim in victims:
                await self._client.evict(victim.namespace, victim.name, victim.key, dry_run=True)
            for victim in victims:
                with Ignoring(404):  # A gang's controller may be quicker.
                    await self._evictor.evict(victim, *_farewell(victim, urgent.pod))
                left.remove(victim.key)
        except ApiError:
            self._nominations.eviction_failed(urgent, victim.key, left)
            raise


def _why_nobody(pod: LivePod, why: str) -> str:
    why = why if pod.may_preempt else "its preemptionPolicy is Never"
    return noted(Wait.NO_VICTIMS, f"nobody was evicted, because {why}")


def _farewell(victim: LivePod, pod: LivePod) -> tuple[str, str]:
    """An event's reason and message. The other pod may be another tenant's, so it is not named."""
    start = f"Evicted from node {victim.node}, to make room on its GPU for a pod"
    if victim.gang:
        start = (
            f"Evicted from node {victim.node} with any others of its gang, to make room for a pod"
        )
    if victim.is_reclaimable:
        why = f"This pod had been idle for longer than its {RECLAIM_AFTER_ANNOTATION}."
        return RECLAIMED, f"{start} that waited. {why}"
    return (
        PREEMPTED,
        f"{start} of priority {pod.priority}. This pod has priority {victim.priority}.",
    )
