"""A plan as JSON."""

from typing import Any

from aliquot.offline.planner import PlannedPod


def plan_report(pods: list[PlannedPod]) -> dict[str, Any]:
    return {"pods": [_pod(pod) for pod in pods]}


def has_findings(pods: list[PlannedPod]) -> bool:
    return any(pod.status in ("pending", "refused") for pod in pods)


def _pod(pod: PlannedPod) -> dict[str, Any]:
    gpus = {gpu.uuid: gpu for gpu in pod.node.inventory.gpus} if pod.node else {}
    slices = [
        {"gpu": gpus[piece.uuid].index, "mig": gpus[piece.uuid].mig_report(), **piece.as_report()}
        for piece in (pod.assignment.slices if pod.assignment else ())
    ]
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "status": pod.status,
        "reason": pod.reason,
        "warnings": list(pod.warnings),
        "node": pod.node.name if pod.node else None,
        "slices": slices,
    }
