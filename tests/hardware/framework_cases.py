"""Runs each installed framework with and without a slice, and compares the two."""

import json
import math
import os
import signal
import subprocess
import sys
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

# vLLM's defaults need a context and the headroom to be under 8% of the slice.
SLICE_MIB = 10240
TIGHT_MIB = 4096
SHARE, POINTS = 30, 3
LONGEST_SECONDS = 150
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
    "numba-cuda": ("numba_cuda", "with_numba:add", {}),
    "cuda.core": ("cuda.core", "with_cuda_core:add", {}),
    "TensorFlow": ("tensorflow", "with_tensorflow:multiply", {}),
    "vLLM": ("vllm", "with_vllm:generate", {}),
}


def risky_cases(rig):
    workers = with_torch(when_tight, rig, "six_workers", "workers that got a context")
    yield "PyTorch, six workers in a tight slice", workers
    kernels = with_torch(when_tight, rig, "new_kernels", "uses that ran, full and with room")
    yield "PyTorch, new kernels in a full slice", kernels


def share_cases(rig):
    yield "PyTorch under a compute share", with_torch(under_a_share, rig)
    yield "PyTorch, slowdown of a training step", with_torch(slowdown, rig)


def cases(rig):
    for name, (package, target, variables) in CASES.items():
        yield name, partial(if_installed, package, check, rig, target, variables)


def with_torch(*call):
    return partial(if_installed, "torch", *call)


def if_installed(package, case, *arguments):
    is_there = find_spec(package.partition(".")[0]) and find_spec(package)
    return case(*arguments) if is_there else ("not run", f"{package} is not installed")


def run(rig, target, prefix=(), variables=None, overflow_mib=0):
    command = [*prefix, sys.executable, RUNNER, target, str(overflow_mib)]
    environment = rig.unlimited | (variables or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=min(rig.seconds_left, LONGEST_SECONDS))
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    rig.end_probes()
    reports = [
        line.removeprefix("report: ") for line in output.splitlines() if line.startswith("report: ")
    ]
    assert reports, f"it ended with {process.returncode}: {errors[-600:]}"
    assert "aliquot: " not in errors, errors[errors.index("aliquot: ") :][:400]
    return json.loads(reports[0])


@cache
def without_a_slice(rig, target):
    return run(rig, target)


def when_tight(rig, function, meaning):
    with rig.watching() as peaks:
        results = run(rig, f"torch_when_tight:{function}", rig.in_slice(TIGHT_MIB))["results"]
    assert peaks[-1] <= TIGHT_MIB, f"NVML showed {peaks[-1]} MiB"
    counts = " and ".join(f"{count:g}" for count in results)
    detail = f"{meaning}: {counts}; peak {peaks[-1]} of {TIGHT_MIB} MiB"
    return "pass" if peaks[-1] else "in part", detail


def under_a_share(rig):
    free = without_a_slice(rig, "with_torch:rates")["results"]
    held = run(rig, "with_torch:rates", rig.in_slice(SLICE_MIB, f"--compute={SHARE}"))["results"]
    steps, launches = (100 * ours / theirs for ours, theirs in zip(held, free, strict=True))
    detail = f"{steps:.1f}% of the training steps for {SHARE}, and {launches:.0f}% of tiny launches"
    return "pass" if abs(steps - SHARE) <= POINTS else "FAIL", detail


def check(rig, target, variables):
    free = without_a_slice(rig, target)
    with rig.watching() as peaks:
        held = run(rig, target, rig.in_slice(SLICE_MIB), variables, overflow_mib=SLICE_MIB)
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


def slowdown(rig):
    """The two take turns, and each keeps its best median."""
    target, best = "with_torch:time_steps", [math.inf, math.inf]
    for _ in range(2):
        best[0] = min(best[0], *run(rig, target)["results"])
        best[1] = min(best[1], *run(rig, target, rig.in_slice(SLICE_MIB))["results"])
    added = best[1] / best[0] - 1
    detail = f"{added:+.2%} on {1000 * best[0]:.2f} ms (target: under {MOST_SLOWDOWN:.0%})"
    return "pass" if added < MOST_SLOWDOWN else "FAIL", detail
