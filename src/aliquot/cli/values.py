"""The types of arguments."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from aliquot.model.errors import BadInputError

T = TypeVar("T")


def explained(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Lets argparse put the flag's name before our own message."""

    def parse_argument(text: str) -> T:
        try:
            return parse(text)
        except BadInputError as error:
            raise ArgumentTypeError(str(error)) from error

    return parse_argument


def number(least: float, most: float, unit: str = "") -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= (value := float(text.removesuffix(unit))) <= most:
                return value
        raise ArgumentTypeError(f"{text!r} is not allowed; write a number from {least} to {most}")

    return parse


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= most:
            return int(text)
        raise ArgumentTypeError(
            f"{text!r} is not allowed; write a whole number from {least} to {most}"
        )

    return parse


def matching(pattern: str, what: str, fix: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ArgumentTypeError(f"{text!r} is no {what}; {fix}")
        return text

    return parse


def compute_share(text: str) -> int:
    digits = text.strip().removesuffix("%")
    if not (digits.isdecimal() and len(digits) <= 3 and 1 <= int(digits) <= 100):
        raise ArgumentTypeError(f"{text[:20]!r} is no share of a GPU's time; write 1 to 100")
    return int(digits)


port = whole_number(1, 65535)
timeout = number(1, 86400, "s")
namespace_name = matching("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "namespace", "use a-z, 0-9 and -")


pod_name = matching("(pods?/)?[a-z0-9][a-z0-9.-]*", "pod's name", "see: kubectl get pods")
