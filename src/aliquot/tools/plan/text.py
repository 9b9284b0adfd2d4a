"""`plan`'s report as text."""

from collections import Counter
from collections.abc import Iterator

from aliquot.tools.render.slices import SLICE_COLUMNS, gpu_label, pod_name, slice_cells
from aliquot.tools.render.text import Report, printable, table


def plan_text(report: Report) -> list[str]:
    pods = report["pods"]
    counts = Counter(pod["status"] for pod in pods)
    counts.update("not planned" for _ in report["notPlanned"])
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
    if added := [f"{each['count']} in pool {each['pool']}" for each in report["newNodes"]]:
        lines += ["", f"New nodes: {', '.join(added)}"]
    return [*lines, "", summary + " on simulated GPUs" * report["simulated"]]


def remarks(report: Report) -> list[str]:
    """Reasons and warnings. What several pods have in common is said once."""
    pods_by_remark: dict[tuple[str, str], list[str]] = {}
    for pod in report["pods"]:
        own = [(pod["status"], pod["reason"])] if pod["reason"] else []
        own += [("preempts", ", ".join(pod["preempts"]))] if pod["preempts"] else []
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
