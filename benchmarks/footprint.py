"""The memory of the real `control`, fed a large cluster by a stand-in for the API server."""

import asyncio
import json
from pathlib import Path

from aliquot.model.assignment import Assignment, Slice
from aliquot.model.codec import encode
from aliquot.model.names import ASSIGNMENT_ANNOTATION, REQUEST_ANNOTATION
from benchmarks.processes import peak_mib
from benchmarks.stand_in import Api, Control, Object, running_control
from tests.cluster.sandbox.paper import card_uuid
from tests.support.builders import container, pod, request

NODES, SLICES = 5000, 100_000
SIZES = 40
MOST_MIB = 1024
_REQUESTS = [encode(request(memory=f"{1000 + 100 * size}Mi")) for size in range(SIZES)]
# With a preference, every node is tried and its answer is remembered.
_SPREAD = {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}


def control_footprint(folder: Path) -> tuple[list[list[str]], bool]:
    peaks = asyncio.run(_peaks(folder))
    rows = [[f"CONTROL ({NODES:,} nodes, {SLICES:,} slices)", "PEAK MEMORY", "TARGET"]]
    rows += ([stage, f"{mib:.0f} MiB", f"under {MOST_MIB} MiB"] for stage, mib in peaks.items())
    return rows, max(peaks.values()) < MOST_MIB


async def _peaks(folder: Path) -> dict[str, float]:
    api, peaks = Api(NODES, SLICES, running_pod), {}
    async with running_control(folder, api) as control:
        peaks["after the first list"] = peak_mib(control.pid)
        api.term += 1
        for number in range(SLICES, SLICES + SIZES):
            await _decide(control, number)
        peaks[f"after a second list and {SIZES} decisions"] = peak_mib(control.pid)
        books = await (await control.http.get(f"{control.extender}/books")).json()
        assert api.lists_of_pods == 2 and sum(map(len, books.values())) >= SLICES
    return peaks


def _waiting(number: int) -> Object:
    """As a Job makes it, so most of its labels are its own."""
    job, uid = f"experiment-{number}", f"{number:036x}"
    labels = {"team": f"team-{number % 200}", "job-name": job, "controller-uid": uid[::-1]}
    metadata = {
        "uid": uid,
        "namespace": labels["team"],
        "labels": labels
        | {f"batch.kubernetes.io/{k}": v for k, v in labels.items() if k != "team"},
        "annotations": {REQUEST_ANNOTATION: _REQUESTS[number % SIZES]},
    }
    made: Object = pod(f"{job}-x7k2p", container(cpu="500m"), metadata=metadata)
    return made


def running_pod(number: int, nodes: int = NODES) -> Object:
    made, (turn, node) = _waiting(number), divmod(number, nodes)
    mib = 1000 + 100 * (number % SIZES)
    piece = Slice(container="main", uuid=card_uuid(node, turn % 8), memory_mib=mib)
    made["metadata"]["annotations"][ASSIGNMENT_ANNOTATION] = encode(Assignment(slices=(piece,)))
    made["spec"]["nodeName"] = f"n{node}"
    status = {
        "name": "main",
        "state": {"running": {}},
        "containerID": f"containerd://{number:064x}",
    }
    return made | {"status": {"phase": "Running", "containerStatuses": [status]}}


async def _decide(control: Control, number: int) -> None:
    waiting = _waiting(number)
    waiting["spec"] |= _SPREAD
    candidates = {"Pod": waiting, "NodeNames": [f"n{node}" for node in range(NODES)]}
    while True:
        answer = await control.post(f"{control.extender}/filter", json.dumps(candidates).encode())
        if "still listing" not in answer.get("Error", ""):
            break
    assert len(answer["NodeNames"]) == NODES, answer
