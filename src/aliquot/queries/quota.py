"""What each ResourceQuota really has in use. `kubectl describe quota` misses aliquot's pods."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from aliquot.placement.state.metering import unit_of
from aliquot.placement.state.quota import Standing

Report = dict[str, Any]


def quota_report(standings: Iterable[Standing]) -> Report:
    return {
        "quotas": [
            {
                "namespace": each.quota.namespace,
                "name": each.quota.name,
                "key": each.limit.key,
                "unit": unit_of(each.limit.resource).strip(),
                "used": _number(each.used),
                "hard": _number(each.hard),
            }
            for each in standings
        ]
    }


def _number(amount: Fraction) -> float:
    return amount.numerator if amount.denominator == 1 else round(float(amount), 3)
