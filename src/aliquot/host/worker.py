"""Calls our own functions in a child process, since a driver can hang its caller or take it down.

A process can also load only one NVML, and cannot fork once it has started CUDA.
"""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from aliquot.host import worker_main
from aliquot.model.errors import UnavailableError

PACKAGE = Path(__file__).parents[1]
DYING_SECONDS = 5.0  # Inside the driver, a process can outlive even its killing.

_LONGEST_REASON = 400


class WorkerEndedError(UnavailableError):
    pass


def own_program(module: str) -> list[str]:
    """As `python -m`, also where aliquot is not installed. PYTHONPATH would reach users' code."""
    script = (
        f"import runpy, sys; sys.path.insert(0, {str(PACKAGE.parent)!r}); "
        f"runpy.run_module({module!r}, run_name='__main__')"
    )
    return [sys.executable, "-P", "-c", script]


class Worker:
    """Arguments and results travel as JSON, by pipe, where no neighbour sees them."""

    def __init__(
        self,
        name: str,
        seconds: float,
        environment: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        if_hung: str = "",
    ) -> None:
        """`name` and `if_hung` are for messages, and `seconds` is the time for one answer."""
        self.seconds = seconds
        self.if_hung = if_hung or f"{name} hung for {seconds:g} s"
        self._name = name
        self._answers: deque[Any] = deque()
        self._unread = b""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # Not the event loop's way to start a process, which would run gRPC's fork handlers.
        self._process = subprocess.Popen(
            [*prefix, *own_program(worker_main.__name__)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,  # Ctrl-C does not reach it: its owner ends it, in order.
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self.has_ended(DYING_SECONDS)

    def fileno(self) -> int:
        return self._output.fileno()

    def send(self, function: Callable[..., object], *arguments: object) -> None:
        """A class is instantiated there, and its methods are then called on that instance."""
        request = json.dumps([function.__module__, function.__qualname__, *arguments])
        with suppress(BrokenPipeError):  # `receive` will say why
            os.write(self._input.fileno(), f"{request}\n".encode())

    def receive(self, busy_for: float = 0) -> Any:
        deadline, readable = time.monotonic() + busy_for + self.seconds, select.poll()
        readable.register(self, select.POLLIN)
        while not self._answers:
            if not readable.poll(1000 * max(0, deadline - time.monotonic())):
                raise UnavailableError(self.if_hung)
            self._read()
        return self._answers.popleft()

    def receive_all(self) -> list[Any]:
        """The next answer, and those that came with it."""
        answers = [self.receive(), *self._answers]
        self._answers.clear()
        return answers

    def ask(self, function: Callable[..., object], *arguments: object) -> Any:
        self.send(function, *arguments)
        return self.receive()

    def has_ended(self, seconds: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def close(self) -> None:
        """Kills it, and does not wait."""
        self._process.kill()
        for file in (self._input, self._output, self._errors):
            file.close()

    def _read(self) -> None:
        if not (data := os.read(self.fileno(), 1 << 16)):
            raise WorkerEndedError(self._why_ended())
        *lines, self._unread = (self._unread + data).split(b"\n")
        marked = (line.partition(worker_main.MARK.encode())[2] for line in lines)
        self._answers += map(json.loads, filter(None, marked))

    def _why_ended(self) -> str:
        if not self.has_ended(self.seconds):
            return self.if_hung
        if (status := self._process.returncode) < 0:
            return f"{self._name} was ended by signal {-status}"
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        said = said.removeprefix("aliquot: ")[:_LONGEST_REASON]
        return said or f"{self._name} ended with status {status}"
