"""`plan`'s CPU time beside that of parsing, its memory, and how soon it refuses a file."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from aliquot.tools.files.composer import MOST_VALUES
from aliquot.tools.files.text import LARGEST_FILE_MIB
from aliquot.tools.plan.manifests import MOST_OBJECTS
from benchmarks.start_up import ALIQUOT

ROUNDS = 5  # The least counts, since other work on the machine only ever adds to CPU time.
FEW, MANY = 1_000, 10_000
MOST_TIMES_AS_LONG = 12  # for ten times the pods
MOST_TIMES_PARSING = 5
MOST_MIB = 2048
MOST_SECONDS_TO_REFUSE = 1

_PARSE = "import sys, yaml; list(yaml.load_all(open(sys.argv[1], 'rb').read(), yaml.CSafeLoader))"
_LIMITS = ({"nvidia.com/gpu": 0.05}, {"nvidia.com/gpumem": 1000}, {"aliyun.com/gpu-mem": 1})
# With room for all of them, since a pod that is placed costs more than one that waits.
_NODES = [
    {"name": f"n{number}", "gpus": [{"model": "H200", "memoryMiB": 143771, "count": 8}]}
    for number in range(32)
]
_ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
_DEPLOYMENT = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: %d}}"
_PAST_THE_LIMITS = {
    "size": "#" * ((LARGEST_FILE_MIB + 1) << 20),
    "nesting": "[" * 1_000_000,
    "aliases": f"a0: &a0 x\n{_ALIASES}",
    "replicas": _DEPLOYMENT % 2_000_000_000,
}


class _Cost(NamedTuple):
    seconds: float  # of CPU
    peak_mib: int


def _bare_pod(number: int) -> dict[str, Any]:
    container = {"name": "a", "resources": {"limits": dict(_LIMITS[number % 3])}}
    head = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"p{number}"}}
    return head | {"spec": {"containers": [container]}}


def _usual_pod(number: int) -> dict[str, Any]:
    """No two have the same spec."""
    pod = _bare_pod(number)
    pod["metadata"] |= {"namespace": f"team-{number % 50}", "labels": {"app": f"p{number}"}}
    container = pod["spec"]["containers"][0]
    container["resources"]["requests"] = {"cpu": f"{100 + number % 20}m", "memory": "1Gi"}
    container |= {"image": "example.com/app:1", "env": [{"name": "SHARD", "value": str(number)}]}
    return pod


def _unalike_pod(number: int) -> dict[str, Any]:
    """No two ask for the same host memory."""
    pod = _usual_pod(number)
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = f"{1000 + number}Mi"
    return pod


def _documents(pods: list[dict[str, Any]]) -> str:
    return str(yaml.dump_all(pods, Dumper=yaml.CSafeDumper))


def _list(pods: list[dict[str, Any]]) -> str:
    return _documents([{"apiVersion": "v1", "kind": "List", "items": pods}])


def _largest_files() -> Iterator[tuple[str, str, int]]:
    """Each has a name, and the exit status that it should give. Each is at one of the limits."""
    pod = _usual_pod(0)
    pod["spec"]["containers"][0]["args"] = [f"--option-{n}=a-value" for n in range(13)]
    yield "100,000 pods", (_documents([pod]) + "---\n") * 100_000, 1
    yield "small objects", "{apiVersion: a/v, kind: A}\n---\n" * MOST_OBJECTS, 0
    # One wide character makes each take four bytes.
    head = "apiVersion: v1\nkind: ConfigMap\nnote: \U0001f600\nnothing:\ndata:\n"
    values = MOST_VALUES - 100
    yield "nested mappings", head + f"- {'{a: ' * 50}1{'}' * 50}\n" * (values // 51), 0
    yield "different keys", head + "".join(f" k{n:06x}: []\n" for n in range(values)), 0


def _cost(command: list[str], folder: Path, expected_status: int = 0) -> _Cost:
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(status) == expected_status, command
    return _Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10)


def _planning(folder: Path, text: str, expected_status: int = 0) -> _Cost:
    (folder / "cluster.json").write_text(json.dumps({"nodes": _NODES}))
    (folder / "pods.yaml").write_text(text)
    command = [ALIQUOT, "plan", "pods.yaml", "--cluster", "cluster.json"]
    return _cost(command, folder, expected_status)


def plan_speed(folder: Path) -> tuple[list[list[str]], bool]:
    rows = [["PLAN", "CPU", "TIMES PARSING", "TARGET", f"TIMES {FEW:,} PODS", "TARGET"]]
    is_met = True
    for name, pod, form in (
        ("usual pods, as documents", _usual_pod, _documents),
        ("usual pods, in a List", _usual_pod, _list),
        ("pods, each with its own memory", _unalike_pod, _documents),
        ("bare pods, as documents", _bare_pod, _documents),
    ):
        texts = [form(list(map(pod, range(count)))) for count in (FEW, MANY)]
        rounds = [
            (
                *(_planning(folder, text).seconds for text in texts),
                _cost([sys.executable, "-c", _PARSE, "pods.yaml"], folder).seconds,
            )
            for _ in range(ROUNDS)
        ]
        few, many, parsing = map(min, zip(*rounds, strict=True))
        is_met &= many <= MOST_TIMES_PARSING * parsing and many <= MOST_TIMES_AS_LONG * few
        against_parsing = f"{many / parsing:.1f}", str(MOST_TIMES_PARSING)
        against_few = f"{many / few:.1f}", str(MOST_TIMES_AS_LONG)
        rows.append([f"{MANY:,} {name}", f"{many:.2f} s", *against_parsing, *against_few])
    for name, text in _PAST_THE_LIMITS.items():
        seconds = _planning(folder, text, 2).seconds
        is_met &= seconds < MOST_SECONDS_TO_REFUSE
        rows.append(
            [f"refusing: {name}", f"{seconds:.2f} s", "", f"{MOST_SECONDS_TO_REFUSE} s", "", ""]
        )
    return rows, is_met


def plan_memory(folder: Path) -> tuple[list[list[str]], bool]:
    size, costs = LARGEST_FILE_MIB << 20, {}
    for name, text, status in _largest_files():
        costs[name] = _planning(folder, text + "#" * (size - len(text.encode())), status)
    rows = [
        [f"{LARGEST_FILE_MIB} MiB of {name}", f"{seconds:.0f} s", f"{mib} MiB", f"{MOST_MIB} MiB"]
        for name, (seconds, mib) in costs.items()
    ]
    is_met = all(cost.peak_mib < MOST_MIB for cost in costs.values())
    return [["PLAN", "CPU", "PEAK MEMORY", "TARGET"], *rows], is_met
