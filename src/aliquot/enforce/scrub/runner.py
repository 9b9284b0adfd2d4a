"""Has a worker count and overwrite a card's free memory."""

import os
import tempfile
from pathlib import Path

from aliquot.enforce.scrub.child import scrub_here
from aliquot.gpu.environment import PIPE_VARIABLE, showing_only
from aliquot.gpu.nvml import link_libraries
from aliquot.host.polling import call_once
from aliquot.host.worker import Worker
from aliquot.model.inventory import Gpu
from aliquot.model.trust import Scrubbed

# Generous, because without persistence mode both NVML and CUDA take long to start.
TIME_LIMIT_SECONDS = 120.0


async def scrub(gpu: Gpu, driver_root: Path, seconds: float = TIME_LIMIT_SECONDS) -> Scrubbed:
    """Raises UnavailableError, with the reason, unless the memory has been overwritten."""
    with tempfile.TemporaryDirectory() as libraries:
        link_libraries(str(driver_root), libraries)  # CUDA loads its compiler by name.
        environment = showing_only([gpu.uuid], os.environ) | {
            "CUDA_CACHE_DISABLE": "1",
            "LD_LIBRARY_PATH": libraries,
            PIPE_VARIABLE: os.devnull,  # so that it is no client of somebody's MPS daemon
        }
        if_hung = f"the driver did not answer within {seconds:g} s"
        worker = Worker("its process", seconds, environment, if_hung=if_hung)
        return await call_once(worker, scrub_here, gpu.uuid, str(driver_root))
