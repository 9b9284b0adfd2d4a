"""Has a child process count and overwrite a card's free memory. CUDA may hang, or take it down."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from aliquot.gpu.mps import PIPE_VARIABLE
from aliquot.gpu.nvml import link_libraries
from aliquot.model.codec import decode
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.inventory import Gpu
from aliquot.model.trust import Scrubbed

PROCESS_NAME = "aliquot-scrub"
# Generous, because without persistence mode both NVML and CUDA take long to start.
TIME_LIMIT_SECONDS = 120.0

_PROGRAM = (sys.executable, "-P", "-m", "aliquot.enforce.scrub.child")
_DYING_SECONDS = 5.0
_POLL_SECONDS = 0.1


async def scrub(gpu: Gpu, driver_root: Path, seconds: float = TIME_LIMIT_SECONDS) -> Scrubbed:
    """Raises UnavailableError, with the reason, unless the memory has been overwritten."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        child = _start(gpu, driver_root, folder)
        try:
            if not await _ends_within(child, seconds):
                raise UnavailableError(f"the driver did not answer within {seconds:g} s")
        finally:
            assert child.stdin
            child.stdin.close()
            child.kill()
            await _ends_within(child, _DYING_SECONDS)  # Inside the driver, it outlives even that.
        return _result(child.returncode, folder)


def _start(gpu: Gpu, driver_root: Path, folder: Path) -> subprocess.Popen[bytes]:
    """It ends when its input closes. The event loop's own way to start a process would run gRPC's
    fork handlers."""
    link_libraries(str(driver_root), str(folder))  # CUDA loads its compiler by name.
    own = {
        "CUDA_VISIBLE_DEVICES": gpu.uuid,
        "CUDA_CACHE_DISABLE": "1",
        "LD_LIBRARY_PATH": str(folder),
        PIPE_VARIABLE: os.devnull,  # so that it is no client of somebody's MPS daemon
    }
    with open(folder / "output", "wb") as output, open(folder / "errors", "wb") as errors:
        return subprocess.Popen(
            [*_PROGRAM, gpu.uuid, driver_root],
            env=dict(os.environ) | own,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors,
        )


async def _ends_within(child: subprocess.Popen[bytes], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while child.poll() is None and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return child.returncode is not None


def _result(status: int, folder: Path) -> Scrubbed:
    if status == 0:
        with suppress(FormatError):
            return decode((folder / "output").read_text(errors="replace"), Scrubbed)
    if status < 0:
        raise UnavailableError(f"its process was ended by signal {-status}")
    said = (folder / "errors").read_text(errors="replace").strip().rpartition("\n")[2]
    raise UnavailableError(said or f"its process ended with status {status}, and no result")
