"""Looks at other processes, and signals them."""

import os
import select
import signal
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple

from aliquot.enforce.limiter.libraries import LIMITER
from aliquot.host import proc

_DRIVER_FILES = (b"/dev/nvidia", b"/libcuda.so")
BYPASS_MARK = b"/memfd:aliquot-bypassed"  # `native/limiter/hooks/bypass.c` maps it


class Process(NamedTuple):
    owner: Hashable
    has_limiter: bool = False
    # An older driver gives the host's PIDs, which in a container name other processes.
    has_driver: bool = True
    # It has the limiter, and has loaded code that binds straight to the driver.
    is_bypassed: bool = False


class Processes:
    def __init__(self, owner_of: Callable[[int], Hashable]) -> None:
        """`owner_of` raises OSError for a process that has ended."""
        self._owner_of = owner_of

    def describe(self, pid: int, known: Process | None = None) -> Process | None:
        """Of a `known` one, only what it has mapped is read again."""
        try:
            owner = known.owner if known else self._owner_of(pid)
            with suppress(PermissionError):
                maps = proc.read(pid, "maps")
                has_driver = any(name in maps for name in _DRIVER_FILES)
                return Process(owner, LIMITER.encode() in maps, has_driver, BYPASS_MARK in maps)
        except OSError:
            return None
        return Process(owner)

    def inode(self, pid: int) -> int | None:
        """Differs for a later process with this PID, and is far cheaper than `describe`."""
        try:
            return os.stat(f"/proc/{pid}").st_ino
        except OSError:
            return None

    def pin(self, pid: int) -> int | None:
        """A handle that can only ever mean this process. Raises OSError if the kernel has none."""
        try:
            return os.pidfd_open(pid)
        except ProcessLookupError:
            return None

    def is_alive(self, handle: int) -> bool:
        poll = select.poll()
        poll.register(handle, select.POLLIN)
        return not poll.poll(0)

    def kill(self, handle: int) -> None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)

    def unpin(self, handle: int) -> None:
        os.close(handle)
