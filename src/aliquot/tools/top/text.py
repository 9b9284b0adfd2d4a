"""`top`: what is in use, against what is booked."""

from itertools import cycle
from string import ascii_uppercase

from aliquot.queries.usage import CardUsage, Container, Ending, NodeUsage, TenantUsage, Usage
from aliquot.tools.render.slices import cordon_notes, gpu_label, why_withheld
from aliquot.tools.render.text import bar, printable, table

_LEGEND = "A capital is used, a small letter is booked and unused, # has no booking, a dot is free."
_OTHERS = "An = is booked by another namespace."
_COLUMNS = ["", "TENANT", "USED", "BOOKED", "PEAK", "COMPUTE", "IDLE", ""]
_ACTIONS = {"ended": "ended", "would-end": "would have been ended"}
_MODES = {
    "unenforced": "unenforced",
    "unbooked": "did not ask for this GPU",
    "unmanaged": "unmanaged",
}


def top_text(report: Usage, width: int) -> list[str]:
    is_of_one = "namespace" in report
    if is_of_one and not any(n["gpus"] or n["endings"] or n["problem"] for n in report["nodes"]):
        return [f"No pod of namespace {report['namespace']} has a GPU."]
    if not report["nodes"]:
        return ["No node has an agent. Is `aliquot agent` running? For this machine, pass --local."]
    lines = [_LEGEND, *[_OTHERS] * is_of_one]
    for node in report["nodes"]:
        lines += ["", printable(f"{node['name']}: {node['problem']}")] * bool(node["problem"])
        for gpu in node["gpus"]:
            lines += ["", *_card(node, gpu, width)]
        lines += ["", *map(_ending, node["endings"])] if node["endings"] else []
    return lines


def _card(node: NodeUsage, gpu: CardUsage, width: int) -> list[str]:
    title = f"{node['name']} GPU {gpu_label(gpu['index'], gpu['mig'])}: {gpu['model']}"
    title += " (simulated)" * node["simulated"]
    title += f", {_mib(gpu['usedMiB'])} used and {gpu['bookedMiB']} booked of {gpu['usableMiB']}"
    state = "withheld"
    if node.get("guardOnly"):  # What is offered is up to another plugin.
        state = "unusable" if gpu["healthy"] else "unhealthy"
    withheld = why_withheld(gpu)
    notes = cordon_notes(node, gpu) + [f"{state}: {withheld}"] * bool(withheld)
    notes += [f"the guard is blind: {gpu['blind']}"] * bool(gpu["blind"] and not withheld)
    parts, rows, letters = [], [], cycle(ascii_uppercase)
    for tenant in gpu["tenants"]:
        letter, used = next(letters) if tenant["bookedMiB"] else "#", tenant["usedMiB"] or 0
        parts += [(letter, used), (letter.lower(), tenant["bookedMiB"] - used)]
        rows.append(_row(letter, tenant))
    if gpu["unattributedMiB"]:
        rows.append(["#", "unattributed", _mib(gpu["unattributedMiB"]), "-", "-", "-", "-", ""])
    unlisted = (gpu["usedMiB"] or 0) - sum(tenant["usedMiB"] or 0 for tenant in gpu["tenants"])
    others = max(0, gpu["bookedMiB"] - sum(tenant["bookedMiB"] for tenant in gpu["tenants"]))
    drawn = bar([*parts, ("=", others), ("#", max(0, unlisted - others))], gpu["usableMiB"], width)
    return [*map(printable, (title, *notes)), drawn, *table([_COLUMNS, *rows] * bool(rows))]


def _row(letter: str, tenant: TenantUsage) -> list[str]:
    used, booked = tenant["usedComputePercent"], tenant["bookedComputePercent"]
    compute = "-" if used is None else f"{used}%"
    notes = [_MODES[tenant["mode"]]] if tenant["mode"] in _MODES else []
    notes += [
        f"{said} {n}x" for action, said in _ACTIONS.items() if (n := tenant["findings"].get(action))
    ]
    if tenant["enoughMiB"]:
        watched = _duration(tenant["watchedSeconds"])
        enough = f"{tenant['enoughMiB']}Mi would do for its peak" if tenant["peakMiB"] else "unused"
        notes.append(f"{enough} in the last {watched}")
    sizes = _mib(tenant["usedMiB"]), _mib(tenant["bookedMiB"] or None), _mib(tenant["peakMiB"])
    return [
        letter,
        _name(tenant),
        *sizes,
        compute + f" of {booked}%" * bool(booked),
        "-" if (idle := tenant.get("idleSeconds")) is None else _duration(idle),
        "; ".join(notes),
    ]


def _ending(ending: Ending) -> str:
    return printable(
        f"{_ACTIONS[ending['action']]}: {_name(ending)}, {_duration(ending['secondsAgo'])} ago, "
        f"at {ending['usedMiB']} of {ending['bookedMiB']} MiB"
    )


def _name(tenant: Container) -> str:
    name = "/".join(filter(None, (tenant["namespace"], tenant["name"])))
    return name + f" ({tenant['container']})" * bool(tenant["container"])


def _mib(mib: int | None) -> str:
    return "-" if mib is None else f"{mib} MiB"


def _duration(seconds: int) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length} {unit}"
    return f"{seconds} s"
