"""The decisions that the extender, `plan` and `why` all make, on booked cards and quotas."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from aliquot.model.assignment import Assignment
from aliquot.model.cluster import Cluster
from aliquot.model.config import Config
from aliquot.model.host import AMPLE, Host
from aliquot.model.inventory import Gpu
from aliquot.model.pools import pool_of
from aliquot.model.quota import PodInfo
from aliquot.model.request import Request
from aliquot.model.waiting import Wait, noted
from aliquot.placement.filter.effort import Checkpoint, Effort, no_deadline
from aliquot.placement.filter.feasibility import Bounds
from aliquot.placement.filter.fit import Unschedulable, fit
from aliquot.placement.filter.nodes import NodeFilter
from aliquot.placement.filter.reasons import (
    Cause,
    Check,
    Explanation,
    Reason,
    explain,
    first_obstacle,
)
from aliquot.placement.pools.emptying import Emptying
from aliquot.placement.score.packing import Packer
from aliquot.placement.score.replicas import apart_from_replicas
from aliquot.placement.score.table import Floats, Mask, NodeTable
from aliquot.placement.state.domains import Domains
from aliquot.placement.state.hosts import Hosts
from aliquot.placement.state.ledger import Ledger, NodeInfo
from aliquot.placement.state.quota import Quotas

SEARCH_WAS_CUT_SHORT = (
    "; the search for a way to divide the cards was cut short, and fewer or smaller containers "
    "would make it easier"
)
_NO_CARDS = Assignment(slices=())


class Option(NamedTuple):
    node: str
    assignment: Assignment


class Place(NamedTuple):
    """A pod's booking. One without GPUs has no slices."""

    pod: PodInfo
    node: str
    assignment: Assignment = _NO_CARDS
    charged: Assignment | None = None  # to its quotas, if that is more


class Placer:
    def __init__(self, config: Config, checkpoint: Checkpoint = no_deadline) -> None:
        """`checkpoint` is called often during a decision, and may end it with `OutOfTime`."""
        self.config = config
        self.checkpoint = checkpoint
        self.ledger = Ledger()
        self.quotas = Quotas(config)
        self.domains = Domains()
        self.hosts = Hosts()
        self.emptying = Emptying()
        self.packer = Packer(self.ledger, self.hosts, config, checkpoint)
        self.neighbours = self.packer.neighbours
        self._filter = NodeFilter(self.ledger, self.quotas, self.neighbours, config)
        self.booked: dict[str, Place] = {}  # without those whose Assignment cannot be read
        self._effort: Effort | None = None

    @classmethod
    def of(cls, cluster: Cluster) -> "Placer":
        placer = cls(cluster.config)
        placer.domains = Domains(cluster.namespace_labels)
        for name, labels in cluster.namespace_labels.items():
            placer.neighbours.label_namespace(name, labels)
        for node in cluster.nodes:
            placer.ledger.set_inventory(node.name, node.inventory)
            if pool_of(cluster.config.pools, node.labels):
                placer.emptying.nodes.add(node.name)
        for quota in cluster.quotas:
            placer.quotas.set(quota)
        for booking in cluster.bookings:
            placer.book(booking.info, booking.node, booking.assignment)
        for node in cluster.nodes:
            # A Cluster's capacities are what is left, so the bookings must not count again.
            booked = AMPLE.plus(placer.hosts.left(node.name), -1)
            placer.hosts.set_capacity(node.name, Host.of_node(node.capacity).plus(booked))
        return placer

    def fleet(self) -> list[Gpu]:
        return list(self.ledger.kinds.values())

    def bounds(self, namespace: str) -> Bounds:
        nodes = list(self.ledger.nodes.values())
        return Bounds(nodes, self.fleet(), self.quotas.of(namespace), self.config)

    def book(self, pod: PodInfo, node: str, assignment: Assignment | None) -> None:
        self.packer.demand.see(pod)
        self.put(Place(pod, node, assignment or _NO_CARDS))
        if assignment is None:
            del self.booked[pod.key]
            self._book_cards(pod, node, None, _NO_CARDS)

    def put(self, place: Place) -> None:
        """As `book`, but the forecast of demand learns nothing from it."""
        pod, node, assignment, charged = self.booked[place.pod.key] = place
        self.hosts.book(pod.key, node, pod.host)
        if assignment.slices:
            self._book_cards(pod, node, assignment, charged or assignment)

    def _book_cards(
        self, pod: PodInfo, node: str, assignment: Assignment | None, charged: Assignment
    ) -> None:
        if not self.has_booked(pod, node, assignment):
            self.ledger.book(pod.key, node, self.domains.as_booked(pod.namespace, assignment))
            self.neighbours.book(pod, node, assignment)
        self.quotas.book(pod, charged)

    @contextmanager
    def counting(self, places: Collection[Place]) -> Iterator[None]:
        """As if these were booked too."""
        try:
            for place in places:
                self.put(place)
            yield
        finally:
            for place in places:
                self.release(place.pod.key)

    @contextmanager
    def without(self, keys: Iterable[str]) -> Iterator[Mapping[str, Place]]:
        """As if these had left. The caller may put some of them back meanwhile."""
        gone = {key: self.booked[key] for key in keys if key in self.booked}
        try:
            for key in gone:
                self.release(key)
            yield gone
        finally:
            for place in gone.values():
                self.put(place)

    def has_host_for(self, pod: PodInfo, node: str) -> bool:
        pairs = zip(pod.host, self.hosts.left(node), strict=True) if any(pod.host) else ()
        return all(need <= left or not need for need, left in pairs)

    def has_booked(self, pod: PodInfo, node: str, assignment: Assignment | None) -> bool:
        booked = self.domains.as_booked(pod.namespace, assignment)
        is_there = (pod.key, booked) in self.ledger.node(node).pods.items()
        return is_there and self.neighbours.is_current(pod)

    def set_domain(self, namespace: str, domain: str | None) -> None:
        """None for a namespace that is gone."""
        self.domains.set(namespace, domain)
        for pod, given in self.quotas.bookings_in(namespace):
            if given.slices:
                booked = self.domains.as_booked(namespace, given)
                self.ledger.book(pod.key, self.ledger.node_of(pod.key), booked)

    def book_host(self, pod: PodInfo, node: str) -> None:
        """All that there is to book of a pod without GPUs."""
        self.book(pod, node, _NO_CARDS)

    def release(self, key: str) -> bool:
        """Whether the pod had a booking."""
        self.booked.pop(key, None)
        self.quotas.release(key)
        self.hosts.release(key)
        self.neighbours.release(key)
        return self.ledger.release(key)

    def deciding(self) -> AbstractContextManager[Effort]:
        """The calls within make one decision, and share one allowance of steps."""
        return nullcontext(self._effort) if self._effort else self._new_decision()

    @contextmanager
    def _new_decision(self) -> Iterator[Effort]:
        self._effort = Effort(self.checkpoint)
        try:
            yield self._effort
        finally:
            self._effort = None

    def fit(self, pod: PodInfo, node: NodeInfo) -> Assignment | Unschedulable:
        """`fit`, within the pod's quotas and on the cards that the policy prefers."""
        with self.deciding():
            if given := self._preferred(pod, node):
                return self._apart(pod, node, given, [node]).assignment
        return Unschedulable(partial(self._reason, pod, node))

    def _apart(
        self, pod: PodInfo, node: NodeInfo, given: Assignment, among: Mask | list[NodeInfo]
    ) -> Option:
        """That place, or one as good with fewer of its workload's replicas."""
        assert pod.request
        choice, replicas = pod.request.choice, self.neighbours.replicas(pod)
        has_own_policy = choice.node_policy or choice.card_policy or pod.request.parks
        has_own_policy = has_own_policy or bool(given.slices[0].place)
        if replicas and self.config.placement == "pack" and not has_own_policy:
            if isinstance(among, list):
                self.packer.prepare(among)
                among = self.packer.table.among(each.name for each in among)
            table = self.packer.table
            steps = np.broadcast_to(self.emptying.costs(table), among.shape)
            among = among & (steps <= steps[table.column(node)])
            node, given = apart_from_replicas(
                self.packer, pod, (node, given), replicas, among, partial(self._by_price, pod)
            )
        return Option(node.name, given)

    def _by_price(self, pod: PodInfo, node: NodeInfo) -> Assignment | None:
        """`node` is as the pod sees it."""
        assert pod.request
        is_affordable, cost = self.quotas.affordable_to(pod), self.packer.card_cost
        return fit(pod.request, node, self.config, is_affordable, cost, self._effort) or None

    def _reason(self, pod: PodInfo, node: NodeInfo) -> Reason:
        assert pod.request
        if over := self.why_over_quota(pod, node):
            return Reason(Check.QUOTA, 0, over)
        return first_obstacle(pod.request, self.neighbours.seen_by(pod, node), self.config)

    def _preferred(self, pod: PodInfo, node: NodeInfo) -> Assignment | None:
        assert pod.request
        with self.deciding():
            if self.config.placement == "pack":
                if len(pod.request.containers) > 1 and not self.has_room(pod, [node]):
                    return None
                self.packer.prepare([node])
                if given := self._by_price(pod, self.neighbours.seen_by(pod, node)):
                    return given
            # The search is bounded, so in another order it may miss what `rank` has offered.
            option = self.first_option(pod, [node])
            return option.assignment if option else None

    def first_option(self, pod: PodInfo, nodes: Iterable[NodeInfo]) -> Option | None:
        with self.deciding() as effort:
            fitting = self._filter.fitting(pod, nodes, effort)
            return next((Option(node.name, found.on(node)) for node, found in fitting), None)

    def has_room(self, pod: PodInfo, nodes: Iterable[NodeInfo]) -> bool:
        with self.deciding() as effort:
            return any(self._filter.fitting(pod, nodes, effort))

    def survey(self, pod: PodInfo) -> NodeTable:
        """Comes before `best`, whose columns are this table's."""
        self.packer.demand.see(pod)
        self.packer.prepare()
        return self.packer.table

    def best(self, pod: PodInfo, allowed: Mask) -> Option | None:
        """The first of `rank`, mostly without trying another node. A pod may have no GPUs."""
        with self.deciding():
            if pod.request and pod.request.parks:  # Prices know nothing of room beyond the card.
                return next(iter(self.rank(pod, self._nodes_at(allowed))), None)
            # Pricing takes a pass for each size of container, so it waits until there is a place.
            has_several = pod.request and len(pod.request.containers) > 1
            if has_several and not self.has_room(pod, self._nodes_at(allowed)):
                return None
            costs = np.where(allowed, self._costs(pod), np.inf)
            costs += self.emptying.costs(self.packer.table)
            if not costs.size or costs[column := costs.argmin()] == np.inf:
                return None
            name = self.packer.table.names[column]
            if pod.request is None:
                return Option(name, _NO_CARDS)
            node = self.ledger.node(name)
            if self._goes_by_price(pod.request) and (given := self._preferred(pod, node)):
                return self._apart(pod, node, given, allowed)
            return next(iter(self.rank(pod, self._nodes_at(costs < np.inf))), None)

    def _nodes_at(self, columns: Mask) -> list[NodeInfo]:
        names = compress(self.packer.table.names, columns.tolist())
        return list(map(self.ledger.node, names))

    def _costs(self, pod: PodInfo) -> Floats:
        if self.config.placement == "pack":
            return self.packer.costs(pod)
        return self.packer.costs_by_emptiness(pod, spreads=self.config.placement == "spread")

    def _goes_by_price(self, request: Request) -> bool:
        """For several cards, their links come first."""
        has_several = any(wanted.ask.gpus > 1 for wanted in request.containers)
        return self.config.placement == "pack" and not (has_several or self._has_own_order(request))

    def _has_own_order(self, request: Request) -> bool:
        """Prices know nothing of where on a card an instance can be made."""
        if request.choice.mig or request.choice.node_policy:
            return True
        return request.wants_mig and any(gpu.on_demand for gpu in self.ledger.kinds.values())

    def rank(self, pod: PodInfo, nodes: Iterable[NodeInfo]) -> list[Option]:
        """Best first. Ties go by name, so the order of `nodes` never matters.

        Only the first has its cards.
        """
        assert pod.request
        self.packer.demand.see(pod)
        with self.deciding() as effort:
            found = list(self._filter.fitting(pod, nodes, effort))
            if not found:
                return []
            choice, packs = pod.request.choice, self.config.placement == "pack"
            if packs and not self._has_own_order(pod.request):
                columns = self.packer.prepare(node for node, _ in found)
                apart = np.array([each.rank[0] for _, each in found])
                order = np.lexsort((self.packer.costs(pod)[columns], apart)).tolist()
                found = [found[position] for position in order]
            else:
                found.sort(key=lambda pair: (pair[1].rank, pair[0].name))
            if self.emptying.nodes and not choice.node_policy:
                found.sort(key=lambda pair: (pair[1].rank[0], self.emptying.step(pair[0])))
            (node, best), ranked = found[0], [node for node, _ in found]
            given = (self._preferred(pod, node) if packs else None) or best.on(node)
            first = self._apart(pod, node, given, ranked)
        return [
            first,
            *(Option(each.name, _NO_CARDS) for each in ranked if each.name != first.node),
        ]

    def why_over_quota(self, pod: PodInfo, *nodes: NodeInfo) -> str | None:
        """For a pod that fits none of `nodes`: None if it would not fit without quotas either."""
        assert pod.request
        if not self.quotas.limits(pod.namespace):
            return None
        with self.deciding() as effort:
            fitting = self._filter.regardless_of_quota(pod, nodes, effort)
            reasons = (self.quotas.why_over(pod, found.sample) for _, _, found in fitting)
            return next(filter(None, reasons), None)

    def explain(self, pod: PodInfo, nodes: list[NodeInfo]) -> Explanation:
        """For a pod that fits none of `nodes`."""
        assert pod.request
        with self.deciding() as effort:
            if text := self.why_over_quota(pod, *nodes):
                cause: Cause = "quota"
            else:
                known = self._filter.answers(pod.request).nearness
                seen = (self.neighbours.seen_by(pod, node) for node in nodes)
                text, cause = explain(pod.request, seen, self.config, known, self.checkpoint)
                text += SEARCH_WAS_CUT_SHORT * bool(effort.abandoned)
        # A tenant who may not list nodes learns this only from the scheduler's event.
        if infeasible := self.bounds(pod.namespace).why_infeasible(pod):
            text += noted(Wait.INFEASIBLE, infeasible.verdict)
        return Explanation(text, cause)
