import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from aliquot.enforce.libraries import SIMULATOR, library_path
from aliquot.local.sim import create_driver_root, using_driver
from aliquot.local.sim_cards import parse_card
from aliquot.views.text import table
from native import build

ALIQUOT = str(Path(sys.executable).with_name("aliquot"))
CALL_ROUNDS = 5
START_ROUNDS = 30
MOST_TIMES_PYTHON = 10


def call_costs(folder: Path, environment: dict[str, str]) -> list[list[str]]:
    """The two sides take turns, and each keeps its best time, so that noise hits both alike."""
    program = str(folder / "calls")
    sources = [str(Path(__file__).with_name("calls.c")), *map(library_path, SIMULATOR)]
    build.compile_c(build.portable_compiler(), Path(program), sources)
    commands = ([program], [ALIQUOT, "run", "--memory=64Gi", "--", program])
    best: dict[str, list[float]] = {}
    for _ in range(CALL_ROUNDS):
        for side, command in enumerate(commands):
            for line in subprocess.check_output(command, env=environment, text=True).splitlines():
                name, nanoseconds = line.split("\t")
                times = best.setdefault(name, [float("inf")] * 2)
                times[side] = min(times[side], float(nanoseconds))
    return [["CALL (simulated GPU)", "BARE", "LIMITED", "ADDED", "RATIO"]] + [
        [name, *(f"{ns:.0f} ns" for ns in (bare, ours, ours - bare)), f"{ours / bare:.2f}"]
        for name, (bare, ours) in best.items()
    ]


def start_up(environment: dict[str, str]) -> tuple[list[list[str]], bool]:
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "aliquot --help": [ALIQUOT, "--help"],
        "aliquot run --memory 1Gi -- true": [ALIQUOT, "run", "--memory", "1Gi", "--", "true"],
    }
    samples: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(START_ROUNDS):
        for name, command in commands.items():
            start = time.perf_counter()
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
            samples[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    baseline = medians["python -c pass"]
    rows = [[name, f"{1000 * s:.0f} ms", f"{s / baseline:.1f}"] for name, s in medians.items()]
    head = ["START-UP (simulated GPU)", "MEDIAN", f"RATIO (target: under {MOST_TIMES_PYTHON})"]
    return [head, *rows], max(medians.values()) < MOST_TIMES_PYTHON * baseline


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        create_driver_root(Path(folder), [parse_card("H100")], "bench")
        environment = using_driver(Path(folder), dict(os.environ))
        print(*table(call_costs(Path(folder), environment)), "", sep="\n")
        rows, met = start_up(environment)
        print(*table(rows), sep="\n")
    return 0 if met else 1


sys.exit(main())
