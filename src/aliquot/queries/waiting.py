"""A waiting pod, against every GPU node."""

from typing import Any

from msgspec import structs

from aliquot.model.cluster import Cluster
from aliquot.model.keys import MEMORY
from aliquot.model.node import Node
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.quota import Claim
from aliquot.model.request import Ask, ContainerRequest
from aliquot.placement.filter.reasons import on_node
from aliquot.placement.filter.scheduling import Constraints
from aliquot.placement.placer import Placer
from aliquot.placement.state.ledger import NodeBooks
from aliquot.queries.offers import free_slices

Report = dict[str, Any]

HAS_ROOM = "there is room"


class Surveyor:
    def __init__(self, cluster: Cluster) -> None:
        self._nodes = sorted(cluster.nodes, key=lambda node: node.name)
        self._placer = Placer.of(cluster)
        self._names = {b.claim.key: f"{b.claim.namespace}/{b.name}" for b in cluster.bookings}

    def survey(self, pod: dict[str, Any], claim: Claim) -> Report:
        constraints = Constraints(pod)
        claim = self._placer.domains.brought_up_to_date(claim)
        groups: dict[str, Report] = {}
        allowed = []
        for node in self._nodes:
            objection = constraints.why_not_selected(node) or constraints.why_no_room(node.capacity)
            reason, blockers = (objection, []) if objection else self._on_node(claim, node)
            group = groups.setdefault(reason, {"names": [], "reason": reason, "blockedBy": []})
            group["names"].append(node.name)
            group["blockedBy"] += blockers
            allowed += [] if objection else [self._placer.ledger.node(node.name)]
        fits = None if HAS_ROOM in groups else self._what_fits(claim, allowed)
        hopeless = None if HAS_ROOM in groups else self._why_infeasible(claim, constraints)
        return {"nodes": list(groups.values()), "fitsNow": fits, "hopeless": hopeless}

    def _why_infeasible(self, claim: Claim, constraints: Constraints) -> str | None:
        """Among the nodes that the pod selects, if it selects any."""
        bounds = self._placer.bounds(claim.namespace)
        wanted = {node.name for node in self._nodes if not constraints.why_not_wanted(node)}
        nodes = [node for node in bounds.nodes if node.name in wanted] or bounds.nodes
        infeasible = bounds._replace(nodes=nodes).why_infeasible(claim)
        return str(infeasible) if infeasible else None

    def _on_node(self, claim: Claim, node: Node) -> tuple[str, list[str]]:
        assert claim.request
        books = self._placer.ledger.node(node.name)
        if self._placer.fit(claim, books):
            return HAS_ROOM, []
        if over := self._placer.why_over_quota(claim, books):
            return over, []
        misfit = on_node(claim.request, books, self._placer.config)
        is_ambiguous = misfit.container and len(claim.request.containers) > 1
        reason = f"container {misfit.container}: {misfit.reason}" if is_ambiguous else misfit.reason
        return reason, [*map(self._names.__getitem__, misfit.blockers), *misfit.outsiders]

    def _what_fits(self, claim: Claim, nodes: list[NodeBooks]) -> list[str]:
        """Requests that the same pod could make instead, with its choice of cards and its quota."""
        fits = []
        for compute in (None, 1):
            if mib := self._largest(claim, nodes, compute):
                fits.append(f"{MEMORY}: {mib}Mi" + ", with a compute share" * bool(compute))
                break
        config = self._placer.config
        names = {g.offer.resource for n in nodes for g in n.gpus if free_slices(g, n, config)}
        if config.nvidia_gpu != "ignore":
            usable = (name for name in sorted(names - {""}))
            fits += [f"{name}: 1" for name in usable if self._fits(claim, nodes, Ask(offer=name))]
        return fits

    def _largest(self, claim: Claim, nodes: list[NodeBooks], compute: int | None) -> int | None:
        low = SMALLEST_SLICE_MIB - 1
        high = max((node.free_mib(gpu) for node in nodes for gpu in node.gpus), default=0)
        while low < high:
            middle = (low + high + 1) // 2
            if self._fits(claim, nodes, Ask(memory_mib=middle, compute_percent=compute)):
                low = middle
            else:
                high = middle - 1
        return low if low >= SMALLEST_SLICE_MIB else None

    def _fits(self, claim: Claim, nodes: list[NodeBooks], ask: Ask) -> bool:
        assert claim.request
        if claim.request.choice.mig and not ask.offer:
            ask = structs.replace(ask, takes_card="always")
        wanted = ContainerRequest(name="", form="offer" if ask.offer else "native", ask=ask)
        instead = claim._replace(request=structs.replace(claim.request, containers=(wanted,)))
        return bool(self._placer.first_fit(instead, nodes))
