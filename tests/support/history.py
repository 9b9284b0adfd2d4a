"""A seeded cluster whose true hours are known, played to a recorder that is restarted at times."""

import heapq
import random
from collections import Counter, defaultdict
from types import SimpleNamespace

from aliquot.history.recorder import Recorder
from aliquot.history.store import History
from aliquot.kube.objects import LiveNode
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.calendar import bounds_of
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.pod import LivePod
from aliquot.queries.pods import SeenPod

MONTH = "2026-09"
START, END = bounds_of(MONTH)
HOUR, DAY = 3600, 86400
CARDS = {"GPU-a": ("A30", 24000), "GPU-b": ("H100", 80000)}
NODE = LiveNode(
    "n1",
    "",
    Inventory(
        gpus=tuple(
            Gpu(uuid=uuid, index=index, model=model, memory_mib=mib)
            for index, (uuid, (model, mib)) in enumerate(CARDS.items())
        )
    ),
)
FIGURES = [f"{a}{b}GpuHours" for b in ("Memory", "Compute") for a in ("booked", "used")]


def booked(uid, mib, namespace="team", card="GPU-a", labels=(), workload="", name="", **more):
    assignment = Assignment(slices=(Slice(container="main", uuid=card, memory_mib=mib, **more),))
    live = LivePod(uid, namespace, name or uid, "n1", False, None, True, assignment)
    return SeenPod(uid, live._replace(labels=tuple(dict(labels).items())), workload)


def tenant_of(pod, used_mib, used_percent=0, **more):
    piece = pod.live.assignment.slices[0]
    names = {"uid": pod.key, "namespace": pod.live.namespace, "name": pod.live.name}
    return names | {
        "container": piece.container,
        "card": piece.uuid,
        "mode": "enforced",
        "bookedMiB": piece.memory_mib,
        "usedMiB": used_mib,
        "peakMiB": used_mib,
        "bookedComputePercent": piece.compute_percent,
        "usedComputePercent": used_percent,
        "enoughMiB": None,
        "watchedSeconds": 0,
        "watchedFromStart": True,
        "findings": {},
        **more,
    }


def usage_of(*tenants):
    cards = defaultdict(list)
    for tenant in tenants:
        cards[tenant["card"]].append(tenant)
    gpus = [{"uuid": uuid, "tenants": each} for uuid, each in cards.items()]
    return {"simulated": False, "nodes": [{"name": "n1", "gpus": gpus}]}


class Played:
    """A recorder on a clock that the test moves."""

    def __init__(self, path, now=START):
        self.path, self.now, self.pods, self.history = path, now, {}, None
        self.restart()

    def restart(self, *tenants):
        """As after a kill: what was not written is lost."""
        if self.history:
            self.history.close()
        self.history = History(self.path, lambda: self.now)
        self.recorder = Recorder(self.history)
        self.recorder.see_node(NODE)
        for uid, pod in self.pods.items():
            self.recorder.see_pod(uid, pod, self.now)
        self.recorder.record(self.now, usage_of(*tenants))

    def start(self, pod):
        self.pods[pod.key] = pod
        self.recorder.see_pod(pod.key, pod, self.now)
        return pod

    def end(self, uid):
        del self.pods[uid]
        self.recorder.see_pod(uid, None, self.now)

    def run(self, seconds, *tenants, step=120):
        for _ in range(seconds // step):
            self.now += step
            self.recorder.record(self.now, usage_of(*tenants))


def _lives(rng, days, at_once):
    """Pods of seconds to days. Each changes its use every few minutes, and some are resized."""
    for lane in range(at_once):
        now, number = START - rng.uniform(0, HOUR), 0
        while now < START + days * DAY:
            number += 1
            uid, end = f"{lane}-{number}", now + 10 ** rng.uniform(1.3, 5.2)
            settings = {
                "namespace": f"team-{rng.randrange(3)}",
                "card": rng.choice(list(CARDS)),
                "labels": {"user": f"user-{rng.randrange(3)}"},
                "compute_percent": rng.choice([None, 20, 50]),
            }
            pod = None
            while now < end:
                if pod is None or rng.random() < 0.02:
                    mib = rng.randrange(1024, 12000)
                    pod = booked(uid, mib, **settings)
                busy = rng.randrange(settings["compute_percent"] or 100)
                yield now, uid, tenant_of(pod, rng.randrange(mib), busy), pod
                now += rng.expovariate(1 / 600)
            yield end, uid, None, None
            now = end + rng.expovariate(1 / 300)


def play_month(path, seed, days, at_once, step):
    """The history, and the truth by grouping and name. The recorder is killed four times a day."""
    rng, end = random.Random(seed), START + days * DAY
    changes = [(when, 0, *rest) for when, *rest in _lives(rng, days, at_once) if when < end]
    heapq.heapify(changes)
    truth = defaultdict(lambda: defaultdict(Counter))
    played, current = Played(path, START - 2 * HOUR), {}

    def count(since, tenant, pod, until):
        hours = max(0, until - max(since, START)) / HOUR
        model, mib = CARDS[tenant["card"]]
        shares = tenant["bookedMiB"] / mib, tenant["usedMiB"] / mib
        shares += (tenant["bookedComputePercent"] or 0) / 100, tenant["usedComputePercent"] / 100
        names = pod.live.namespace, model, dict(pod.live.labels)["user"]
        for by, name in zip(("namespace", "model", "label:user"), names, strict=True):
            truth[by][name].update({k: s * hours for k, s in zip(FIGURES, shares, strict=True)})

    restarts = 0
    while played.now < end:
        is_killed = rng.random() < 4 * step / DAY
        until = min(end, played.now + step + is_killed * rng.uniform(5, 60))
        while changes and changes[0][0] <= until:
            played.now, _, uid, tenant, pod = heapq.heappop(changes)
            if uid in current:
                count(*current.pop(uid), played.now)
            if pod:
                current[uid] = played.now, tenant, played.start(pod)
            else:
                played.end(uid)
        played.now, tenants = until, [tenant for _, tenant, _ in current.values()]
        restarts += is_killed
        if is_killed:
            played.restart(*tenants)
        else:
            played.recorder.record(until, usage_of(*tenants))
    for each in current.values():
        count(*each, end)
    return SimpleNamespace(history=played.history, truth=truth, restarts=restarts)
