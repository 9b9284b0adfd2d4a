"""Leaves no process behind."""

import ctypes
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aliquot.host.proc import descendants_of
from aliquot.probes.interrupts import uninterrupted

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.01


@contextmanager
def ending_what_starts() -> Iterator[None]:
    """Orphans become our children, so a daemon, or a process in a new session, is found too."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    spared = set(descendants_of(os.getpid()))
    try:
        yield
    finally:
        with uninterrupted():
            _end(spared, signal.SIGTERM)
            _end(spared, signal.SIGKILL)


def _end(spared: set[int], number: int) -> None:
    deadline, told = time.monotonic() + _GRACE_SECONDS, set()
    while (left := descendants_of(os.getpid(), spared)) and time.monotonic() < deadline:
        for pid in left:
            with suppress(OSError):
                if pid not in told:
                    told.add(pid)
                    os.kill(pid, number)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(_POLL_SECONDS)
