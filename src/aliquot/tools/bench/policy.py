"""Who may share, drawn from a report's figures, and the config that says so."""

from aliquot.model import keys
from aliquot.probes.bench.memory import GREEDY
from aliquot.probes.bench.settings import ALONE, MPS, SLICES, TIME_SLICING, Report, share_of
from aliquot.tools.bench.content import results_of

WHOLE = "whole"
# The best isolated first. A later one has to be clearly faster to be chosen.
_PREFERENCE = (SLICES, TIME_SLICING, MPS)
_CLEARLY = 1.1
_CAVEATS = {
    SLICES: "Slices hold memory and GPU time, but are no security boundary.",
    TIME_SLICING: "aliquot holds each replica to its memory, but one with more processes gets "
    "more of the time.",
    MPS: "Under MPS one tenant's fatal fault ends them all, so share only among those who trust "
    "each other.",
}


def draft_policy(report: Report, tolerated: float) -> Report:
    rules = [_rule(report, workload, tolerated) for workload in report["workloads"]]
    return {"simulated": report["simulated"], "toleratedSlowdown": tolerated, "rules": rules}


def _rule(report: Report, workload: Report, tolerated: float) -> Report:
    shared = [result for result in results_of(report, workload) if result["mode"] != ALONE]
    tolerable = [result for result in shared if result["slowdown"] <= tolerated]
    safe = [result for result in tolerable if _memory_trial(report, result) in (GREEDY, None)]
    if not safe:
        return {
            "workload": workload["name"],
            "mode": WHOLE,
            "tenants": 1,
            "slowdown": 1.0,
            "reason": _why_whole(shared, bool(tolerable), workload["judgedBy"]),
        } | _settings(report, WHOLE, 1)
    chosen = _best(safe)
    reason = (
        f"By {workload['judgedBy']}, the worst copy's slowdown was {chosen['slowdown']:.2f}x, "
        f"and together they did {chosen['totalPercent']:.0f}% of the work of one alone. "
        f"{_CAVEATS[chosen['mode']]}"
    )
    if _memory_trial(report, chosen) is None:
        reason += " This run did not test that memory is held."
    rule = {key: chosen[key] for key in ("workload", "mode", "tenants", "slowdown")}
    return rule | {"reason": reason} | _settings(report, chosen["mode"], chosen["tenants"])


def _memory_trial(report: Report, result: Report) -> str | None:
    """Who failed. Time-slicing would be set up through aliquot, whose limiter then holds memory."""
    case = SLICES if result["mode"] == TIME_SLICING else result["mode"], result["tenants"]
    return next((t["failed"] for t in report["memory"] if (t["mode"], t["tenants"]) == case), None)


def _best(results: list[Report]) -> Report:
    most = max(result["tenants"] for result in results)
    densest = [result for result in results if result["tenants"] == most]
    least = min(result["slowdown"] for result in densest)
    close = (result for result in densest if result["slowdown"] <= least * _CLEARLY)
    return min(close, key=lambda result: _PREFERENCE.index(result["mode"]))


def _why_whole(shared: list[Report], some_are_tolerable: bool, judged_by: str) -> str:
    if not shared:
        return "No way of sharing could be measured."
    if some_are_tolerable:
        return "In each mode that was fast enough, a greedy copy was not held to its memory."
    nearest = min(shared, key=lambda result: result["slowdown"])
    return (
        f"Nearest was {nearest['mode']} with {nearest['tenants']} tenants: by {judged_by}, "
        f"the worst copy's slowdown was {nearest['slowdown']:.2f}x."
    )


def _settings(report: Report, mode: str, tenants: int) -> Report:
    """aliquot's config, the node's sharing config, and a container's limits."""
    if mode == WHOLE:
        return {"config": None, "devicePluginConfig": None, "limits": {keys.GPUS: 1}}
    if mode == SLICES:
        share = share_of(report["gpu"]["usableMiB"], tenants)
        return {
            "config": {"compute": "burst" if report["settings"]["burst"] else "cap"},
            "devicePluginConfig": None,
            "limits": {keys.MEMORY: f"{share.memory_mib}Mi", keys.COMPUTE: share.percent},
        }
    replicas = {
        "renameByDefault": True,
        "resources": [{"name": keys.NVIDIA_GPU, "replicas": tenants}],
    }
    sharing = {"mps" if mode == MPS else "timeSlicing": replicas}
    return {
        "config": None,
        "devicePluginConfig": {"version": "v1", "sharing": sharing},
        "limits": {keys.NVIDIA_GPU + keys.SHARED_SUFFIX: 1},
    }
