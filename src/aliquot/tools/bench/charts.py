"""Bar charts in plain HTML, so that the page needs no script, and its text reflows."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple


class Bar(NamedTuple):
    mode: str
    tenants: int
    parts: Sequence[float]
    text: str


class Mark(NamedTuple):
    """A line across all the bars."""

    value: float
    meaning: str


def chart(title: str, bars: Sequence[Bar], mark: Mark | None = None) -> str:
    longest = max(*(sum(bar.parts) for bar in bars), mark.value if mark else 0) or 1
    line = f'<b style="left:{100 * mark.value / longest:.2f}%"></b>' if mark else ""
    rows = "".join(_row(bar, longest, line) for bar in bars)
    key = f"<small>Dashed line: {escape(mark.meaning)}</small>" if mark else ""
    caption = f"<figcaption>{escape(title)}</figcaption>"
    return f'<figure>{caption}<div class="bars">{rows}</div>{key}</figure>'


def _row(bar: Bar, longest: float, line: str) -> str:
    label = bar.mode if bar.tenants == 1 else f"{bar.mode}, {bar.tenants}"
    parts = "".join(f'<i style="width:{100 * part / longest:.2f}%"></i>' for part in bar.parts)
    return (
        f"<span>{escape(label)}</span>"
        f'<span class="bar {escape(bar.mode)}">{parts}{line}</span>'
        f"<span>{escape(bar.text)}</span>"
    )
