"""What the scrubs have found. Each counter is there from the start, so that a rise shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from aliquot.agent.context import Context
from aliquot.agent.publish.metrics import CARD_LABELS, Series, card_labels, families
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
_CLOSED = "1 while a failed scrub closes the card to other trust domains"
_TABLE = (
    *(Series(name, name, 1, meaning, CounterMetricFamily) for name, meaning in _COUNTERS.items()),
    Series("unscrubbed", "unscrubbed", 1, _CLOSED),
)


class ScrubCollector(Collector):
    def __init__(self, context: Context, unscrubbed: Iterable[str]) -> None:
        self._context = context
        self._totals = defaultdict(Counter, {uuid: Counter(unscrubbed=1) for uuid in unscrubbed})

    def report(self, outcome: Outcome) -> None:
        # An instance that is made on demand counts for its card, which no failure closes.
        gpu, result = outcome.gpu, outcome.result
        is_listed = bool(self._context.hardware.inventory.gpu(gpu.uuid))
        totals = self._totals[gpu.uuid if is_listed else gpu.card_uuid]
        totals["unscrubbed"] = is_listed and not isinstance(result, Scrubbed)
        if isinstance(result, Scrubbed):
            totals.update(
                scrubs=1,
                scrub_found_bytes=result.found_bytes,
                scrub_covered_bytes=result.covered_bytes,
                scrub_uncovered_bytes=outcome.gpu.memory_mib * MIB - result.covered_bytes,
            )
        else:
            totals.update(scrub_failures=1)
        self._context.status.timer("scrub")(outcome.seconds)
        if outcome.is_news:
            self._context.events.about_scrub(outcome)
            self._context.changes.notify()

    def collect(self) -> Iterator[Metric]:
        inventory = self._context.hardware.inventory
        node = {"name": self._context.settings.node, "simulated": inventory.simulated}
        gpus = inventory.gpus
        rows = [(card_labels(node, gpu.identity_report()), self._totals[gpu.uuid]) for gpu in gpus]
        return families("aliquot_gpu_", _TABLE, CARD_LABELS, rows)
