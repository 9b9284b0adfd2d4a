"""The smoke pod's program. Its argument is the slice in MiB, or 0 if it has no limit to meet."""

import random
import sys
from array import array
from pathlib import Path
from typing import Any

from aliquot.gpu import cuda
from aliquot.gpu.launcher import BLOCK_THREADS, Launcher
from aliquot.gpu.nvml import read_driver
from aliquot.gpu.watchdog import ask_driver
from aliquot.model.errors import UnavailableError
from aliquot.model.quantity import MIB
from aliquot.probes.pod_log import Tell, report_to_log

COUNT = 100_000  # no multiple of a block, so that the last one is ragged
STEP_MIB = 32


def smoke(limit_mib: int, tell: Tell) -> dict[str, Any]:
    tell("adding two vectors")
    gpu = Launcher(Path(__file__).with_name("add.ptx").read_bytes())
    address = cuda.allocate(3 * COUNT * array("f").itemsize)
    if address is None:
        raise UnavailableError("the card has no memory left for three small vectors")
    wrong, total_mib = _wrong_sums(gpu, address), cuda.total_bytes() // MIB
    refused_at = None
    # Without a limit that shows, filling up would take the neighbours' memory.
    if 0 < total_mib <= limit_mib:
        tell("allocating until it is refused")
        steps = range(0, limit_mib + 1, STEP_MIB)
        refused_at = next((held for held in steps if cuda.allocate(STEP_MIB * MIB) is None), None)
        wrong = max(wrong, _wrong_sums(gpu, address))  # a refusal must leave the program working
    driver = ask_driver(read_driver)
    return {
        "count": COUNT,
        "wrong": wrong,
        "totalMiB": total_mib,
        "refusedAtMiB": refused_at,
        "driver": driver.version,
        "simulated": driver.simulated,
    }


def _wrong_sums(gpu: Launcher, address: int) -> int:
    """Whole numbers this small add exactly. They are new each time, so no old sum can pass."""
    first, second = (array("f", random.choices(range(1, 1 << 20), k=COUNT)) for _ in range(2))
    size = len(first.tobytes())
    gpu.write(address, first.tobytes() + second.tobytes() + bytes(size))
    gpu.launch("add_vectors", (COUNT, address), -(-COUNT // BLOCK_THREADS))
    sums = array("f", gpu.read(address + 2 * size, size))
    return sum(a + b != c for a, b, c in zip(first, second, sums, strict=True))


if __name__ == "__main__":
    report_to_log(lambda tell: smoke(int(sys.argv[1]), tell))
