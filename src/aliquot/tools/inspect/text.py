"""`inspect` as text."""

import time
from collections.abc import Sequence

from aliquot.model.calendar import seconds_of
from aliquot.model.duration import rough_duration
from aliquot.model.trust import is_between
from aliquot.queries.bookings import BookedCard, BookedNode, Bookings, Use, WaitingPod
from aliquot.tools.render.slices import (
    SLICE_COLUMNS,
    by_parking_mark,
    cordon_notes,
    gpu_label,
    is_oversold,
    is_unenforced,
    parking_notes,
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


def inspect_text(report: Bookings, details: bool, namespace: str | None = None) -> list[str]:
    cards = [(node, gpu) for node in report["nodes"] for gpu in node["gpus"]]
    notes = [printable(f"{n['name']}: {note}") for n in report["nodes"] for note in n["notes"]]
    if not cards:
        nothing = [f"No pod of namespace {namespace} has a GPU."] if namespace else _NO_AGENT
        return [*(notes or nothing), *_waiting(report)]
    rows: list[list[object]] = [
        ["NODE", "GPU", "MODEL", "BOOKED", "", "USED", "COMPUTE", "PODS", ""]
    ]
    rows += [_card_row(node, gpu) for node, gpu in cards]
    booked = sum(gpu["bookedMiB"] for _, gpu in cards)
    usable = sum(gpu["usableMiB"] for _, gpu in cards)
    total = f"{booked} of {usable} MiB booked ({100 * booked // (usable or 1)}%)"
    used = [gpu["usedMiB"] for _, gpu in cards if gpu["usedMiB"] is not None]
    total += f", and {sum(used)} used{f' by {namespace}' * bool(namespace)}" * bool(used)
    slices = _slices(cards) if details else []
    return [*table(rows), "", total, *notes, *_relabelled(cards), *slices, *_waiting(report)]


def _card_row(node: BookedNode, gpu: BookedCard) -> list[object]:
    withheld = node["withheld"] or why_withheld(gpu)
    unenforced = sum(any(map(is_unenforced, pod["slices"])) for pod in gpu["pods"])
    notes = cordon_notes(node, gpu)
    made = {gpu_label(gpu["index"], s["mig"]): s["mig"] for p in gpu["pods"] for s in p["slices"]}
    profiles = ", ".join(sorted(mig["profile"] for mig in made.values() if mig))
    notes += ["MIG on demand" + f": {profiles}" * bool(profiles)] * gpu["migOnDemand"]
    notes += [f"trust domain {gpu['trustDomain']}"] * bool(gpu["trustDomain"])
    notes += ["oversold"] * is_oversold(gpu)
    notes += [f"{len(pods)} {mark}" for mark, pods in by_parking_mark(gpu["pods"]).items()]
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
        _used(gpu),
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
            *_before_last(slice_cells(piece, gpu_label(gpu["index"], piece["mig"])), _used(piece)),
            ", ".join(piece["layers"]) or "-",
            "; ".join(parking_notes(piece["parking"])),
        ]
        for node, gpu in cards
        for pod in gpu["pods"]
        for piece in pod["slices"]
    ]
    head = ["POD", "NODE", *_before_last(SLICE_COLUMNS, "USED"), "LAYERS", ""]
    return ["", *table([head, *rows])] if rows else []


def _before_last(cells: Sequence[object], added: str) -> list[object]:
    return [*cells[:-1], added, cells[-1]]


def _waiting(report: Bookings) -> list[str]:
    waiting = map(_wait, report["waiting"])
    resizing = (f"resizing: {pod_name(each)}: {each['message']}" for each in report["resizing"])
    return list(map(printable, (*waiting, *resizing)))


def _wait(pod: WaitingPod) -> str:
    text = f"waiting: {pod_name(pod)} wants {' and '.join(pod['wants'])}"
    if pod["since"]:
        text += f", for {rough_duration(max(0, round(time.time() - seconds_of(pod['since']))))}"
    return text + f": {pod['reason']}" * bool(pod["reason"])


def _used(use: Use) -> str:
    if use["usedMiB"] is None:
        return "-"
    compute = use["usedComputePercent"]
    return f"{use['usedMiB']} MiB" + f", {compute}%" * (compute is not None)
