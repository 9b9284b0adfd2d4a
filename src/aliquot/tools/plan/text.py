"""`plan`'s report as text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from aliquot.tools.render.text import printable, table

Report = dict[str, Any]

SLICE_COLUMNS = ["CONTAINER", "GPU", "MEMORY", "COMPUTE", "ISOLATION"]


def plan_text(report: Report) -> list[str]:
    pods = report["pods"]
    counts = Counter(pod["status"] for pod in pods) + Counter(
        {"not planned": len(report["notPlanned"])}
    )
    if not counts:
        return ["These files make no pods."]
    rows: list[list[object]] = [["POD", "STATUS", "NODE", *SLICE_COLUMNS]]
    for pod in pods:
        head = [pod_name(pod), pod["status"], pod["node"] or "-"]
        slices = [
            slice_cells(piece, gpu_label(piece["gpu"], piece["mig"])) for piece in pod["slices"]
        ]
        rows += [head + cells for cells in slices or [["-" for _ in SLICE_COLUMNS]]]
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    lines = [*table(rows), *remarks(report)] if pods else remarks(report)[1:]
    return [*lines, "", summary + " on simulated GPUs" * report["simulated"]]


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
    lines += (printable(line) for each in report["notPlanned"] for line in _not_planned(each))
    return ["", *lines] if lines else []


def _not_planned(entry: Report) -> Iterator[str]:
    what = f"{entry['kind']} {pod_name(entry)}"
    why = f"it asks for {entry['key']}, but {entry['reason']}"
    yield f"not planned: {what}: {entry['place']}: {why}"
    if entry["problem"]:
        yield f"cannot run: {what}: {entry['problem']}"


def pod_name(pod: Report) -> str:
    return f"{pod['namespace']}/{pod['name']}"


def gpu_label(index: int, mig: Report | None) -> str:
    return f"{index}:{mig['instance']} ({mig['profile']})" if mig else str(index)


def slice_cells(piece: Report, gpu: str) -> list[object]:
    compute = f"{piece['computePercent']}%" if piece["computePercent"] else "-"
    return [piece["container"], gpu, f"{piece['memoryMiB']} MiB", compute, isolation(piece)]


def isolation(piece: Report) -> str:
    """A live slice is called enforced only once the limiter has been seen in its container."""
    if piece["scheduleOnly"]:
        return "unenforced: schedule-only"
    if piece["whole"] or not piece["enforced"]:
        return "whole GPU" if piece["whole"] else "unenforced"
    if piece.get("limiter", True) is None:
        return "not yet seen"
    return "enforced" if piece.get("limiter", True) else f"unenforced: {piece['problem']}"


def is_unenforced(pod: Report) -> bool:
    return any(isolation(piece).startswith("unenforced") for piece in pod["slices"])
