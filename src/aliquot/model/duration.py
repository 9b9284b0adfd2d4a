"""Lengths of time, written as Kubernetes writes them."""

import re

from aliquot.model.errors import BadInputError

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION = re.compile("".join(rf"(?:([0-9]{{1,6}}(?:\.[0-9]{{1,6}})?){u})?" for u in _SECONDS))


def parse_seconds(text: str) -> int:
    match = _DURATION.fullmatch(text.strip())
    parts = zip(match.groups(), _SECONDS.values(), strict=True) if match else ()
    seconds = round(sum(float(amount) * unit for amount, unit in parts if amount))
    if not seconds:
        raise BadInputError(f"{text[:40]!r} is not a length of time; write one like 30m or 1h30m")
    return seconds


def duration_text(seconds: int) -> str:
    text = ""
    for name, unit in _SECONDS.items():
        count, seconds = divmod(seconds, unit)
        text += f"{count}{name}" * bool(count)
    return text or "0s"


def rough_duration(seconds: int) -> str:
    """For a person, in one unit."""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length} {unit}"
    return f"{seconds} s"
