"""How `plan` grows with the number of pods, and how soon it refuses a file past its limits."""

import json
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.start_up import ALIQUOT

ROUNDS = 3
FEW, MANY = 1_000, 10_000
MOST_TIMES_AS_LONG = 12
MOST_SECONDS_TO_REFUSE = 1

_LIMITS = ({"nvidia.com/gpu": 0.05}, {"nvidia.com/gpumem": 1000}, {"aliyun.com/gpu-mem": 1})
# With room for all of them, since a pod that is placed costs more than one that waits.
_NODES = [
    {"name": f"n{number}", "gpus": [{"model": "H200", "memoryMiB": 143771, "count": 8}]}
    for number in range(32)
]
_ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
_DEPLOYMENT = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: %d}}"
_PAST_THE_LIMITS = {
    "size": "#" * (65 << 20),
    "nesting": "[" * 1_000_000,
    "aliases": f"a0: &a0 x\n{_ALIASES}",
    "replicas": _DEPLOYMENT % 2_000_000_000,
}


def _pods(count: int) -> str:
    containers = ({"name": "a", "resources": {"limits": _LIMITS[n % 3]}} for n in range(count))
    pods = (
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"p{n}"},
            "spec": {"containers": [c]},
        }
        for n, c in enumerate(containers)
    )
    return "\n---\n".join(map(json.dumps, pods))


def plan_speed(folder: Path) -> tuple[list[list[str]], bool]:
    (folder / "cluster.json").write_text(json.dumps({"nodes": _NODES}))

    def seconds(text: str, expected_status: int) -> float:
        (folder / "pods.yaml").write_text(text)
        command = [ALIQUOT, "plan", "pods.yaml", "--cluster", "cluster.json"]
        samples = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            result = subprocess.run(command, cwd=folder, capture_output=True)
            samples.append(time.perf_counter() - start)
            assert result.returncode == expected_status, result.stderr or result.stdout[-500:]
        return statistics.median(samples)

    few, many = (seconds(_pods(count), 0) for count in (FEW, MANY))
    refusals = {name: seconds(text, 2) for name, text in _PAST_THE_LIMITS.items()}
    rows = [
        ["PLAN", "MEDIAN", "RATIO", "TARGET"],
        [f"{FEW:,} pods", f"{few:.2f} s", "1.0", ""],
        [f"{MANY:,} pods", f"{many:.2f} s", f"{many / few:.1f}", str(MOST_TIMES_AS_LONG)],
        *(
            [f"refusing: {name}", f"{s:.2f} s", "", f"{MOST_SECONDS_TO_REFUSE} s"]
            for name, s in refusals.items()
        ),
    ]
    return rows, many <= MOST_TIMES_AS_LONG * few and max(
        refusals.values()
    ) < MOST_SECONDS_TO_REFUSE
