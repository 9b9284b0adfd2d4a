"""A waiting pod, against every GPU node."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict

from msgspec import structs

from aliquot.model import claims
from aliquot.model.asking import IN_A_NEW_TEMPLATE
from aliquot.model.cards import needed_mib
from aliquot.model.cluster import Cluster
from aliquot.model.inventory import Gpu
from aliquot.model.keys import COMPUTE, MEMORY
from aliquot.model.node import Node
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.quota import PodInfo
from aliquot.model.request import Ask, ContainerRequest
from aliquot.placement.filter.fit import Unschedulable
from aliquot.placement.filter.reasons import Check
from aliquot.placement.filter.scheduling import Constraints
from aliquot.placement.placer import Placer
from aliquot.placement.state.ledger import NodeInfo
from aliquot.queries.kept_room import keep_room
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
        self._kept, self._turns = keep_room(cluster, self._placer)

    def survey(self, pod: dict[str, Any], pod_info: PodInfo) -> Prospects:
        constraints = Constraints(pod)
        pod_info = self._placer.domains.brought_up_to_date(pod_info)
        with self._kept.set_aside():
            groups, allowed, has_room = self._by_node(pod_info, constraints)
            if has_room:
                return {"nodes": groups, "fitsNow": None, "hopeless": None}
            hopeless = self._why_infeasible(pod_info, constraints)
        # A smaller request would not get what is kept for those ahead, either.
        with self._kept.set_aside(self._turns.get(pod_info.key)):
            fits = self._what_fits(pod_info, allowed)
        return {"nodes": groups, "fitsNow": fits, "hopeless": hopeless}

    def _by_node(
        self, pod_info: PodInfo, constraints: Constraints
    ) -> tuple[list[NodeGroup], list[NodeInfo], bool]:
        """Also the nodes that only its GPUs keep it from, and whether any has room."""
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
        return list(groups.values()), allowed, has_room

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
        """Smaller requests that the same pod could make, with its choice of cards and its quota."""
        assert pod.request
        asks = [wanted.ask for wanted in pod.request.containers]
        cards = [(node, gpu) for node in nodes for gpu in node.gpus]
        sized = list(zip(cards, _asked_mib(asks, [gpu for _, gpu in cards]), strict=True))
        parks = pod.request.parks
        most = max((min(node.free_mib(gpu, parks), mib) for (node, gpu), mib in sized), default=0)
        share = max(ask.compute_percent or 0 for ask in asks) or None
        count = max(1 if ask.offer else ask.gpus for ask in asks)
        smaller: list[Ask] = []
        for gpus in dict.fromkeys((count, 1)):
            smaller = smaller or self._sizes(pod, nodes, Ask(gpus=gpus), most, share)
        config = self._placer.config
        if config.nvidia_gpu != "ignore":
            names = {
                each.offer.resource
                for (node, gpu), mib in sized
                for each in gpu.offered_as
                if each.share_mib <= mib and free_slices(gpu, node, config, each.offer.resource)
            }
            offers = (Ask(offer=name) for name in sorted(names - {""}))
            smaller += (offer for offer in offers if self._fits(pod, nodes, offer))
        is_claim = all(wanted.form == claims.FORM for wanted in pod.request.containers)
        return [_suggestion(ask, share, count, len(asks), is_claim) for ask in smaller]

    def _sizes(
        self, pod: PodInfo, nodes: list[NodeInfo], base: Ask, most_mib: int, share: int | None
    ) -> list[Ask]:
        """Each has more memory than the one before, and gives up more of the share for it."""

        def fits(mib: int, compute: int | None) -> bool:
            ask = structs.replace(base, memory_mib=mib, compute_percent=compute)
            return self._fits(pod, nodes, ask)

        sizes, least_mib = [], SMALLEST_SLICE_MIB
        for compute in (share, 1, None) if share else (None, 1):
            if mib := _largest(least_mib, most_mib, partial(fits, compute=compute)):
                best = _largest(1, share, partial(fits, mib)) if share and compute else compute
                sizes.append(structs.replace(base, memory_mib=mib, compute_percent=best))
                least_mib = mib + 1
        return sizes

    def _fits(self, pod: PodInfo, nodes: list[NodeInfo], ask: Ask) -> bool:
        assert pod.request
        ask = structs.replace(ask, selectors=pod.request.containers[0].ask.selectors)
        if pod.request.choice.mig and not ask.offer:
            ask = structs.replace(ask, takes_card="always")
        wanted = ContainerRequest(name="", form="offer" if ask.offer else "native", ask=ask)
        instead = pod._replace(request=structs.replace(pod.request, containers=(wanted,)))
        return self._placer.has_room(instead, nodes)


def _largest(least: int, most: int, fits: Callable[[int], bool]) -> int | None:
    found = most - bisect_left(range(most, least - 1, -1), True, key=fits)
    return found if found >= least else None


def _asked_mib(asks: list[Ask], gpus: list[Gpu]) -> list[int]:
    """What the largest container asks of each card. A name asks what it gives elsewhere."""
    by_name: dict[str, int] = {}
    for gpu in (each for card in gpus for each in card.offered_as):
        by_name[gpu.offer.resource] = max(by_name.get(gpu.offer.resource, 0), gpu.share_mib)

    def of(ask: Ask, gpu: Gpu) -> int:
        if not ask.offer:
            return needed_mib(ask, gpu)
        is_offered = gpu.offer.resource == ask.offer
        return ask.gpus * (gpu.share_mib if is_offered else by_name.get(ask.offer, gpu.usable_mib))

    return [max(of(ask, gpu) for ask in asks) for gpu in gpus]


def _suggestion(ask: Ask, share: int | None, gpus: int, containers: int, is_claim: bool) -> str:
    """With whatever it gives up besides memory."""
    memory, compute = (claims.MEMORY, claims.COMPUTE) if is_claim else (MEMORY, COMPUTE)
    text = f"{ask.offer}: 1" if ask.offer else f"{memory}: {ask.memory_mib}Mi"
    if share and ask.compute_percent:
        text += f" with {compute}: {ask.compute_percent}"
        text += f" in place of {share}" * (ask.compute_percent < share)
    elif share:
        text += " without its compute share"
    elif ask.compute_percent:
        text += ", with a compute share"
    if gpus > 1:
        text += f" on each of {gpus} GPUs" if ask.gpus > 1 else f" on one GPU in place of {gpus}"
    text += " for a single container" * (containers > 1)
    return text + (" in place of its claim" if ask.offer else f" {IN_A_NEW_TEMPLATE}") * is_claim
