"""`demo`'s report as text: each card as a bar, and its tenants under it."""

from itertools import cycle
from string import ascii_uppercase

from aliquot.tools.plan.text import remarks
from aliquot.tools.render.slices import gpu_label, pod_name
from aliquot.tools.render.text import Report, bar, printable, table

_HEADING = "Each tenant is a real process in its slice. The GPUs are simulated."
_LEGEND = "In a bar, a capital is allocated, a small letter is booked and unused, a dot is free."
_COLUMNS = ["", "TENANT", "ASKED FOR", "GOT", "TRIED FOR", "ALLOCATED", ""]


def demo_text(report: Report) -> list[str]:
    lines = [_HEADING, _LEGEND]
    for card in report["cards"]:
        lines += ["", *_card(card)]
    crowd = ["", *_crowd(report["parking"])] if "parking" in report else []
    return lines + remarks(report) + crowd


def _crowd(scene: Report) -> list[str]:
    if scene["problem"]:
        return [f"Parking cannot be shown here: {scene['problem']}."]
    rows = (
        [
            tenant["name"],
            tenant["parking"]["state"],
            f"{tenant['parking']['lastWakeSeconds'] or 0:.1f} s",
            "intact" if tenant["intact"] else "CHANGED",
        ]
        for tenant in scene["tenants"]
    )
    count, slice_mib, usable_mib = len(scene["tenants"]), scene["sliceMiB"], scene["usableMiB"]
    return [
        f"With parking: {count} tenants of {slice_mib} MiB on a card of {usable_mib} MiB "
        f"(simulated), which holds {usable_mib // slice_mib}.",
        "Each wrote its data, was moved to the host while idle, and was woken by its next call.",
        *table([["TENANT", "NOW", "ITS WAKE TOOK", "ITS DATA"], *rows]),
    ]


def _card(card: Report) -> list[str]:
    title = (
        f"{card['node']} GPU {gpu_label(card['gpu'], card['mig'])}: {card['model']} (simulated), "
        f"{card['bookedMiB']} of {card['usableMiB']} MiB booked"
    )
    parts, rows = [], []
    for letter, tenant in zip(cycle(ascii_uppercase), card["tenants"], strict=False):
        if tenant["role"] != "init":
            unused = 0 if tenant["refused"] else tenant["memoryMiB"] - tenant["allocatedMiB"]
            parts += [(letter, tenant["allocatedMiB"]), (letter.lower(), unused)]
        own = "" if tenant["onlyContainer"] else f" ({tenant['container']})"
        amounts = (f"{tenant[key]} MiB" for key in ("memoryMiB", "triedMiB", "allocatedMiB"))
        rows.append([letter, pod_name(tenant) + own, tenant["askedFor"], *amounts, _fate(tenant)])
    return [printable(title), bar(parts, card["usableMiB"]), *table([_COLUMNS, *rows] * bool(rows))]


def _fate(tenant: Report) -> str:
    limited = tenant["enforced"] and not tenant["whole"]
    notes = {
        "stopped at its limit": tenant["refused"] and limited,
        "the card is full": tenant["refused"] and not limited,
        f"unenforced: sees {tenant['seesMiB']} MiB": not tenant["enforced"],
        "ran first, and has ended": tenant["role"] == "init",
    }
    return "; ".join(note for note, applies in notes.items() if applies)
