"""A terminal's whole screen, for a view that is redrawn."""

import asyncio
import os
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.live import Live
from rich.text import Text

from aliquot.tools.render.output import encodable

_SCROLLING = {
    b"j": 1,
    b"\x1b[B": 1,
    b"k": -1,
    b"\x1b[A": -1,
    b" ": 20,
    b"\x1b[6~": 20,
    b"\x1b[5~": -20,
}


class Screen:
    def __init__(self) -> None:
        self._live = Live(screen=True, auto_refresh=False, redirect_stdout=False)
        self._keys: asyncio.Queue[bytes] = asyncio.Queue()
        self._first_line = 0

    @property
    def can_redraw(self) -> bool:
        return sys.stdout.isatty() and self._live.console.is_interactive

    @property
    def width(self) -> int:
        return self._live.console.width

    @contextmanager
    def taken_over(self) -> Iterator[None]:
        with ExitStack() as restoring:
            if sys.stdin.isatty():
                keyboard, loop = sys.stdin.fileno(), asyncio.get_running_loop()
                settings = termios.tcgetattr(keyboard)
                restoring.callback(termios.tcsetattr, keyboard, termios.TCSADRAIN, settings)
                tty.setcbreak(keyboard)
                loop.add_reader(keyboard, lambda: self._keys.put_nowait(os.read(keyboard, 16)))
                restoring.callback(loop.remove_reader, keyboard)
            with self._live:
                yield

    async def show(self, lines: list[str], seconds: float) -> bool:
        """False once the person has pressed q."""
        try:
            async with asyncio.timeout(seconds):
                while True:
                    self._draw(lines)
                    key = await self._keys.get()
                    if key in (b"q", b""):
                        return False
                    self._first_line += _SCROLLING.get(key, 0)
        except TimeoutError:
            return True

    def _draw(self, lines: list[str]) -> None:
        room = max(1, self._live.console.height - 1)
        first = self._first_line = max(0, min(self._first_line, len(lines) - room))
        keys = "q quits" + f"; the arrows scroll through {len(lines)} lines" * (len(lines) > room)
        shown = encodable("\n".join([*lines[first : first + room], keys]))
        self._live.update(Text(shown, no_wrap=True, overflow="crop"), refresh=True)
