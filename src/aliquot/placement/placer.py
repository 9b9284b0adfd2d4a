"""The decisions that the extender, `plan` and `why` all make, on the books of cards and quotas."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import compress
from typing import NamedTuple

import numpy as np

from aliquot.model.assignment import Assignment
from aliquot.model.cluster import Cluster
from aliquot.model.config import Config
from aliquot.model.host import AMPLE, Host
from aliquot.model.inventory import Gpu
from aliquot.model.quota import Claim
from aliquot.model.request import Request
from aliquot.placement.filter.effort import Checkpoint, Effort, no_deadline
from aliquot.placement.filter.feasibility import Bounds
from aliquot.placement.filter.fit import fit
from aliquot.placement.filter.nodes import NodeFilter
from aliquot.placement.filter.reasons import Explanation, explain
from aliquot.placement.score.packing import Packer
from aliquot.placement.score.table import Floats, Mask, NodeTable
from aliquot.placement.state.domains import Domains
from aliquot.placement.state.hosts import Hosts
from aliquot.placement.state.ledger import Ledger, NodeBooks
from aliquot.placement.state.quota import Quotas

SEARCH_WAS_CUT_SHORT = (
    "; the search for a way to divide the cards was cut short, and fewer or smaller containers "
    "would make it easier"
)
_NO_CARDS = Assignment(slices=())


class Option(NamedTuple):
    node: str
    assignment: Assignment


class Placer:
    def __init__(self, config: Config, checkpoint: Checkpoint = no_deadline) -> None:
        """`checkpoint` is called often during a decision, and may end it with `OutOfTime`."""
        self.config = config
        self.checkpoint = checkpoint
        self.ledger = Ledger()
        self.quotas = Quotas(config)
        self.domains = Domains()
        self.hosts = Hosts()
        self.packer = Packer(self.ledger, self.hosts, config, checkpoint)
        self._filter = NodeFilter(self.ledger, self.quotas, config)
        self._effort: Effort | None = None

    @classmethod
    def of(cls, cluster: Cluster) -> "Placer":
        placer = cls(cluster.config)
        placer.domains = Domains(cluster.namespace_labels)
        for node in cluster.nodes:
            placer.ledger.set_inventory(node.name, node.inventory)
        for quota in cluster.quotas:
            placer.quotas.set(quota)
        for booking in cluster.bookings:
            placer.book(booking.claim, booking.node, booking.assignment)
        for node in cluster.nodes:
            # A Cluster's capacities are what is left, so the bookings must not count again.
            booked = AMPLE.plus(placer.hosts.left(node.name), -1)
            placer.hosts.set_capacity(node.name, Host.of_node(node.capacity).plus(booked))
        return placer

    def fleet(self) -> Iterable[Gpu]:
        return list(self.ledger.kinds.values())

    def bounds(self, namespace: str) -> Bounds:
        nodes, kinds = list(self.ledger.nodes.values()), list(self.ledger.kinds.values())
        return Bounds(nodes, kinds, self.quotas.of(namespace), self.config)

    def book(self, claim: Claim, node: str, assignment: Assignment | None) -> None:
        if not self.has_booked(claim, node, assignment):
            self.ledger.book(claim.key, node, self.domains.as_booked(claim.namespace, assignment))
        self.quotas.book(claim, assignment or Assignment(slices=()))
        self.book_host(claim, node)

    def has_booked(self, claim: Claim, node: str, assignment: Assignment | None) -> bool:
        booked = self.domains.as_booked(claim.namespace, assignment)
        return (claim.key, booked) in self.ledger.node(node).pods.items()

    def set_domain(self, namespace: str, domain: str | None) -> None:
        """None for a namespace that is gone."""
        self.domains.set(namespace, domain)
        for claim, given in self.quotas.bookings_in(namespace):
            if given.slices:
                booked = self.domains.as_booked(namespace, given)
                self.ledger.book(claim.key, self.ledger.node_of(claim.key), booked)

    def book_host(self, claim: Claim, node: str) -> None:
        """All that there is to book of a pod without GPUs."""
        self.hosts.book(claim.key, node, claim.host)
        self.packer.demand.see(claim)

    def release(self, key: str) -> bool:
        """Whether the pod had a booking."""
        self.quotas.release(key)
        self.hosts.release(key)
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

    def fit(self, claim: Claim, node: NodeBooks) -> Assignment | None:
        """On the cards that the policy prefers."""
        assert claim.request
        if self.config.placement != "pack":
            return self.first_fit(claim, [node])
        with self.deciding() as effort:
            if len(claim.request.containers) > 1 and not self.has_room(claim, [node]):
                return None
            self.packer.prepare([node])
            is_affordable, cost = self.quotas.affordable_to(claim), self.packer.card_cost
            given = fit(claim.request, node, self.config, is_affordable, cost, effort)
            # The search is bounded, so in another order it may miss what `rank` has offered.
            return given or self.first_fit(claim, [node])

    def first_fit(self, claim: Claim, nodes: Iterable[NodeBooks]) -> Assignment | None:
        option = self.first_option(claim, nodes)
        return option.assignment if option else None

    def first_option(self, claim: Claim, nodes: Iterable[NodeBooks]) -> Option | None:
        with self.deciding() as effort:
            fitting = self._filter.fitting(claim, nodes, effort)
            return next((Option(node.name, found.on(node)) for node, found in fitting), None)

    def has_room(self, claim: Claim, nodes: Iterable[NodeBooks]) -> bool:
        with self.deciding() as effort:
            return any(self._filter.fitting(claim, nodes, effort))

    def large_enough(self, claim: Claim, nodes: Iterable[NodeBooks]) -> list[NodeBooks]:
        """Those that might take the pod if they were empty."""
        with self.deciding() as effort:
            return self._filter.large_enough(claim, nodes, effort)

    def survey(self, claim: Claim) -> NodeTable:
        """Comes before `best`, whose columns are this table's."""
        self.packer.demand.see(claim)
        self.packer.prepare()
        return self.packer.table

    def best(self, claim: Claim, allowed: Mask) -> Option | None:
        """The first of `rank`, mostly without trying another node. A pod may have no GPUs."""
        with self.deciding():
            # Pricing takes a pass for each size of container, so it waits until there is a place.
            has_several = claim.request and len(claim.request.containers) > 1
            if has_several and not self.has_room(claim, self._nodes_at(allowed)):
                return None
            costs = np.where(allowed, self._costs(claim), np.inf)
            if not costs.size or costs[column := costs.argmin()] == np.inf:
                return None
            name = self.packer.table.names[column]
            if claim.request is None:
                return Option(name, _NO_CARDS)
            if self._goes_by_price(claim.request) and (
                given := self.fit(claim, self.ledger.node(name))
            ):
                return Option(name, given)
            return next(iter(self.rank(claim, self._nodes_at(costs < np.inf))), None)

    def _nodes_at(self, columns: Mask) -> list[NodeBooks]:
        names = compress(self.packer.table.names, columns.tolist())
        return list(map(self.ledger.node, names))

    def _costs(self, claim: Claim) -> Floats:
        packer = self.packer
        if self.config.placement == "pack":
            return packer.costs(claim)
        sign = -1 if self.config.placement == "spread" else 1
        return packer.may_fit(claim) + packer.table.ties() + sign * packer.emptiness()

    def _goes_by_price(self, request: Request) -> bool:
        """For several cards, their links come first."""
        has_own_order = request.choice.mig or request.choice.node_policy
        has_several = any(wanted.ask.gpus > 1 for wanted in request.containers)
        return self.config.placement == "pack" and not (has_own_order or has_several)

    def rank(self, claim: Claim, nodes: Iterable[NodeBooks]) -> list[Option]:
        """Best first. Ties go by name, so the order of `nodes` never matters.

        Only the first has its cards.
        """
        assert claim.request
        self.packer.demand.see(claim)
        with self.deciding() as effort:
            found = list(self._filter.fitting(claim, nodes, effort))
            if not found:
                return []
            choice, packs = claim.request.choice, self.config.placement == "pack"
            if packs and not (choice.mig or choice.node_policy):
                columns = self.packer.prepare(node for node, _ in found)
                apart = np.array([each.rank[0] for _, each in found])
                order = np.lexsort((self.packer.costs(claim)[columns], apart)).tolist()
                found = [found[position] for position in order]
            else:
                found.sort(key=lambda pair: (pair[1].rank, pair[0].name))
            (node, best), *others = found
            given = (self.fit(claim, node) if packs else None) or best.on(node)
        return [Option(node.name, given), *(Option(other.name, _NO_CARDS) for other, _ in others)]

    def why_over_quota(self, claim: Claim, *nodes: NodeBooks) -> str | None:
        """For a pod that fits none of `nodes`: None if it would not fit without quotas either."""
        assert claim.request
        if not self.quotas.limits(claim.namespace):
            return None
        with self.deciding() as effort:
            fitting = self._filter.regardless_of_quota(claim.request, nodes, effort)
            reasons = (self.quotas.why_over(claim, found.sample) for _, _, found in fitting)
            return next(filter(None, reasons), None)

    def explain(self, claim: Claim, nodes: list[NodeBooks]) -> Explanation:
        """For a pod that fits none of `nodes`."""
        assert claim.request
        with self.deciding() as effort:
            if text := self.why_over_quota(claim, *nodes):
                cause = "quota"
            else:
                known = self._filter.answers(claim.request).nearness
                text, cause = explain(claim.request, nodes, self.config, known, self.checkpoint)
                text += SEARCH_WAS_CUT_SHORT * bool(effort.abandoned)
        # A tenant who may not list nodes learns this only from the scheduler's event.
        infeasible = self.bounds(claim.namespace).why_infeasible(claim)
        return Explanation(f"{text}; {infeasible.verdict}" if infeasible else text, cause)
