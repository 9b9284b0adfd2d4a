"""`control`'s own metrics, made anew at each scrape."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aliquot.control.scheduler.cache import Cache


class PendingCollector(Collector):
    def __init__(self, cache: Cache, is_leading: Callable[[], bool]) -> None:
        self._is_leading = is_leading
        self._cache = cache

    def collect(self) -> Iterator[Metric]:
        pending = GaugeMetricFamily(
            "aliquot_pending_pods",
            "GPU pods that wait for a place. The reason is memory, compute, quota, no-such-gpu, "
            "isolation, unavailable, kept, gang, "
            "or scheduler for kube-scheduler's own rules",
            labels=("namespace", "reason"),
        )
        # Only the leader knows the reasons, and a sum over the replicas must count each pod once.
        counts = self._cache.pending_by_cause().items() if self._is_leading() else ()
        for labels, count in counts:
            pending.add_metric(labels, count)
        yield pending
