"""Keeps as many placeholders as the waiting pods need nodes."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

from aliquot.control.pools.news import News
from aliquot.control.pools.nodes import PoolNodes, SeenNode
from aliquot.control.pools.placeholders import Placeholders
from aliquot.control.pools.volumes import Volumes
from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.members import Members
from aliquot.control.scheduler.nominations import Nominations
from aliquot.kube.client import ApiError, Client, Object
from aliquot.kube.events import Recorder
from aliquot.kube.informer import Informer
from aliquot.kube.metadata import conditions_of, labels_of
from aliquot.kube.objects import OUR_PODS
from aliquot.model.autoscalers import is_daemon
from aliquot.model.bounds import why_too_large
from aliquot.model.gang import Gang
from aliquot.model.node import Node
from aliquot.model.pod import LivePod
from aliquot.placement.filter.effort import OutOfTime
from aliquot.placement.pools.doubts import Doubts
from aliquot.placement.pools.estimate import Estimate, Outcome, Waiting
from aliquot.placement.pools.needs import Needs, needs_of
from aliquot.placement.pools.placeholders import Wanted, wanted_for
from aliquot.placement.pools.templates import Resident, configured_template, observed_template
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0
IDLE_ROUND_SECONDS = 5.0  # Quotas change and patience runs out without our hearing of it.
RELIST_SECONDS = 15.0
SETTLE_SECONDS = 2.0  # after a bind to an empty node, for the binds that come with it
SEARCH_SECONDS = 0.5  # The scheduler waits meanwhile.
REST_FACTOR = 5  # times as long as a count took, before the next
WITHDRAWAL_SECONDS = 5.0  # The scheduler waits 15 s for a bind.
# By then Cluster Autoscaler has given up on a node, so other pods' turn comes under maxNodes.
STALE_SECONDS = 900.0
MOST_CARDS = 256

_UNBOUND = OUR_PODS._replace(fields=f"{OUR_PODS.fields},spec.nodeName=")
_PREEMPTING = "room is being made for it on a node that exists"


class _Unbound(NamedTuple):
    key: str  # the UID
    needs: Needs
    is_refused: bool
    is_gated: bool
    is_nominated: bool  # The scheduler has evicted for it.


def _unbound(raw: Object) -> _Unbound:
    metadata = raw["metadata"]
    return _Unbound(
        metadata["uid"],
        needs_of(raw["spec"], metadata["namespace"], labels_of(raw)),
        "PodScheduled" in conditions_of(raw, "False"),
        bool(raw["spec"].get("schedulingGates")),
        bool(raw.get("status", {}).get("nominatedNodeName")),
    )


class _Count:
    """One round's question and answer. A decision that is cut off leaves what it had found."""

    def __init__(self, pods: list[Waiting], nodes: list[SeenNode], taken: set[str]) -> None:
        self.pods = pods
        self.nodes = nodes
        self.taken = taken  # the nodes with slices
        self.estimate: Estimate | None = None
        self.empty: dict[str, list[Node]] = {}  # by pool: those that take pods now
        self.others: list[Node] = []


class Provisioner:
    def __init__(
        self,
        client: Client,
        own_namespace: str,
        cache: Cache,
        nominations: Nominations,
        clock: Callable[[], float],
    ) -> None:
        """`clock` tells the time of day."""
        self._cache = cache
        self._nominations = nominations
        self._clock = clock
        self._pools = cache.placer.config.pools
        self.nodes = PoolNodes(client, self._pools, self._see_node, clock)
        self.unbound = Informer(client, _UNBOUND, _unbound, self._see_unbound)
        # Before both are listed, no placeholder would seem to be needed.
        self._unlisted: set[Informer[Any]] = (
            {self.nodes.informer, self.unbound} if self._pools else set()
        )
        for informer in self._unlisted:
            informer.on_listed = partial(self._see_list, informer)
        self._placeholders = Placeholders(client, own_namespace, clock)
        self._volumes = Volumes(client, clock)
        self._news = News(Recorder(client), clock)
        self._doubts = Doubts()
        # What a pool's nodes were like outlasts them, or a pod that fits none would order the next.
        self._templates = {
            pool.name: configured_template(pool, cache.placer.config.oversell)
            for pool in self._pools
        }
        self._asked_since: dict[str, float] = {}
        self._slow: set[str] = set()  # pods over which a count ran out of time
        self._has_news = True
        self._counted_at = self._not_before = self._listed_at = -math.inf
        self._kept: tuple[Sequence[Wanted], int] | None = None
        self._refusals: dict[str, ApiError] = {}
        self._claiming = asyncio.Lock()

    def see_pod(self, uid: str, pod: LivePod | None) -> None:
        if self._pools:
            self.nodes.see_pod(uid, pod)
            self._has_news = True

    def _see_list(self, informer: Informer[Any], _: float) -> None:
        self._unlisted.discard(informer)

    def _see_node(self, name: str, seen: SeenNode | None) -> None:
        pooled = self._cache.placer.emptying.nodes
        self._cache.decisions.change(
            partial(pooled.add if seen and seen.pool else pooled.discard, name)
        )
        self._has_news = True

    def _see_unbound(self, uid: str, pod: _Unbound | None) -> None:
        if pod is None:
            self._doubts.forget(uid)
            self._news.forget(uid)
            self._asked_since.pop(uid, None)
            self._slow.discard(uid)
        self._has_news = True

    async def before_bind(self, uid: str, node: str) -> None:
        """An empty node absorbs placeholders. Once it has a slice, they would order another.

        A node that only stood empty between two pods costs no more than it absorbed: if all went
        each time, none would ever grow old enough for Cluster Autoscaler.
        """
        pod = self._nominations.pods.get(uid)
        if not (pool := self.nodes.pool_of(node)) or (pod and is_daemon(pod)):
            return
        async with self._claiming:
            if self.nodes.has_slices(node):
                return
            most_cards = None if self.nodes.is_new(node) else pool.gpus_per_node
            self.nodes.claim(node)
            self._not_before = self._clock() + SETTLE_SECONDS
            try:
                async with asyncio.timeout(WITHDRAWAL_SECONDS):
                    await self._placeholders.withdraw(pool.name, most_cards)
            except (ApiError, TimeoutError) as error:  # A spare node is the lesser harm.
                log.warning("cannot delete the placeholders of pool %s: %r", pool.name, error)

    async def run(self, is_leading: Callable[[], bool]) -> None:
        await run_together(*(each.run() for each in self._unlisted), self._keep(is_leading))

    async def _keep(self, is_leading: Callable[[], bool]) -> None:
        """Without pools, it only deletes what an earlier config has left."""
        while self._pools or self._kept is None:
            await asyncio.sleep(ROUND_SECONDS)
            now = self._clock()
            is_due = self._has_news or now >= self._counted_at + IDLE_ROUND_SECONDS
            if self._unlisted or not is_leading():
                self._kept = None
            elif is_due and now >= self._not_before:
                try:
                    await self.count_again()
                except ApiError as error:
                    log.warning("cannot keep the placeholders yet: %s", error)
                    self._kept, self._not_before = None, now + IDLE_ROUND_SECONDS

    async def count_again(self) -> None:
        self._has_news, self._counted_at = False, self._clock()
        await self.nodes.label_slices()
        await self._volumes.read(
            (pod.namespace, name)
            for pod, unbound in self._refused()
            for name in unbound.needs.claims
        )
        withdrawals = self._placeholders.withdrawals
        outcomes, wanted = await self._count()
        now = self._clock()
        is_fresh = not wanted or now < self._listed_at + RELIST_SECONDS
        if self._kept != (wanted, withdrawals) or not is_fresh:
            self._refusals = await self._placeholders.bring_to(wanted, withdrawals)
            self._kept, self._listed_at = (wanted, withdrawals), now
            for pool, error in self._refusals.items():
                log.warning("cannot ask for a node of pool %s: %s", pool, error)
        for uid, outcome in outcomes.items():
            if outcome.pool in self._refusals:
                why = f"pool {outcome.pool}: its placeholder was refused; see control's log"
                outcomes[uid] = Outcome(why_none=why)
        self._news.tell(outcomes, self._nominations.pods)

    def _refused(self) -> Iterator[tuple[LivePod, _Unbound]]:
        """Also the members of such a pod's gang, who may wait in their binds."""
        pods = self._nominations.pods
        waiting = [
            (pod, unbound)
            for uid, unbound in self.unbound.items.items()
            if (pod := pods.get(uid)) and pod.is_waiting and pod.is_staying and not unbound.is_gated
        ]
        gangs = {pod.gang for pod, each in waiting if each.is_refused} - {None}
        for pod, each in waiting:
            if (each.is_refused or pod.gang in gangs) and not is_daemon(pod):
                yield pod, each

    def _waiting(self, now: float) -> list[Waiting]:
        def order(pair: tuple[LivePod, _Unbound]) -> tuple[object, ...]:
            pod = pair[0]
            is_stale = now - self._asked_since.get(pod.key, now) > STALE_SECONDS
            return pod.key in self._slow, is_stale, -pod.priority, pod.created_at, pod.name

        gangs, waiting = self._cache.gangs, []

        @cache
        def lacks(gang: Gang) -> int:
            members = gangs.members.get(gang, Members())
            without_gpus = sum(pod.request is None for pod in members.unplaced)
            return (gangs.missing(gang) or 0) - without_gpus

        for pod, unbound in sorted(self._refused(), key=order):
            assert pod.request
            needs = self._volumes.applied_to(unbound.needs, pod.namespace)
            if unbound.is_nominated or self._nominations.is_kept_for(pod.key):
                needs = Needs(obstacle=_PREEMPTING)
            elif too_large := why_too_large(pod.request):
                needs = Needs(obstacle=too_large)
            info = self._cache.placer.domains.brought_up_to_date(pod.info)
            one = self._doubts.applied_to(Waiting(info, needs), now)
            if pod.gang:
                one = one.in_gang(pod.gang, gangs.size_of(pod.gang), lacks(pod.gang))
            waiting.append(one)
        return waiting

    async def _count(self) -> tuple[dict[str, Outcome], list[Wanted]]:
        started_at = self._clock()
        nodes = list(self.nodes.informer.items.values())
        taken = {seen.key for seen in nodes if self.nodes.has_slices(seen.key)}
        count = _Count(self._waiting(started_at), nodes, taken)
        if not count.pods:
            return {}, []
        is_complete = False
        with suppress(OutOfTime):
            decide = partial(self._estimate, count, dict(self.nodes.residents))
            await self._cache.decisions.make(decide, SEARCH_SECONDS)
            is_complete = True
        assert count.estimate
        if not is_complete:
            self._slow.update(pod.info.key for pod in count.estimate.in_hand)
        now = self._clock()
        self._not_before = max(self._not_before, now + REST_FACTOR * min(1, now - started_at))
        outcomes = {u: o for u, o in count.estimate.outcomes.items() if u in self.unbound.items}
        for uid in (uid for uid, outcome in outcomes.items() if outcome.pool):
            self._asked_since.setdefault(uid, now)
        others = frozenset(node.name for node in count.others)
        self._doubts.learn(outcomes, set(_could_start(count, outcomes)), others, now)
        return outcomes, wanted_for(count.estimate.new_nodes)

    def _estimate(self, count: _Count, residents: Mapping[str, Resident]) -> None:
        placer, ledger = self._cache.placer, self._cache.ledger
        members: dict[str, list[Node]] = {pool.name: [] for pool in self._pools}
        in_use: Counter[str] = Counter()
        count.empty, count.others = {name: [] for name in members}, []
        for name, node, pool in count.nodes:
            info = ledger.node(name)
            if pool:
                members[pool.name].append(node)
            is_impaired = node.is_cordoned or any(gpu.withheld for gpu in info.gpus)
            if pool and not (name in count.taken or is_impaired):
                count.empty[pool.name] += [] if info.why_closed() else [node]
                continue
            in_use[pool.name if pool else ""] += 1
            count.others += [] if info.why_closed() else [node]
        for pool in self._pools:
            if seen := observed_template(pool, members[pool.name], placer, residents):
                self._templates[pool.name] = seen
        count.estimate = Estimate(
            placer, count.others, self._templates.values(), in_use, MOST_CARDS
        )
        count.estimate.add(count.pods)


def _could_start(count: _Count, outcomes: Mapping[str, Outcome]) -> Iterator[str]:
    """The pods for which, and for whose gang, every node is there."""
    assert count.estimate
    asked = Counter(room.template.pool.name for room in count.estimate.new_nodes if room.template)

    @cache
    def has_all_nodes(pool: str, needs: Needs) -> bool:
        return not pool or sum(map(needs.allows, count.empty[pool])) >= asked[pool]

    is_served = {
        pod.info.key: not outcome.why_none and has_all_nodes(outcome.pool, pod.needs)
        for pod in count.pods
        if (outcome := outcomes.get(pod.info.key))
    }
    lacking = {p.gang for p in count.pods if p.gang and is_served.get(p.info.key) is False}
    return (p.info.key for p in count.pods if is_served.get(p.info.key) and p.gang not in lacking)
