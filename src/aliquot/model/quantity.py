"""Kubernetes quantities, read exactly."""

import math
import re
from fractions import Fraction

from aliquot.model.errors import BadInputError

MIB = 1 << 20
MIB_PER_GIB = 1024
SMALLEST_SLICE_MIB = 128
LARGEST_SLICE_MIB = 1 << 24

_BINARY = {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {
    letter.strip(): Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)
}
_SUFFIXES = _BINARY | _DECIMAL
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,3})|([A-Za-z]*))"
)
_LOOSE_SIZE = re.compile(r"([0-9]+(?:[.,][0-9]{1,2})?)\s*([MGT])i?B?", re.IGNORECASE)


def parse_quantity(value: object, example: str = "4Gi or 0.5") -> Fraction:
    """Like the API server, rounds up to a thousandth. Unlike it, refuses negative values."""
    text = str(value).strip()
    match = _QUANTITY.fullmatch(text)
    if not match or (match[3] or "") not in _SUFFIXES:
        fix = tidy_size(text) or f"one like {example}"
        raise BadInputError(f"{text[:40]!r} is not a Kubernetes quantity; write {fix}")
    scale = Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES[match[3]]
    amount = Fraction(match[1]) * scale
    if amount < 0:
        raise BadInputError(f"{text} is negative; write a positive amount like {example}")
    return Fraction(math.ceil(amount * 1000), 1000)


def tidy_size(text: str) -> str | None:
    """The quantity that a size such as `4 GB` was meant to be."""
    loose = _LOOSE_SIZE.fullmatch(text.strip())
    return f"{loose[1].replace(',', '.')}{loose[2].upper()}i" if loose else None


def parse_slice_mib(value: object) -> int:
    """A slice's size from a quantity of bytes."""
    amount = parse_quantity(value, example="4Gi")
    mib = math.ceil(amount / MIB)
    if 0 < amount < MIB and amount.denominator == 1 and str(value).isdigit():
        unit = "Mi" if amount >= SMALLEST_SLICE_MIB else "Gi"
        raise BadInputError(f"{value} without a unit is bytes; write {value}{unit}")
    return checked_slice_mib(mib, str(value))


def checked_slice_mib(mib: int, as_written: str) -> int:
    if mib < SMALLEST_SLICE_MIB:
        raise BadInputError(
            f"{as_written} is under the smallest slice; ask for {SMALLEST_SLICE_MIB} MiB or more"
        )
    if mib > LARGEST_SLICE_MIB:
        raise BadInputError(f"{as_written} is more than any GPU has; check the number and its unit")
    return mib


def parse_count(value: object, what: str, most: int) -> int:
    amount = parse_quantity(value, example="2")
    if amount.denominator != 1 or amount > most:
        raise BadInputError(f"{value} is not {what}; write a whole number up to {most}")
    return int(amount)


def parse_units(value: object, unit: str) -> int:
    amount = parse_quantity(value, example="3")
    if amount.denominator != 1 or str(value).endswith("i"):
        raise BadInputError(f"{value} is not a count of {unit}; write a whole number with no unit")
    return int(amount)
