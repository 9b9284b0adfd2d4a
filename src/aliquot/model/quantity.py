"""Kubernetes quantities, read exactly."""

import math
import re
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from aliquot.model.errors import BadInputError

MIB = 1 << 20
MIB_PER_GIB = 1024
SMALLEST_SLICE_MIB = 128
LARGEST_SLICE_MIB = 1 << 24
LARGEST_QUANTITY = 10**30  # Kubernetes stores larger ones, but counts only to about 10**19.

_BINARY = {f"{letter}i": Decimal(1024**power) for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter.strip(): Decimal(1000) ** power for power, letter in enumerate("num kMGTPE", -3)}
_SUFFIXES = _BINARY | _DECIMAL
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++))"
    r"(?:[eE](?P<sign>[+-]?)0*(?P<exponent>[0-9]{1,19})|(?P<suffix>[A-Za-z]*+))"
)
# Its exponents have room for any of the API server's, and cost nothing however large they are.
_ARITHMETIC = Context(prec=100, rounding=ROUND_UP, Emin=-(1 << 40), Emax=1 << 40)
_LONGEST_REMEMBERED = 32
_THOUSANDTH = Decimal("0.001")
_LOOSE_SIZE = re.compile(r"([0-9]{1,40}(?:[.,][0-9]{1,2})?)\s*([MGT])i?B?", re.IGNORECASE)


def parse_quantity(value: object, example: str = "4Gi or 0.5") -> Fraction:
    """Like the API server, rounds up to a thousandth. Unlike it, refuses negative values.

    Any number of digits and any exponent will do. The result is at most LARGEST_QUANTITY.
    """
    text = str(value).strip()
    return (_remembered if len(text) < _LONGEST_REMEMBERED else _parse)(text, example)


def _parse(text: str, example: str) -> Fraction:
    match = _QUANTITY.fullmatch(text)
    if not match or (match["suffix"] or "") not in _SUFFIXES:
        fix = tidy_size(text) or f"one like {example}"
        raise BadInputError(f"{text[:40]!r} is not a Kubernetes quantity; write {fix}")
    if match["exponent"]:
        # The API server keeps 32 bits of it, so 1e4294967296 is 1.
        exponent = (int(match["sign"] + match["exponent"]) + (1 << 31)) % (1 << 32) - (1 << 31)
        scale = Decimal(f"1e{exponent}")
    else:
        scale = _SUFFIXES[match["suffix"]]
    amount = _ARITHMETIC.multiply(Decimal(match["number"]), scale)
    if amount < 0:
        raise BadInputError(f"{text[:40]} is negative; write a positive amount like {example}")
    if amount >= LARGEST_QUANTITY:
        return Fraction(LARGEST_QUANTITY)
    return Fraction(amount.quantize(_THOUSANDTH, context=_ARITHMETIC))


_remembered = lru_cache(1024)(_parse)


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
        raise BadInputError(f"{amount} without a unit is bytes; write {amount}{unit}")
    return checked_slice_mib(mib, str(value)[:40])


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
        raise BadInputError(f"{value!s:.40} is not {what}; write a whole number up to {most}")
    return int(amount)


def parse_units(value: object, unit: str) -> int:
    amount = parse_quantity(value, example="3")
    if amount.denominator != 1 or str(value).endswith("i"):
        raise BadInputError(
            f"{value!s:.40} is not a count of {unit}; write a whole number with no unit"
        )
    return int(amount)
