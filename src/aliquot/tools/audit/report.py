"""An audit's report, and what changed between two of them."""

import json
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from aliquot.model.errors import BadInputError, FieldError
from aliquot.model.findings import Check, Findings, Status
from aliquot.model.validation import convert
from aliquot.probes.audit.facts import Facts, Stranger
from aliquot.tools.audit.verdicts import judge
from aliquot.tools.audit.verdicts.residue import covered_percent
from aliquot.tools.files.text import display_name, read_json_text

VERSION = 1
_FIX = "name a file from `aliquot audit --json FILE`"


class Gpu(msgspec.Struct, frozen=True):
    index: int
    uuid: str
    model: str
    driver: str
    mode: str


class Change(msgspec.Struct, frozen=True):
    """Of one check. A status is None in the audit that lacks it."""

    id: str
    before: Status | None
    after: Status | None
    removed: tuple[str, ...]  # lines of the detail
    added: tuple[str, ...]


class Comparison(msgspec.Struct, frozen=True):
    time: str
    simulated: bool
    node: str | None
    gpu: Gpu | None
    changes: tuple[Change, ...]


class Audit(Findings, frozen=True, kw_only=True):
    version: int = VERSION
    time: str = ""
    node: str | None = None
    gpu: Gpu | None = None
    covered_percent: float = 0
    compared: Comparison | None = None


def audit_of(facts: Facts, stranger: Stranger | None, node: str | None) -> Audit:
    target = facts.target
    return Audit(
        simulated=facts.simulated,
        checks=judge(facts, stranger),
        time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        node=node,
        gpu=Gpu(target.index, target.uuid, target.model, target.driver, target.mode),
        covered_percent=covered_percent(facts.residue),
    )


def compared_with(old: Audit, new: Audit) -> Audit:
    changes = tuple(_changes(old.checks, new.checks))
    comparison = Comparison(old.time, old.simulated, old.node, old.gpu, changes)
    return msgspec.structs.replace(new, compared=comparison)


def _changes(old: tuple[Check, ...], new: tuple[Check, ...]) -> Iterator[Change]:
    def by_id(checks: tuple[Check, ...]) -> dict[str, tuple[Status | None, list[str]]]:
        return {check.id: (check.status, _lines(check.detail)) for check in checks}

    earlier, later = by_id(old), by_id(new)
    for name in later | earlier:
        (before, was), (after, now) = (each.get(name, (None, [])) for each in (earlier, later))
        removed = tuple(line for line in was if line not in now)
        added = tuple(line for line in now if line not in was)
        if before != after or removed or added:
            yield Change(name, before, after, removed, added)


def _lines(detail: str) -> list[str]:
    """What a word processor does to blanks and apostrophes is no change."""
    return [" ".join(line.replace("\u2019", "'").split()) for line in detail.split("\n")]


def read_audit(name: str) -> Audit:
    return parse_audit(read_json_text(name), display_name(name))


def parse_audit(text: str, name: str) -> Audit:
    document = _first_object(text, name)
    if document.get("version", VERSION) != VERSION:
        raise BadInputError(f"{name}: this is no audit of version {VERSION}; {_FIX}")
    try:
        audit = convert(document, Audit)
    except FieldError as error:
        raise BadInputError(f"{name}: this is no audit ({error}); {_FIX}") from error
    if not any(check.id == "residue" for check in audit.checks):
        raise BadInputError(f"{name}: this is the report of another command; {_FIX}")
    return audit


def _first_object(text: str, name: str) -> dict[str, Any]:
    """A prompt or the audit's progress may stand before it, and anything after it."""
    starts = (line.lstrip().startswith("{") for line in text.split("\n"))
    first = next((number for number, is_start in enumerate(starts) if is_start), None)
    if first is None:
        raise BadInputError(f"{name}: there is no JSON object in it; {_FIX}")
    try:
        return dict(json.JSONDecoder().raw_decode(text.split("\n", first)[-1].lstrip())[0])
    except json.JSONDecodeError as error:
        place = f"{name}:{first + error.lineno}"
        raise BadInputError(f"{place}: the JSON is damaged ({error.msg}); {_FIX}") from error
    except (RecursionError, ValueError) as error:
        raise BadInputError(f"{name}: this is no audit; {_FIX}") from error
