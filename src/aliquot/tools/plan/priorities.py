"""The priority that the API server would give a pod."""

from collections.abc import Mapping
from typing import Any

from aliquot.model.priority import PriorityClass

# Kubernetes' own, and the chart's by default.
_USUAL = {
    "system-node-critical": PriorityClass(2_000_001_000),
    "system-cluster-critical": PriorityClass(2_000_000_000),
    "aliquot-urgent": PriorityClass(1000),
    "aliquot-preemptible": PriorityClass(-1000),
}


class Priorities:
    def __init__(self, live: Mapping[str, PriorityClass]) -> None:
        self.classes = dict(live or _USUAL)

    def of(self, spec: dict[str, Any]) -> PriorityClass | None:
        """None for a class that is not known."""
        if isinstance(spec.get("priority"), int):  # It has been through the API server.
            return PriorityClass(spec["priority"], spec.get("preemptionPolicy") != "Never")
        if name := spec.get("priorityClassName"):
            return self.classes.get(str(name))
        return min((c for c in self.classes.values() if c.is_default), default=PriorityClass())
