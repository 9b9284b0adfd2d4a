"""Slices that are idle or far too large, each with the command that mends it."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, TypedDict

from aliquot.model.asking import how_to_ask
from aliquot.model.duration import rough_duration
from aliquot.model.names import RECLAIM_AFTER_ANNOTATION
from aliquot.model.resize import why_fixed
from aliquot.queries.pods import SeenPod
from aliquot.queries.usage import TenantUsage, Usage

IDLE_SECONDS = 3600
_REPLACING = ("deployment/", "statefulset/", "daemonset/")  # a pod that is deleted


class WastedSlice(TypedDict):
    """One container. Its sizes are those on one card, and `wastedMiB` counts all its cards."""

    namespace: str
    name: str
    container: str
    node: str
    workload: str
    kind: Literal["idle", "oversized"]
    bookedMiB: int
    usedMiB: int | None
    peakMiB: int
    enoughMiB: int | None
    wastedMiB: int
    idleSeconds: int | None
    advice: str
    command: str


class Waste(TypedDict):
    simulated: bool
    wastedMiB: int
    slices: list[WastedSlice]  # largest first


def waste_report(usage: Usage, pods: Iterable[SeenPod]) -> Waste:
    tenants: dict[str, list[TenantUsage]] = defaultdict(list)
    for gpu in (gpu for node in usage["nodes"] for gpu in node["gpus"]):
        for tenant in (each for each in gpu["tenants"] if each["bookedMiB"]):
            tenants[tenant["uid"]].append(tenant)
    staying = (pod for pod in pods if pod.key in tenants and pod.live.is_staying)
    slices = [each for pod in staying for each in _wasted_by(pod, tenants[pod.key])]
    slices.sort(key=lambda each: (-each["wastedMiB"], each["namespace"], each["name"]))
    wasted_mib = sum(each["wastedMiB"] for each in slices)
    return {"simulated": usage["simulated"], "wastedMiB": wasted_mib, "slices": slices}


def _wasted_by(pod: SeenPod, tenants: list[TenantUsage]) -> Iterator[WastedSlice]:
    """A pod is idle only if all of it is, since the remedy ends all of it."""
    idle_seconds = min(tenant.get("idleSeconds") or 0 for tenant in tenants)
    is_idle = idle_seconds >= IDLE_SECONDS
    for container in dict.fromkeys(tenant["container"] for tenant in tenants):
        cards = [tenant for tenant in tenants if tenant["container"] == container]
        sizes = [card["enoughMiB"] or 0 for card in cards]
        enough_mib = max(sizes) if all(sizes) else 0
        # One that has yet to use its GPU would get a size in which it cannot start.
        if not (is_idle or (enough_mib and any(card["peakMiB"] for card in cards))):
            continue
        advice, command = (
            _for_idleness(pod, idle_seconds) if is_idle else _for_size(pod, container, enough_mib)
        )
        yield {
            "namespace": pod.live.namespace,
            "name": pod.live.name,
            "container": container,
            "node": pod.live.node,
            "workload": pod.workload,
            "kind": "idle" if is_idle else "oversized",
            "bookedMiB": max(card["bookedMiB"] for card in cards),
            "usedMiB": max((c["usedMiB"] for c in cards if c["usedMiB"] is not None), default=None),
            "peakMiB": max(card["peakMiB"] for card in cards),
            "enoughMiB": enough_mib or None,
            "wastedMiB": sum(card["bookedMiB"] - enough_mib * (not is_idle) for card in cards),
            "idleSeconds": idle_seconds if is_idle else None,
            "advice": advice,
            "command": shlex.join([*command, "-n", pod.live.namespace]),
        }


def _for_idleness(pod: SeenPod, seconds: int) -> tuple[str, list[str]]:
    idle = f"It has been idle for {rough_duration(seconds)}."
    if not pod.workload.startswith(_REPLACING):
        advice = f"{idle} Ending it frees its slice, and loses whatever it has not saved."
        return advice, ["kubectl", "delete", "pod", pod.live.name]
    if pod.live.request and pod.live.request.reclaim_after_seconds:
        advice = f"{idle} It has agreed to give way to pods that wait; or run fewer replicas."
        return advice, ["kubectl", "edit", pod.workload]
    change = {"spec": {"template": {"metadata": {"annotations": {RECLAIM_AFTER_ANNOTATION: "1h"}}}}}
    advice = f"{idle} This restarts its workload's pods, and lets idle ones give way to others."
    return advice, ["kubectl", "patch", pod.workload, "-p", json.dumps(change)]


def _for_size(pod: SeenPod, container: str, mib: int) -> tuple[str, list[str]]:
    assignment, enough = pod.live.assignment, f"{mib}Mi would do for its peak."
    if assignment and not why_fixed(assignment.of(container)):
        lasting = f" Change {pod.workload} too, for its next pods." * bool(pod.workload)
        command = ["aliquot", "resize", pod.live.name, "-c", container, "--memory", f"{mib}Mi"]
        return enough + lasting, command
    asking = how_to_ask(mib, pod.live.request, container)
    advice = f"{enough} It cannot be resized while it runs, so have"
    if pod.workload.startswith(_REPLACING):
        return f"{advice} its workload ask for {asking}.", ["kubectl", "edit", pod.workload]
    command = ["kubectl", "get", "pod", pod.live.name, "-o", "yaml"]
    return f"{advice} a new pod ask for {asking}.", command
