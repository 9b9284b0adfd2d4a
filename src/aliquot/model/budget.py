"""A PodDisruptionBudget, as far as choosing victims concerns it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from aliquot.model.affinity import LabelSelector, selects
from aliquot.model.podspec import Requirement


class Budget(NamedTuple):
    namespace: str
    name: str
    allowed: int  # evictions, now
    selector: tuple[Requirement, ...] | None = ()  # an empty one selects every pod, and None no pod

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        if namespace != self.namespace or self.selector is None:
            return False
        return selects(self.selector, labels)


def covering(
    budgets: Sequence[Budget], namespace: str, labels: Iterable[tuple[str, str]]
) -> tuple[Budget, ...]:
    """With two budgets a pod cannot be evicted, so further ones do not matter."""
    by_key = dict(labels) if budgets else {}
    return tuple(islice((each for each in budgets if each.covers(namespace, by_key)), 2))


def parse_budget(raw: dict[str, Any]) -> Budget:
    metadata, status = raw["metadata"], raw.get("status", {})
    # The API server allows no eviction under a budget whose status is behind.
    is_current = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
    allowed = status.get("disruptionsAllowed", 0) if is_current else 0
    selector = raw.get("spec", {}).get("selector")
    terms = None if selector is None else msgspec.convert(selector, LabelSelector).requirements()
    return Budget(metadata["namespace"], metadata["name"], allowed, terms)
