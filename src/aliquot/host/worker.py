"""Calls our own functions in a child process, since a driver can hang its caller or take it down.

A process can also load only one NVML, and cannot fork once it has started CUDA.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from aliquot.model.errors import UnavailableError

PACKAGE = Path(__file__).parents[1]
DYING_SECONDS = 5.0  # Inside the driver, a process can outlive even its killing.

_LONGEST_REASON = 400

T = TypeVar("T")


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
    """Arguments and results travel by a socket, where no neighbour sees them."""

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
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        # Not the event loop's way to start a process, which would run gRPC's fork handlers.
        with theirs:
            self._process = subprocess.Popen(
                [*prefix, *own_program("aliquot.host.worker_main")],
                env=environment,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                start_new_session=True,  # Ctrl-C does not reach it: its owner ends it, in order.
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self.has_ended(DYING_SECONDS)

    @property
    def pid(self) -> int:
        return self._process.pid

    def fileno(self) -> int:
        return self._connection.fileno()

    def send(self, function: Callable[..., object], *arguments: object) -> None:
        """A class is instantiated there, and its methods are then called on that instance.
        A generator answers once for each value."""
        with suppress(ConnectionError):  # `receive` will say why
            self._connection.send((function, arguments))

    def receive(self, busy_for: float = 0) -> Any:
        if not self._connection.poll(busy_for + self.seconds):
            raise UnavailableError(self.if_hung)
        try:
            return self._connection.recv()
        except (EOFError, OSError) as error:
            raise WorkerEndedError(self._why_ended()) from error

    def ask(self, function: Callable[..., T], *arguments: object) -> T:
        self.send(function, *arguments)
        return cast(T, self.receive())

    def has_ended(self, seconds: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def close(self) -> None:
        """Kills it, and does not wait."""
        self._process.kill()
        self._connection.close()
        self._errors.close()

    def _why_ended(self) -> str:
        if not self.has_ended(self.seconds):
            return self.if_hung
        if (status := self._process.returncode) < 0:
            return f"{self._name} was ended by signal {-status}"
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        said = said.removeprefix("aliquot: ")[:_LONGEST_REASON]
        return said or f"{self._name} ended with status {status}"
