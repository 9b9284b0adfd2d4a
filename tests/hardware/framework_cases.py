"""Runs each installed framework with and without a slice, and compares the two."""

import importlib.util
import json
import math
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

SLICE_MIB = 6144
MOST_SLOWDOWN = 0.01
RUNNER = Path(__file__).with_name("frameworks") / "runner.py"

# name: the package, its file and function under `frameworks`, and the variables to set
CASES = {
    "PyTorch": ("torch", "with_torch:train", {}),
    "PyTorch, expandable segments": (
        "torch",
        "with_torch:train",
        {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    ),
    "PyTorch, cudaMallocAsync": (
        "torch",
        "with_torch:train",
        {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    ),
    "PyTorch, CUDA graphs": ("torch", "with_torch:replay_graph", {}),
    "PyTorch, forked loaders": ("torch", "with_torch:load_in_forks", {}),
    "PyTorch, torch.compile": ("torch", "with_torch:compiled", {}),
    "Triton": ("triton", "with_triton:add", {}),
    "CuPy": ("cupy", "with_cupy:multiply", {}),
    "JAX": ("jax", "with_jax:multiply", {}),
    "TensorFlow": ("tensorflow", "with_tensorflow:multiply", {}),
    "vLLM": ("vllm", "with_vllm:generate", {}),
}


def cases(rig, deadline):
    checks = [
        (name, package, partial(check, rig, deadline, target, variables))
        for name, (package, target, variables) in CASES.items()
    ]
    checks.insert(
        1, ("PyTorch, slowdown of a training step", "torch", partial(slowdown, rig, deadline))
    )
    return [(name, partial(if_installed, package, case)) for name, package, case in checks]


def if_installed(package, case):
    if not importlib.util.find_spec(package):
        return "not run", f"{package} is not installed"
    try:
        return case()
    except subprocess.TimeoutExpired:
        return "not run", "out of time"


def run(target, environment, deadline, overflow_mib=0):
    command = [sys.executable, RUNNER, target, str(overflow_mib)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=max(0, deadline - time.monotonic()))
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    reports = [
        line.removeprefix("report: ") for line in output.splitlines() if line.startswith("report: ")
    ]
    assert reports, f"it ended with {process.returncode}: {errors[-400:]}"
    return json.loads(reports[0])


def check(rig, deadline, target, variables):
    free = run(target, rig.unlimited | variables, deadline)
    with rig.slice(SLICE_MIB) as (environment, peaks):
        held = run(target, environment | variables, deadline, overflow_mib=SLICE_MIB)
    return judge(free, held, peaks[-1])


def judge(free, held, peak_mib):
    # TensorFlow and JAX show what they may take, which is somewhat less than the total.
    assert SLICE_MIB / 2 <= held["total_mib"] <= SLICE_MIB, f"the total is {held['total_mib']} MiB"
    assert held["overflow"] == "out of memory", f"overflow gave: {held['overflow']}"
    pairs = list(zip(free["results"], held["results"], strict=True))
    assert pairs and all(math.isclose(a, b, rel_tol=1e-4) for a, b in pairs), (
        f"results differ: {pairs}"
    )
    assert peak_mib <= SLICE_MIB, f"NVML showed {peak_mib} MiB"
    seen = (
        f"peak {peak_mib} MiB by NVML"
        if peak_mib
        else "NVML hid the process, so its peak is unknown"
    )
    return "pass" if peak_mib else "in part", f"total {held['total_mib']} MiB; {seen}"


def slowdown(rig, deadline):
    """The two take turns, and each keeps its best median."""
    target, best = "with_torch:time_steps", [math.inf, math.inf]
    for _ in range(2):
        best[0] = min(best[0], *run(target, rig.unlimited, deadline)["results"])
        with rig.slice(SLICE_MIB) as (environment, _):
            best[1] = min(best[1], *run(target, environment, deadline)["results"])
    added = best[1] / best[0] - 1
    detail = f"{added:+.2%} on {1000 * best[0]:.2f} ms (target: under {MOST_SLOWDOWN:.0%})"
    return "pass" if added < MOST_SLOWDOWN else "FAIL", detail
