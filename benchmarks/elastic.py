"""How soon a resize is in force, and a class of notebooks that grow, on the tests' Kubernetes."""

import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from aliquot.kube.objects import live_pod
from aliquot.model.grant import HEADROOM_MIB
from aliquot.model.names import GROW_TO_ANNOTATION, RESIZE_ANNOTATION
from aliquot.model.quantity import MIB

RESIZES = 20
MOST_SECONDS = 1.0
CLASS, GROWING, GROWN_MIB = 60, 4, 3072
_CARDS = {node: ["NVIDIA A30:24258"] * 2 for node in ("n1", "n2")}


def elastic_slices(folder: Path) -> tuple[list[list[str]], bool]:
    from tests.cluster.sandbox.cluster import running_cluster
    from tests.cluster.sandbox.control_plane import own_control_plane

    (folder / "elastic").mkdir()
    with own_control_plane(folder / "elastic") as plane, running_cluster(plane, _CARDS) as cluster:
        delays = _resize_delays(cluster)
        cluster.clear()
        started, waits = _class_of_notebooks(cluster)
    rows = [
        ["ELASTIC SLICES (simulated cards)", "RESULT", "TARGET"],
        [f"a resize is in force: median of {RESIZES}", f"{statistics.median(delays):.2f} s", ""],
        ["the same: slowest", f"{max(delays):.2f} s", f"{MOST_SECONDS:g} s"],
        ["notebooks of 1Gi that start on four A30s", str(started), str(CLASS)],
        [f"on one card, growing to {GROWN_MIB} MiB at once", str(len(waits)), str(GROWING)],
        ["the same: the longest wait in an allocation", f"{max(waits, default=0):.2f} s", ""],
    ]
    return rows, max(delays) <= MOST_SECONDS and (started, len(waits)) == (CLASS, GROWING)


def _resize_delays(cluster: Any) -> list[float]:
    """From before kubectl starts until a process that was already running sees the new size."""
    from tests.support.builders import pod

    cluster.apply(pod("notebook", memory="2Gi"))
    cluster.wait_running(1)
    probe, delays = cluster.probe("notebook").start(), []
    for number in range(RESIZES):
        mib, began = (8192, 1024)[number % 2] + number, time.monotonic()
        cluster.kubectl("annotate", "--overwrite", "pod/notebook", f"{RESIZE_ANNOTATION}={mib}Mi")
        while probe.nvml_mib()[0] != mib and time.monotonic() - began < 60:
            time.sleep(0.01)
        delays.append(time.monotonic() - began)
    probe.finish()
    return delays


def _class_of_notebooks(cluster: Any) -> tuple[int, list[float]]:
    """Those that grow are on the fullest card, which is the hardest case."""
    from tests.support.builders import pod
    from tests.support.commands import eventually

    grows = {"annotations": {GROW_TO_ANNOTATION: "8Gi"}}
    cluster.apply([pod(f"student-{n}", memory="1Gi", metadata=grows) for n in range(CLASS)])
    pods = list(map(live_pod, eventually(lambda: cluster.wait_running(CLASS), 600)))
    cards = {each.name: each.assignment.slices[0].uuid for each in pods if each.assignment}
    fullest = Counter(cards.values()).most_common(1)[0][0]
    names = [name for name, card in cards.items() if card == fullest][:GROWING]
    probes = [cluster.probe(name).start() for name in names]

    def grow(probe: Any) -> float | None:
        began = time.monotonic()
        status = probe.allocate((GROWN_MIB - probe.nvml_mib()[2] - HEADROOM_MIB) * MIB)
        return None if status else time.monotonic() - began

    with ThreadPoolExecutor(GROWING) as threads:
        waits = [wait for wait in threads.map(grow, probes) if wait is not None]
    for probe in probes:
        probe.finish()
    return len(pods), waits
