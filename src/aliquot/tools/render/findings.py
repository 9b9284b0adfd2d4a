"""A report of checks as text: each one's status, what was seen, and the fix."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from aliquot.model.findings import PROMPT
from aliquot.tools.render.text import printable

WIDTH = 100
SIMULATED = "Simulated GPUs: this report says nothing about real hardware."
_INDENT = " " * len("not-tested  ")
_TALLY = {"pass": "passed", "warn": "warned", "fail": "failed", "not-tested": "not tested"}


def as_text(report: Mapping[str, Any]) -> list[str]:
    lines = [SIMULATED, ""] if report["simulated"] else []
    lines += (line for check in report["checks"] for line in check_lines(check))
    return [*lines, "", tally(report["checks"])]


def check_lines(check: Mapping[str, Any]) -> list[str]:
    status = "FAIL" if check["status"] == "fail" else check["status"]
    paragraphs = check["detail"].split("\n")
    if check["fix"]:
        paragraphs += f"Fix: {check['fix']}".split("\n")
    heading = status.ljust(len(_INDENT)) + printable(check["id"])
    return [heading, *(line for paragraph in paragraphs for line in wrapped(paragraph))]


def tally(checks: Iterable[Mapping[str, Any]]) -> str:
    counts = Counter(check["status"] for check in checks)
    parts = [f"{counts[status]} {word}" for status, word in _TALLY.items() if counts[status]]
    return ", ".join(parts) or "nothing was checked"


def wrapped(paragraph: str) -> list[str]:
    """Paths and flags stay in one piece, so that they can be copied, and so do commands."""
    if paragraph.startswith(PROMPT):
        return [_INDENT + printable(paragraph)]
    return textwrap.wrap(
        printable(paragraph),
        WIDTH,
        initial_indent=_INDENT,
        subsequent_indent=_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
