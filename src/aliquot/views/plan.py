"""`plan`'s report as text."""

from collections import Counter
from typing import Any

from aliquot.views.text import printable, table

Report = dict[str, Any]

SLICE_COLUMNS = ["CONTAINER", "GPU", "MEMORY", "COMPUTE", "ISOLATION"]


def plan_text(report: Report) -> list[str]:
    pods = report["pods"]
    if not pods:
        return ["These files make no pods."]
    rows: list[list[object]] = [["POD", "STATUS", "NODE", *SLICE_COLUMNS]]
    for pod in pods:
        head = [pod_name(pod), pod["status"], pod["node"] or "-"]
        slices = [slice_cells(piece, piece["gpu"]) for piece in pod["slices"]]
        rows += [head + cells for cells in slices or [["-" for _ in SLICE_COLUMNS]]]
    counts = Counter(pod["status"] for pod in pods)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    return [*table(rows), *remarks(report), "", summary]


def remarks(report: Report) -> list[str]:
    """Reasons and warnings. What several pods have in common is said once."""
    pods_by_remark: dict[tuple[str, str], list[str]] = {}
    for pod in report["pods"]:
        own = [(pod["status"], pod["reason"])] if pod["reason"] else []
        for remark in own + [("warning", warning) for warning in pod["warnings"]]:
            pods_by_remark.setdefault(remark, []).append(pod_name(pod))
    lines = [
        printable(f"{kind}: {first}{f' and {len(more)} more' if more else ''}: {text}")
        for (kind, text), (first, *more) in pods_by_remark.items()
    ]
    return ["", *lines] if lines else []


def pod_name(pod: Report) -> str:
    return f"{pod['namespace']}/{pod['name']}"


def slice_cells(piece: Report, gpu: int) -> list[object]:
    compute = f"{piece['computePercent']}%" if piece["computePercent"] else "-"
    kind = "whole GPU" if piece["whole"] else "enforced" if piece["enforced"] else "unenforced"
    return [piece["container"], gpu, f"{piece['memoryMiB']} MiB", compute, kind]
