"""Whole numbers as spreadsheets write them, where 12.000 may be twelve or twelve thousand."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from aliquot.model.errors import BadInputError

_OTHER = {".": ",", ",": "."}
_EITHER = re.compile(r"\+?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_NUMBER = {
    mark: re.compile(
        rf"\+?(?P<whole>[0-9]{{1,20}}|[1-9][0-9]{{0,2}}(?P<gap>[{other} '\u2019\u00a0\u202f])"
        rf"[0-9]{{3}}(?:(?P=gap)[0-9]{{3}}){{0,5}})"
        rf"(?:[{mark}](?P<part>[0-9]{{1,20}}))?(?P<power>[eE][+-]?[0-9]{{1,2}})?"
    )
    for mark, other in _OTHER.items()
}


class Cell(NamedTuple):
    line: int
    column: str
    text: str

    def __str__(self) -> str:
        return f"{self.text[:40]!r} on line {self.line}"


class Notation(NamedTuple):
    mark: str = "."  # before the decimals
    shown_by: Cell | None = None

    def whole_number(self, text: str) -> int | None:
        """A cell that can mean only one thing does so in any notation."""
        marks = (self.mark,) if _EITHER.fullmatch(text) else _OTHER
        values = (_value(text, mark) for mark in marks)
        return next((int(v) for v in values if v is not None and v == int(v)), None)

    def reason(self, text: str) -> str:
        """For a refusal of that cell."""
        if not (self.shown_by and _EITHER.fullmatch(text)):
            return ""
        return f" ({self.shown_by} shows that decimals follow a {self.mark!r} here)"


def notation_of(file: str, cells: Sequence[Cell], likely: Mapping[str, range]) -> Notation:
    """One for the whole file. `likely` has the values that make sense in each column."""
    doubtful = [cell for cell in cells if _EITHER.fullmatch(cell.text)]
    if not doubtful:
        return Notation()
    signs = _by_mark(_proofs(cells)) or _by_mark(_hints(doubtful, cells, likely))
    if len(signs) == 1:
        return Notation(*signs.popitem())
    line, column, text = doubtful[0]
    low, high = sorted(f"{value:f}" for mark in _OTHER if (value := _value(text, mark)))[:2]
    why = (
        f"the file has both {signs['.']} and {signs[',']}" if signs else "no other cell shows which"
    )
    raise BadInputError(
        f"{file}:{line}: {column}: {text!r} may be {low.removesuffix('.000')} or {high}, and "
        f"{why}; save the numbers as plain digits"
    )


def _by_mark(signs: Iterable[tuple[str, Cell]]) -> dict[str, Cell]:
    return dict(reversed(list(signs)))


def _proofs(cells: Iterable[Cell]) -> Iterator[tuple[str, Cell]]:
    """Cells such as 4000.000 and 1.048.576, which are numbers under one decimal mark only."""
    for cell in cells:
        if len(marks := [mark for mark in _OTHER if _value(cell.text, mark) is not None]) == 1:
            yield marks[0], cell


def _hints(
    doubtful: Iterable[Cell], cells: Iterable[Cell], likely: Mapping[str, range]
) -> Iterator[tuple[str, Cell]]:
    # A format with three decimals would have put them on every figure of its column.
    without_decimals = {c.column for c in cells if c.text.isdigit() and c.text.strip("0")}
    for cell in doubtful:
        whole, separator, part = re.split("([.,])", cell.text)
        if int(whole + part) not in likely[cell.column]:
            if part == "000" and cell.column not in without_decimals:
                yield separator, cell
        elif (
            part != "000"
            or cell.column in without_decimals
            or int(whole) not in likely[cell.column]
        ):
            yield _OTHER[separator], cell


@lru_cache(maxsize=4096)
def _value(text: str, mark: str) -> Decimal | None:
    if not (found := _NUMBER[mark].fullmatch(text)):
        return None
    whole = re.sub("[^0-9]", "", found["whole"])
    return Decimal(f"{whole}.{found['part'] or ''}{found['power'] or ''}")
