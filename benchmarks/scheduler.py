"""The rate of placement and the packing, through the real API server and kube-scheduler."""

import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aliquot.tools.replay.replay import replay
from aliquot.tools.replay.trace import read_nodes, read_pods, to_capacity
from benchmarks.packing import MOST_POINTS_OFF, NODE_LIST, pod_list
from tests.cluster.sandbox.control_plane import own_control_plane
from tests.cluster.sandbox.paper import PaperCluster, eight_cards, paper_node, seconds_of_binds
from tests.support.builders import container, pod

NODES, PODS, ROUNDS = 200, 1000, 7
LEAST_SHARE_OF_RATE = 0.5
SCALED_NODES = 100
SCALED_LISTS = "default", "cpu250"  # the second has the most pods without a GPU
_HOST = {"cpu": "500m", "memory": "1Gi"}


def placement_rate(folder: Path) -> tuple[list[list[str]], bool]:
    """The pods wait before the scheduler starts, so that creating them does not set the pace."""
    plain = [_pod(number) for number in range(PODS)]
    sliced = [_pod(number, memory=f"{2 << number % 4}Gi") for number in range(PODS)]
    rows, shares = [["PODS A SECOND", "PLAIN, BARE SCHEDULER", "GPU", "RATIO", "TARGET"]], []
    with own_control_plane(folder / "rate") as plane:
        cluster = PaperCluster(plane)
        cluster.create([paper_node(f"n{number}", eight_cards(number)) for number in range(NODES)])
        for number in range(1, ROUNDS + 1):
            cluster.create(plain)
            bare = _rate(cluster.bare_scheduler)
            cluster.clear()
            with cluster.control():
                cluster.create(sliced)
                ours = _rate(cluster.our_scheduler)
            cluster.clear()
            shares.append(ours / bare)
            rows.append([f"round {number}", f"{bare:.0f}", f"{ours:.0f}", f"{shares[-1]:.2f}", ""])
    share = statistics.median(shares)
    rows.append(["median", "", "", f"{share:.2f}", str(LEAST_SHARE_OF_RATE)])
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


def _rate(scheduler: Callable[[], Any]) -> float:
    with scheduler() as running:
        for _ in range(120):
            time.sleep(1)
            if len(moments := seconds_of_binds(running)) >= PODS:
                return float((len(moments) - 1) / (moments[-1] - moments[0]))
    raise TimeoutError(f"the scheduler placed {len(moments)} of {PODS} pods")
