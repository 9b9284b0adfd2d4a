"""An audit as text, and as one HTML page."""

from aliquot.tools.render import findings
from aliquot.tools.render.page import render
from aliquot.tools.render.text import Report, printable


def audit_text(report: Report) -> list[str]:
    lines = [printable(_subject(report)), *findings.as_text(report)]
    if compared := report["compared"]:
        lines += ["", printable(_comparison_title(compared))]
        for change in compared["changes"]:
            differences = [f"Was: {line}" for line in change["removed"]]
            differences += (f"Now: {line}" for line in change["added"])
            lines.append(printable(_transition(change)))
            lines += (line for text in differences for line in findings.wrapped(text))
    return lines


def audit_page(report: Report) -> str:
    statuses = [("Check", "Status"), *((each["id"], each["status"]) for each in report["checks"])]
    words = {"findings": findings, "comparison_title": _comparison_title, "transition": _transition}
    return render("audit/page.html", subject=_subject(report), statuses=statuses, **words, **report)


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
    return f"{change['id']}: " + (f"still {after}" if before == after else f"{before} -> {after}")
