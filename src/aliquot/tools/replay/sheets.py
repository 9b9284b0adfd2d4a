"""CSV files as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from aliquot.model.errors import BadInputError
from aliquot.tools.files.text import SPREADSHEETS, display_name, read_text
from aliquot.tools.replay.figures import Cell, Notation, notation_of

ANY = range(10**12 + 1)

_DELIMITERS = ",;\t|"
# With a capital, which no name in Kubernetes has.
_TOTAL = re.compile(r"(?=[A-Z])(?i:(grand |sub-?)?totals?|sum):?")
_KUBERNETES_NAME = re.compile(r"[a-z0-9.-]+")
_DIGIT = re.compile("[0-9]")
_MOST_ROWS_ABOVE_HEADER = 50
# A code fence, or the rule below a table's header.
_MARKDOWN = re.compile(r"(?m)^ *+(?:(?:```|~~~)\w*|(?=.*--)[-|: ]+) *$")


class Row(NamedTuple):
    file: str
    line: int
    cells: dict[str, str]
    notation: Notation = Notation()

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def name(self, column: str) -> str:
        if not self.text(column):
            raise self.error(column, "is empty; write a name, or remove the row")
        return self.text(column)

    def number(self, column: str, most: int = ANY[-1]) -> int:
        if column not in self.cells:
            raise BadInputError(f"{self.file}:{self.line}: the row ends before {column}; fill it")
        value = self.notation.whole_number(self.text(column))
        if value is None or value > most:
            limit = f" up to {most}" if most < ANY[-1] else ""
            limit += self.notation.reason(self.text(column))
            raise self.error(column, f"is no whole number{limit}; write one, in plain digits")
        return value

    def error(self, column: str, problem: str) -> BadInputError:
        value = self.text(column)[:40]
        return BadInputError(f"{self.file}:{self.line}: {column}: {value!r} {problem}")


def _refuse_totals(
    rows: Sequence[Row], name: str, numbers: Iterable[str], texts: Sequence[str]
) -> None:
    """Knows a row of totals in any language by its figures. It may also be a row like any other."""
    sums, has_labels = dict.fromkeys(numbers, 0), False
    for index, row in enumerate(rows):
        figures = {key: row.notation.whole_number(row.text(key)) or 0 for key in sums}
        is_label = not _KUBERNETES_NAME.fullmatch(row.text(name))
        is_second_alike = index == 1 and has_labels
        adds_up = any(figures.values()) and figures == sums
        if adds_up and is_label and not (is_second_alike or any(map(row.text, texts))):
            raise row.error(
                name,
                "has the sums of the rows above; if it is their total, name it Total, "
                "and otherwise give it a name such as a-1",
            )
        has_labels |= is_label
        sums = {column: so_far + figures[column] for column, so_far in sums.items()}


def read_rows(
    file: str, name: str, numbers: Mapping[str, range], texts: Sequence[str]
) -> list[Row]:
    """Passes over titles, empty rows, totals, repeated headers and other columns.

    `numbers` has the values that make sense in each such column. Those of `texts` are optional.
    """
    rows, place = list(_rows(file, (name, *numbers), texts)), display_name(file)
    if not rows:
        raise BadInputError(f"{place}: there is no row below the header; add some")
    figures = ((row.line, column, row.text(column)) for row in rows for column in numbers)
    distinct = {(column, text): Cell(line, column, text) for line, column, text in figures}
    notation = notation_of(place, sorted(distinct.values()), numbers)
    rows = [row._replace(notation=notation) for row in rows]
    _refuse_totals(rows, name, numbers, texts)
    return rows


def _rows(file: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    text, place = _MARKDOWN.sub("", read_text(file, SPREADSHEETS)), display_name(file)
    delimiter = _delimiter(text, required)
    header_line, header = _header(_records(text, place, delimiter, strict=False), place, required)
    wanted = [column for column in (*required, *optional) if column in header]
    if twice := [column for column in wanted if header.count(column) > 1]:
        raise BadInputError(f"{place}:{header_line}: two columns are {twice[0]}; remove one")
    positions = {column: header.index(column) for column in wanted}
    for line, cells in _records(text, place, delimiter):
        if line <= header_line or not any(cells):
            continue
        row = {column: cells[at] for column, at in positions.items() if at < len(cells)}
        is_header = all(_column(row.get(column, "")) == column for column in required)
        if is_header or _TOTAL.fullmatch(row.get(required[0], "")):
            continue
        is_a_row = len(required) == 2 and _DIGIT.search(row.get(required[0], ""))
        if not (is_a_row or any(_DIGIT.search(row.get(column, "")) for column in required[1:])):
            quote = delimiter.join(cells).strip(delimiter)[:40]
            raise BadInputError(
                f"{place}:{line}: {quote!r} has no figures; remove it if it is a note or a comment"
            )
        if any(cells[len(header) :]):
            raise BadInputError(
                f"{place}:{line}: more cells than the header has; quote those with {delimiter!r}"
            )
        yield Row(place, line, row)


def _delimiter(text: str, required: Sequence[str]) -> str:
    """Titles, decimal commas and other columns would mislead, so it sees one name of ours alone."""
    top = "".join(islice(io.StringIO(text[: 1 << 20]), 2 * _MOST_ROWS_ABOVE_HEADER))
    edge = r"(?:[,;|]|[^\S\n]){0,99}+"
    names = (name.replace("_", r"[\s_-]+") for name in sorted(required, key=len))
    found = (re.findall(rf"(?i){edge}\b{name}\b{edge}", top.replace('"', "")) for name in names)
    *_, sample = "", *chain(*found)  # the most telling name, and below any title that has it too
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    with suppress(csv.Error):
        return sniffer.sniff(sample, _DELIMITERS).delimiter
    return ","


def _header(
    records: Iterator[tuple[int, list[str]]], place: str, required: Sequence[str]
) -> tuple[int, list[str]]:
    missing = list(required)
    for line, cells in islice(records, _MOST_ROWS_ABOVE_HEADER):
        columns = list(map(_column, cells))
        missing = min(missing, [name for name in required if name not in columns], key=len)
        if not missing:
            return line, columns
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
