"""The decisions that the extender, `plan` and `why` all make, on the books of cards and quotas."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from aliquot.model.assignment import Assignment
from aliquot.model.cluster import Cluster
from aliquot.model.config import Config
from aliquot.model.host import AMPLE, Host
from aliquot.model.inventory import Gpu
from aliquot.model.quota import Claim
from aliquot.model.request import Request
from aliquot.placement.domains import Domains
from aliquot.placement.fit import fit
from aliquot.placement.hosts import Hosts
from aliquot.placement.ledger import Ledger, NodeBooks
from aliquot.placement.misfit import Explanation, explain
from aliquot.placement.packing import Packer
from aliquot.placement.policies import node_key
from aliquot.placement.quota import Quotas
from aliquot.placement.table import Floats, Mask, NodeTable
from aliquot.placement.topology import distance

MOST_REMEMBERED = 32  # Requests, for each node


class Option(NamedTuple):
    node: str
    assignment: Assignment


_Ranked = tuple[tuple[float | str, ...], Option]


class Placer:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.ledger = Ledger()
        self.quotas = Quotas(config)
        self.domains = Domains()
        self.hosts = Hosts()
        self.packer = Packer(self.ledger, self.hosts, config)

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
        return self.ledger.kinds()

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

    def fit(self, claim: Claim, node: NodeBooks) -> Assignment | None:
        """On the cards that the policy prefers."""
        if self.config.placement != "pack":
            return self.first_fit(claim, [node])
        assert claim.request
        self.packer.prepare([node])
        is_affordable = self.quotas.affordable_to(claim) or (lambda _: True)
        given = fit(claim.request, node, self.config, is_affordable, self.packer.card_cost)
        # The search is bounded, so in another order it may miss what `rank` has offered.
        return given or self.first_fit(claim, [node])

    def first_fit(self, claim: Claim, nodes: Iterable[NodeBooks]) -> Assignment | None:
        return next((option.assignment for _, option in self._fitting(claim, nodes)), None)

    def survey(self, claim: Claim) -> NodeTable:
        """Comes before `best`, whose columns are this table's."""
        self.packer.demand.see(claim)
        self.packer.prepare()
        return self.packer.table

    def best(self, claim: Claim, allowed: Mask) -> Option | None:
        """The first of `rank`, mostly without trying another node. A pod may have no GPUs."""
        names = self.packer.table.names
        costs = np.where(allowed, self._costs(claim), np.inf)
        if not costs.size or costs[column := costs.argmin()] == np.inf:
            return None
        if claim.request is None:
            return Option(names[column], Assignment(slices=()))
        if self._goes_by_price(claim.request) and (
            given := self.fit(claim, self.ledger.node(names[column]))
        ):
            return Option(names[column], given)
        nodes = (self.ledger.node(names[column]) for column in np.flatnonzero(costs < np.inf))
        return next(iter(self.rank(claim, nodes)), None)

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

        Only the first has the cards that `fit` would give; the others' show that there is room.
        """
        assert claim.request
        self.packer.demand.see(claim)
        books = {node.name: node for node in nodes}
        found = list(self._fitting(claim, books.values()))
        choice = claim.request.choice
        if not found or self.config.placement != "pack":
            return [option for _, option in sorted(found, key=itemgetter(0))]
        if choice.mig or choice.node_policy:
            options = [option for _, option in sorted(found, key=itemgetter(0))]
        else:
            columns = self.packer.prepare(books[option.node] for _, option in found)
            apart = np.array([key[0] for key, _ in found])
            order = np.lexsort((self.packer.costs(claim)[columns], apart)).tolist()
            options = [found[position][1] for position in order]
        name, given = options[0]
        options[0] = Option(name, self.fit(claim, books[name]) or given)
        return options

    def _fitting(self, claim: Claim, nodes: Iterable[NodeBooks]) -> Iterator[_Ranked]:
        assert claim.request
        is_affordable = self.quotas.affordable_to(claim)
        for node in nodes:
            found = self._regardless_of_quota(claim.request, node)
            if found and is_affordable and not is_affordable(found[1].assignment):
                # Only another kind of card can cost less.
                is_mixed = len({(gpu.usable_mib, gpu.offer) for gpu in node.gpus}) > 1
                cheaper = fit(claim.request, node, self.config, is_affordable) if is_mixed else None
                found = self._ranked(claim.request, node, cheaper)
            if found:
                yield found

    def _regardless_of_quota(self, request: Request, node: NodeBooks) -> _Ranked | None:
        """A placement changes one node, so the others' answers to the same Request still hold."""
        if request not in node.memo:
            if len(node.memo) >= MOST_REMEMBERED:
                node.memo.clear()
            node.memo[request] = self._ranked(request, node, fit(request, node, self.config))
        found: _Ranked | None = node.memo[request]
        return found

    def _ranked(
        self, request: Request, node: NodeBooks, given: Assignment | None
    ) -> _Ranked | None:
        if given is None:
            return None
        size = sum(piece.memory_mib for piece in given.slices) if request.choice.mig else 0
        policy = request.choice.node_policy or self.config.placement
        apart = distance(given, node.gpus) if len(given.slices) > 1 else 0
        return (apart, size, *node_key(policy, node, given), node.name), Option(node.name, given)

    def why_over_quota(self, claim: Claim, node: NodeBooks) -> str | None:
        """For a pod that does not fit: None if it would not fit without quotas either."""
        assert claim.request
        found = self._regardless_of_quota(claim.request, node)
        return self.quotas.why_over(claim, found[1].assignment) if found else None

    def explain(self, claim: Claim, nodes: list[NodeBooks]) -> Explanation:
        """For a pod that fits none of `nodes`."""
        assert claim.request
        has_quota = self.quotas.limits(claim.namespace)
        over = (self.why_over_quota(claim, node) for node in nodes if has_quota)
        if reason := next(filter(None, over), None):
            return Explanation(reason, "quota")
        return explain(claim.request, nodes, self.config)
