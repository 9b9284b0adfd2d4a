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
    return lines + remarks(report)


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
