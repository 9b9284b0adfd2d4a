"""The rate of placement and the packing, through the real API server and kube-scheduler."""

import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.tools.replay.replay import replay
from aliquot.tools.replay.trace import read_nodes, read_pods, to_capacity
from benchmarks.packing import MOST_POINTS_OFF, NODE_LIST, pod_list
from benchmarks.processes import cpu_seconds
from tests.cluster.sandbox.control_plane import own_control_plane
from tests.cluster.sandbox.isolation import child_of
from tests.cluster.sandbox.paper import (
    BOUND,
    PaperCluster,
    eight_cards,
    paper_node,
    seconds_of_binds,
)
from tests.support.builders import container, pod

NODES, PODS, ROUNDS = 200, 1000, 7
LEAST_SHARE_OF_RATE = 0.5
SCALED_NODES = 100
SCALED_LISTS = "default", "cpu250"  # the second has the most pods without a GPU
_HOST = {"cpu": "500m", "memory": "1Gi"}


class _Round(NamedTuple):
    rate: float
    cpu_ms: dict[str, float]  # for each bind, by program


def placement_rate(folder: Path, rounds: int = ROUNDS) -> tuple[list[list[str]], bool]:
    """The pods wait before the scheduler starts, so that creating them does not set the pace."""
    plain = [_pod(number) for number in range(PODS)]
    sliced = [_pod(number, memory=f"{2 << number % 4}Gi") for number in range(PODS)]
    bare, ours = [], []
    with own_control_plane(folder / "rate") as plane:
        cluster = PaperCluster(plane)
        cluster.create([paper_node(f"n{number}", eight_cards(number)) for number in range(NODES)])
        servers = {"kube-apiserver": plane.api_server.service, "etcd": plane.api_server.etcd}
        for _ in range(rounds):
            cluster.create(plain)
            bare.append(_round(cluster.bare_scheduler, servers))
            cluster.clear()
            with cluster.control() as control:
                cluster.create(sliced)
                ours.append(_round(cluster.our_scheduler, servers | {"control": control}))
            cluster.clear()
    shares = [gpu.rate / other.rate for other, gpu in zip(bare, ours, strict=True)]
    share = statistics.median(shares)
    rows = [["PODS A SECOND", "PLAIN, BARE SCHEDULER", "GPU", "RATIO", "TARGET"]]
    rows += (
        [f"round {n + 1}", f"{bare[n].rate:.0f}", f"{ours[n].rate:.0f}", f"{shares[n]:.2f}", ""]
        for n in range(rounds)
    )
    rows.append(["median", "", "", f"{share:.2f}", str(LEAST_SHARE_OF_RATE)])
    for name in ours[0].cpu_ms:
        times = (statistics.median(r.cpu_ms.get(name, 0) for r in side) for side in (bare, ours))
        rows.append([f"CPU for each bind: {name}", *(f"{ms:.2f} ms" for ms in times), "", ""])
    return rows, share >= LEAST_SHARE_OF_RATE


def real_replay(folder: Path, trace: str) -> tuple[list[list[str]], bool]:
    nodes = random.Random(0).sample(read_nodes(str(Path(trace, NODE_LIST))), SCALED_NODES)
    rows = [["POD LIST", "PODS", "REPLAY", "REAL SCHEDULER", "OTHER PODS UNDER THE DEFAULT ONE"]]
    is_met = True
    with own_control_plane(folder / "replay") as plane:
        cluster = PaperCluster(plane)
        for name in SCALED_LISTS:
            pods = to_capacity(read_pods(str(pod_list(trace, name))), nodes, seed=0)
            offline = replay(nodes, pods, "pack")["allocatedPercent"]
            real, beside = (
                cluster.replay(nodes, pods, s) for s in ("aliquot", "default-scheduler")
            )
            rows.append([name, str(len(pods)), *(f"{f:.2f}" for f in (offline, real, beside))])
            is_met &= abs(real - offline) <= MOST_POINTS_OFF
    return rows, is_met


def _pod(number: int, **limits: str) -> object:
    main = container(**limits)
    main["resources"]["requests"] = _HOST
    return pod(f"p{number}", main)


def _round(scheduler: Callable[[], Any], servers: dict[str, Any]) -> _Round:
    """CPU time counts from the first bind that is seen, so the scheduler's start is left out."""
    with scheduler() as running:
        pids = {
            name: child_of(s.pid) for name, s in ({"kube-scheduler": running} | servers).items()
        }

        def once_bound(least: int, poll_seconds: float) -> tuple[int, dict[str, float]]:
            deadline = time.monotonic() + 120
            while (bound := running.log.read_bytes().count(BOUND.encode())) < least:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the scheduler placed {bound} of {PODS} pods")
                time.sleep(poll_seconds)
            return bound, {name: cpu_seconds(pid) for name, pid in pids.items()}

        (first, before), (last, after) = once_bound(1, 0.02), once_bound(PODS, 0.1)
        moments = seconds_of_binds(running)
    cpu_ms = {name: 1000 * (after[name] - before[name]) / (last - first) for name in pids}
    return _Round((len(moments) - 1) / (moments[-1] - moments[0]), cpu_ms)
