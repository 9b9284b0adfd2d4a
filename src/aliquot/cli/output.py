import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

from aliquot.tools.render.text import printable

Report = dict[str, Any]


def print_report(report: Report, output: str, as_text: Callable[[Report], list[str]]) -> None:
    print_notes(report.get("skipped", ()))
    text = json.dumps(report, indent=2) if output == "json" else "\n".join(as_text(report))
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"aliquot: note: {printable(note)}", file=sys.stderr)
