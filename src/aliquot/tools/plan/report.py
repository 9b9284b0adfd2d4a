"""A plan as JSON."""

from collections import Counter
from typing import Any

from aliquot.tools.plan.planner import Plan, PlannedPod


def plan_report(plan: Plan) -> dict[str, Any]:
    return {
        "pods": [_pod(pod) for pod in plan.pods],
        "notPlanned": [each._asdict() for each in plan.not_planned],
        "newNodes": _new_nodes(plan),
        "notes": plan.notes,
    }


def _new_nodes(plan: Plan) -> list[dict[str, Any]]:
    pools = {pod.outlook.node: pod.outlook.pool for pod in plan.pods if pod.outlook.pool}
    return [{"pool": pool, "count": count} for pool, count in Counter(pools.values()).items()]


def has_findings(plan: Plan) -> bool:
    is_stuck = any(pod.status in ("pending", "refused") for pod in plan.pods)
    return is_stuck or any(each.problem for each in plan.not_planned)


def _pod(pod: PlannedPod) -> dict[str, Any]:
    gpus = {gpu.uuid: gpu for gpu in pod.node.inventory.gpus} if pod.node else {}
    slices = [
        {"gpu": gpu.index, "mig": piece.mig_report() or gpu.mig_report(), **piece.as_report()}
        for piece in (pod.assignment.slices if pod.assignment else ())
        for gpu in [gpus[piece.uuid]]
    ]
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "status": pod.status,
        "reason": pod.reason,
        "warnings": list(pod.warnings),
        "preempts": list(pod.preempts),
        "node": pod.node.name if pod.node else None,
        "slices": slices,
    }
