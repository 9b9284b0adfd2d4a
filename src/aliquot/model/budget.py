"""A PodDisruptionBudget, as far as choosing victims concerns it."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class _Term(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    def holds(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


class Budget(NamedTuple):
    namespace: str
    name: str
    allowed: int  # evictions, now
    selector: tuple[_Term, ...] | None = ()  # an empty one selects every pod, and None no pod

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        if namespace != self.namespace or self.selector is None:
            return False
        return all(term.holds(labels) for term in self.selector)


def parse_budget(raw: dict[str, Any]) -> Budget:
    metadata, status = raw["metadata"], raw.get("status", {})
    # The API server allows no eviction under a budget whose status is behind.
    is_current = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
    allowed = status.get("disruptionsAllowed", 0) if is_current else 0
    selector = raw.get("spec", {}).get("selector")
    terms = None if selector is None else _terms(selector)
    return Budget(metadata["namespace"], metadata["name"], allowed, terms)


def _terms(selector: dict[str, Any]) -> tuple[_Term, ...]:
    return (
        *(_Term(key, "In", (value,)) for key, value in selector.get("matchLabels", {}).items()),
        *(
            _Term(term["key"], term["operator"], tuple(term.get("values", ())))
            for term in selector.get("matchExpressions", ())
        ),
    )
