"""A check that is made of several observations."""

from typing import NamedTuple

from aliquot.model.findings import Check, Status, worst


class Part(NamedTuple):
    """With no status, it only explains."""

    text: str
    status: Status | None = None
    fix: str = ""


def untested(what: str, why: str, fix: str = "") -> Part:
    return Part(f"{what}: not-tested, because {why.rstrip('.')}.", "not-tested", fix)


def check(name: str, *parts: Part) -> Check:
    status = worst(*(part.status for part in parts if part.status))
    fixes = dict.fromkeys(part.fix for part in parts if part.fix)
    return Check(name, status, "\n".join(part.text for part in parts), "\n".join(fixes))
