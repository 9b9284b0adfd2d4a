"""`inspect` as text."""

from aliquot.model.trust import is_between
from aliquot.queries.bookings import BookedCard, BookedNode, Bookings
from aliquot.tools.render.slices import (
    SLICE_COLUMNS,
    cordon_notes,
    gpu_label,
    is_unenforced,
    pod_name,
    slice_cells,
    why_withheld,
)
from aliquot.tools.render.text import bar, printable, table

_BAR_WIDTH = 20
_NO_AGENT = (
    "No node has reported GPUs. Is `aliquot agent` running?",
    "With --guard-only it books nothing, and `aliquot top` shows the cards and their pods.",
)


def inspect_text(report: Bookings, details: bool) -> list[str]:
    cards = [(node, gpu) for node in report["nodes"] for gpu in node["gpus"]]
    notes = [printable(f"{n['name']}: {note}") for n in report["nodes"] for note in n["notes"]]
    if not cards:
        return [*(notes or _NO_AGENT), *_waiting(report)]
    rows: list[list[object]] = [["NODE", "GPU", "MODEL", "BOOKED", "", "COMPUTE", "PODS", ""]]
    rows += [_card_row(node, gpu) for node, gpu in cards]
    booked = sum(gpu["bookedMiB"] for _, gpu in cards)
    usable = sum(gpu["usableMiB"] for _, gpu in cards)
    total = f"{booked} of {usable} MiB booked ({100 * booked // (usable or 1)}%)"
    slices = _slices(cards) if details else []
    return [*table(rows), "", total, *notes, *_relabelled(cards), *slices, *_waiting(report)]


def _card_row(node: BookedNode, gpu: BookedCard) -> list[object]:
    withheld = node["withheld"] or why_withheld(gpu)
    unenforced = sum(any(map(is_unenforced, pod["slices"])) for pod in gpu["pods"])
    notes = cordon_notes(node, gpu)
    notes += [f"trust domain {gpu['trustDomain']}"] * bool(gpu["trustDomain"])
    notes += [f"{unenforced} unenforced"] * bool(unenforced)
    notes += [f"not scrubbed: {gpu['scrubProblem']}"] * bool(gpu["scrubProblem"])
    notes += [f"{gpu['unsoldMiB']} MiB unmanaged or over its booking"] * bool(gpu["unsoldMiB"])
    notes += [f"the guard is blind: {gpu['blind']}"] * bool(gpu["blind"])
    notes += [f"withheld: {withheld}"] * bool(withheld)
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


def _relabelled(cards: list[tuple[BookedNode, BookedCard]]) -> list[str]:
    pods = (pod for _, gpu in cards for pod in gpu["pods"] if is_between(pod["trustDomain"]))
    lines = (
        f"{pod_name(pod)}: its namespace changed its trust domain ({pod['trustDomain']}), so its "
        "cards take no new pod until it has ended"
        for pod in pods
    )
    return list(map(printable, dict.fromkeys(lines)))


def _slices(cards: list[tuple[BookedNode, BookedCard]]) -> list[str]:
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


def _waiting(report: Bookings) -> list[str]:
    waiting = (
        f"waiting: {pod_name(p)} wants {' and '.join(p['wants'])}" for p in report["waiting"]
    )
    resizing = (f"resizing: {pod_name(each)}: {each['message']}" for each in report["resizing"])
    return list(map(printable, (*waiting, *resizing)))
