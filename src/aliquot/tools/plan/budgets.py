"""What Kubernetes' controller would allow under a PodDisruptionBudget that is still in a file."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from aliquot.model.affinity import LabelSelector
from aliquot.model.budget import Budget
from aliquot.model.errors import FieldError
from aliquot.model.podspec import View
from aliquot.model.quota import PodInfo
from aliquot.model.validation import convert


class _Spec(View, kw_only=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _Manifest(View, kw_only=True):
    spec: _Spec | None = None


class WrittenBudget(NamedTuple):
    budget: Budget
    spec: _Spec

    def among(self, running: Iterable[PodInfo], missing: Iterable[PodInfo]) -> Budget:
        healthy = self._count(running)
        expected = healthy + self._count(missing)
        if (most := self.spec.max_unavailable) is None:
            needed = _scaled(self.spec.min_available or 0, expected)
        else:
            needed = max(0, expected - _scaled(most, expected))
        return self.budget._replace(allowed=max(0, healthy - needed))

    def _count(self, pods: Iterable[PodInfo]) -> int:
        return sum(self.budget.covers(pod.namespace, dict(pod.affinity.labels)) for pod in pods)


def written_budget(raw: dict[str, Any], namespace: str, name: str) -> WrittenBudget:
    spec = convert(raw, _Manifest).spec or _Spec()
    amounts = {"minAvailable": spec.min_available, "maxUnavailable": spec.max_unavailable}
    for key, amount in amounts.items():
        if isinstance(amount, str) and not re.fullmatch("[0-9]{1,3}%", amount):
            raise FieldError(("spec", key), "write a number without quotes, or one like 50%")
    terms = spec.selector.requirements() if spec.selector else None
    return WrittenBudget(Budget(namespace, name, 0, terms), spec)


def _scaled(amount: int | str, pods: int) -> int:
    """Kubernetes rounds a percentage up."""
    return amount if isinstance(amount, int) else -(-int(amount[:-1]) * pods // 100)
