"""An audit as text, and as one HTML page."""

from collections.abc import Iterator, Mapping
from typing import Any

from aliquot.tools.render import findings
from aliquot.tools.render.page import element, page, table
from aliquot.tools.render.text import printable

Report = Mapping[str, Any]


def audit_text(report: Report) -> list[str]:
    lines = [printable(_subject(report)), *findings.as_text(report)]
    if compared := report["compared"]:
        lines += ["", printable(_comparison_title(compared))]
        for change in compared["changes"]:
            lines.append(printable(f"{change['id']}: {_transition(change)}"))
            lines += (line for _, text in _differences(change) for line in findings.wrapped(text))
    return lines


def audit_page(report: Report) -> str:
    return page(f"aliquot audit: {_subject(report)}", _body(report))


def _body(report: Report) -> Iterator[str]:
    yield element("h1", "What is isolated on this GPU")
    yield element("p", f"{_subject(report)}. {findings.tally(report['checks'])}.", "soft")
    if report["simulated"]:
        yield element("p", findings.SIMULATED, "warning")
    yield table([("Check", "Status"), *((each["id"], each["status"]) for each in report["checks"])])
    if compared := report["compared"]:
        yield element("h2", _comparison_title(compared))
        for change in compared["changes"]:
            yield element("h3", f"{change['id']}: {_transition(change)}")
            yield from (element("p", text, style) for style, text in _differences(change))
    for check in report["checks"]:
        badge = element("span", check["status"], f"status {check['status']}")
        yield f"<h2>{badge} {element('span', check['id'])}</h2>"
        yield from (element("p", line) for line in check["detail"].split("\n"))
        if check["fix"]:
            steps = "".join(element("p", line) for line in check["fix"].split("\n"))
            yield f"<article>{element('h3', 'Fix')}{steps}</article>"


def _subject(report: Report) -> str:
    gpu = report["gpu"]
    parts = (
        report["node"] and f"node {report['node']}",
        gpu and f"GPU {gpu['index']} ({gpu['model']}), driver {gpu['driver']}",
        report["time"],
    )
    return ", ".join(filter(None, parts))


def _comparison_title(compared: Report) -> str:
    earlier = f"the {'simulated ' * compared['simulated']}audit of {_subject(compared) or 'before'}"
    return f"{'Changes' if compared['changes'] else 'Nothing has changed'} since {earlier}"


def _transition(change: Report) -> str:
    before, after = change["before"] or "absent", change["after"] or "absent"
    return f"still {after}" if before == after else f"{before} -> {after}"


def _differences(change: Report) -> Iterator[tuple[str, str]]:
    yield from (("soft", f"Was: {line}") for line in change["removed"])
    yield from (("", f"Now: {line}") for line in change["added"])
