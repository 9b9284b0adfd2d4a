"""The guard's speed and the agent's cost, on the tests' real Kubernetes. It needs root."""

import random
import statistics
import time
from pathlib import Path
from typing import Any

from aliquot.model.quantity import MIB
from benchmarks.processes import cpu_seconds, peak_mib

CARDS, PODS = 8, 100
OVERFLOWS = 40
WATCHED_SECONDS = 30
CHURN_PAUSE_SECONDS = 0.1
MOST_SECONDS, MOST_PERCENT, MOST_MIB = 1.0, 2.0, 100


def guard_speed_and_cost(folder: Path) -> tuple[list[list[str]], bool]:
    from tests.cluster.sandbox.cluster import running_cluster
    from tests.cluster.sandbox.control_plane import own_control_plane
    from tests.support.builders import pod, workload
    from tests.support.commands import eventually

    gpus = {"n1": ["NVIDIA H100"] * CARDS}
    with (
        own_control_plane(folder / "cluster") as plane,
        running_cluster(plane, gpus, {"placement": "spread"}) as cluster,
    ):
        cluster.apply(workload("Deployment", pod("app", memory="2Gi"), replicas=PODS))
        names = [
            each["metadata"]["name"] for each in eventually(lambda: cluster.wait_running(PODS), 600)
        ]
        probes = [cluster.probe(name).start() for name in names]
        agent = cluster.agents["n1"].pid
        time.sleep(5)
        still = _percent_of_a_core(cluster, agent, [])
        on_each_card = {probe.must("cuDeviceGetUuid", [0, 0], 0)[0]: probe for probe in probes}
        churning = _percent_of_a_core(cluster, agent, list(on_each_card.values()))
        delays = [seconds_to_signal(cluster, names[0]) for _ in range(OVERFLOWS)]
        most_mib = peak_mib(agent)
        for probe in probes:
            probe.kill()
    percent, seconds = f"under {MOST_PERCENT:g}%", f"{MOST_SECONDS:g} s"
    rows = [
        [f"GUARD ({CARDS} simulated cards, {PODS} containers)", "MEASURED", "TARGET"],
        ["from overflow to the end, median", f"{statistics.median(delays):.2f} s", ""],
        [f"the worst of {OVERFLOWS}", f"{max(delays):.2f} s", seconds],
        ["of one core, memory steady", f"{still:.2f}%", percent],
        ["of one core, memory changing on every card", f"{churning:.2f}%", percent],
        ["the agent's peak memory", f"{most_mib:.0f} MiB", f"under {MOST_MIB} MiB"],
    ]
    is_met = max(delays) <= MOST_SECONDS and max(still, churning) < MOST_PERCENT
    return rows, is_met and most_mib < MOST_MIB


def _percent_of_a_core(cluster: Any, pid: int, churners: list[Any]) -> float:
    """With one scrape of the metrics."""
    began, before = time.monotonic(), cpu_seconds(pid)
    cluster.metrics("n1")
    while time.monotonic() - began < WATCHED_SECONDS:
        addresses = [
            probe.must("cuMemAlloc_v2", "&", random.randrange(1, 1024) * MIB) for probe in churners
        ]
        time.sleep(CHURN_PAUSE_SECONDS)
        for probe, address in zip(churners, addresses, strict=True):
            probe.must("cuMemFree_v2", address)
    return 100 * (cpu_seconds(pid) - before) / (time.monotonic() - began)


def seconds_to_signal(cluster: Any, name: str) -> float:
    """Until `kubectl exec` has returned, which is a little later than the signal."""
    probe = cluster.unlimited_probe(name).start()
    time.sleep(0.3 + random.random() / 2)
    began = time.monotonic()
    probe.send("cuMemAlloc_v2", "&", 4096 * MIB)
    assert probe.process.wait(timeout=30) == 137
    return time.monotonic() - began
