"""What the scrubs have found. Each counter is there from the start, so that a rise shows."""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aliquot.agent.context import Context
from aliquot.agent.publish.metrics import CARD_LABELS, card_labels
from aliquot.agent.trust.scrubber import Outcome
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
    def __init__(self, context: Context, unscrubbed: Iterable[str]) -> None:
        self._context = context
        self._unscrubbed = set(unscrubbed)
        self._totals: dict[str, Counter[str]] = {}

    def report(self, outcome: Outcome) -> None:
        self._count(outcome)
        self._context.status.timer("scrub")(outcome.seconds)
        if outcome.is_news:
            self._context.events.about_scrub(outcome)
            self._context.changes.notify()

    def _count(self, outcome: Outcome) -> None:
        totals, result = self._totals.setdefault(outcome.gpu.uuid, Counter()), outcome.result
        if isinstance(result, Scrubbed):
            self._unscrubbed.discard(outcome.gpu.uuid)
            totals.update(
                scrubs=1,
                scrub_found_bytes=result.found_bytes,
                scrub_covered_bytes=result.covered_bytes,
                scrub_uncovered_bytes=outcome.gpu.memory_mib * MIB - result.covered_bytes,
            )
        else:
            self._unscrubbed.add(outcome.gpu.uuid)
            totals.update(scrub_failures=1)

    def collect(self) -> Iterator[Metric]:
        inventory = self._context.hardware.inventory
        node = {"name": self._context.settings.node, "simulated": inventory.simulated}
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
            closed.add_metric(labels, gpu.uuid in self._unscrubbed)
        yield closed
