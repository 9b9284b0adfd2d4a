"""One copy of a user's command, which a worker runs again and again.

A step is a whole run, or with a pattern the time from one matching line of output to the next.
The loop is inside the slice, so that making the slice is no part of any step.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import pairwise


def repeat(pattern: str, command: list[str]) -> Iterator[tuple[float, float]]:
    """When each step began and ended."""
    while True:
        step = None
        try:
            for step in pairwise(_bounds_of_steps(pattern, command)):
                yield step
        except OSError as error:
            sys.exit(f"cannot run {command[0]}: {error.strerror}; check the command after --")
        if not step:
            sys.exit(f"{command[0]} printed fewer than two lines that match --step")


def _bounds_of_steps(pattern: str, command: list[str]) -> Iterator[float]:
    began, last_line = time.monotonic(), ""
    with subprocess.Popen(
        command,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            last_line = line.strip() or last_line
            if pattern and re.search(pattern, line):
                yield time.monotonic()
    if status := process.returncode:
        ending = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        sys.exit(f"{command[0]} {ending}" + (f": {last_line}" if last_line else ""))
    if not pattern:
        yield from (began, time.monotonic())
