"""The decisions that the extender, `plan` and `why` all make, on the books of cards and quotas."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from aliquot.model.assignment import Assignment
from aliquot.model.cluster import Cluster
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu
from aliquot.model.quota import Claim
from aliquot.model.request import Request
from aliquot.placement.fit import fit
from aliquot.placement.ledger import Ledger, NodeBooks
from aliquot.placement.misfit import explain
from aliquot.placement.policies import node_key
from aliquot.placement.quota import Quotas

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

    @classmethod
    def of(cls, cluster: Cluster) -> "Placer":
        placer = cls(cluster.config)
        for node in cluster.nodes:
            placer.ledger.set_inventory(node.name, node.inventory)
        for quota in cluster.quotas:
            placer.quotas.set(quota)
        for booking in cluster.bookings:
            placer.book(booking.claim, booking.node, booking.assignment)
        return placer

    def fleet(self) -> Iterator[Gpu]:
        return (gpu for node in self.ledger.nodes.values() for gpu in node.gpus)

    def book(self, claim: Claim, node: str, assignment: Assignment | None) -> None:
        self.ledger.book(claim.key, node, assignment)
        self.quotas.book(claim, assignment or Assignment(slices=()))

    def release(self, key: str) -> bool:
        """Whether the pod had a booking."""
        self.quotas.release(key)
        return self.ledger.release(key)

    def fit(self, claim: Claim, node: NodeBooks) -> Assignment | None:
        found = self._best(claim, node, self.quotas.limits(claim.namespace))
        return found[1].assignment if found else None

    def rank(self, claim: Claim, nodes: Iterable[NodeBooks]) -> list[Option]:
        """Best first. Ties go by name, so the order of `nodes` never matters."""
        has_quota = self.quotas.limits(claim.namespace)
        fitting = [found for node in nodes if (found := self._best(claim, node, has_quota))]
        return [option for _, option in sorted(fitting, key=itemgetter(0))]

    def _best(self, claim: Claim, node: NodeBooks, has_quota: bool) -> _Ranked | None:
        """A placement changes one node, so the others' answers to the same Request still hold."""
        request = claim.request
        assert request
        if request not in node.memo:
            if len(node.memo) >= MOST_REMEMBERED:
                node.memo.clear()
            node.memo[request] = self._ranked(request, node, fit(request, node, self.config))
        found: _Ranked | None = node.memo[request]
        if found and has_quota and self.quotas.why_over(claim, found[1].assignment):
            cheaper = fit(request, node, self.config, lambda a: not self.quotas.why_over(claim, a))
            return self._ranked(request, node, cheaper)
        return found

    def _ranked(
        self, request: Request, node: NodeBooks, given: Assignment | None
    ) -> _Ranked | None:
        if given is None:
            return None
        size = sum(piece.memory_mib for piece in given.slices) if request.choice.mig else 0
        policy = request.choice.node_policy or self.config.placement
        return (size, *node_key(policy, node, given), node.name), Option(node.name, given)

    def why_over_quota(self, claim: Claim, node: NodeBooks) -> str | None:
        """For a pod that does not fit: None if it would not fit without quotas either."""
        assert claim.request
        given = fit(claim.request, node, self.config)
        return self.quotas.why_over(claim, given) if given else None

    def explain(self, claim: Claim, nodes: list[NodeBooks]) -> str:
        """For a pod that fits none of `nodes`."""
        assert claim.request
        has_quota = self.quotas.limits(claim.namespace)
        over = (self.why_over_quota(claim, node) for node in nodes if has_quota)
        return next(filter(None, over), None) or explain(claim.request, nodes, self.config)
