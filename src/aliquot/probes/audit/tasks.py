"""Runs each of the audit's tenants in a process of its own."""

import os
import secrets
import signal
from collections.abc import Callable
from typing import Any

from aliquot.gpu.environment import CARDS_VARIABLE, showing_only
from aliquot.host.worker import Worker
from aliquot.model.errors import UnavailableError

EXITED, KILLED = "exited", "was killed"
# Neither frees anything: that is left to the driver, as after a crash.
_LAST_CALLS = {EXITED: (os._exit, 0), KILLED: (signal.raise_signal, signal.SIGKILL)}
_PATIENCE_SECONDS = 180


def new_marker() -> int:
    """No byte of it is zero, nor of the next few numbers."""
    return int.from_bytes(bytes(1 + secrets.randbelow(240) for _ in range(4)))


def own_card() -> str:
    """The UUID that this task was given."""
    return os.environ[CARDS_VARIABLE]


def run_task(
    uuid: str, task: Callable[..., object], *arguments: object, ending: str = EXITED
) -> Any:
    """Returns once that process has ended."""
    with Worker("a test process", _PATIENCE_SECONDS, showing_only([uuid], os.environ)) as worker:
        result = worker.ask(task, *arguments)
        worker.send(*_LAST_CALLS[ending])
        if not worker.has_ended(_PATIENCE_SECONDS):
            raise UnavailableError(worker.if_hung)
        return result
