"""Plain text for terminals and pipes."""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any

Report = dict[str, Any]

BAR_WIDTH = 60


def printable(text: str) -> str:
    """A name from a user's file must not move the cursor or start a line of its own."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def table(rows: Iterable[Sequence[object]], right: Container[int] = ()) -> list[str]:
    """With two spaces between columns. All but those in `right` are aligned to the left."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    forms = (f"{{:{'>' if n in right else '<'}{width}}}" for n, width in enumerate(widths))
    line = "  ".join(forms)
    return [line.format(*row).rstrip() for row in cells]


def sections(*parts: list[str]) -> list[str]:
    """Those that have lines, with an empty line between them."""
    return [line for part in parts if part for line in ("", *part)][1:]


def first_few(items: Sequence[str], separator: str = ", ", last: str = " ", most: int = 5) -> str:
    more = f"{last}and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def markdown_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    def line(cells: Iterable[object]) -> str:
        escaped = (re.sub(r"([\\`*_<>|&~\[\]])", r"\\\1", printable(str(cell))) for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return [line(columns), "|" + "---|" * len(columns), *map(line, rows)]


def bar(parts: Iterable[tuple[str, float]], total: float, width: int = BAR_WIDTH) -> str:
    """Each part is a character and an amount. What they leave of the total is dots."""
    drawn, so_far = "", 0.0
    for character, amount in parts:
        so_far += amount
        if amount > 0:
            drawn += character * max(1, round(width * so_far / (total or 1)) - len(drawn))
    return f"[{drawn[:width].ljust(width, '.')}]"
