"""A waiting pod, against every GPU node."""

from bisect import bisect_left
from typing import Any, TypedDict

from msgspec import structs

from aliquot.model.cluster import Cluster
from aliquot.model.keys import MEMORY
from aliquot.model.node import Node
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.quota import PodInfo
from aliquot.model.request import Ask, ContainerRequest
from aliquot.placement.filter.fit import Unschedulable
from aliquot.placement.filter.reasons import Check
from aliquot.placement.filter.scheduling import Constraints
from aliquot.placement.placer import Placer
from aliquot.placement.state.ledger import NodeInfo
from aliquot.queries.offers import free_slices


class NodeGroup(TypedDict):
    names: list[str]
    reason: str
    blockedBy: list[str]


class Prospects(TypedDict):
    nodes: list[NodeGroup]
    fitsNow: list[str] | None  # None where there is room
    hopeless: str | None


class Surveyor:
    def __init__(self, cluster: Cluster) -> None:
        self._nodes = sorted(cluster.nodes, key=lambda node: node.name)
        self._placer = Placer.of(cluster)
        self._names = {b.info.key: f"{b.info.namespace}/{b.name}" for b in cluster.bookings}

    def survey(self, pod: dict[str, Any], pod_info: PodInfo) -> Prospects:
        constraints = Constraints(pod)
        pod_info = self._placer.domains.brought_up_to_date(pod_info)
        groups: dict[str, NodeGroup] = {}
        allowed, has_room = [], False
        for node in self._nodes:
            objection = constraints.why_not_selected(node) or constraints.why_no_room(node.capacity)
            obstacle = (objection, []) if objection else self._obstacle(pod_info, node)
            has_room |= obstacle is None
            reason, blockers = obstacle or ("there is room", [])
            group = groups.setdefault(reason, {"names": [], "reason": reason, "blockedBy": []})
            group["names"].append(node.name)
            group["blockedBy"] += blockers
            allowed += [] if objection else [self._placer.ledger.node(node.name)]
        fits = None if has_room else self._what_fits(pod_info, allowed)
        hopeless = None if has_room else self._why_infeasible(pod_info, constraints)
        return {"nodes": list(groups.values()), "fitsNow": fits, "hopeless": hopeless}

    def _why_infeasible(self, pod: PodInfo, constraints: Constraints) -> str | None:
        """Among the nodes that the pod selects, if it selects any."""
        bounds = self._placer.bounds(pod.namespace)
        wanted = {node.name for node in self._nodes if not constraints.why_not_wanted(node)}
        nodes = [node for node in bounds.nodes if node.name in wanted] or bounds.nodes
        infeasible = bounds._replace(nodes=nodes).why_infeasible(pod)
        return str(infeasible) if infeasible else None

    def _obstacle(self, pod_info: PodInfo, node: Node) -> tuple[str, list[str]] | None:
        assert pod_info.request
        node_info = self._placer.ledger.node(node.name)
        answer = self._placer.fit(pod_info, node_info)
        if not isinstance(answer, Unschedulable):
            return None
        reason = answer.reason
        is_ambiguous = reason.container and len(pod_info.request.containers) > 1
        text = f"container {reason.container}: {reason.message}" if is_ambiguous else reason.message
        outsiders = dict.fromkeys(pod for gpu in node_info.gpus for pod in gpu.held_by)
        blockers = [*map(self._names.__getitem__, reason.blockers), *outsiders]
        return text, [] if reason.failed == Check.QUOTA else blockers

    def _what_fits(self, pod: PodInfo, nodes: list[NodeInfo]) -> list[str]:
        """Requests that the same pod could make instead, with its choice of cards and its quota."""
        fits = []
        for compute in (None, 1):
            if mib := self._largest(pod, nodes, compute):
                fits.append(f"{MEMORY}: {mib}Mi" + ", with a compute share" * bool(compute))
                break
        config = self._placer.config
        names = {g.offer.resource for n in nodes for g in n.gpus if free_slices(g, n, config)}
        if config.nvidia_gpu != "ignore":
            usable = sorted(names - {""})
            fits += [f"{name}: 1" for name in usable if self._fits(pod, nodes, Ask(offer=name))]
        return fits

    def _largest(self, pod: PodInfo, nodes: list[NodeInfo], compute: int | None) -> int | None:
        def fits(mib: int) -> bool:
            return self._fits(pod, nodes, Ask(memory_mib=mib, compute_percent=compute))

        most = max((node.free_mib(gpu) for node in nodes for gpu in node.gpus), default=0)
        mib = most - bisect_left(range(most, SMALLEST_SLICE_MIB - 1, -1), True, key=fits)
        return mib if mib >= SMALLEST_SLICE_MIB else None

    def _fits(self, pod: PodInfo, nodes: list[NodeInfo], ask: Ask) -> bool:
        assert pod.request
        if pod.request.choice.mig and not ask.offer:
            ask = structs.replace(ask, takes_card="always")
        wanted = ContainerRequest(name="", form="offer" if ask.offer else "native", ask=ask)
        instead = pod._replace(request=structs.replace(pod.request, containers=(wanted,)))
        return self._placer.has_room(instead, nodes)
