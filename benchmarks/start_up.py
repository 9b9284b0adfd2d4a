"""How long the commands take to start, beside Python itself."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ALIQUOT = str(Path(sys.executable).with_name("aliquot"))
START_ROUNDS = 30
MOST_TIMES_PYTHON = 10


def start_up(environment: dict[str, str]) -> tuple[list[list[str]], bool]:
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "aliquot --help": [ALIQUOT, "--help"],
        "aliquot run --memory 1Gi -- true": [ALIQUOT, "run", "--memory", "1Gi", "--", "true"],
    }
    environment = environment | {"PYTHONDONTWRITEBYTECODE": ""}  # pip compiles it too.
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
