"""HTML pages that load nothing else. Users' text enters them only through `element`."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from aliquot.tools.render.text import printable


def page(title: str, body: Iterable[str]) -> str:
    head = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        element("title", title),
        f"<style>{Path(__file__).with_name('page.css').read_text()}</style></head><body>",
    )
    return "\n".join((*head, *body, "</body></html>\n"))


def table(rows: Iterable[Sequence[object]]) -> str:
    """The first row is the head."""
    lines = (
        f"<tr>{''.join(element('td' if index else 'th', cell) for cell in row)}</tr>"
        for index, row in enumerate(rows)
    )
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def element(tag: str, text: object, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{escape(printable(str(text)))}</{tag}>"
