"""`pack` beside best fit on Alibaba's GPU-sharing trace, and how a decision grows with nodes."""

import os
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from aliquot.control.scheduler.cache import Cache
from aliquot.kube.objects import LiveNode
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.pod import LivePod
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.tools.replay.replay import ReplayPolicy, replay
from aliquot.tools.replay.trace import TraceNode, TracePod, read_nodes, read_pods, to_capacity

FOLDER_VARIABLE = "ALIQUOT_TRACE"
SEEDS = 10
NODE_LIST = "openb_node_list_gpu_node.csv"
# Best fit and FGD, for every list for which Weng et al. publish them.
PUBLISHED = {
    "default": (92.86, 95.23),
    "gpushare40": (91.44, 93.96),
    "gpushare60": (89.06, 91.25),
    "gpushare80": (86.66, 89.08),
    "gpushare100": (84.62, 86.64),
    "multigpu20": (93.73, 95.53),
    "multigpu30": (94.57, 96.36),
    "multigpu40": (95.10, 96.91),
    "multigpu50": (95.62, 97.09),
    "cpu050": (93.56, 95.00),
    "cpu100": (93.26, 95.21),
    "cpu200": (92.15, 94.82),
    "cpu250": (91.21, 93.20),
    "gpuspec10": (93.10, 94.66),
    "gpuspec20": (88.46, 94.66),
    "gpuspec25": (85.67, 93.91),
    "gpuspec33": (80.39, 87.84),
}
TARGETS = {
    "default": 96.0,
    "gpushare100": 87.6,
    "multigpu40": 97.3,
    "cpu250": 94.0,
    "gpuspec33": 93.0,
}
MOST_POINTS_OFF = 0.5
MOST_TIMES_BEST_FIT = 3
SMALL_CLUSTERS = {2: 150, 5: 100, 20: 30}  # nodes, and how many such clusters are drawn
FEW_NODES, MANY_NODES = 500, 5000
MOST_TIMES_AS_LONG = 10
DECISIONS = 200

Result = tuple[list[list[str]], bool]


def pod_list(folder: str, name: str) -> Path:
    return Path(folder, f"openb_pod_list_{name}.csv")


def on_the_trace(benchmark: Callable[[str], Result]) -> Result:
    if folder := os.environ.get(FOLDER_VARIABLE):
        return benchmark(folder)
    return [[f"not measured: set {FOLDER_VARIABLE} to the trace's folder"]], True


def packing(folder: str) -> Result:
    nodes = read_nodes(str(Path(folder, NODE_LIST)))
    rows = [["POD LIST", "BEST FIT", "PUBLISHED", "FGD", "PACK", "TARGET", "SECONDS", "BEST FIT'S"]]
    is_met = True
    for name, (published, fgd) in PUBLISHED.items():
        if name not in TARGETS and not pod_list(folder, name).exists():
            continue
        pods, target = read_pods(str(pod_list(folder, name))), TARGETS.get(name, fgd)
        orders = [to_capacity(pods, nodes, seed) for seed in range(SEEDS)]
        runs = [
            (*_timed(nodes, order, "best-fit"), *_timed(nodes, order, "pack")) for order in orders
        ]
        best_fit, its_seconds, pack, seconds = map(statistics.mean, zip(*runs, strict=True))
        figures = best_fit, published, fgd, pack, target, seconds, its_seconds
        rows.append([name, *(f"{figure:.2f}" for figure in figures)])
        is_met &= pack >= target and abs(best_fit - published) <= MOST_POINTS_OFF
        is_met &= seconds <= MOST_TIMES_BEST_FIT * its_seconds
    return rows, is_met


def _timed(
    nodes: list[TraceNode], pods: list[TracePod], policy: ReplayPolicy
) -> tuple[float, float]:
    """The percentage allocated, and the seconds of CPU time that it took."""
    start = time.process_time()
    return replay(nodes, pods, policy)["allocatedPercent"], time.process_time() - start


def small_clusters(folder: str) -> Result:
    """Each starts cold. A single pod is worth several points there, so the error is given."""
    nodes = read_nodes(str(Path(folder, NODE_LIST)))
    rows = [["POINTS ABOVE BEST FIT", *(f"{size} NODES" for size in SMALL_CLUSTERS)]]
    is_met = True
    for name in TARGETS:
        pods = read_pods(str(pod_list(folder, name)))
        rows.append([name])
        for size, draws in SMALL_CLUSTERS.items():
            gains = [_gain(random.Random(n).sample(nodes, size), pods, n) for n in range(draws)]
            mean, error = statistics.mean(gains), statistics.stdev(gains) / draws**0.5
            rows[-1].append(f"{mean:.2f} ± {error:.2f}")
            is_met &= mean >= 0
    return rows, is_met


def _gain(nodes: list[TraceNode], pods: list[TracePod], seed: int) -> float:
    order = to_capacity(pods, nodes, seed)
    pack, best_fit = replay(nodes, order, "pack"), replay(nodes, order, "best-fit")
    return float(pack["allocatedPercent"] - best_fit["allocatedPercent"])


def decision_scale() -> Result:
    few, many = map(_seconds_to_decide, (FEW_NODES, MANY_NODES))
    return [
        ["DECISION", "MEDIAN", "RATIO", "TARGET"],
        [f"{FEW_NODES:,} nodes", f"{few * 1000:.2f} ms", "1.0", ""],
        [f"{MANY_NODES:,} nodes", f"{many * 1000:.2f} ms", f"{many / few:.1f}", "10"],
    ], many <= MOST_TIMES_AS_LONG * few


def _seconds_to_decide(count: int) -> float:
    """The extender's filter and bind without HTTP, with every node a candidate."""
    cache = Cache(Config(), time.monotonic)
    names = [f"n{number}" for number in range(count)]
    for name in names:
        gpus = (Gpu(uuid=f"{name}/{n}", index=n, model="H100", memory_mib=81559) for n in range(8))
        cache.see_node(name, LiveNode(name, "", Inventory(gpus=tuple(gpus))))
    samples = []
    for number in range(DECISIONS):
        wanted = ContainerRequest(name="a", form="native", ask=Ask(memory_mib=8000 << number % 4))
        request = Request(containers=(wanted,))
        pod = LivePod(str(number), "default", "a", "", False, request, False, None)
        start = time.perf_counter()
        cache.commit(pod.key, cache.offer(pod, names)[0])
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)
