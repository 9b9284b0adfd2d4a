"""`inspect` as text."""

from aliquot.model.trust import is_between
from aliquot.tools.plan.text import (
    SLICE_COLUMNS,
    Report,
    gpu_label,
    is_unenforced,
    pod_name,
    slice_cells,
)
from aliquot.tools.render.text import bar, printable, table

_BAR_WIDTH = 20
_NO_AGENT = (
    "No node has reported GPUs. Is `aliquot agent` running?",
    "With --guard-only it books nothing, and `aliquot top` shows the cards and their pods.",
)


def inspect_text(report: Report, details: bool) -> list[str]:
    cards = [(node, gpu) for node in report["nodes"] for gpu in node["gpus"]]
    notes = [printable(f"{n['name']}: {note}") for n in report["nodes"] for note in n["notes"]]
    if not cards:
        return [*(notes or _NO_AGENT), *_waiting(report)]
    rows: list[list[object]] = [["NODE", "GPU", "MODEL", "BOOKED", "", "COMPUTE", "PODS", ""]]
    rows += [_card_row(node, gpu) for node, gpu in cards]
    booked, usable = (sum(gpu[key] for _, gpu in cards) for key in ("bookedMiB", "usableMiB"))
    lines = [
        *table(rows),
        "",
        f"{booked} of {usable} MiB booked ({100 * booked // (usable or 1)}%)",
    ]
    notes += _relabelled(cards)
    return lines + notes + (_slices(cards) if details else []) + _waiting(report)


def _card_row(node: Report, gpu: Report) -> list[object]:
    withheld = node["withheld"] or gpu["withheld"]
    unenforced = sum(map(is_unenforced, gpu["pods"]))
    notes = [f"trust domain {gpu['trustDomain']}"] * bool(gpu["trustDomain"])
    notes += [f"{unenforced} unenforced"] * bool(unenforced)
    notes += [f"not scrubbed: {gpu['scrubProblem']}"] * bool(gpu["scrubProblem"])
    notes += [f"{gpu['unsoldMiB']} MiB unmanaged or over its booking"] * bool(gpu["unsoldMiB"])
    notes += [f"the guard is blind: {gpu['blind']}"] * bool(gpu["blind"])
    notes += [f"not offered: {withheld}"] * bool(withheld)
    return [
        node["name"],
        gpu_label(gpu["index"], gpu["mig"]),
        gpu["model"] + " (simulated)" * node["simulated"],
        f"{gpu['bookedMiB']}/{gpu['usableMiB']} MiB",
        bar([("#", gpu["bookedMiB"])], gpu["usableMiB"], _BAR_WIDTH),
        f"{gpu['bookedComputePercent']}%",
        len(gpu["pods"]),
        "; ".join(notes),
    ]


def _relabelled(cards: list[tuple[Report, Report]]) -> list[str]:
    pods = (pod for _, gpu in cards for pod in gpu["pods"] if is_between(pod["trustDomain"]))
    lines = (
        f"{pod_name(pod)}: its namespace changed its trust domain ({pod['trustDomain']}), so its "
        "cards take no new pod until it has ended"
        for pod in pods
    )
    return list(map(printable, dict.fromkeys(lines)))


def _slices(cards: list[tuple[Report, Report]]) -> list[str]:
    rows = [
        [
            pod_name(pod),
            node["name"],
            *slice_cells(piece, gpu_label(gpu["index"], gpu["mig"])),
            ", ".join(piece["layers"]) or "-",
        ]
        for node, gpu in cards
        for pod in gpu["pods"]
        for piece in pod["slices"]
    ]
    return ["", *table([["POD", "NODE", *SLICE_COLUMNS, "LAYERS"], *rows])] if rows else []


def _waiting(report: Report) -> list[str]:
    return [
        printable(f"waiting: {pod_name(pod)} wants {' and '.join(pod['wants'])}")
        for pod in report["waiting"]
    ]
