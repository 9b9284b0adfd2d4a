"""What the scrubs have found. Each counter is there from the start, so that a rise shows."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aliquot.agent.publish.metrics import CARD_LABELS, card_labels
from aliquot.agent.trust.scrubber import Outcome
from aliquot.model.inventory import Inventory
from aliquot.model.quantity import MIB
from aliquot.model.trust import Scrubbed

_COUNTERS = {
    "scrubs": "Scrubs that have succeeded",
    "scrub_failures": "Scrubs that have failed",
    "scrub_found_bytes": "Bytes that scrubs found not to be zero",
    "scrub_covered_bytes": "Memory that scrubs have overwritten",
    "scrub_uncovered_bytes": "Memory that scrubs could not reach",
}


class ScrubCollector(Collector):
    def __init__(self, node: str, inventory: Callable[[], Inventory]) -> None:
        self._node = node
        self._inventory = inventory
        self._totals: dict[str, Counter[str]] = {}

    def count(self, outcome: Outcome) -> None:
        totals, result = self._totals.setdefault(outcome.gpu.uuid, Counter()), outcome.result
        if isinstance(result, Scrubbed):
            totals.update(
                scrubs=1,
                scrub_found_bytes=result.found_bytes,
                scrub_covered_bytes=result.covered_bytes,
                scrub_uncovered_bytes=outcome.gpu.memory_mib * MIB - result.covered_bytes,
            )
        else:
            totals.update(scrub_failures=1)

    def collect(self) -> Iterator[Metric]:
        inventory = self._inventory()
        node = {"name": self._node, "simulated": inventory.simulated}
        cards = [(card_labels(node, gpu.identity_report()), gpu) for gpu in inventory.gpus]
        for name, meaning in _COUNTERS.items():
            family = CounterMetricFamily(f"aliquot_gpu_{name}", meaning, labels=CARD_LABELS)
            for labels, gpu in cards:
                family.add_metric(labels, self._totals.get(gpu.uuid, Counter())[name])
            yield family
        closed = GaugeMetricFamily(
            "aliquot_gpu_unscrubbed",
            "1 while a failed scrub closes the card to other trust domains",
            labels=CARD_LABELS,
        )
        for labels, gpu in cards:
            closed.add_metric(labels, gpu.unscrubbed is not None)
        yield closed
