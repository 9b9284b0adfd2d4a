"""`control`'s own metrics, made anew at each scrape."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aliquot.control.books import Books


class PendingCollector(Collector):
    def __init__(self, books: Books) -> None:
        self._books = books

    def collect(self) -> Iterator[Metric]:
        pending = GaugeMetricFamily(
            "aliquot_pending_pods", "GPU pods that wait for a place", labels=("namespace", "reason")
        )
        for labels, count in self._books.pending_by_cause().items():
            pending.add_metric(labels, count)
        yield pending
