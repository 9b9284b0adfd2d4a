"""What the limiter adds to the bare simulator, and what the peer adds.

PEER_LIMITER is the path of HAMi-core's libvgpu.so. The sides take turns, so that noise hits all.
"""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from aliquot.enforce.limiter.libraries import SIMULATOR, library_path
from aliquot.local.preload import prepare_slice
from aliquot.model.grant import GrantedGpu
from native import build

Environment = dict[str, str]
Rows = list[list[str]]
Side = Callable[[], Environment]

PEER = os.environ.get("PEER_LIMITER", "")
LIMIT_MIB = 65536
ROUNDS = 21
CONTEXT_ROUNDS = 5
CONTEXT_MS = 100
PROCESSES = 16
STARTS = 1000

FIRST_CONTEXT = f"the slowest first context of {PROCESSES} processes"
NO_GPU = "starting a program that uses no GPU"
TARGETS = {
    "a kernel launch": 1 / 4,
    "an allocation and its free": 1 / 10,
    "the same with 10,000 live allocations": 1 / 100,
    FIRST_CONTEXT: 1 / 20,
    NO_GPU: 2 / 3,
}


def peer_variables(folder: Path) -> Environment:
    return {
        "LD_PRELOAD": os.path.abspath(PEER),
        "CUDA_REDIRECT": os.path.abspath(PEER),
        "CUDA_DEVICE_MEMORY_LIMIT": f"{LIMIT_MIB}m",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{tempfile.mkdtemp(dir=folder)}/cache",
        "LIBCUDA_LOG_LEVEL": "0",
    }


class Comparison:
    def __init__(self, folder: Path, bare: Environment, uuid: str) -> None:
        self._folder = folder
        self._program = str(folder / "calls")
        sources = [str(Path(__file__).with_name("calls.c")), *map(library_path, SIMULATOR)]
        build.compile_c(build.portable_compiler(), Path(self._program), sources)
        grant = (GrantedGpu(uuid, LIMIT_MIB),)
        self._sides: list[Side] = [
            lambda: bare,
            lambda: prepare_slice(tempfile.mkdtemp(dir=folder), grant, bare),
        ]
        if PEER:
            self._sides.append(lambda: bare | peer_variables(folder))

    def against_the_peer(self) -> tuple[Rows, bool]:
        times = self._calls("compared", self._sides)
        times |= {FIRST_CONTEXT: self._first_contexts(), NO_GPU: self._starts()}
        rows, met = (
            [["ADDED COST (simulated GPU)", "BARE", "ALIQUOT", "PEER", "RATIO", "TARGET"]],
            True,
        )
        for name, (bare, ours, *peer) in times.items():
            compared = ["-", "-"]
            if peer:
                ratio = (ours - bare) / (peer[0] - bare)
                met &= peer[0] > bare and ratio <= TARGETS[name]  # or it was not in the way
                compared = [_duration(peer[0] - bare), f"{ratio:.4f}"]
            rows.append(
                [name, _duration(bare), _duration(ours - bare), *compared, f"{TARGETS[name]:.2f}"]
            )
        return rows, met

    def other_calls(self) -> Rows:
        return [["CALL (simulated GPU)", "BARE", "ADDED", "RATIO"]] + [
            [name, _duration(bare), _duration(ours - bare), f"{ours / bare:.2f}"]
            for name, (bare, ours) in self._calls("others", self._sides[:2]).items()
        ]

    def _calls(self, group: str, sides: list[Side]) -> dict[str, list[float]]:
        samples: dict[str, list[list[float]]] = {}
        for _ in range(ROUNDS):
            for number, side in enumerate(sides):
                output = subprocess.check_output([self._program, group], env=side(), text=True)
                for name, nanoseconds in (line.split("\t") for line in output.splitlines()):
                    samples.setdefault(name, [[] for _ in sides])[number].append(float(nanoseconds))
        return {name: _paired(times) for name, times in samples.items()}

    def _first_contexts(self) -> list[float]:
        rounds = [
            [self._slowest_context(side()) for side in self._sides] for _ in range(CONTEXT_ROUNDS)
        ]
        return _paired([list(column) for column in zip(*rounds, strict=True)])

    def _slowest_context(self, environment: Environment) -> float:
        gate, opener = os.pipe()
        slow = environment | {"ALIQUOT_SIM_CONTEXT_MS": str(CONTEXT_MS)}
        command = [self._program, "context"]
        processes = [
            subprocess.Popen(
                command,
                env=slow,
                stdin=gate,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
            for _ in range(PROCESSES)
        ]
        for process in processes:
            assert process.stdout
            process.stdout.readline()
        os.close(opener)
        os.close(gate)
        return max(float(process.communicate()[0]) for process in processes)

    def _starts(self) -> list[float]:
        environments = [side() for side in self._sides]
        samples: list[list[float]] = [[] for _ in environments]
        for _ in range(STARTS):
            for times, environment in zip(samples, environments, strict=True):
                began = time.perf_counter_ns()
                os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
                times.append(time.perf_counter_ns() - began)
        return _paired(samples)


def _paired(samples: list[list[float]]) -> list[float]:
    """A shared machine's speed drifts, so each time is compared with the bare one of its round."""
    bare = statistics.median(samples[0])
    return [
        bare + statistics.median(own - base for own, base in zip(times, samples[0], strict=True))
        for times in samples
    ]


def _duration(nanoseconds: float) -> str:
    for unit, size in (("ms", 1e6), ("us", 1e3)):
        if abs(nanoseconds) >= size:
            return f"{nanoseconds / size:.1f} {unit}"
    return f"{nanoseconds:.1f} ns"
