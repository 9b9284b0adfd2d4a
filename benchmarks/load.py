"""The real `control` under the largest pod that is allowed, and under a long queue."""

import asyncio
import json
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from aliquot.admission import choice
from aliquot.control.webhook.handlers import PATH
from aliquot.model import bounds
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.codec import encode
from aliquot.model.names import ASSIGNMENT_ANNOTATION
from benchmarks.packing import Result
from benchmarks.processes import cpu_seconds, peak_mib
from benchmarks.stand_in import Api, Control, Object, running_control
from tests.cluster.sandbox.paper import card_uuid
from tests.support.builders import container, pod
from tests.support.control import stored

NODES, CARDS, CARD_MIB = 300, 8, 81559
ROUNDS = 15
PART = 8
MOST_TIMES_A_REFUSAL = 3
USUAL_QUEUE, LONG_QUEUE = 300, 3000
FREED_PLACES = 20

_numbers = count()


def _sized(sizes_mib: list[int], gpus: int = 1, **settings: object) -> Object:
    members = (container(f"c{n}", memory=f"{mib}Mi", gpus=gpus) for n, mib in enumerate(sizes_mib))
    made: Object = pod(f"p{next(_numbers)}", *members, **settings)
    return made


def _large(part: int, mib: int) -> Object:
    """At that part of the limits, with unalike containers. No second list of UUIDs has room."""
    models = [f"model {n}" for n in range(bounds.MOST_MODELS // part - 1)]
    uuids = range(bounds.MOST_UUIDS // part)
    lists = {
        choice.MODELS: [*models, "H100"],
        choice.NOT_MODELS: [*models, "T4"],
        choice.NOT_UUIDS: [card_uuid(NODES, n) for n in uuids],
    }
    return _sized(
        [mib + n for n in range(bounds.MOST_GPU_CONTAINERS // part)],
        gpus=bounds.MOST_SLICES // bounds.MOST_GPU_CONTAINERS,
        metadata={"annotations": {key: ",".join(names) for key, names in lists.items()}},
    )


def _tight(turn: int) -> Object:
    """It would fill an empty node to the last MiB but two, in even sizes on cards of odd size."""
    sizes = [14000 + 2 * turn + 422 * n for n in range(31)]
    return _sized([*sizes, CARDS * CARD_MIB - 2 - sum(sizes)])


# Each takes the round, since a Request that was asked before is answered from memory.
_FITTING: dict[str, Callable[[int], Object]] = {
    "a usual pod": lambda turn: _sized([1000 + turn]),
    f"1/{PART} of the largest": lambda turn: _large(PART, 200 + turn),
    "the largest": lambda turn: _large(1, 200 + turn),
}
_HOPELESS: dict[str, Callable[[int], Object]] = {
    "1 container of 99Gi": lambda turn: _sized([(99 << 10) + turn]),
    "9 containers of 41Gi": lambda turn: _sized([(41 << 10) + turn] * 9),
    "100 containers of 7Gi": lambda turn: _sized([(7 << 10) + turn] * 100),
    "the largest": lambda turn: _large(1, 2000 + turn),
    "32 containers that only a search rules out": _tight,
}


def _tenant(mib: Callable[[int], int], number: int) -> Object:
    node, card = divmod(number, CARDS)
    made: Object = stored(pod(f"tenant-{number}", memory=f"{mib(number)}Mi"))
    piece = Slice(container="main", uuid=card_uuid(node, card), memory_mib=mib(number))
    made["metadata"]["annotations"][ASSIGNMENT_ANNOTATION] = encode(Assignment(slices=(piece,)))
    made["spec"]["nodeName"] = f"n{node}"
    return made


def _busy_cluster(least_mib: int, nodes_in_use: int = NODES) -> Api:
    """Each card of a node in use has a tenant, and no two such nodes are alike."""
    sizes = partial(_tenant, lambda number: least_mib + random.Random(number).randrange(4000))
    return Api(NODES, nodes_in_use * CARDS, sizes)


async def _seconds_to_admit(control: Control, manifest: Object) -> float:
    question = {"uid": "u", "operation": "CREATE", "namespace": "default", "object": manifest}
    body = json.dumps({"request": question | {"kind": {"kind": "Pod"}}}).encode()
    start = cpu_seconds(control.pid)
    answer = await control.post(control.webhook + PATH, body)
    assert answer["response"]["allowed"], answer
    return cpu_seconds(control.pid) - start


async def _seconds_to_filter(control: Control, api: Api, waiting: Object, fits: bool) -> float:
    body = json.dumps({"Pod": waiting, "NodeNames": api.names}).encode()
    start = cpu_seconds(control.pid)
    answer = await control.post(f"{control.extender}/filter", body)
    assert bool(answer["NodeNames"]) == fits, waiting["metadata"]["name"]
    return cpu_seconds(control.pid) - start


async def _watch_health(control: Control, waits: list[float]) -> None:
    while True:
        start = time.perf_counter()
        async with control.http.get(f"{control.extender}/healthz"):
            waits.append(time.perf_counter() - start)
        await asyncio.sleep(0.02)


def largest_pod(folder: Path) -> Result:
    rows = [[f"CONTROL ({NODES} nodes)", "CPU TIME", "RATIO", "TARGET"]]
    verdicts = [
        *asyncio.run(_placing(folder, rows)),
        *asyncio.run(_refusing(folder, rows, _busy_cluster(128), "unalike nodes", priority=0)),
        *asyncio.run(_refusing(folder, rows, _busy_cluster(128), "unalike, urgent", priority=9)),
        *asyncio.run(
            _refusing(folder, rows, _busy_cluster(128, nodes_in_use=0), "alike nodes", priority=0)
        ),
    ]
    return rows, all(verdicts)


async def _placing(folder: Path, rows: list[list[str]]) -> list[bool]:
    api, verdicts, waits = _busy_cluster(128), [], list[float]()
    async with running_control(folder, api) as control:
        memory_before = peak_mib(control.pid)
        samples: dict[str, dict[str, list[float]]] = {"admit": {}, "place": {}}
        pods = [(name, make(turn)) for turn in range(ROUNDS) for name, make in _FITTING.items()]
        pairs = [(name, manifest, stored(manifest)) for name, manifest in pods]
        health = asyncio.create_task(_watch_health(control, waits))
        for name, manifest, waiting in pairs:
            seconds = await _seconds_to_admit(control, manifest)
            samples["admit"].setdefault(name, []).append(seconds)
            seconds = await _seconds_to_filter(control, api, waiting, fits=True)
            samples["place"].setdefault(name, []).append(seconds)
        health.cancel()
        memory = peak_mib(control.pid)
    for job, by_name in samples.items():
        usual, part, whole = map(statistics.median, by_name.values())
        figures = (usual, "", ""), (part, "1.0", ""), (whole, f"{whole / part:.1f}", str(PART))
        rows += (
            [f"{job} {n}", _ms(s), *rest] for n, (s, *rest) in zip(by_name, figures, strict=True)
        )
        verdicts.append(whole <= PART * part)
    rows.append(["the longest wait for a health check meanwhile", _ms(max(waits)), "", ""])
    rows.append(
        ["peak memory, against before", f"{memory:.0f} MiB", f"{memory / memory_before:.2f}", ""]
    )
    return verdicts


async def _refusing(
    folder: Path, rows: list[list[str]], api: Api, where: str, priority: int
) -> list[bool]:
    samples: dict[str, list[float]] = {name: [] for name in _HOPELESS}
    async with running_control(folder, api) as control:
        for turn in range(ROUNDS):
            for name, make in _HOPELESS.items():
                waiting = stored(make(turn), priority)
                samples[name].append(await _seconds_to_filter(control, api, waiting, fits=False))
    medians = list(map(statistics.median, samples.values()))
    rows += (
        [
            f"refuse {name}, {where}",
            _ms(each),
            f"{each / medians[0]:.1f}",
            str(MOST_TIMES_A_REFUSAL),
        ]
        for name, each in zip(samples, medians, strict=True)
    )
    return [each <= MOST_TIMES_A_REFUSAL * medians[0] for each in medians]


def long_queue(folder: Path) -> Result:
    usual, long = (asyncio.run(_queueing(folder, pods)) for pods in (USUAL_QUEUE, LONG_QUEUE))
    rows = [
        [f"CONTROL ({NODES} full nodes)", f"{USUAL_QUEUE} WAIT", f"{LONG_QUEUE:,} WAIT", "RATIO"]
    ]
    rows += (
        [name, f"{usual[name]:.1f}", f"{long[name]:.1f}", f"{long[name] / usual[name]:.2f}"]
        for name in usual
    )
    return rows, long["patches for each freed place"] <= usual["patches for each freed place"]


async def _queueing(folder: Path, pods: int) -> dict[str, float]:
    """The pods come in 20 sizes, and each takes more than half a card."""
    api = _busy_cluster(60000)
    queue = [stored(_sized([50000 + 100 * (number % 20)])) for number in range(pods)]
    by_name = {each["metadata"]["name"]: each for each in queue}
    async with running_control(folder, api) as control:
        refusals = []
        for waiting in queue:
            api.announce("ADDED", waiting)
            refusals.append(await _seconds_to_filter(control, api, waiting, fits=False))
        before = cpu_seconds(control.pid)
        for number in range(FREED_PLACES):
            api.announce("DELETED", _tenant(lambda _: 60000, number * CARDS))
            async with asyncio.timeout(30):
                woken = by_name[await api.patched.get()]
            await _seconds_to_filter(control, api, woken, fits=True)
            name = woken["metadata"]["name"]
            binding = {"PodName": name, "PodNamespace": "default", "PodUID": name}
            body = json.dumps(binding | {"Node": f"n{number}"}).encode()
            assert await control.post(f"{control.extender}/bind", body) == {"Error": ""}
        await asyncio.sleep(1)
        return {
            "CPU for each refusal, ms": 1000 * statistics.median(refusals),
            "CPU for each freed place, ms": 1000
            * (cpu_seconds(control.pid) - before)
            / FREED_PLACES,
            "patches for each freed place": 1 + api.patched.qsize() / FREED_PLACES,
            "peak memory, MiB": peak_mib(control.pid),
        }


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"
