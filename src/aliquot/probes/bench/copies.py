"""Copies of a program that run side by side, and talk in lines of JSON."""

import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from aliquot.model.errors import UnavailableError
from aliquot.probes.bench.modes import Arrangement
from aliquot.probes.children import ending_what_starts
from aliquot.probes.interrupts import uninterrupted

_LONGEST_REASON = 400


class CopyEndedError(UnavailableError):
    pass


class Copy:
    def __init__(self, process: subprocess.Popen[bytes], errors: IO[bytes], timeout: float) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin.fileno(), process.stdout.fileno()
        self._errors = errors
        self._timeout = timeout
        self._unread = b""

    def fileno(self) -> int:
        return self._output

    def send(self, *message: object) -> None:
        with suppress(BrokenPipeError):  # `receive` will say why
            os.write(self._input, json.dumps(message).encode() + b"\n")

    def receive(self, busy_for: float = 0) -> Any:
        deadline = time.monotonic() + busy_for + self._timeout
        while select.select([self], [], [], max(0, deadline - time.monotonic()))[0]:
            if messages := self.read():
                return messages[0]
        raise UnavailableError(f"a copy did not answer in {self._timeout:g} s; see --timeout")

    def ask(self, *message: object) -> Any:
        self.send(*message)
        return self.receive()

    def read(self) -> list[Any]:
        """The messages that have arrived. It blocks unless `select` has named this copy."""
        if not (data := os.read(self._output, 1 << 16)):
            raise CopyEndedError(self._last_words())
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [json.loads(line) for line in lines]

    def _last_words(self) -> str:
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        last = lines[-1].removeprefix("aliquot: ") if lines else "a copy was killed"
        return last[:_LONGEST_REASON]


@contextmanager
def running(
    program: Sequence[str], arrangement: Arrangement, timeout: float
) -> Iterator[list[Copy]]:
    with ExitStack() as files, ending_what_starts():
        copies = []
        try:
            for _ in range(arrangement.tenants):
                errors = files.enter_context(tempfile.TemporaryFile())
                # In a session of its own, Ctrl-C does not reach it: we end the copies in order.
                process = subprocess.Popen(
                    [*arrangement.prefix, *program],
                    env=arrangement.environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,
                )
                for pipe in filter(None, (process.stdin, process.stdout)):
                    files.enter_context(pipe)
                copies.append(Copy(process, errors, timeout))
            yield copies
            arrangement.confirm()
        finally:
            with uninterrupted():
                arrangement.before_signals()
