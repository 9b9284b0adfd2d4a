"""From timings to the figures of a report."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from aliquot.probes.bench.settings import COMMAND, LATENCY, Report

PERCENTILES = (50, 95, 99)
_IDLE_TOTAL_PERCENT = 150
_FEW_STEPS = 100
_WIDE_SPREAD_PERCENT = 10


class Sample(NamedTuple):
    """One copy in one repeat."""

    throughput: float
    latencies: Sequence[float]


def percentile(ordered: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is a latency that occurred."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def spread_percent(values: Sequence[float]) -> float | None:
    """The range, as a part of the mean."""
    return round(100 * (max(values) - min(values)) / fmean(values), 1) if len(values) > 1 else None


def fairness(throughputs: Sequence[float]) -> float:
    """Jain's index: 1 if all get the same, and 1/n if one gets everything."""
    return sum(throughputs) ** 2 / (len(throughputs) * sum(each**2 for each in throughputs))


def summary(repeats: Sequence[Sequence[Sample]]) -> Report:
    """Each repeat has a sample for each copy."""
    copies = [_copy_summary(samples) for samples in zip(*repeats, strict=True)]
    totals = [sum(sample.throughput for sample in repeat) for repeat in repeats]
    return {
        "throughput": _rounded(fmean(totals)),
        "spreadPercent": spread_percent(totals),
        "fairness": round(fairness([copy["throughput"] for copy in copies]), 3),
        "latencyMs": {
            key: max(copy["latencyMs"][key] for copy in copies) for key in copies[0]["latencyMs"]
        },
        "copies": copies,
    }


def judged_by(workload: str) -> str:
    return "p99 latency" if workload == LATENCY else "throughput"


def comparison(workload: str, shared: Report, alone: Report) -> Report:
    """The slowdown is that of the copy that fared worst."""
    if workload == LATENCY:
        slowdown = shared["latencyMs"]["p99"] / alone["latencyMs"]["p99"]
    else:
        slowdown = alone["throughput"] / min(copy["throughput"] for copy in shared["copies"])
    return {
        "totalPercent": round(100 * shared["throughput"] / alone["throughput"], 1),
        "slowdown": round(slowdown, 2),
    }


def doubts(results: Sequence[Report]) -> Iterator[str]:
    """Why the figures deserve less trust than their digits suggest."""
    widest = max(result["spreadPercent"] or 0 for result in results)
    if widest > _WIDE_SPREAD_PERCENT:
        yield (
            f"Repeats differ by up to {widest:.0f}%. Before you rely on the policy, run again "
            "on a quieter machine, or with more --seconds."
        )
    if any(copy["steps"] < _FEW_STEPS for result in results for copy in result["copies"]):
        yield (
            f"Some copies completed under {_FEW_STEPS} steps, so their p99 is only their slowest "
            "step. Raise --seconds for more."
        )
    totals = (result["totalPercent"] for result in results if result["workload"] == COMMAND)
    if (most := max(totals, default=0)) > _IDLE_TOTAL_PERCENT:
        yield (
            f"Copies together completed up to {most:.0f}% of what one does alone, so the command "
            "leaves the GPU mostly idle. Check that it uses the GPU at all."
        )


def _copy_summary(samples: Sequence[Sample]) -> Report:
    throughputs = [sample.throughput for sample in samples]
    latencies = sorted(latency for sample in samples for latency in sample.latencies)
    return {
        "throughput": _rounded(fmean(throughputs)),
        "throughputByRepeat": [_rounded(each) for each in throughputs],
        "spreadPercent": spread_percent(throughputs),
        "steps": len(latencies),
        "latencyMs": {f"p{p}": _rounded(1000 * percentile(latencies, p)) for p in PERCENTILES},
    }


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
