"""Quotas on pods' totals. Kubernetes holds those itself, by refusing to create a pod."""

from collections import defaultdict
from fractions import Fraction

from aliquot.admission.fleet import with_pools
from aliquot.admission.totals import totals_of
from aliquot.model.cluster import Booking, Cluster
from aliquot.model.keys import TOTAL_MEMORY, TOTALS
from aliquot.model.quantity import MIB
from aliquot.model.quota import PodInfo, Traits
from aliquot.model.request import peak
from aliquot.placement.placer import Placer

_KEYS = {f"requests.{total}" for total in TOTALS}


class TotalQuotas:
    def __init__(self, cluster: Cluster, placer: Placer) -> None:
        self._quotas = placer.quotas
        self._fleet = with_pools(placer.fleet, cluster.config)
        # By namespace. Most have no such quota, so pods are added up only once one asks.
        self._uncounted: dict[str, list[tuple[PodInfo, int]]] = defaultdict(list)
        self._used: dict[str, dict[Traits, dict[str, Fraction]]] = defaultdict(dict)
        self._running = {booking.info.key for booking in cluster.bookings}
        for booking in cluster.bookings:
            self.count(booking.info)

    def count(self, pod: PodInfo, times: int = 1) -> None:
        self._uncounted[pod.namespace].append((pod, times))

    def end_running(self, booking: Booking) -> None:
        """An export names a pod twice: by itself, and through its controller."""
        if booking.info.key in self._running:
            self._running.remove(booking.info.key)
            self.count(booking.info, -1)

    def why_refused(self, pod: PodInfo) -> str | None:
        for quota in self._quotas.of(pod.namespace):
            for limit in quota.limits if quota.covers(pod.traits) else ():
                if limit.key not in _KEYS or not (more := self._totals(pod)[limit.resource]):
                    continue
                by_traits = self._used_in(pod.namespace).items()
                used = sum(sums[limit.resource] for of, sums in by_traits if quota.covers(of))
                if used + more > limit.hard:
                    unit, name = (MIB, " MiB") if limit.resource == TOTAL_MEMORY else (1, "")
                    amounts = limit.hard, used, more
                    hard, had, takes = (f"{float(n) / unit:.12g}{name}" for n in amounts)
                    return (
                        f"quota {quota.name} of namespace {quota.namespace} allows {hard} of "
                        f"{limit.key}; {had} is in use, and this pod takes {takes}"
                    )
        return None

    def _used_in(self, namespace: str) -> dict[Traits, dict[str, Fraction]]:
        used = self._used[namespace]
        for pod, times in self._uncounted.pop(namespace, ()):
            sums = used.setdefault(pod.traits, defaultdict(Fraction))
            for total, amount in self._totals(pod).items():
                sums[total] += times * amount
        return used

    def _totals(self, pod: PodInfo) -> dict[str, Fraction]:
        if not (request := pod.request):
            return {}
        each = [(c.role, totals_of(c, request.choice, self._fleet)) for c in request.containers]
        return {
            total: peak((role, Fraction(amounts.get(total, 0))) for role, amounts in each)
            for total in TOTALS
        }
