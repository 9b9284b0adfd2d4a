"""The report that `audit`, `links` and `doctor` share."""

from typing import Any, Literal, NamedTuple

import msgspec

Status = Literal["pass", "warn", "fail", "not-tested"]
STATUSES: tuple[Status, ...] = ("fail", "warn", "not-tested", "pass")  # the gravest first
PROMPT = "$ "  # begins a line of a fix that is a command to run


class Check(msgspec.Struct, frozen=True, rename="camel"):
    id: str
    status: Status
    detail: str  # what was done and seen; each line is a paragraph
    fix: str = ""


class Findings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """A command with more to report adds its fields in a subclass."""

    simulated: bool
    checks: tuple[Check, ...]

    @property
    def exit_status(self) -> int:
        return int(any(check.status == "fail" for check in self.checks))

    def as_report(self) -> dict[str, Any]:
        report: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return report


def worst(*statuses: Status) -> Status:
    """A whole has passed only if each of its parts was tested."""
    return min(statuses, key=STATUSES.index, default="not-tested")


class Part(NamedTuple):
    """One observation of a check. With no status, it only explains."""

    text: str
    status: Status | None = None
    fix: str = ""


def untested(what: str, why: str, fix: str = "") -> Part:
    return Part(f"{what}: not-tested, because {why.rstrip('.')}.", "not-tested", fix)


def check(name: str, *parts: Part) -> Check:
    status = worst(*(part.status for part in parts if part.status))
    fixes = dict.fromkeys(part.fix for part in parts if part.fix)
    return Check(name, status, "\n".join(part.text for part in parts), "\n".join(fixes))
