"""The agent at the largest pod and beside careless tenants, on the tests' real Kubernetes."""

import re
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

from aliquot.model import usage
from aliquot.model.bounds import MOST_GPU_CONTAINERS
from benchmarks.guard import seconds_to_signal
from benchmarks.processes import peak_mib

USUAL_CONTAINERS = 13
USUAL_PODS = 5
CARELESS_PODS, LOCKS = 4, 12_000
ROUNDS = 7
MOST_RATIO = 3.0
_FIRST_ACCOUNT = usage.slot_offset(0) + usage.SLOT_HEAD.size
_PYTHON = "localhost/python:1"
# It locks and marks every slot, holds many other locks, and keeps asking to be measured.
_CARELESS = f"""
import fcntl, itertools, os, struct, time
def lock(file, start, length):
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, start, length, 0))
first, file = (os.open("/.aliquot/usage", os.O_RDWR) for _ in range(2))
for number in range({LOCKS}, 0, -1):
    lock(first, (1 << 30) + 2 * number, 1)
lock(file, 0, {usage.SIZE})
for slot in range({usage.SLOTS}):
    os.pwrite(file, b"\\1", {_FIRST_ACCOUNT} + slot * {usage.SLOT_SIZE})
os.pwrite(file, struct.pack("<I", {usage.SLOTS}), 12)
print("ready")
for count in itertools.count():
    os.pwrite(file, struct.pack("<I", count), {_FIRST_ACCOUNT + usage.STAMP_OFFSET})
    time.sleep(0.05)
"""

Row = tuple[str, float, float, str]


def agent_at_its_limits(folder: Path) -> tuple[list[list[str]], bool]:
    from tests.cluster.sandbox.cluster import running_cluster
    from tests.cluster.sandbox.control_plane import own_control_plane

    with (
        own_control_plane(folder / "limits") as plane,
        running_cluster(plane, {"n1": ["NVIDIA H100"] * 2}) as cluster,
    ):
        measured = [*_largest_pod(cluster), *_many_at_once(cluster), *_beside_the_careless(cluster)]
    rows = [["AGENT (simulated cards)", "USUAL", "EXTREME", "RATIO", "TARGET"]]
    rows += (
        [
            name,
            f"{usual:.1f} {unit}",
            f"{most:.1f} {unit}",
            f"{most / usual:.2f}",
            f"{MOST_RATIO:g}",
        ]
        for name, usual, most, unit in measured
    )
    return rows, all(most / usual <= MOST_RATIO for _, usual, most, _ in measured)


def _largest_pod(cluster: Any) -> list[Row]:
    from tests.support.builders import container, pod

    def with_containers(count: int) -> list[Any]:
        steps = [container(f"i{n}", {"command": ["true"]}, memory="1Gi") for n in range(count - 1)]
        return [pod("steps", memory="1Gi", spec={"initContainers": steps})]

    sizes = USUAL_CONTAINERS, MOST_GPU_CONTAINERS
    what = f"a pod of {sizes[0]} and of {sizes[1]} GPU containers"
    return _rows(what, *(_start(cluster, with_containers(count)) for count in sizes))


def _many_at_once(cluster: Any) -> list[Row]:
    from tests.support.builders import pod

    sizes = USUAL_PODS, 10 * USUAL_PODS
    costs = (_start(cluster, [pod(f"p{n}", memory="1Gi") for n in range(count)]) for count in sizes)
    return _rows(f"{sizes[0]} and {sizes[1]} pods at once", *costs)


def _rows(what: str, usual: tuple[float, float], most: tuple[float, float]) -> list[Row]:
    return [
        (f"{what}: a start", usual[0], most[0], "ms"),
        ("the same: peak memory", usual[1], most[1], "MiB"),
    ]


def _start(cluster: Any, pods: list[Any]) -> tuple[float, float]:
    """The agent's own figure for a hand-off, less its fixed pause, and its peak memory."""
    from aliquot.agent.kubelet.handoff import SPEC_PICKUP_SECONDS
    from tests.support.commands import eventually

    def totals() -> list[float]:
        text = cluster.metrics("n1")
        pattern = r'aliquot_operation_duration_seconds_{}{{operation="prepare"}} (\S+)'
        found = (re.search(pattern.format(part), text) for part in ("sum", "count"))
        return [float(each[1]) if each else 0.0 for each in found]

    before = totals()
    cluster.apply(pods)
    eventually(lambda: cluster.wait_running(len(pods)), 900)
    seconds, count = (now - then for now, then in zip(totals(), before, strict=True))
    cluster.clear()
    return 1000 * (seconds / count - SPEC_PICKUP_SECONDS), peak_mib(cluster.agents["n1"].pid)


def _beside_the_careless(cluster: Any) -> list[Row]:
    from tests.support.builders import container, pod
    from tests.support.commands import eventually

    def scrape_seconds() -> float:
        began = time.monotonic()
        cluster.metrics("n1")
        return time.monotonic() - began

    def medians_ms() -> list[float]:
        ways = partial(seconds_to_signal, cluster, "greedy"), scrape_seconds
        return [1000 * statistics.median(way() for _ in range(ROUNDS)) for way in ways]

    cluster.load_python_image(_PYTHON)
    cluster.apply(pod("greedy", memory="2Gi"))
    cluster.wait_running(1)
    usual = medians_ms()
    careless = container(
        extra={"image": _PYTHON, "command": ["python3", "-uc", _CARELESS]}, memory="1Gi"
    )
    names = [f"careless-{n}" for n in range(CARELESS_PODS)]
    cluster.apply([pod(name, careless) for name in names])
    eventually(lambda: all("ready" in cluster.kubectl("logs", name).stdout for name in names), 300)
    ending, scrape = zip(usual, medians_ms(), strict=True)
    beside = f"alone, and beside {CARELESS_PODS} careless tenants"
    return [(f"{beside}: ending an overflow", *ending, "ms"), ("the same: a scrape", *scrape, "ms")]
