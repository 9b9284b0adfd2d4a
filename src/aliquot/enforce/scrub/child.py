"""What the scrub's worker does."""

import ctypes
import time
from pathlib import Path

from aliquot.gpu import cuda
from aliquot.gpu.free_memory import FreeMemory
from aliquot.gpu.nvml import find_library
from aliquot.gpu.observer import Observer, Reading
from aliquot.model.errors import UnavailableError
from aliquot.model.trust import Scrubbed

PROCESS_NAME = "aliquot-scrub"
# The driver frees a process's memory some time after its end.
EMPTYING_SECONDS = 10.0
# An idle card shows some use. This is less than any CUDA context takes.
MOST_IDLE_MIB = 128
# An idle MIG instance shows more: on an A100, 36 MiB for each seventh of the card that it has.
MOST_IDLE_PERCENT_OF_INSTANCE = 1
# More than this, still free after the last allocation, means that something limits this process.
MOST_MISSED_MIB = 128

_POLL_SECONDS = 0.2


def why_not_empty(reading: Reading, is_instance: bool = False) -> str:
    """Where NVML hides the processes, the card's own figure decides."""
    if not (total_mib := reading.used_mib + reading.free_mib):
        return f"it is not known whether the card is empty: {reading.problem}"
    if reading.processes:
        return f"process {min(reading.processes)} is still on the card"
    own_use_mib = total_mib * MOST_IDLE_PERCENT_OF_INSTANCE // 100 if is_instance else 0
    if reading.used_mib > max(MOST_IDLE_MIB, own_use_mib):
        return f"{reading.used_mib} MiB of the card is still in use"
    return ""


def why_not_covered(reading: Reading) -> str:
    """From a reading taken while the scrub holds all that it could get."""
    if not reading.used_mib:
        return f"it is not known how much of the card was covered: {reading.problem}"
    if len(reading.processes) > 1:
        return "another process came onto the card"
    if reading.free_mib > MOST_MISSED_MIB:
        return f"{reading.free_mib} MiB was free, and could not be allocated"
    return ""


def scrub_here(uuid: str, driver_root: str) -> Scrubbed:
    Path("/proc/self/comm").write_text(PROCESS_NAME)
    observer, deadline = Observer(driver_root), time.monotonic() + EMPTYING_SECONDS
    while problem := why_not_empty(observer.read(uuid), uuid.startswith("MIG-")):
        if time.monotonic() > deadline:
            raise UnavailableError(problem)
        time.sleep(_POLL_SECONDS)
    # By its full path, so that the later load by name finds this copy.
    ctypes.CDLL(find_library(driver_root, cuda.LIBRARY))
    with FreeMemory() as memory:
        found = memory.count().nonzero_bytes
        memory.fill(0)
        if left := memory.count().nonzero_bytes:
            raise UnavailableError(f"{left} bytes were not zero after they had been overwritten")
        if problem := why_not_covered(observer.read(uuid)):
            raise UnavailableError(problem)
        return Scrubbed(found_bytes=found, covered_bytes=memory.covered_bytes)
