"""A tool's output, without what a terminal, a log or a mail has added to it."""

import re
from collections.abc import Iterator

from aliquot.model.errors import BadInputError

# On its way through a clipboard, the escape character is often lost or spelled out.
_ESCAPE = r"(?:\x1b|\ufffd|\u241b|\^\[|\\e|\\033|\\x1b|\\u001b|ESC)"
_CONTROLS = re.compile(
    rf"\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\([A-Z]|{_ESCAPE}\[[0-9;?]*[A-Za-z]"
    r"|\[[0-9][0-9;]*m|[\x00-\x08\x0b-\x1f\u200b]"
)
_MARGIN = re.compile(r"^(?:\s|[>#]|\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+))*")
_LONGEST_QUOTE = 60


class Paste:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        # Each keeps its place, for errors, and has single spaces between its words.
        self.lines = [
            " ".join(_MARGIN.sub("", line).split()) for line in _CONTROLS.sub("", text).split("\n")
        ]
        self.text = "\n".join(self.lines)

    def filled(self, start: int = 0, end: int | None = None) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their places."""
        for place in range(start, len(self.lines) if end is None else end):
            if self.lines[place]:
                yield place, self.lines[place]

    def runs(self, banner: str) -> Iterator[tuple[int, int]]:
        """Where each run of a tool starts and ends. The first may have lost its banner."""
        starts = [0, *(place for place, line in self.filled() if banner in line)]
        return zip(starts, [*starts[1:], len(self.lines)], strict=True)

    def place_of(self, offset: int) -> int:
        return self.text.count("\n", 0, offset)

    def damaged(self, place: int, problem: str) -> BadInputError:
        return BadInputError(
            f"{self.name}:{place + 1}: {problem}; save the whole output again, with `> FILE`"
        )

    def unreadable(self, place: int, expected: str) -> BadInputError:
        return self.damaged(place, f"{self.lines[place][:_LONGEST_QUOTE]!r} is not {expected}")
