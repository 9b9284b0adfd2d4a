"""Which trust domain each namespace is in now, which may differ from when its pods were made."""

from collections.abc import Mapping

from msgspec import structs

from aliquot.model.assignment import Assignment
from aliquot.model.quota import PodInfo
from aliquot.model.trust import between, domain_of


class Domains:
    """A namespace that is not known is taken at its pods' word."""

    def __init__(self, labels_by_namespace: Mapping[str, Mapping[str, str]] = {}) -> None:
        self._now = {name: domain_of(labels) for name, labels in labels_by_namespace.items()}

    def set(self, namespace: str, domain: str | None) -> None:
        if domain is None:
            self._now.pop(namespace, None)
        else:
            self._now[namespace] = domain

    def is_current(self, pod: PodInfo) -> bool:
        now = self._now.get(pod.namespace)
        return pod.request is None or now is None or now == pod.request.trust_domain

    def brought_up_to_date(self, pod: PodInfo) -> PodInfo:
        """A pod that still waits has left nothing on a card, so it follows its namespace."""
        if pod.request is None or self.is_current(pod):
            return pod
        return pod._replace(request=pod.request.in_domain(self._now[pod.namespace]))

    def as_booked(self, namespace: str, assignment: Assignment | None) -> Assignment | None:
        """A pod that was placed in another domain closes its cards to both."""
        now = self._now.get(namespace)
        if assignment is None or now is None or now == assignment.trust_domain:
            return assignment
        return structs.replace(assignment, trust_domain=between(assignment.trust_domain, now))
