"""Places pods one by one, as kube-scheduler and the extender do together."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from fractions import Fraction
from itertools import compress
from typing import NamedTuple

import numpy as np

from aliquot.model.assignment import Assignment
from aliquot.model.cluster import Booking, Cluster
from aliquot.model.node import FITTED_RESOURCES, Node
from aliquot.model.quota import PodInfo
from aliquot.model.waiting import without_codes
from aliquot.placement.filter.scheduling import Constraints
from aliquot.placement.placer import Place, Placer
from aliquot.placement.score.table import Mask

_MOST_SELECTIONS = 1024
_UNITS = {"cpu": 1000, "memory": 1}  # as the scheduler counts: in whole millicores and bytes


class Placed(NamedTuple):
    info: PodInfo
    node: Node
    assignment: Assignment
    need: tuple[float, ...]  # of FITTED_RESOURCES


class Pending(NamedTuple):
    reason: str
    warnings: tuple[str, ...]


class Scheduler:
    def __init__(self, cluster: Cluster) -> None:
        self.placer = Placer.of(cluster)
        self.nodes = {node.name: node for node in cluster.nodes}
        # No node comes or goes, so the columns of the placer's table stay as they are.
        self._names = list(self.placer.survey(PodInfo("", "", None)).names)
        self._columns = {name: n for n, name in enumerate(self._names) if name in self.nodes}
        self._left = np.full((len(FITTED_RESOURCES), len(self._names)), np.inf)
        for name, column in self._columns.items():
            self._left[:, column] = _amounts(self.nodes[name].capacity, math.inf)
        self._selections: dict[object, Mask] = {}
        self.changes = 0  # A refusal holds until the next.

    def place(
        self, pod: PodInfo, constraints: Constraints, only: str = "", closed: Collection[str] = ()
    ) -> Placed | Pending:
        """`only` is the node of a DaemonSet's pod."""
        need = _amounts(constraints.demand)
        table = self.placer.survey(pod)
        allowed = self._allowed(constraints, need, only)
        allowed = allowed & ~table.among(closed) if closed else allowed
        with self.placer.deciding():
            if not (best := self.placer.best(pod, allowed)):
                return self._pending(pod, constraints, allowed, only)
        placed = Placed(pod, self.nodes[best.node], best.assignment, need)
        self.book(placed)
        return placed

    def _allowed(self, constraints: Constraints, need: tuple[float, ...], only: str) -> Mask:
        allowed = self._selected(constraints)
        for left, amount in zip(self._left, need, strict=True):
            allowed = allowed & (left >= amount) if amount else allowed
        return allowed & self.placer.packer.table.among([only]) if only else allowed

    def allowed_nodes(self, constraints: Constraints, only: str) -> frozenset[str]:
        """Whatever their CPU and memory."""
        return frozenset(compress(self._names, self._allowed(constraints, (0, 0), only).tolist()))

    def put(self, place: Place, constraints: Constraints) -> Placed:
        need = _amounts(constraints.demand)
        self.book(placed := Placed(place.pod, self.nodes[place.node], place.assignment, need))
        return placed

    def book(self, placed: Placed) -> None:
        self.placer.book(placed.info, placed.node.name, placed.assignment)
        self._take(placed.node.name, placed.need, 1)

    def release(self, placed: Placed) -> None:
        self._release(placed.info, placed.node.name, placed.need)

    def end_running(self, booking: Booking) -> None:
        self._release(booking.info, booking.node, _amounts(booking.demand))

    def _release(self, pod: PodInfo, node: str, need: tuple[float, ...]) -> None:
        if self.placer.release(pod.key) and node in self._columns:
            self._take(node, need, -1)
        self.note_change()

    def _take(self, node: str, need: tuple[float, ...], times: int) -> None:
        self._left[:, self._columns[node]] -= np.multiply(times, need)
        self.note_change()

    def note_change(self) -> None:
        self.changes += 1

    def selected_nodes(self, constraints: Constraints) -> list[str]:
        selected = self._selected(constraints)
        return [name for name in self.nodes if selected[self._columns[name]]]

    def _selected(self, constraints: Constraints) -> Mask:
        if constraints.selection not in self._selections:
            if len(self._selections) >= _MOST_SELECTIONS:
                self._selections.clear()
            nodes = map(self.nodes.get, self._names)
            selected = [bool(node and not constraints.why_not_selected(node)) for node in nodes]
            self._selections[constraints.selection] = np.array(selected, np.bool_)
        return self._selections[constraints.selection]

    def _pending(self, pod: PodInfo, constraints: Constraints, allowed: Mask, only: str) -> Pending:
        names = [only] if only else list(self.nodes)
        candidates = [self.placer.ledger.node(n) for n in names if allowed[self._columns[n]]]
        refused = (name for name in names if not allowed[self._columns[name]])
        counts = Counter(self._objections(constraints, refused))
        reasons = [f"{n} node{'s' * (n > 1)}: {why}" for why, n in counts.most_common()]
        if candidates or not reasons:
            reasons.insert(0, without_codes(self.placer.explain(pod, candidates).text))
        infeasible = self.placer.bounds(pod.namespace).why_infeasible(pod)
        return Pending("; ".join(reasons), (str(infeasible),) if infeasible else ())

    def _objections(self, constraints: Constraints, names: Iterator[str]) -> Iterator[str]:
        need = np.array(_amounts(constraints.demand))
        is_short = (need > self._left.T) & (need > 0)
        for name in names:
            resource = FITTED_RESOURCES[is_short[self._columns[name]].argmax()]
            yield constraints.why_not_selected(self.nodes[name]) or f"too little {resource}"


def _amounts(amounts: Mapping[str, Fraction], unlisted: float = 0) -> tuple[float, ...]:
    return tuple(
        float(-(-amount.numerator * _UNITS[resource] // amount.denominator))
        if (amount := amounts.get(resource)) is not None
        else unlisted
        for resource in FITTED_RESOURCES
    )
