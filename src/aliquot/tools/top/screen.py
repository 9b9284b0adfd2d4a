"""A terminal's whole screen, for a view that is redrawn."""

import asyncio
import os
import re
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.live import Live
from rich.text import Text

from aliquot.tools.render.output import encodable

_LINES = {b"j": 1, b"\x1b[B": 1, b"\x1bOB": 1, b"k": -1, b"\x1b[A": -1, b"\x1bOA": -1}
_PAGES = {b" ": 1, b"\x1b[6~": 1, b"\x1b[5~": -1}
_KEY = re.compile(rb"\x1b\[[0-9;]*[@-~]|\x1bO.|.", re.DOTALL)
_BEGUN = re.compile(rb"(\x1b(\[[0-9;]{0,16}|O)?)?\Z")


class Keyboard:
    """One read can bring several keys, or part of one."""

    def __init__(self) -> None:
        self._begun = b""

    def keys_in(self, data: bytes) -> list[bytes]:
        data = self._begun + data
        rest = next(_BEGUN.finditer(data))
        self._begun = rest[0]
        return _KEY.findall(data[: rest.start()])


class Screen:
    def __init__(self) -> None:
        self._live = Live(screen=True, auto_refresh=False, redirect_stdout=False)
        self._keyboard = Keyboard()
        self._pressed: asyncio.Queue[list[bytes]] = asyncio.Queue()
        self._first_line = self._most_first = 0

    @property
    def can_redraw(self) -> bool:
        return sys.stdout.isatty() and self._live.console.is_interactive

    @property
    def size(self) -> tuple[int, int]:
        """Columns and lines, less the line that names the keys."""
        return self._live.console.width, max(1, self._live.console.height - 1)

    @contextmanager
    def taken_over(self) -> Iterator[None]:
        with ExitStack() as restoring:
            if sys.stdin.isatty():
                keyboard, loop = sys.stdin.fileno(), asyncio.get_running_loop()
                settings = termios.tcgetattr(keyboard)
                restoring.callback(termios.tcsetattr, keyboard, termios.TCSADRAIN, settings)
                tty.setcbreak(keyboard, termios.TCSANOW)  # What was typed ahead stays.
                loop.add_reader(keyboard, self._read, keyboard)
                restoring.callback(loop.remove_reader, keyboard)
            with self._live:
                yield

    def wake(self) -> None:
        self._pressed.put_nowait([])

    async def next_keys(self) -> list[bytes]:
        """Waits for some, or to be woken. Those that scroll have done so."""
        keys = await self._pressed.get()
        for key in keys:
            step = _LINES.get(key, 0) + _PAGES.get(key, 0) * self.size[1]
            self._first_line = max(0, min(self._first_line + step, self._most_first))
        return keys

    def draw(self, lines: list[str], hint: str) -> None:
        room = self.size[1]
        self._most_first = max(0, len(lines) - room)
        first = self._first_line = min(self._first_line, self._most_first)
        hint += f"; the arrows scroll through {len(lines)} lines" * (len(lines) > room)
        shown = encodable("\n".join([*lines[first : first + room], hint]))
        self._live.update(Text(shown, no_wrap=True, overflow="crop"), refresh=True)

    def _read(self, keyboard: int) -> None:
        data = os.read(keyboard, 4096)
        self._pressed.put_nowait(self._keyboard.keys_in(data) if data else [b"q"])
