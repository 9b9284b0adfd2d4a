"""What each ResourceQuota really has in use. `kubectl describe quota` misses aliquot's pods."""

from fractions import Fraction
from typing import TypedDict

from aliquot.placement.state.metering import unit_of
from aliquot.placement.state.quota import Standing


class QuotaUse(TypedDict):
    namespace: str
    name: str
    key: str
    unit: str
    used: float
    hard: float


def quota_use(standing: Standing) -> QuotaUse:
    return {
        "namespace": standing.quota.namespace,
        "name": standing.quota.name,
        "key": standing.limit.key,
        "unit": unit_of(standing.limit.resource).strip(),
        "used": _number(standing.used),
        "hard": _number(standing.hard),
    }


def _number(amount: Fraction) -> float:
    return amount.numerator if amount.denominator == 1 else round(float(amount), 3)
