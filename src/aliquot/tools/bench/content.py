"""The words and tables that the text and the page have in common."""

import shlex
from collections.abc import Sequence

import yaml

from aliquot.tools.render.text import Report

Rows = list[Sequence[object]]

SIMULATED = "Every figure here is simulated, and says nothing about a real card."
LEGEND = (
    "Total is all copies' work against one tenant alone. Slowdown and latencies are the worst "
    "copy's. Fairness is 1 when all get the same. Spread is the range of the repeats."
)
_WHO_FAILED = {"greedy": "the greedy copy", "neighbour": "A NEIGHBOUR", "nobody": "nobody"}
_SHARING = {"slices": "in slices", "time-slicing": "as time-sliced replicas", "mps": "under MPS"}
_TRIALS = {"all": "", "timing": ", timing", "memory": ", memory"}


def labelled(report: Report, title: str) -> str:
    return f"{title} (simulated)" if report["simulated"] else title


def subject(report: Report) -> str:
    gpu = report["gpu"]
    node = f" on node {report['node']}" if report["node"] else ""
    return labelled(report, f"{gpu['model']}{node}, {gpu['usableMiB']} MiB, driver {gpu['driver']}")


def method(report: Report) -> str:
    settings = report["settings"]
    burst = " Slices may burst." if settings["burst"] else ""
    return (
        f"Repeats: {settings['repeats']} of {settings['seconds']:g} s, "
        f"after {settings['warmUpSeconds']:g} s of warm-up.{burst}"
    )


def workload_title(report: Report, workload: Report) -> str:
    name = shlex.join(report["settings"]["command"]) or workload["name"]
    return labelled(report, f"{name}, judged by {workload['judgedBy']}")


def results_of(report: Report, workload: Report) -> list[Report]:
    return [result for result in report["results"] if result["workload"] == workload["name"]]


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def comparison_rows(results: list[Report]) -> Rows:
    head = ("MODE", "TENANTS", "TOTAL", "SLOWDOWN", "FAIRNESS", *_FIGURES)
    return [head] + [
        (
            *(result["mode"], result["tenants"], f"{result['totalPercent']:.0f}%"),
            *(f"{result['slowdown']:.2f}x", f"{result['fairness']:.2f}", *_figures(result)),
        )
        for result in results
    ]


def copy_rows(results: list[Report]) -> Rows:
    return [("MODE", "COPY", "STEPS", *_FIGURES)] + [
        (result["mode"], f"{index} of {result['tenants']}", copy["steps"], *_figures(copy))
        for result in results
        for index, copy in enumerate(result["copies"], start=1)
    ]


_FIGURES = ("STEPS/S", "SPREAD", "P50 MS", "P95 MS", "P99 MS")


def _figures(of: Report) -> list[str]:
    spread = "-" if of["spreadPercent"] is None else f"{of['spreadPercent']:.1f}%"
    return [number(of["throughput"]), spread, *map(number, of["latencyMs"].values())]


def memory_rows(report: Report) -> Rows:
    head = ("MODE", "TENANTS", "WHO FAILED", "EQUAL PART", "GREEDY COPY GOT", "NEIGHBOURS REFUSED")
    return [head] + [
        (
            *(trial["mode"], trial["tenants"], _WHO_FAILED[trial["failed"]]),
            f"{trial['shareMiB']} MiB",
            "ended" if trial["greedyMiB"] is None else f"{trial['greedyMiB']} MiB",
            f"{trial['neighboursFailed']} of {trial['tenants'] - 1}",
        )
        for trial in report["memory"]
    ]


def not_run(report: Report) -> list[str]:
    """One line for each reason that a mode has."""
    counts: dict[tuple[str, str], list[str]] = {}
    for entry in report["notRun"]:
        what = entry["mode"] + _TRIALS[entry["trial"]]
        counts.setdefault((what, entry["reason"]), []).append(str(entry["tenants"]))
    return [f"{what} ({', '.join(n)} tenants): {reason}" for (what, reason), n in counts.items()]


def policy_title(report: Report) -> str:
    tolerated = report["policy"]["toleratedSlowdown"]
    return labelled(report, f"Draft policy, for a slowdown of at most {tolerated:g}x")


def verdict(rule: Report) -> str:
    if rule["tenants"] == 1:
        return f"{rule['workload']}: give it a whole card"
    return f"{rule['workload']}: {rule['tenants']} may share a card, {_SHARING[rule['mode']]}"


def config_lines(rule: Report) -> list[str]:
    parts = {
        "aliquot's config": rule["config"],
        "the node's sharing config": rule["devicePluginConfig"],
        "each container": {"resources": {"limits": rule["limits"]}},
    }
    return [
        line
        for place, value in parts.items()
        if value
        for line in (f"--- # {place}", *yaml.safe_dump(value, sort_keys=False).splitlines())
    ]
