"""CSV files as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from aliquot.model.errors import BadInputError
from aliquot.offline.text import display_name, read_text

_DELIMITERS = ",;\t|"
_EXCELS_ENCODING = "cp1252"
# With a capital, which no name in Kubernetes has.
_TOTAL = re.compile(r"(?=[A-Z])(?i:(grand |sub-?)?totals?|sum):?")
_KUBERNETES_NAME = re.compile(r"[a-z0-9.-]+")
_MOST_ROWS_ABOVE_HEADER = 50
_LARGEST = 10**12
# Every column holds whole numbers, so 12,000 and 12.000 are both twelve thousand.
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,. '\u2019\u00a0\u202f])[0-9]{3}(\1[0-9]{3})*")
_ZERO_DECIMALS = re.compile(r"[.,](0{1,2}|0{4,})$")
_DECIMAL = re.compile(r"[0-9]{1,20}([.,][0-9]{1,20})?([eE][+-]?[0-9]{1,2})?")


class Row(NamedTuple):
    file: str
    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def name(self, column: str) -> str:
        if not self.text(column):
            raise self.error(column, "is empty; write a name, or remove the row")
        return self.text(column)

    def number(self, column: str, most: int = _LARGEST) -> int:
        value = _whole_number(self.text(column))
        if value is None or value > most:
            limit = f" up to {most}" if most < _LARGEST else ""
            raise self.error(column, f"is no whole number{limit}; write one, in plain digits")
        return value

    def error(self, column: str, problem: str) -> BadInputError:
        value = self.text(column)[:40]
        return BadInputError(f"{self.file}:{self.line}: {column}: {value!r} {problem}")


class _Sums:
    """Knows a row of totals in any language by its figures. It may also be a row like any other."""

    def __init__(self, name: str, numbers: Sequence[str], texts: Sequence[str]) -> None:
        self.rows = 0
        self._name = name
        self._texts = texts
        self._sums = dict.fromkeys(numbers, 0)
        self._has_labels = False

    def checked(self, row: Row) -> Row:
        numbers = {column: _whole_number(row.text(column)) or 0 for column in self._sums}
        is_label = not _KUBERNETES_NAME.fullmatch(row.text(self._name))
        is_second_alike = self.rows == 1 and self._has_labels
        adds_up = any(numbers.values()) and numbers == self._sums
        if adds_up and is_label and not (is_second_alike or any(map(row.text, self._texts))):
            raise row.error(
                self._name,
                "has the sums of the rows above; if it is their total, name it Total, "
                "and otherwise give it a name such as a-1",
            )
        self.rows += 1
        self._has_labels |= is_label
        self._sums = {column: so_far + numbers[column] for column, so_far in self._sums.items()}
        return row


@lru_cache(maxsize=4096)
def _whole_number(cell: str) -> int | None:
    text = _ZERO_DECIMALS.sub("", cell.removeprefix("+"))
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    value = Decimal(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else None
    return int(value) if value is not None and value == int(value) else None


def read_rows(file: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    """Passes over titles, empty rows, totals, repeated headers and other columns.

    The first of `required` is the row's name, and the others are numbers.
    """
    text, place = read_text(file, _EXCELS_ENCODING), display_name(file)
    delimiter, header_line, header = _header(text, place, required)
    wanted = [column for column in (*required, *optional) if column in header]
    if twice := [column for column in wanted if header.count(column) > 1]:
        raise BadInputError(f"{place}:{header_line}: two columns are {twice[0]}; remove one")
    positions = {column: header.index(column) for column in wanted}
    sums = _Sums(required[0], required[1:], optional)
    for line, cells in _records(text, place, delimiter):
        if line <= header_line or not any(cells):
            continue
        if any(cells[len(header) :]):
            raise BadInputError(
                f"{place}:{line}: more cells than the header has; quote those with {delimiter!r}"
            )
        row = {column: cells[at] for column, at in positions.items() if at < len(cells)}
        if _TOTAL.fullmatch(row.get(required[0], "")):
            continue
        if any(_column(row.get(column, "")) != column for column in required):
            yield sums.checked(Row(place, line, row))
    if not sums.rows:
        raise BadInputError(f"{place}: there is no row below the header; add some")


def _header(text: str, place: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    missing = list(required)
    for delimiter in _DELIMITERS:
        records = _records(text, place, delimiter, strict=False)
        for line, cells in islice(records, _MOST_ROWS_ABOVE_HEADER):
            columns = list(map(_column, cells))
            missing = min(missing, [name for name in required if name not in columns], key=len)
            if not missing:
                return delimiter, line, columns
    raise BadInputError(
        f"{place}: no column {', '.join(missing)}; the header needs {','.join(required)}"
    )


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def _records(
    text: str, place: str, delimiter: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise BadInputError(f"{place}:{reader.line_num}: {error}; check the quotes") from error
