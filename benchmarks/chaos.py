"""The chaos test, at length, on the tests' real Kubernetes. It needs root."""

import os
import time
from pathlib import Path

PODS = 2000
PODS_BETWEEN_RESTS = 400


def long_chaos(folder: Path) -> tuple[list[list[str]], bool]:
    """A broken invariant ends it with an error that names the card or the pod."""
    from tests.cluster.chaos import run
    from tests.cluster.sandbox.cluster import running_cluster
    from tests.cluster.sandbox.control_plane import own_control_plane

    seed = int(os.environ.get("CHAOS_SEED", "0"))
    with (
        own_control_plane(folder / "chaos") as plane,
        running_cluster(plane, run.GPUS, run.CONFIG, values=run.VALUES) as cluster,
    ):
        chaos = run.Chaos(cluster, seed)
        began, rests = time.monotonic(), []
        while len(chaos.churn.uids) < PODS:
            chaos.storm(PODS_BETWEEN_RESTS)
            calm_since = time.monotonic()
            chaos.settle()
            rests.append(time.monotonic() - calm_since)
            print(f"at rest after {rests[-1]:.0f} s; {len(chaos.churn.uids)} pods so far")
        minutes = (time.monotonic() - began) / 60
    counts = {
        "minutes": round(minutes),
        "pods created": len(chaos.churn.uids),
        "pods seen running": len(chaos.watch.pods_seen),
        "pods that a kubelet failed while its agent was away": len(chaos.churn.failed),
        "looks at every running container": chaos.watch.looks,
        "times that the cluster came to rest": len(rests),
        "seconds that this took, at worst": round(max(rests)),
        "faults": chaos.faults.total(),
        **{f"  {name}": count for name, count in sorted(chaos.faults.items())},
    }
    rows = [[name, str(count)] for name, count in counts.items()]
    return [[f"CHAOS (simulated GPUs, seed {seed})", "COUNT"], *rows], True
