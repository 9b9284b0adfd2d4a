"""Where a report goes, and what is said beside it."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from aliquot.model.errors import BadInputError
from aliquot.tools.render.text import printable

R = TypeVar("R", bound=Mapping[str, Any])


def print_report(
    report: R,
    output: str,
    as_text: Callable[[R], list[str]],
    *files: tuple[Path | None, Callable[[R], str]],
) -> None:
    """Each of `files` is a place, if one was named, and how to write the report there."""
    try:
        for path, render in files:
            if path:
                _save(path, render(report))
    finally:  # a full disk must not cost the run
        print_notes(report.get("skipped", ()))
        text = as_json(report) if output == "json" else "\n".join(as_text(report)) + "\n"
        sys.stdout.write(encodable(text))


def as_json(report: Mapping[str, Any]) -> str:
    return json.dumps(report, indent=2) + "\n"


def encodable(text: str) -> str:
    return text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        warn(f"note: {note}")


def warn(text: str) -> None:
    tell(f"aliquot: {text}")


def tell(text: str) -> None:
    with suppress(OSError):  # a terminal that has gone must not stop the clean-up
        print(printable(text), file=sys.stderr, flush=True)


def _save(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInputError(
            f"{path}: {error.strerror}; the report is on standard output"
        ) from error
