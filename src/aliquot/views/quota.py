"""What each ResourceQuota really has in use. `kubectl describe quota` misses aliquot's pods."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from aliquot.placement.state.metering import unit_of
from aliquot.placement.state.quota import Standing
from aliquot.views.text import bar, table

Report = dict[str, Any]

_BAR_WIDTH = 20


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


def quota_text(report: Report) -> list[str]:
    rows = [
        [
            *(quota[key] for key in ("namespace", "name", "key")),
            f"{quota['used']}/{quota['hard']} {quota['unit']}",
            bar([("#", quota["used"])], quota["hard"], _BAR_WIDTH),
        ]
        for quota in report["quotas"]
    ]
    if not rows:
        return ["No ResourceQuota limits GPUs."]
    return table([["NAMESPACE", "QUOTA", "KEY", "USED", ""], *rows])


def _number(amount: Fraction) -> float:
    return amount.numerator if amount.denominator == 1 else round(float(amount), 3)
