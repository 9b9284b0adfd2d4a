"""How long a wake takes beside a bare restore, and whether parking survives kills."""

import statistics
import time
from pathlib import Path
from typing import Any

from aliquot.kube.objects import live_pod
from aliquot.model.quantity import MIB

CYCLES = 10_000
WAKES, WAKE_MIB, MOST_RATIO = 7, 8192, 1.1


def parking_cycles() -> tuple[list[list[str]], bool]:
    """A changed byte, a stranded waker or an overbooked card raises."""
    from tests.support.cycles import KILLS, PLACES, cycles

    outcome = cycles(CYCLES)
    kills = outcome["kills"]
    rows = [
        ["PARKING UNDER KILLS (simulated card)", "COUNT"],
        ["parks and wakes", str(outcome["cycles"])],
        ["comparisons of a tenant's memory", str(outcome["checks"])],
        [f"most slices on the card at once, of {PLACES}", str(outcome["mostOnTheCard"])],
        *([f"kills of the {name}", str(kills[name])] for name in KILLS),
        ["kills within a millisecond of a step", str(kills.get("soon after", 0))],
    ]
    return rows, outcome["cycles"] >= CYCLES


def wake_speed(folder: Path) -> tuple[list[list[str]], bool]:
    from tests.cluster.sandbox.cluster import running_cluster
    from tests.cluster.sandbox.control_plane import own_control_plane
    from tests.support.builders import parkable

    (folder / "wake").mkdir()
    cards = {"n1": ["NVIDIA A30:24258"]}
    with own_control_plane(folder / "wake") as plane, running_cluster(plane, cards) as cluster:
        cluster.apply(parkable(memory="9Gi", after="1h", host="10Gi"))
        cluster.wait_running(1)
        tenant, bare, caller = cluster.probe("tenant"), *map(cluster.host_probe, ("n1", "n1"))
        for probe in (tenant, bare):
            context_mib = 230  # an A30's
            assert probe.start().allocate((WAKE_MIB - context_mib) * MIB) == 0
        caller.must("cuInit", 0)
        rounds = [(_bare_restore(bare, caller), _wake(cluster, tenant)) for _ in range(WAKES)]
        for probe in (tenant, bare, caller):
            probe.finish()
    ratios = [wake / restore for restore, wake in rounds]
    restore, wake = map(statistics.median, zip(*rounds, strict=True))
    rows = [
        [f"A WAKE OF {WAKE_MIB} MiB (simulated card)", "RESULT", "TARGET"],
        [f"a bare restore: median of {WAKES}", f"{restore:.3f} s", ""],
        ["a parked pod's next call: median", f"{wake:.3f} s", ""],
        ["their ratio: median", f"{statistics.median(ratios):.3f}", f"{MOST_RATIO}"],
        ["the same: worst", f"{max(ratios):.3f}", f"{MOST_RATIO}"],
    ]
    return rows, max(ratios) <= MOST_RATIO


def _bare_restore(target: Any, caller: Any) -> float:
    (pid,) = target.call("getpid")
    for step in ("Lock", "Checkpoint"):
        caller.must(f"cuCheckpointProcess{step}", pid, 0)
    began = time.monotonic()
    for step in ("Restore", "Unlock"):
        caller.must(f"cuCheckpointProcess{step}", pid, 0)
    return time.monotonic() - began


def _wake(cluster: Any, tenant: Any) -> float:
    """As the tenant's program sees it."""
    cluster.kubectl("aliquot", "park", "tenant")
    assert live_pod(cluster.get("pod/tenant")).parking["main"].state == "parked"
    began = time.monotonic()
    tenant.must("cuCtxSynchronize")
    return time.monotonic() - began
