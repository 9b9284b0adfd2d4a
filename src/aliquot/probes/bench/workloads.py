"""The built-in workloads. Each copy runs them in a worker."""

import random
import time
from pathlib import Path
from typing import NamedTuple

from aliquot.gpu import cuda
from aliquot.gpu.launcher import Launcher
from aliquot.model.errors import UnavailableError
from aliquot.model.quantity import MIB
from aliquot.probes.bench.figures import Sample
from aliquot.probes.bench.settings import BANDWIDTH, COMPUTE

SWEEP_MIB = 256  # more than any card's cache
BATCH_SECONDS = 0.005
KERNELS_IN_A_BATCH = 5
REQUEST_SECONDS = 0.00025
PAUSE_SECONDS = 9 * REQUEST_SECONDS

_BLOCKS_PER_MULTIPROCESSOR = 8
_REQUEST_PART_OF_CARD = 8
_CALIBRATION_ROUNDS = 8
_TIMINGS = 10


class Step(NamedTuple):
    """A fixed piece of work. It is sized once, on the whole card, and then is the same for all."""

    kernel: str
    amount: int
    blocks: int
    launches: int = 1
    pause: float = 0.0


class Workloads:
    def __init__(self) -> None:
        self._gpu = Launcher(Path(__file__).with_name("kernels.ptx").read_bytes())
        self._buffers: dict[str, int] = {}
        self._held_mib = 0

    def calibrate(self, workload: str) -> Step:
        full = self._gpu.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        if workload == BANDWIDTH:
            sweep = Step("sweep", SWEEP_MIB * MIB, full)
            return sweep._replace(launches=max(1, round(BATCH_SECONDS / self._fastest(sweep))))
        if workload == COMPUTE:
            return self._sized(Step("churn", 1000, full, KERNELS_IN_A_BATCH), BATCH_SECONDS)
        small = max(1, self._gpu.multiprocessors // _REQUEST_PART_OF_CARD)
        return self._sized(Step("churn", 1000, small, pause=PAUSE_SECONDS), REQUEST_SECONDS)

    def run(self, step: Step, begin: float, end: float) -> Sample:
        """Steps a second between these two times, and their latencies. Until then it warms up."""
        done, latencies = 0.0, []
        self._time(step)
        while (started := time.monotonic()) < end:
            latency = self._time(step)
            if step.pause:
                # Uneven, or the copies would fall into a rhythm in which they never meet.
                time.sleep(step.pause * random.uniform(0.5, 1.5))
            ended = time.monotonic()
            if (inside := min(ended, end) - max(started, begin)) > 0:
                done += inside / (ended - started)
                latencies.append(latency)
        return Sample(done / (end - begin), latencies)

    def grow(self, target_mib: int) -> int:
        """What it then holds, having taken ever smaller pieces once it was refused."""
        self._time(Step("churn", 1, 1))
        spans = cuda.allocate_up_to((target_mib - self._held_mib) * MIB)
        self._held_mib += sum(span.size for span in spans) // MIB
        return self._held_mib

    def _sized(self, step: Step, seconds: float) -> Step:
        """In rounds, since a launch has a fixed cost, and an idle card's clocks rise slowly."""
        for _ in range(_CALIBRATION_ROUNDS):
            factor = min(seconds / self._fastest(step), 10)
            step = step._replace(amount=max(1, round(step.amount * factor)))
        return step

    def _fastest(self, step: Step) -> float:
        return min(self._time(step) for _ in range(_TIMINGS))

    def _time(self, step: Step) -> float:
        if step.kernel not in self._buffers:
            size = step.amount if step.kernel == "sweep" else MIB
            if not (address := cuda.allocate(size)):
                raise UnavailableError(f"there is no room for its {size // MIB} MiB of GPU memory")
            self._buffers[step.kernel] = address
        arguments = step.amount, self._buffers[step.kernel]
        started = time.monotonic()
        self._gpu.launch(step.kernel, arguments, step.blocks, step.launches)
        return time.monotonic() - started
