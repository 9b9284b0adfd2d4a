"""What `pack` expects to go unused, if the pods to come are like those seen. Costs are in cards.

The weights were fitted together; `make bench ARGS=packing` shows what a change does.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from aliquot.model.host import Host
from aliquot.placement.filter.effort import Checkpoint, no_deadline
from aliquot.placement.filter.needs import Needs
from aliquot.placement.score.demand import Demand
from aliquot.placement.score.table import GAPS, STEPS, Floats, NodeTable

PATIENCE = 25  # slices that get a chance at a gap
CHOOSINESS = 40  # how much likelier a gap is to get a slice that leaves little waste
OPENING = 0.02
# Each is a weight, and a multiple of the mean need for each GPU.
CPU_OF_GPU_PODS = (2.0, 0.8), (0.025, 1.3)
CPU_OF_ALL_PODS = 0.08, 0.7
MEMORY_OF_GPU_PODS = 0.1, 1.7
SEVERAL_CARDS = 0.05
ONE_CARD = 0.27
NAMED_MODEL = 1.0
EMPTIER_NODE = 7e-05
# In a small cluster an empty node is scarce: this falls with the square of the number of cards.
SCARCE_NODE, MOST_FOR_SCARCE_NODE = 500, 0.3
WIDER_GAP = 0.003
# With fewer cards or pods, no forecast is safe: slices take the tightest card in use.
FEWEST_TO_FORECAST = 16
CAUTIOUS_OPENING = 10.0
FEWEST_FOR_A_MEAN = 4  # pods, before CPU and memory count


def expected_waste(sizes: Mapping[int, int]) -> Floats:
    """For each gap: it stays as it is, or a slice that fits comes and leaves a smaller one."""
    waste = np.arange(GAPS) / STEPS
    if sizes:
        size, count = np.array(sorted(sizes.items())).T
        # Gaps that are closer than the smallest size do not depend on each other.
        for first in range(size[0], STEPS, size[0]):
            gaps = np.arange(first, min(first + size[0], STEPS))
            rest = gaps[:, None] - size
            fitting = (rest >= 0) * count
            stays = (1 - fitting.sum(axis=1) / count.sum()) ** PATIENCE
            odds = fitting * np.exp(-CHOOSINESS * waste[rest])
            later = (waste[rest] * odds).sum(axis=1) / odds.sum(axis=1)
            waste[gaps] = stays * waste[gaps] + (1 - stays) * later
    waste[STEPS] = 0
    return waste


class Forecast:
    def __init__(
        self, demand: Demand, table: NodeTable, needs: Needs, checkpoint: Checkpoint = no_deadline
    ) -> None:
        fleet = table.cards_of_each_kind()
        self.kinds = len(fleet)
        self._is_cautious = min(sum(fleet), demand.arrivals) < FEWEST_TO_FORECAST
        scarcity = min(MOST_FOR_SCARCE_NODE, SCARCE_NODE / max(1, sum(fleet)) ** 2)
        self._emptier_node = EMPTIER_NODE + scarcity
        self._sizes: list[Counter[int]] = [Counter() for _ in fleet]
        self._named = [0.0] * len(fleet)
        self._waste: dict[int, Floats] = {}
        self._prices: dict[tuple[int, int], Floats] = {}
        whole = np.zeros(len(table.cards) + 2)  # the cards wanted, by how many at once
        total = 0.0
        for request, pods in demand.requests.items():
            checkpoint()
            choice = request.choice.of_kinds()
            for wanted in request.containers:
                need = needs.of(wanted.ask, choice)
                if not (cards := sum(fleet[kind] for kind in need)):
                    continue
                share = sum(fleet[kind] * size for kind, size in need.items()) / cards / STEPS
                amount = pods * wanted.ask.gpus * share
                total += amount
                whole[min(wanted.ask.gpus, len(whole) - 1)] += amount * (share == 1)
                for kind, size in need.items():
                    if 0 < size < STEPS:
                        self._sizes[kind][size] += pods
                    self._named[kind] += (
                        amount / cards * bool(choice.models or wanted.ask.selectors)
                    )
        self._named = [each * sum(fleet) / (total or 1) for each in self._named]
        whole[1] *= ONE_CARD
        whole[2:] *= SEVERAL_CARDS
        # By a node's idle cards: the weight of the pods that want more than that.
        self._shut_out = (whole.sum() - whole.cumsum()) / (total or 1)
        self._weights, self._feeds = _feeding(demand, total)
        self._minds_hosts = demand.arrivals >= FEWEST_FOR_A_MEAN and self._weights.any()

    def prices(self, kind: int, size: int) -> Floats:
        """Of putting a slice into each gap."""
        if (kind, size) not in self._prices:
            if kind not in self._waste:
                self._waste[kind] = (
                    np.zeros(GAPS) if self._is_cautious else expected_waste(self._sizes[kind])
                )
            waste, rest = self._waste[kind], GAPS - size
            prices = np.full(GAPS, np.inf)
            prices[size:] = waste[:rest] - waste[size:] + np.arange(rest) * (WIDER_GAP / STEPS)
            prices += NAMED_MODEL * self._named[kind] * size / STEPS
            if size < STEPS:
                prices[STEPS] += CAUTIOUS_OPENING if self._is_cautious else OPENING
            self._prices[kind, size] = prices
        return self._prices[kind, size]

    def node_costs(self, table: NodeTable, need: Host, taken: Floats, opened: Floats) -> Floats:
        """The growth of the free GPU that lacks CPU or memory, or idle cards beside it."""
        costs = self.unfed_costs(table, need, taken)
        idle_after = (table.idle - opened).astype(np.intp)
        costs += self._shut_out.take(idle_after, mode="clip") * (table.free - taken)
        costs += (self._emptier_node - self._shut_out.take(table.idle, mode="clip")) * table.free
        return costs

    def unfed_costs(self, table: NodeTable, need: Host, taken: Floats) -> Floats:
        if not self._minds_hosts:
            return np.zeros(len(taken))
        unfed = table.free - self._feeds @ table.left
        unfed_after = unfed + (self._feeds @ need)[:, None] - taken
        costs: Floats = self._weights @ (np.maximum(unfed_after, 0) - np.maximum(unfed, 0))
        return costs


def _feeding(demand: Demand, cards: float) -> tuple[Floats, Floats]:
    """Weights, and for each the cards that one unit of CPU or of memory can feed."""
    gpu_pods, all_pods = demand.host_of_gpu_pods, demand.host_of_all_pods
    terms = [
        *((0, gpu_pods.cpu_milli, *term) for term in CPU_OF_GPU_PODS),
        (0, all_pods.cpu_milli, *CPU_OF_ALL_PODS),
        (1, gpu_pods.memory_mib, *MEMORY_OF_GPU_PODS),
    ]
    weights, feeds = np.zeros(len(terms)), np.zeros((len(terms), len(Host._fields)))
    for row, (resource, asked, weight, multiple) in enumerate(terms):
        if asked and cards:
            weights[row], feeds[row, resource] = weight, cards / asked / multiple
    return weights, feeds
