"""The tables of numbers that the two bandwidth tools print."""

import re
from collections.abc import Iterable, Sequence

from aliquot.tools.links.readers.paste import Paste
from aliquot.tools.links.survey import Gpu, Matrix, Survey

Rows = tuple[tuple[float | None, ...], ...]

_HEADER = re.compile(r"(?:(?:D\\+D|GPU|CPU) )?(\d{1,4}(?: \d{1,4})*)")
_ROW = re.compile(r"\d{1,4}(?: (?:\d|N/A|-?nan|inf)\S*)+")
_NUMBER = re.compile(r"\d{1,9}(?:\.\d*)?(?:e[+-]?\d{1,2})?")
_BLANKS = ("N/A", "nan", "-nan", "inf")


def cell(text: str) -> float | None:
    if text in _BLANKS:
        return None
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{text[:20]!r} is no figure")
    return float(text)


def read_grid(paste: Paste, title: int) -> tuple[tuple[int, ...], Rows]:
    """The columns and rows of the table under the line at `title`."""
    lines = paste.filled(title + 1)
    place, line = next(lines, (title, ""))
    if not (header := _HEADER.fullmatch(line)):
        raise paste.damaged(title, "no table follows this title")
    columns, rows = tuple(map(int, header[1].split())), []
    for place, line in lines:
        if not _ROW.match(line):
            break
        try:
            rows.append(tuple(map(cell, line.split()[1:])))
        except ValueError as error:
            raise paste.damaged(place, str(error)) from error
        if len(rows[-1]) != len(columns):
            raise paste.unreadable(place, f"a row of {len(columns)} figures")
    if not rows:
        raise paste.damaged(place, "this table has no rows")
    return columns, tuple(rows)


def survey_of(
    listed: Sequence[Gpu],
    matrices: Sequence[Matrix],
    notes: Iterable[str] = (),
    doubts: Iterable[str] = (),
) -> Survey:
    """Without the tool's list of devices, the widest matrix says which there are."""
    widest = max((matrix.gpus for matrix in matrices), key=len, default=())
    gpus = tuple(listed) or tuple(Gpu(index=index) for index in widest)
    mismatches = [_mismatch(matrix, len(gpus)) for matrix in matrices if matrix.role]
    return Survey(
        gpus=gpus,
        matrices=tuple(matrices),
        notes=tuple(notes),
        doubts=(*doubts, *filter(None, mismatches)),
    )


def _mismatch(matrix: Matrix, count: int) -> str:
    shape = len(matrix.rows), len(matrix.gpus)
    if shape == (count if matrix.between_gpus else 1, count):
        return ""
    return (
        f"Mismatch: the output has {count} device{'s' * (count != 1)}, but {matrix.name} is a "
        f"{shape[0]}x{shape[1]} matrix. Only the cells that belong to a device are judged."
    )
