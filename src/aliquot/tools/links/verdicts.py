"""From what was found about single GPUs and pairs, to one check."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from aliquot.model.findings import STATUSES, Check, Part, Status, check
from aliquot.tools.render.text import first_few

_MOST_NAMED = 8


class Verdict(NamedTuple):
    status: Status
    subject: str  # empty for the whole machine
    text: str
    fix: str = ""


def grouped(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """What is said alike of several subjects is said once. The gravest comes first."""
    subjects: dict[Verdict, list[str]] = {}
    for verdict in verdicts:
        subjects.setdefault(verdict._replace(subject=""), []).append(verdict.subject)
    merged = (verdict._replace(subject=named(names)) for verdict, names in subjects.items())
    return sorted(merged, key=lambda verdict: STATUSES.index(verdict.status))


def named(subjects: Sequence[str]) -> str:
    return first_few(list(dict.fromkeys(subjects)), most=_MOST_NAMED)


def check_of(name: str, verdicts: Sequence[Verdict]) -> Check:
    parts = (
        Part(f"{subject}: {text}" if subject else text, status, fix)
        for status, subject, text, fix in verdicts
    )
    return check(name, *parts)


def span(figures: Iterable[float]) -> str:
    low, *_, high = sorted(2 * list(figures))
    return " to ".join(dict.fromkeys((f"{low:.2f}", f"{high:.2f}")))
