"""Prices every node for a pod. A price only orders nodes: `fit` decides what a node can give.

An infinite price means that the pod cannot fit. A finite one promises nothing.
"""

from collections.abc import Iterable

import numpy as np

from aliquot.model.config import Config
from aliquot.model.inventory import Gpu
from aliquot.model.quota import PodInfo
from aliquot.model.request import Ask, Choice
from aliquot.placement.filter.effort import Checkpoint
from aliquot.placement.filter.needs import Needs
from aliquot.placement.filter.profile import profile_of
from aliquot.placement.score.demand import Demand
from aliquot.placement.score.forecast import Forecast
from aliquot.placement.score.table import GAPS, STEPS, Floats, Mask, NodeTable, steps
from aliquot.placement.state.hosts import Hosts
from aliquot.placement.state.ledger import Ledger, NodeInfo
from aliquot.placement.state.neighbours import Neighbours

MOST_PODS_PER_FORECAST = 256
MOST_PRICES = 4_000_000  # in all the price lists that are kept
FOR_EACH_WEIGHT = 5000.0  # of a preferred anti-affinity: more than any two prices differ


class Packer:
    def __init__(
        self, ledger: Ledger, hosts: Hosts, config: Config, checkpoint: Checkpoint
    ) -> None:
        self.demand = Demand()
        self.neighbours = Neighbours(checkpoint)
        self._ledger = ledger
        self._hosts = hosts
        self._may_mix = config.mix_isolation_modes
        self._checkpoint = checkpoint
        self._losses = ledger.losses
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.table = NodeTable()
        self._needs = Needs(self.table.kinds)
        self._forecast = Forecast(Demand(), self.table, self._needs)
        self._due = 0
        self._price_lists: dict[object, tuple[Floats, Floats]] = {}
        self._ledger.changed.update(self._ledger.nodes)

    def prepare(self, nodes: Iterable[NodeInfo] = ()) -> list[int]:
        """Comes before any pricing. Returns the columns of `nodes`, in the ledger or not."""
        self._catch_up()
        columns = list(map(self._column, nodes))
        arrivals = self.demand.arrivals
        if arrivals >= self._due or self._forecast.kinds < len(self.table.kinds):
            self._forecast = Forecast(self.demand, self.table, self._needs, self._checkpoint)
            self._due = arrivals + min(MOST_PODS_PER_FORECAST, 1 + arrivals // 4)
            self._price_lists.clear()
        return columns

    def _catch_up(self) -> None:
        ledger = self._ledger
        if not (ledger.changed or self._hosts.changed) and self._losses == ledger.losses:
            return
        # The table only grows, so one node's many or odd cards would cost every later pod.
        if self._losses != ledger.losses:
            self._losses = ledger.losses
            if self.table.is_oversized_for(ledger.nodes.values()):
                self._start_afresh()
        for name in sorted(ledger.changed | self._hosts.changed):
            self._checkpoint()
            if node := ledger.nodes.get(name):
                self.table.write(node, self._hosts.left(name))
            else:
                self.table.drop(name)
            ledger.changed.discard(name)
            self._hosts.changed.discard(name)

    def _column(self, node: NodeInfo) -> int:
        if (column := self.table.column(node)) is not None:
            return column
        self._checkpoint()
        if node.name in self._ledger.nodes:  # It is a what-if, so the real one must come back.
            self._ledger.changed.add(node.name)
        return self.table.write(node, self._hosts.left(node.name))

    def costs(self, pod: PodInfo) -> Floats:
        """For each column of the table, how much GPU the pod is expected to strand there."""
        costs, taken, opened = self._on_cards(pod)
        costs += self._forecast.node_costs(self.table, pod.host, taken, opened)
        return costs + self.table.ties()

    def costs_by_emptiness(self, pod: PodInfo, spreads: bool = False) -> Floats:
        """The GPU and the CPU that are left, each as a share of the largest node's."""
        table = self.table
        left = table.free / len(table.cards) + table.left[0] / self._hosts.most_cpu_milli
        may_fit = np.isfinite(self._on_cards(pod)[0])
        return np.where(may_fit, table.ties() + (-left if spreads else left), np.inf)

    def card_cost(self, ask: Ask, choice: Choice, gpu: Gpu, free_mib: int) -> float:
        kind = self.table.kind(gpu)
        size = self._needs.of(ask, choice)[kind]
        return float(self._forecast.prices(kind, size)[steps(max(0, free_mib), gpu)])

    def card_losses(self, pod: PodInfo) -> tuple[Floats, Floats]:
        """For each card: what the pod would waste there, and its price, which also breaks ties."""
        assert pod.request
        table, profile, forecast = self.table, profile_of(pod.request), self._forecast
        closed, aversion = table.closed_to(pod.request.trust_domain), self._aversion(pod)
        largest = max(profile.asks, key=lambda ask: ask.memory_on(table.kinds[0].usable_mib))
        each, shares = self._card_prices(largest, profile.choice_of_kinds, closed, aversion)
        taken = largest.gpus * shares
        on_node = forecast.node_costs(table, pod.host, taken, np.zeros(len(taken))) + table.ties()
        return each + forecast.unfed_costs(table, pod.host, taken), each + on_node

    def _aversion(self, pod: PodInfo) -> Floats | None:
        """For each card, as a price. None for a pod that avoids no other."""
        if not (weights := self.neighbours.weights(pod)):
            return None
        table, prices = self.table, np.zeros(self.table.cards.shape)
        for column in np.flatnonzero(table.among(set(map(self._ledger.node_of, weights)))).tolist():
            self._checkpoint()
            node = table.nodes[column].avoiding(weights)
            gpus = [] if node.why_closed() else node.layout.offered_gpus
            prices[: len(gpus), column] = list(map(node.aversion_to, gpus))
        return prices * FOR_EACH_WEIGHT

    def _card_prices(
        self, ask: Ask, choice: Choice, closed: Mask | None, aversion: Floats | None
    ) -> tuple[Floats, Floats]:
        """For each card, and for each node the share of a card that is taken."""
        table, (prices, shares) = self.table, self._price_list(ask, choice)
        each = prices.take(table.cards)
        if closed is not None:
            each[closed] = np.inf
        if aversion is not None:
            each += aversion
        if ask.compute_percent:
            each[table.compute > 100 - ask.compute_percent] = np.inf
        if not (self._may_mix or ask.offer or choice.mig):
            each[table.has_memory_only if ask.compute_percent else table.compute > 0] = np.inf
        return each, shares.take(table.cards[0])

    def _on_cards(self, pod: PodInfo) -> tuple[Floats, Floats, Floats]:
        """The cost, the GPU taken and the idle cards opened. Containers are priced one by one."""
        table = self.table
        size = len(table.names)
        costs, taken, opened = np.zeros(size), np.zeros(size), np.zeros(size)
        if pod.request is None:
            return costs, taken, opened
        closed, aversion = table.closed_to(pod.request.trust_domain), self._aversion(pod)
        profile = profile_of(pod.request)
        for ask, times in profile.asks.items():
            self._checkpoint()
            each, shares = self._card_prices(ask, profile.choice_of_kinds, closed, aversion)
            last = cheapest = each.min(axis=0)
            if ask.gpus == 1:
                costs += times * cheapest
            else:
                chosen = np.sort(each, axis=0)[: ask.gpus]
                if ask.offer:  # Replicas may share a card.
                    chosen = np.where(np.isinf(chosen), cheapest, chosen)
                elif ask.gpus > len(chosen):
                    costs += np.inf
                costs += times * chosen.sum(axis=0)
                last = chosen.max(axis=0)
            taken += times * ask.gpus * shares
            opened += times * ask.gpus * ((each <= last) & table.is_idle).any(axis=0)
        return costs, taken, opened

    def _price_list(self, ask: Ask, choice: Choice) -> tuple[Floats, Floats]:
        """For each value in the table's `cards`: the price, and the share of the card taken."""
        if (ask, choice) not in self._price_lists:
            prices = np.full(1 + GAPS * len(self.table.kinds), np.inf)
            if len(self._price_lists) * len(prices) > MOST_PRICES:
                self._price_lists.clear()
            need = self._needs.of(ask, choice)
            shares = np.full(len(prices), max(need.values(), default=0) / STEPS)
            for kind, size in need.items():
                self._checkpoint()
                gaps = slice(1 + GAPS * kind, 1 + GAPS * (kind + 1))
                prices[gaps], shares[gaps] = self._forecast.prices(kind, size), size / STEPS
            self._price_lists[ask, choice] = prices, shares
        return self._price_lists[ask, choice]
