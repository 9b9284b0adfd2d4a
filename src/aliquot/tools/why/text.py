"""`why`'s report as a few lines."""

import json

from aliquot.tools.render.text import Report, first_few, printable

_VERBS = {
    "waiting": "waits",
    "starting": "is starting",
    "stuck": "cannot run",
    "running": "is running",
    "finished": "has finished",
    "ended": "has ended",
}


def why_text(report: Report) -> list[str]:
    if not report["pods"]:
        target = f"{report['namespace']}/{report['target']}"
        return [printable(f"{target} has no pods, and none was refused.")]
    alike: dict[str, list[Report]] = {}
    for pod in report["pods"]:
        alike.setdefault(json.dumps(pod | {"name": "", "node": ""}), []).append(pod)
    lines = [line for pods in alike.values() for line in _lines(report, pods)]
    if report["fromEventsOnly"]:
        lines.append("This is from events. With the right to list nodes, it would go node by node.")
    return list(map(printable, lines + ["The GPUs are simulated."] * report["simulated"]))


def _lines(report: Report, pods: list[Report]) -> list[str]:
    pod = pods[0]
    lines = [_headline(report, pods), *(f"  {reason}" for reason in pod["reasons"])]
    for group in pod["nodes"]:
        lines.append(f"  {first_few(group['names'])}: {group['reason']}")
        lines += [f"    held by {first_few(group['blockedBy'])}"] * bool(group["blockedBy"])
    if pod["hopeless"] and not any(pod["hopeless"] in reason for reason in pod["reasons"]):
        lines.append(f"  {pod['hopeless']}")
    if pod["fitsNow"] is not None:
        lines.append(f"  What would fit now: {', or '.join(pod['fitsNow']) or 'nothing smaller'}")
    return lines


def _headline(report: Report, pods: list[Report]) -> str:
    pod = pods[0]
    if pod["state"] == "refused":
        return f"The pods of {report['target']} in {report['namespace']} are refused:"
    if pod["name"] is None:
        return f"{report['target']} in {report['namespace']} {_VERBS[pod['state']]}:"
    text = f"{report['namespace']}/{pod['name']} {_VERBS[pod['state']]}"
    if pod["state"] == "waiting" and pod["wants"]:
        text += f" for {' and '.join(pod['wants'])}"
    text += f" on {pod['node']}" * bool(pod["node"])
    text += f", with {' and '.join(pod['has'])}" * bool(pod["has"])
    text += f" ({len(pods) - 1} more like it)" * (len(pods) > 1)
    return text + (":" if pod["reasons"] or pod["nodes"] else ".")
