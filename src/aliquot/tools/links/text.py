"""The report of `links`: heat maps, and then the checks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from aliquot.tools.render import findings
from aliquot.tools.render.text import Report, printable

_SHADES = "░▒▓█"
_BACKGROUNDS = (210, 216, 229, 151)  # of a terminal's 256 colours, from red to green
_STEPS = (0.5, 0.7, 0.9)  # the shares of a map's best cell at which the next shade begins
_NO_WRAPPING = 1_000_000  # columns
_NEARNESS = {"SYS": 0.0, "NODE": 0.5, "PHB": 0.5, "PXB": 0.7, "PIX": 0.7}
_LEGEND = "Shades, against each test's best cell: ░ under 50%  ▒ under 70%  ▓ under 90%  █ the rest"


class _Cell(NamedTuple):
    text: str
    heat: float | None = None  # from 0 to 1


def links_text(report: Report, in_colour: bool = False) -> list[str]:
    lines = [findings.SIMULATED, ""] if report["simulated"] else []
    for machine in report["machines"]:
        maps = list(_maps(machine, in_colour))
        if maps and len(report["machines"]) > 1:
            names = dict.fromkeys(source["name"] for source in machine["sources"])
            lines += [printable(f"== {', '.join(names)}"), ""]
        lines += (line for drawn in maps for line in (*drawn, ""))
    if any(machine.get("matrices") for machine in report["machines"]):
        lines += [_LEGEND, ""]
    return lines + findings.as_text({**report, "simulated": False})  # said above


def _maps(machine: Report, in_colour: bool) -> Iterator[list[str]]:
    if gpus := [gpu for gpu in machine["gpus"] if gpu.get("paths")]:
        columns = list(gpus[0]["paths"])
        rows = [
            (f"GPU{gpu['index']}", [_path(gpu["paths"].get(name, "?")) for name in columns])
            for gpu in gpus
        ]
        yield _drawn("topology (the nearer, the darker)", columns, rows, in_colour)
    with_host: dict[tuple[str, tuple[int, ...]], list[tuple[str, list[_Cell]]]] = {}
    for matrix in machine.get("matrices", ()):
        if not matrix.get("betweenGpus"):
            alike = with_host.setdefault((matrix["unit"], tuple(matrix["gpus"])), [])
            alike += ((printable(matrix["name"]), row) for row in _figures(matrix))
    for (unit, indexes), rows in with_host.items():
        yield _drawn(f"for each GPU ({unit})", _names(indexes), rows, in_colour)
    for matrix in (each for each in machine.get("matrices", ()) if each.get("betweenGpus")):
        names = _names(matrix["gpus"])
        title = matrix["name"] + (f" ({matrix['unit']})" if matrix["unit"] else "")
        yield _drawn(title, names, list(zip(names, _figures(matrix), strict=False)), in_colour)


def _names(indexes: Sequence[int]) -> list[str]:
    return [f"GPU{index}" for index in indexes]


def _path(path: str) -> _Cell:
    return _Cell(path, None if path in ("X", "?") else _NEARNESS.get(path, 1.0))


def _figures(matrix: Report) -> list[list[_Cell]]:
    """A diagonal is a copy inside one card, and would outshine every link."""
    rows = [
        [None if matrix.get("betweenGpus") and x == y else value for x, value in enumerate(row)]
        for y, row in enumerate(matrix["rows"])
    ]
    known = [value for row in rows for value in row if value] or [1]
    is_latency = matrix["unit"] in ("ns", "us")

    def cell(value: float | None) -> _Cell:
        if value is None:
            return _Cell("-")
        if not matrix["unit"]:
            return _Cell("yes" if value else "no", value)
        heat = min(known) / max(value, min(known)) if is_latency else value / max(known)
        return _Cell(f"{value:.2f}", heat)

    return [list(map(cell, row)) for row in rows]


def _drawn(
    title: str, columns: Sequence[str], rows: Sequence[tuple[str, list[_Cell]]], in_colour: bool
) -> list[str]:
    columns = list(map(printable, columns))
    width = max(
        map(len, [*columns, *(cell.text for _, cells in rows for cell in cells)]), default=0
    )

    def shaded(cell: _Cell) -> Text:
        if cell.heat is None:
            return Text(cell.text)
        level = sum(cell.heat >= step for step in _STEPS)
        text = f"{_SHADES[level]} {cell.text:>{width}}"
        return Text.styled(text, f"black on color({_BACKGROUNDS[level]})")

    headers = (Column(Text(name), justify="right", width=width + 2) for name in columns)
    grid = Table("", *headers, box=None, pad_edge=False, header_style="")
    for name, cells in rows:
        grid.add_row(Text(name), *map(shaded, cells))
    console = Console(width=_NO_WRAPPING, color_system="256" if in_colour else None)
    with console.capture() as drawn:
        console.print(grid)
    return [printable(title), *drawn.get().splitlines()]
