"""`top`: totals, a line for each card, and a line for each tenant."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, zip_longest
from string import ascii_uppercase
from typing import Any, NamedTuple

from aliquot.model.duration import rough_duration
from aliquot.queries.usage import CardUsage, Container, Ending, NodeUsage, TenantUsage, Usage
from aliquot.queries.waste import Waste, WastedSlice
from aliquot.tools.render.slices import (
    cordon_notes,
    gpu_label,
    is_parked,
    parking_notes,
    why_withheld,
)
from aliquot.tools.render.text import bar, printable, sections, table

# Each puts the largest first, among cards and among tenants.
ORDERS: dict[str, Callable[[Mapping[str, Any]], int]] = {
    "name": lambda each: 0,
    "used": lambda each: each["usedMiB"] or 0,
    "booked": lambda each: each["bookedMiB"],
    "unused": lambda each: each["bookedMiB"] - (each["usedMiB"] or 0),
    "compute": lambda each: each["usedComputePercent"] or 0,
}

_LEGEND = "A: used   a: booked and unused   #: used without a booking   .: free"
_LEGEND_OF_ONE = "A: used   a: booked and unused   =: taken by others   .: free"
_CARD_COLUMNS = ["NODE", "GPU", "MODEL", "", "USED", "BOOKED", "OF MiB", "COMPUTE", ""]
_TENANT_COLUMNS = ["NODE", "GPU", "", "TENANT", "USED", "BOOKED", "PEAK", "COMPUTE", "IDLE", ""]
_NARROWEST_BAR, _WIDEST_BAR, _PIPED_BAR = 10, 60, 40
_ACTIONS = {"ended": "ended", "would-end": "would have been ended"}
_MODES = {
    "unenforced": "unenforced",
    "unbooked": "did not ask for this GPU",
    "unmanaged": "unmanaged",
}


class _Card(NamedTuple):
    node: NodeUsage
    gpu: CardUsage

    @property
    def place(self) -> list[str]:
        return [self.node["name"], gpu_label(self.gpu["index"], self.gpu["mig"])]

    @property
    def lettered(self) -> list[tuple[str, TenantUsage]]:
        letters = cycle(ascii_uppercase)
        return [(next(letters) if t["bookedMiB"] else "#", t) for t in self.gpu["tenants"]]


def top_text(report: Usage, order: str = "name", size: tuple[int, int] | None = None) -> list[str]:
    """`size` is a screen's columns and lines. Cards that would not fit on it go side by side."""
    is_of_one, nodes = "namespace" in report, report["nodes"]
    if is_of_one and not any(n["gpus"] or n["endings"] or n["problem"] for n in nodes):
        return [f"No pod of namespace {report['namespace']} has a GPU."]
    if not nodes:
        return ["No node has an agent. Is `aliquot agent` running? For this machine, pass --local."]
    cards = [_Card(node, gpu) for node in nodes for gpu in node["gpus"]]
    cards.sort(key=lambda card: -ORDERS[order](card.gpu))
    head = [_totals(report, cards), _LEGEND_OF_ONE if is_of_one else _LEGEND]
    lines = _card_lines(cards, is_of_one, size and size[0])
    if size and len(head) + len(lines) > size[1]:
        lines = _side_by_side(cards, is_of_one, size[0], size[1] - len(head)) or lines
    notes = [f"{node['name']}: {node['problem']}" for node in nodes if node["problem"]]
    notes += ("{} GPU {}: {}".format(*c.place, note) for c in cards for note in _notes(c).values())
    return sections(
        [*head, *lines] if cards else [],
        list(map(printable, notes)),
        _tenant_lines(cards, order),
        [_ending(ending) for node in nodes for ending in node["endings"]],
    )


def waste_text(report: Waste) -> list[str]:
    entries = (
        [
            printable(f"{_name(each)}: {each['wastedMiB']} MiB {each['kind']}"),
            printable(f"  {each['advice']}"),
            printable(f"  $ {each['command']}"),
        ]
        for each in report["slices"]
    )
    total = f"{report['wastedMiB']} MiB could be freed."
    total = total if report["slices"] else "No slice is known to be idle or far too large."
    return sections([total + " The GPUs are simulated." * report["simulated"]], *entries)


def _totals(report: Usage, cards: list[_Card]) -> str:
    gpus = [card.gpu for card in cards]
    count = len({(card.node["name"], card.gpu["index"]) for card in cards})
    kind = "simulated " * report["simulated"] + "card" + "s" * (count != 1)
    parts: Sequence[CardUsage | TenantUsage] = gpus
    whose, of = f"{count} {kind}", f" of {sum(gpu['usableMiB'] for gpu in gpus)}"
    if "namespace" in report:
        parts = [tenant for gpu in gpus for tenant in gpu["tenants"]]
        whose, of = report["namespace"] + " (simulated)" * report["simulated"], ""
    used, booked, compute = (sum(map(ORDERS[key], parts)) for key in ("used", "booked", "compute"))
    return f"{whose}: {used} MiB used and {booked} booked{of}; {compute / 100:.1f} GPUs busy"


def _card_lines(cards: list[_Card], is_of_one: bool, columns: int | None) -> list[str]:
    def lines(bar_width: int) -> list[str]:
        rows = (
            [
                *(*card.place, card.gpu["model"], _bar(card, is_of_one, bar_width)),
                "-" if card.gpu["usedMiB"] is None else card.gpu["usedMiB"],
                *(card.gpu["bookedMiB"], card.gpu["usableMiB"], _compute(card.gpu)),
                ", ".join(_notes(card)),
            ]
            for card in cards
        )
        return table([_CARD_COLUMNS, *rows], right=range(4, 7))

    if not columns:
        return lines(_PIPED_BAR)
    spare = columns - max(map(len, lines(_NARROWEST_BAR)))
    return lines(min(_WIDEST_BAR, _NARROWEST_BAR + max(0, spare)))


def _side_by_side(cards: list[_Card], is_of_one: bool, columns: int, lines: int) -> list[str]:
    """Nothing if not even two fit on a line. A ! stands for a note below."""

    def cells(bar_width: int) -> list[str]:
        return [
            printable(":".join(card.place)).ljust(longest)
            + (" !" if _notes(card) else "  ")
            + _bar(card, is_of_one, bar_width)
            for card in cards
        ]

    longest = max(len(printable(":".join(card.place))) for card in cards)
    beside_bar = len(cells(1)[0]) + 1
    across = min(-(-len(cards) // max(1, lines)), (columns + 2) // (beside_bar + _NARROWEST_BAR))
    if across < 2:
        return []
    drawn = cells(min(_WIDEST_BAR, (columns + 2) // across - beside_bar))
    down = -(-len(cards) // across)
    stacks = (drawn[first : first + down] for first in range(0, len(drawn), down))
    return table(zip_longest(*stacks, fillvalue=""))


def _bar(card: _Card, is_of_one: bool, width: int) -> str:
    gpu, parts = card.gpu, []
    for letter, tenant in card.lettered:
        used = tenant["usedMiB"] or 0
        unused = 0 if is_parked(tenant.get("parking")) else tenant["bookedMiB"] - used
        parts += [(letter, used), (letter.lower(), unused)]
    unlisted = (gpu["usedMiB"] or 0) - sum(tenant["usedMiB"] or 0 for tenant in gpu["tenants"])
    others = max(0, gpu["bookedMiB"] - sum(tenant["bookedMiB"] for tenant in gpu["tenants"]))
    if is_of_one:
        rest = "=", max(others + gpu.get("unsoldMiB", 0), unlisted)
    else:
        rest = "#", max(0, unlisted)
    return bar([*parts, rest], gpu["usableMiB"], width)


def _notes(card: _Card) -> dict[str, str]:
    """Each in full, by a word for the card's line."""
    node, gpu = card
    state = "withheld"
    if node.get("guardOnly"):  # What is offered is up to another plugin.
        state = "unusable" if gpu["healthy"] else "unhealthy"
    notes = {"cordoned": "; ".join(cordons)} if (cordons := cordon_notes(node, gpu)) else {}
    if withheld := why_withheld(gpu):
        notes[state] = f"{state}: {withheld}"
    elif gpu["blind"]:
        notes["blind"] = f"the guard is blind: {gpu['blind']}"
    return notes


def _tenant_lines(cards: list[_Card], order: str) -> list[str]:
    tenants = [(card, letter, tenant) for card in cards for letter, tenant in card.lettered]
    tenants.sort(key=lambda each: -ORDERS[order](each[2]))
    rows = [[*card.place, letter, *_cells(tenant)] for card, letter, tenant in tenants]
    rows += (
        [*card.place, "#", "unattributed", _mib(card.gpu["unattributedMiB"]), *"----", ""]
        for card in cards
        if card.gpu["unattributedMiB"]
    )
    return table([_TENANT_COLUMNS, *rows], right=range(4, 7)) if rows else []


def _cells(tenant: TenantUsage) -> list[str]:
    notes = [_MODES[tenant["mode"]]] if tenant["mode"] in _MODES else []
    notes += parking_notes(tenant.get("parking"))
    notes += [f"refused memory {tenant.get('refusals')}x"] * bool(tenant.get("refusals"))
    notes += [
        f"{said} {n}x" for action, said in _ACTIONS.items() if (n := tenant["findings"].get(action))
    ]
    if tenant["enoughMiB"]:
        watched = rough_duration(tenant["watchedSeconds"])
        enough = f"{tenant['enoughMiB']}Mi would do for its peak" if tenant["peakMiB"] else "unused"
        notes.append(f"{enough} in the last {watched}")
    return [
        _name(tenant),
        *map(_mib, (tenant["usedMiB"], tenant["bookedMiB"] or None, tenant["peakMiB"])),
        _compute(tenant),
        "-" if (idle := tenant.get("idleSeconds")) is None else rough_duration(idle),
        "; ".join(notes),
    ]


def _compute(each: CardUsage | TenantUsage) -> str:
    used, booked = each["usedComputePercent"], each["bookedComputePercent"]
    return ("-" if used is None else f"{used}%") + f" of {booked}%" * bool(booked)


def _ending(ending: Ending) -> str:
    return printable(
        f"{_ACTIONS[ending['action']]}: {_name(ending)}, {rough_duration(ending['secondsAgo'])} "
        f"ago, at {ending['usedMiB']} of {ending['bookedMiB']} MiB"
    )


def _name(tenant: Container | WastedSlice) -> str:
    name = "/".join(filter(None, (tenant["namespace"], tenant["name"])))
    return name + f" ({tenant['container']})" * bool(tenant["container"])


def _mib(mib: int | None) -> str:
    return "-" if mib is None else f"{mib} MiB"
