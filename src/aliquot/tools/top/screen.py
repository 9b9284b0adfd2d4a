"""A terminal's whole screen, for a view that is redrawn."""

import asyncio
import os
import shutil
import sys
import termios
import tty
from contextlib import ExitStack
from typing import Self

_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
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
        self._restoring = ExitStack()
        self._keys: asyncio.Queue[bytes] = asyncio.Queue()
        self._first_line = 0

    def __enter__(self) -> Self:
        if sys.stdin.isatty():
            keyboard, loop = sys.stdin.fileno(), asyncio.get_running_loop()
            settings = termios.tcgetattr(keyboard)
            self._restoring.callback(termios.tcsetattr, keyboard, termios.TCSADRAIN, settings)
            tty.setcbreak(keyboard)
            loop.add_reader(keyboard, lambda: self._keys.put_nowait(os.read(keyboard, 16)))
            self._restoring.callback(loop.remove_reader, keyboard)
        self._restoring.callback(_write, _LEAVE)
        _write(_ENTER)
        return self

    def __exit__(self, *_: object) -> None:
        self._restoring.close()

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
        columns, rows = shutil.get_terminal_size()
        room = max(1, rows - 1)
        first = self._first_line = max(0, min(self._first_line, len(lines) - room))
        keys = "q quits" + f"; the arrows scroll through {len(lines)} lines" * (len(lines) > room)
        shown = (line[: columns - 1] + _CLEAR_LINE for line in (*lines[first : first + room], keys))
        _write(_HOME + "\n".join(shown) + _CLEAR_BELOW)


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.flush()
