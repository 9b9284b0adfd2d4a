"""`aliquot operator`'s reports, as text."""

from collections.abc import Mapping

from aliquot.model.cordon import cordon_text
from aliquot.tools.render.text import Report, printable, sections, table

_SHOWN_LABELS = ("gpu.product", "gpu.count", "gpu.memory", "gpu.family", "mig.strategy")
_ENDINGS = {
    "done": "Done.",
    "planned": "A dry run: nothing was changed.",
    "rolled-back": "Rolled back:",
    "unfinished": "Unfinished:",
}


def status_text(report: Report) -> list[str]:
    policy, nodes = report["clusterPolicy"], report["nodes"]
    head = f"ClusterPolicy {policy['name']} in {policy['namespace']}: {policy['state']}"
    head += f" ({policy['message']})" * bool(policy["message"])
    operands = [
        (
            each["name"],
            f"{each['pods']}/{each['desired']}",
            "ready" if each["ready"] else "NOT READY",
        )
        for each in report["operands"]
    ]
    pools = [(p["name"], p["version"], p["state"] or "-", len(p["nodes"])) for p in report["pools"]]
    columns = ("NODE", "PLUGIN", "POOL", "DRIVER", "UPGRADE", "SHARING", "EXPECTED", "ADVERTISED")
    return sections(
        [printable(head) + ", with simulated GPUs" * report["simulated"]],
        table([("OPERAND", "PODS", "STATE"), *operands]),
        table([("POOL", "VERSION", "STATE", "NODES"), *pools]) if pools else [],
        table([columns, *map(_node_row, nodes)]),
        table([("NODE", "FEATURES"), *((node["name"], _features(node)) for node in nodes)]),
        [printable(f"{node['name']}: {each}") for node in nodes for each in _remarks(node)],
    )


def difference_text(differences: list[Report]) -> list[str]:
    """Of one object."""
    lines = [differences[0]["object"]]
    for difference in differences:
        for sign, value in (("-", difference["old"]), ("+", difference["new"])):
            if difference["field"] is None:
                lines += ["- the whole object"] * (sign == "-")
            elif value is not None and "\n" in value:
                lines.append(f"{sign} {difference['field']}: |")
                lines += (f"{sign}   {line}" for line in value.splitlines())
            elif value is not None:
                lines.append(f"{sign} {difference['field']}: {value}")
    return list(map(printable, lines))


def outcome_text(report: Report) -> list[str]:
    checks = [f"{c['id']}: {c['status']}: {c['detail']}" for c in report.get("checks", ())]
    ending = f"{_ENDINGS[report['outcome']]} {report['reason']}".rstrip()
    if not report["changes"] and not report["reason"]:
        ending = "There is nothing to change."
    if report.get("simulated"):
        checks.append("The GPUs are simulated.")
    return list(map(printable, [*checks, ending]))


def _node_row(node: Report) -> list[str]:
    sharing = node["sharing"] + f" x{node['replicas']}" * (node["replicas"] > 1)
    told = (node[key] or "-" for key in ("name", "plugin", "pool", "driverVersion", "upgradeState"))
    return [*told, sharing, _counts(node["expected"]) or "-", _counts(node["advertised"]) or "0"]


def _remarks(node: Report) -> list[str]:
    return [*filter(None, [cordon_text(node["cordonedGpus"], node["cordoned"])]), *node["problems"]]


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n} {name.removeprefix('nvidia.com/')}" for name, n in counts.items())


def _features(node: Report) -> str:
    values = {key: node["labels"].get(f"nvidia.com/{key}") for key in _SHOWN_LABELS}
    return " ".join(f"{key}={value}" for key, value in values.items() if value) or "-"
