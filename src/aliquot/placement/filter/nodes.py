"""Which nodes a pod fits. Of alike nodes, one is judged for all."""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache

from aliquot.model.assignment import Assignment
from aliquot.model.config import Config
from aliquot.model.inventory import MOST_OVERSELL
from aliquot.model.quota import PodInfo
from aliquot.model.request import Request
from aliquot.placement.filter.effort import Effort
from aliquot.placement.filter.equivalence import MOST_REQUESTS, Answers, Fit
from aliquot.placement.filter.fit import Unschedulable, fit
from aliquot.placement.filter.profile import profile_of
from aliquot.placement.filter.search import Affordable
from aliquot.placement.filter.topology import APART, distance
from aliquot.placement.score.instances import loss
from aliquot.placement.score.policies import node_key, oversold_by
from aliquot.placement.state.ledger import Ledger, NodeInfo
from aliquot.placement.state.load import pod_load
from aliquot.placement.state.neighbours import Neighbours
from aliquot.placement.state.quota import Quotas


class NodeFilter:
    def __init__(
        self, ledger: Ledger, quotas: Quotas, neighbours: Neighbours, config: Config
    ) -> None:
        self._neighbours = neighbours
        self._ledger = ledger
        self._quotas = quotas
        self._config = config
        self._answers = lru_cache(MOST_REQUESTS)(lambda request: Answers())

    def answers(self, request: Request) -> Answers:
        answers = self._answers(request)
        answers.forget_if_too_many(len(self._ledger.nodes))
        return answers

    def fitting(
        self, pod: PodInfo, nodes: Iterable[NodeInfo], effort: Effort
    ) -> Iterator[tuple[NodeInfo, Fit]]:
        assert pod.request
        is_affordable = self._quotas.affordable_to(pod)
        within: dict[Hashable, Fit | None] = {}
        for node, signature, found in self.regardless_of_quota(pod, nodes, effort):
            if is_affordable is None:
                yield node, found
                continue
            if signature not in within:
                effort.checkpoint()
                within[signature] = self._within(is_affordable, pod.request, node, found, effort)
            if affordable := within[signature]:
                yield node, affordable

    def regardless_of_quota(
        self, pod: PodInfo, nodes: Iterable[NodeInfo], effort: Effort
    ) -> Iterator[tuple[NodeInfo, Hashable, Fit]]:
        """The nodes come as the pod sees them."""
        assert pod.request
        request = pod.request
        if weights := self._neighbours.weights(pod):
            nodes = (node.avoiding(weights) for node in nodes)
        profile, answers = profile_of(request), self.answers(request)
        known = answers.fits
        if len(request.containers) > 1:
            # The steps may run out, so the nodes where a fit is easiest to find come first.
            nodes = sorted(nodes, key=lambda node: (-node.all_free_mib, node.name))
        has_found = False
        for node in nodes:
            signature = profile.signature(node)
            if signature not in known:
                if signature in effort.undecided or (has_found and effort.has_compared_enough):
                    continue
                self._judge(request, node, signature, answers, effort)
            if found := known.get(signature):
                has_found = True
                yield node, signature, found
            elif answers.given_up:
                effort.abandoned += signature in answers.given_up

    def _judge(
        self,
        request: Request,
        node: NodeInfo,
        signature: Hashable,
        answers: Answers,
        effort: Effort,
    ) -> None:
        effort.checkpoint()
        abandoned, has_its_turn = effort.abandoned, effort.is_fresh(len(request.containers))
        found = self._rated(request, node, fit(request, node, self._config, effort=effort))
        if effort.abandoned == abandoned:
            answers.add(signature, found)
        elif has_its_turn:
            answers.add(signature, None)
            answers.given_up.add(signature)
        else:  # Other nodes took the steps. At the pod's next attempt they will need none.
            effort.undecided.add(signature)

    def _within(
        self,
        is_affordable: Affordable,
        request: Request,
        node: NodeInfo,
        found: Fit,
        effort: Effort,
    ) -> Fit | None:
        if is_affordable(found.sample):
            return found
        # Only another kind of card can cost less.
        if len({(gpu.usable_mib, gpu.offer, gpu.on_demand) for gpu in node.gpus}) == 1:
            return None
        cheaper = fit(request, node, self._config, is_affordable, effort=effort)
        return self._rated(request, node, cheaper)

    def _rated(
        self, request: Request, node: NodeInfo, given: Assignment | Unschedulable
    ) -> Fit | None:
        if not given:
            return None
        size = sum(piece.memory_mib for piece in given.slices) if request.choice.mig else 0
        policy = request.choice.node_policy or self._config.placement
        apart = distance(given, node.gpus) if len(given.slices) > 1 else 0
        aversion = sum(node.aversion.get(uuid, 0) for uuid in given.uuids) if node.aversion else 0
        # The first figure goes before any price, and what the pod prefers before links.
        first = aversion * (APART + 1) + apart
        if request.parks:
            loads = pod_load(given.slices)
            cards = (gpu for gpu in node.gpus if gpu.uuid in loads)
            booked = ((gpu, node.load(gpu).beside(loads[gpu.uuid]).memory_mib) for gpu in cards)
            first += max(oversold_by(*each) for each in booked) / MOST_OVERSELL
        lost = (
            _instances_lost(node, given)
            if node.layout.makes_instances and policy != "spread"
            else 0
        )
        return Fit((first, size, lost, *node_key(policy, node, given)), given, node.gpus)


def _instances_lost(node: NodeInfo, given: Assignment) -> int:
    loads = pod_load(given.slices)
    return sum(
        loss(gpu.on_demand, node.load(gpu).taken_slots(gpu), loads[gpu.uuid].slots)
        for gpu in node.gpus
        if gpu.on_demand and gpu.uuid in loads
    )
