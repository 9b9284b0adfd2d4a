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
    cluster = TraceCluster(nodes, policy)
    capacity, asked, allocated = capacity_milli(nodes), 0, 0
    placements, curve = [], {0: (0, 0)}
    for number, pod in enumerate(pods):
        asked += pod.gpu_milli
        pod_info = PodInfo(str(number), "", pod.request, host=pod.host)
        if option := cluster.choose(pod_info):
            allocated += pod.gpu_milli
            placements.append(cluster.book(pod.name, pod_info, option))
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


class TraceCluster:
    """The extender's placer, and the scheduler's part: fitting CPU and memory."""

    def __init__(self, nodes: list[TraceNode], policy: ReplayPolicy) -> None:
        self._policy = policy
        self._index_of = {gpu.uuid: gpu.index for node in nodes for gpu in node.inventory.gpus}
        self.placer = Placer(Config(placement="binpack" if policy == "best-fit" else policy))
        for node in nodes:
            self.placer.ledger.set_inventory(node.name, node.inventory)
            self.placer.hosts.set_capacity(node.name, node.host)

    def book(self, name: str, pod: PodInfo, option: Option) -> dict[str, Any]:
        """Returns its entry in the report."""
        self.placer.book(pod, *option)
        gpus = sorted(self._index_of[piece.uuid] for piece in option.assignment.slices)
        return {"pod": name, "node": option.node, "gpus": gpus}

    def choose(self, pod: PodInfo) -> Option | None:
        placer, table = self.placer, self.placer.survey(pod)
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
