"""The driver's calls that move another process's GPU memory to the host, and back.

Any of them can hang. Each returns the name of its error, or an empty string.
"""

import ctypes
from enum import IntEnum

from aliquot.gpu import cuda
from aliquot.gpu.nvml import find_library
from aliquot.gpu.observer import Observer, Reading

TIMED_OUT = "CUDA_ERROR_NOT_READY"

_Arguments = ctypes.c_uint32 * 16  # Only Lock's have a field that we set, which is the first.


class ProcessState(IntEnum):
    RUNNING = 0
    LOCKED = 1
    CHECKPOINTED = 2
    FAILED = 3


class Checkpoints:
    """To attach to the driver takes seconds, so one of these is kept."""

    def __init__(self, driver_root: str | None = None) -> None:
        if driver_root:  # By its full path, so that the later load by name finds this copy.
            ctypes.CDLL(find_library(driver_root, cuda.LIBRARY))
        cuda.call("cuDriverGetVersion", ctypes.byref(ctypes.c_int()))
        self._observer = Observer(driver_root)

    def read(self, uuid: str) -> Reading:
        return self._observer.read(uuid)

    def state(self, pid: int) -> ProcessState | None:
        """None if the driver does not say, or names a state that it is only passing through."""
        state = ctypes.c_int()
        if cuda.attempt("cuCheckpointProcessGetState", pid, ctypes.byref(state)):
            return None
        return ProcessState(state.value) if state.value <= ProcessState.FAILED else None

    def lock(self, pid: int, seconds: float) -> str:
        return cuda.attempt("cuCheckpointProcessLock", pid, _Arguments(round(1000 * seconds)))

    def checkpoint(self, pid: int) -> str:
        return cuda.attempt("cuCheckpointProcessCheckpoint", pid, _Arguments())

    def restore(self, pid: int) -> str:
        return cuda.attempt("cuCheckpointProcessRestore", pid, _Arguments())

    def unlock(self, pid: int) -> str:
        return cuda.attempt("cuCheckpointProcessUnlock", pid, _Arguments())
