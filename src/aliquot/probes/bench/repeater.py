"""One copy of a user's command, run again and again by a worker.

For each step it answers when that began and ended. A step is a whole run, or with a pattern the
time from one matching line of output to the next. The loop is inside the slice, so that making the
slice is no part of any step.
"""

import os
import re
import subprocess
import sys
import time

from aliquot.host.worker_main import answer


def run_once(pattern: str, command: list[str]) -> None:
    began = None if pattern else time.monotonic()
    last_line, steps = "", 0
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
                steps += began is not None
                began = _end_step(began)
    if status := process.returncode:
        ending = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        sys.exit(f"{command[0]} {ending}" + (f": {last_line}" if last_line else ""))
    if not pattern:
        _end_step(began)
    elif not steps:
        sys.exit(f"{command[0]} printed fewer than two lines that match --step")


def _end_step(began: float | None) -> float:
    now = time.monotonic()
    if began is not None:
        answer([began, now])
    return now


def repeat(pattern: str, command: list[str]) -> None:
    try:
        while True:
            run_once(pattern, command)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}; check the command after --")
