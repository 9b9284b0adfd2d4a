"""Places a trace's pods in order. None leaves, and one that does not fit is dropped."""

from typing import Any, Literal

import numpy as np

from aliquot.model.assignment import Assignment
from aliquot.model.config import Config, Policy
from aliquot.model.quota import PodInfo
from aliquot.placement.placer import Option, Placer
from aliquot.tools.replay.trace import TraceNode, TracePod, capacity_milli

ReplayPolicy = Policy | Literal["best-fit"]


def replay(nodes: list[TraceNode], pods: list[TracePod], policy: ReplayPolicy) -> dict[str, Any]:
    cluster = _Cluster(nodes, policy)
    index_of = {gpu.uuid: gpu.index for node in nodes for gpu in node.inventory.gpus}
    capacity, asked, allocated = capacity_milli(nodes), 0, 0
    placements, curve = [], {0: (0, 0)}
    for number, pod in enumerate(pods):
        asked += pod.gpu_milli
        if option := cluster.place(PodInfo(str(number), "", pod.request, host=pod.host)):
            allocated += pod.gpu_milli
            gpus = sorted(index_of[piece.uuid] for piece in option.assignment.slices)
            placements.append({"pod": pod.name, "node": option.node, "gpus": gpus})
        curve[-(-100 * asked // capacity)] = asked, allocated  # the last point of each percent

    def percent(milli: int) -> float:
        return round(100 * milli / capacity, 4)

    return {
        "policy": policy,
        "allocatedPercent": percent(allocated),
        "askedPercent": percent(asked),
        "dropped": len(pods) - len(placements),
        "curve": [list(map(percent, point)) for point in curve.values()],
        "placements": placements,
    }


class _Cluster:
    """The extender's placer, and the scheduler's part: fitting CPU and memory."""

    def __init__(self, nodes: list[TraceNode], policy: ReplayPolicy) -> None:
        self._policy = policy
        self._placer = Placer(Config(placement="binpack" if policy == "best-fit" else policy))
        for node in nodes:
            self._placer.ledger.set_inventory(node.name, node.inventory)
            self._placer.hosts.set_capacity(node.name, node.host)

    def place(self, pod: PodInfo) -> Option | None:
        option = self._choose(pod)
        if option and pod.request:
            self._placer.book(pod, *option)
        elif option:
            self._placer.book_host(pod, option.node)
        return option

    def _choose(self, pod: PodInfo) -> Option | None:
        placer, table = self._placer, self._placer.survey(pod)
        has_room = table.has_room_for(pod.host)
        if self._policy != "best-fit":
            return placer.best(pod, has_room)
        costs = placer.packer.costs_by_emptiness(pod)
        costs[~has_room] = np.inf
        while costs[column := costs.argmin()] < np.inf:
            node = placer.ledger.node(table.names[column])
            if given := placer.fit(pod, node) if pod.request else Assignment(slices=()):
                return Option(node.name, given)
            costs[column] = np.inf
        return None
