"""What kept room costs and gains, on Alibaba's trace in its own time."""

import random
import statistics
from pathlib import Path

from aliquot.tools.replay.departures import replay_with_departures
from aliquot.tools.replay.trace import TraceNode, TracePod, read_nodes, read_timed_pods
from benchmarks.packing import NODE_LIST, Result, pod_list

CARDS = 24, 28, 32, 40, 48  # At its peak the trace asks for 66.
MOST_POINTS = 1.5
QUIET_SECONDS = 113 * 86400  # Under 1% of the pods come before, and would dilute any loss.


def kept_room(folder: str) -> Result:
    nodes = read_nodes(str(Path(folder, NODE_LIST)))
    pods = read_timed_pods(str(pod_list(folder, "default")))
    rows = [["CARDS", "ALLOCATED", "WITH KEPT ROOM", "HOURS FOR SEVERAL CARDS", "WITH KEPT ROOM"]]
    runs = []
    for cards in CARDS:
        cluster = _drawn(nodes, cards)
        without, kept = (_measured(cluster, pods, keeps_room) for keeps_room in (False, True))
        runs.append((without[0], kept[0], without[1], kept[1]))
        rows.append([str(_cards(cluster)), *(f"{figure:.2f}" for figure in runs[-1])])
    means = [statistics.mean(column) for column in zip(*runs, strict=True)]
    rows.append(["mean", *(f"{figure:.2f}" for figure in means)])
    return rows, all(run[0] - run[1] <= MOST_POINTS for run in runs) and means[3] < means[2]


def _drawn(nodes: list[TraceNode], cards: int) -> list[TraceNode]:
    shuffled, cluster = random.Random(cards).sample(nodes, len(nodes)), list[TraceNode]()
    while _cards(cluster) < cards:
        cluster.append(shuffled.pop())
    return cluster


def _cards(nodes: list[TraceNode]) -> int:
    return sum(len(node.inventory.gpus) for node in nodes)


def _measured(
    nodes: list[TraceNode], pods: list[TracePod], keeps_room: bool
) -> tuple[float, float]:
    """The percentage allocated on the busy days, and the mean wait of pods with several cards."""
    by_name, last = {pod.name: pod for pod in pods}, max(pod.created_at for pod in pods)
    milli_seconds, waits = 0, []
    for each in replay_with_departures(nodes, pods, "pack", keeps_room)["placements"]:
        pod = by_name[each["pod"]]
        start = pod.created_at + each["waitSeconds"]
        seconds = min(last, start + pod.seconds) - max(QUIET_SECONDS, start)
        milli_seconds += pod.gpu_milli * max(0, seconds)
        waits += [each["waitSeconds"] / 3600] * (len(each["gpus"]) > 1)
    return milli_seconds / (last - QUIET_SECONDS) / _cards(nodes) / 10, statistics.mean(waits)
