"""What the agent has found in a running container. It is kept as a condition of the pod.

There it stays in its namespace and goes with its pod, and a tenant cannot write it.
"""

from collections.abc import Mapping
from typing import Any

from aliquot.model.codec import Value

CONDITION_PREFIX = "limiter.aliquot.dev/"  # and the container's name
_REASONS = {  # by whether the limiter holds it, and whether the driver does
    (True, False): "HeldByLimiter",
    (True, True): "HeldByLimiterAndDriver",
    (False, True): "HeldByDriver",
    (False, False): "LimiterMissing",
}


class Enforcement(Value, frozen=True, kw_only=True):
    limiter: bool
    problem: str = ""
    driver: bool = False  # has a limit on its cgroup

    def as_condition(self, container: str) -> dict[str, str]:
        return {
            "type": CONDITION_PREFIX + container,
            "status": str(self.limiter),
            "reason": _REASONS[self.limiter, self.driver],
            "message": self.problem,
        }


def enforcement_in(pod_status: Mapping[str, Any]) -> tuple[tuple[str, Enforcement], ...]:
    """With the containers' names."""
    return tuple(
        (condition["type"].removeprefix(CONDITION_PREFIX), _from_condition(condition))
        for condition in pod_status.get("conditions", ())
        if condition["type"].startswith(CONDITION_PREFIX)
    )


def _from_condition(condition: Mapping[str, Any]) -> Enforcement:
    limiter = condition["status"] == "True"
    driver = condition.get("reason") == _REASONS[limiter, True]
    return Enforcement(limiter=limiter, problem=condition.get("message", ""), driver=driver)
