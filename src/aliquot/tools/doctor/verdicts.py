"""One check out of many observations, such as one for each node."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from aliquot.model.findings import PROMPT, STATUSES, Check, Status, worst
from aliquot.tools.doctor.facts import Facts, NodeFacts
from aliquot.tools.render.text import first_few


class Verdict(NamedTuple):
    status: Status
    seen: str
    fix: str = ""
    about: str = ""


Judge = Callable[[Facts], Iterable[Verdict]]


def command(*words: str) -> str:
    """To be added to a fix."""
    return f"\n{PROMPT}{shlex.join(words)}"


def on_each_node(judge: Callable[[NodeFacts], Iterable[Verdict]]) -> Judge:
    return lambda facts: (
        verdict._replace(about=node.name) for node in facts.nodes for verdict in judge(node)
    )


def as_check(id: str, verdicts: Iterable[Verdict]) -> Check:
    """Nodes with the same verdict share a line, and the gravest line comes first."""
    subjects: dict[Verdict, list[str]] = {}
    for verdict in sorted(verdicts, key=lambda each: STATUSES.index(each.status)):
        subjects.setdefault(verdict._replace(about=""), []).append(verdict.about)
    if not subjects:
        return Check(id, "not-tested", "No node has anything to check yet.")
    lines = (_line(verdict, list(filter(None, about))) for verdict, about in subjects.items())
    fixes = dict.fromkeys(verdict.fix for verdict in subjects if verdict.fix)
    return Check(id, worst(*(each.status for each in subjects)), "\n".join(lines), "\n".join(fixes))


def _line(verdict: Verdict, subjects: Sequence[str]) -> str:
    named = first_few(subjects) if verdict.status == "pass" else ", ".join(subjects)
    seen = " ".join(verdict.seen.split()).rstrip(".")
    return f"{named}: {seen}." if named else f"{seen}."
