"""A call into NVML may hang for good, so it gets a thread that blocks neither signals nor exit."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from aliquot.gpu.nvml import (
    GIVE_UP_SECONDS,
    HANGS,
    HUNG_SECONDS,
    Driver,
    DriverFaultError,
    read_driver,
)
from aliquot.model.errors import UnavailableError

T = TypeVar("T")


class Watchdog(Generic[T]):
    """Makes one call as often as asked, but never again before the last result has been taken."""

    _result: T

    def __init__(self, call: Callable[[], T], clock: Callable[[], float] = time.monotonic) -> None:
        self._call, self._clock = call, clock
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None
        self._progressed_at = clock()

    def start(self) -> threading.Thread:
        if not self._thread:
            self.note_progress()
            self._error, self._thread = None, threading.Thread(target=self._run, daemon=True)
            self._thread.start()
        return self._thread

    def note_progress(self) -> None:
        """For a call that is meant to go on."""
        self._progressed_at = self._clock()

    @property
    def is_hung(self) -> bool:
        return self._clock() - self._progressed_at > HUNG_SECONDS

    def has_result(self, seconds: float = 0) -> bool:
        thread = self.start()
        thread.join(seconds)
        return not thread.is_alive()

    def result(self, seconds: float = 0) -> T:
        if not self.has_result(seconds):
            raise DriverFaultError(HANGS)
        self._thread = None
        if self._error:
            raise self._error
        return self._result

    def _run(self) -> None:
        try:
            self._result = self._call()
        except Exception as error:
            self._error = error


def ask_driver(call: Callable[[], T]) -> T:
    """For a command, which says on standard error when it has to wait."""
    watchdog = Watchdog(call)
    if not watchdog.has_result(HUNG_SECONDS):
        print(f"aliquot: {HANGS}; waiting up to {GIVE_UP_SECONDS:.0f} s", file=sys.stderr)
    try:
        return watchdog.result(GIVE_UP_SECONDS)
    except DriverFaultError as error:
        raise DriverFaultError(f"{error}; check the driver with nvidia-smi") from error


def require_driver(advice: str) -> Driver:
    """`advice` is for a machine that has none."""
    try:
        return ask_driver(read_driver)
    except DriverFaultError:
        raise
    except UnavailableError as error:
        raise UnavailableError(f"{error}; {advice}") from error
