"""Evicts pods for an urgent one. The scheduler does not, when only an extender refuses a node."""

import logging
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.evictions import Evictor
from aliquot.control.scheduler.nominations import BINDING_SECONDS, Nominations
from aliquot.kube.client import ApiError, Client, object_path
from aliquot.kube.objects import BUDGETS, live_pod
from aliquot.model.budget import Budget, parse_budget
from aliquot.model.names import RECLAIM_AFTER_ANNOTATION
from aliquot.model.pod import LivePod
from aliquot.model.reasons import PREEMPTED, RECLAIMED
from aliquot.model.waiting import Wait, noted

log = logging.getLogger(__name__)


class _Plan(NamedTuple):
    remark: str = ""  # to add to the reason for which the pod waits
    victims: Sequence[LivePod] = ()
    needs_budgets: bool = False


class Preemptor:
    def __init__(self, client: Client, cache: Cache, nominations: Nominations) -> None:
        self._client = client
        self._evictor = Evictor(client)
        self._cache = cache
        self._nominations = nominations

    async def offer(self, pod: LivePod, nodes: list[str]) -> list[str] | str:
        """As `Cache.offer`. `nodes` have passed the scheduler's own rules with nobody evicted."""
        decide = self._cache.decisions.make
        offer, plan = await decide(partial(self._offer, pod, nodes))
        if isinstance(offer, list):
            return offer
        try:
            if plan.needs_budgets:
                budgets, _ = await self._client.list(BUDGETS, parse_budget)
                if not await self._still_needs_room(pod):
                    return offer
                plan = await decide(partial(self._plan, pod, nodes, budgets))
            await self._evict_all(pod, plan.victims)
        except ApiError as error:
            log.warning("cannot make room for %s/%s: %s", pod.namespace, pod.name, error)
            self._nominations.retry_later(pod)
            return offer
        return offer + plan.remark

    def approves(self, pod: LivePod, node: str, victims: Collection[str]) -> bool:
        """Whether the scheduler's own preemption, for CPU for instance, would let the pod run."""
        if pod.request is None or self._nominations.is_kept_for(pod.key):
            return False
        return self._nominations.fits_without(pod, node, victims)

    def _offer(self, pod: LivePod, nodes: list[str]) -> tuple[list[str] | str, _Plan]:
        """One decision, so that the room is either taken or, if still good, kept again."""
        has_kept_room = self._nominations.is_kept_for(pod.key)
        self._nominations.give_up(pod.key)
        with self._cache.placer.deciding():
            offer = self._cache.offer(pod, nodes, has_kept_room)
            may_preempt = self._cache.was_refused(pod.key)
            if isinstance(offer, list) or not (
                may_preempt and self._nominations.outranks_anyone(pod)
            ):
                return offer, _Plan()
            if self._cache.queue.may_fit_already(pod.key):  # Those ahead of it may take it all.
                self._nominations.retry_later(pod, BINDING_SECONDS)
                return offer, _Plan()
            return offer, self._plan(pod, nodes, None)

    def _plan(self, pod: LivePod, nodes: list[str], budgets: Sequence[Budget] | None) -> _Plan:
        """The budgets are listed only once it is known that somebody has to go."""
        room = self._nominations.find(pod, nodes, budgets or ())
        if budgets is None and (room is None or room.victims):
            return _Plan(needs_budgets=bool(room))
        if room is None:
            self._nominations.retry_later(pod)
            message = "disruption budgets protect the pods that could make room"
            return _Plan(noted(Wait.BUDGETS_PROTECT, message))
        if not all(map(self._nominations.is_bound, room.victims)):
            self._nominations.retry_later(pod, BINDING_SECONDS)
            message = "a less important pod, which is only now being placed, can make room"
            return _Plan(noted(Wait.VICTIM_BEING_PLACED, message))
        self._nominations.keep(pod, room)
        victims = [self._nominations.pods[uid] for uid in room.victims]
        message = f"room is kept for it on node {room.node}, where pods are ending"
        return _Plan(noted(Wait.ROOM_KEPT, message), victims)

    async def _still_needs_room(self, pod: LivePod) -> bool:
        raw = await self._client.get(object_path("pods", pod.name, pod.namespace))
        now = live_pod(raw)
        if now.key != pod.key or not now.is_waiting or now.ends_by is not None:
            return False
        if raw.get("status", {}).get("nominatedNodeName"):  # The scheduler has evicted for it.
            self._nominations.retry_later(pod)
            return False
        return True

    async def _evict_all(self, pod: LivePod, victims: Sequence[LivePod]) -> None:
        """Half of them would be of no use, so each eviction is rehearsed before the first."""
        left = {victim.key for victim in victims}
        try:
            for victim in victims:
                await self._client.evict(victim.namespace, victim.name, victim.key, dry_run=True)
            for victim in victims:
                await self._evictor.evict(victim, *_farewell(victim, pod))
                left.remove(victim.key)
        except ApiError:
            self._nominations.eviction_failed(pod, victim.key, left)
            raise


def _farewell(victim: LivePod, pod: LivePod) -> tuple[str, str]:
    """An event's reason and message. The other pod may be another tenant's, so it is not named."""
    start = f"Evicted from node {victim.node}, to make room on its GPU for a pod"
    if victim.is_reclaimable:
        why = f"This pod had been idle for longer than its {RECLAIM_AFTER_ANNOTATION}."
        return RECLAIMED, f"{start} that waited. {why}"
    return (
        PREEMPTED,
        f"{start} of priority {pod.priority}. This pod has priority {victim.priority}.",
    )
