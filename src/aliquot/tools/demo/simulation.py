"""Plays the campus: the scheduler's own code places its pods, and their use is made up."""

import math
import random
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

from msgspec import structs

from aliquot.history.recorder import Recorder
from aliquot.kube.objects import LiveNode
from aliquot.model.assignment import Assignment
from aliquot.model.calendar import time_text
from aliquot.model.conditions import Reason, withheld
from aliquot.model.config import Config
from aliquot.model.cordon import CORDONED
from aliquot.model.inventory import Gpu, Inventory, with_conditions
from aliquot.model.keys import MEMORY
from aliquot.model.pod import LivePod
from aliquot.model.quota import Limit, Quota
from aliquot.model.request import Ask, Choice, ContainerRequest, Request
from aliquot.model.sizing import enough_mib, if_far_smaller, is_watched_enough
from aliquot.placement.placer import Placer
from aliquot.queries.history import IncidentKind
from aliquot.queries.pods import SeenPod
from aliquot.queries.usage import NodeUsage, TenantUsage, Usage
from aliquot.tools.demo import campus
from aliquot.tools.demo.campus import DAY, HOUR, Workload

_FAULT = withheld(Reason.GPU_FAULT, "it had a fatal error (Xid 79)")
_INCIDENT_SECONDS = 9 * HOUR  # between two of one replica, on average
_GROWN_MIB = 6144


@dataclass
class _Replica:
    workload: Workload
    number: int
    changes_at: float  # when its pod comes or goes
    pod: SeenPod | None = None
    placed_at: float = 0
    peak_mib: int = 0
    load: float = 0.7  # wanders between 0 and 1
    next_incident: float = 0


class Simulation:
    def __init__(self, recorder: Recorder, start: float, present: float) -> None:
        self._recorder = recorder
        self._random = random.Random(0)
        self._now = start
        self._replicas = [
            _Replica(workload, number, max(start, present - workload.began))
            for workload in campus.WORKLOADS
            for number in range(workload.replicas)
        ]
        self.placer = Placer(Config(placement="binpack"))
        for namespace, gib in campus.QUOTA_GIB.items():
            limit = Limit(f"requests.{MEMORY}", MEMORY, Fraction(gib << 30), Fraction())
            self.placer.quotas.set(Quota(namespace, "gpus", (limit,)))
        self.nodes: list[LiveNode] = []
        self.set_up_nodes(has_cordon=False)
        self.usage: Usage = {"simulated": True, "nodes": []}

    @property
    def pods(self) -> list[SeenPod]:
        return [replica.pod for replica in self._replicas if replica.pod]

    def set_up_nodes(self, has_cordon: bool) -> None:
        self.nodes = [_node(name, has_cordon) for name in campus.NODES]
        for node in self.nodes:
            self.placer.ledger.set_inventory(node.key, node.inventory)
            self._recorder.see_node(node)

    def advance(self, now: float) -> None:
        step, self._now = now - self._now, now
        for replica in self._replicas:
            if replica.changes_at <= now and replica.pod:
                self._end(replica)
            if replica.changes_at <= now:
                self._create(replica)
            if replica.pod and not replica.pod.live.node:
                self._place(replica, replica.pod)
            elif replica.pod and replica.workload.happens and replica.next_incident <= now:
                self._befall(replica, replica.pod)
            drift = self._random.gauss(0, min(0.12, 0.04 + step / DAY))
            replica.load = min(1, max(0.2, replica.load + drift + (0.75 - replica.load) / 10))
        self.usage = {"simulated": True, "nodes": list(map(self._usage_of, self.nodes))}
        self._recorder.record(now, self.usage)

    def _about(self, seconds: float) -> float:
        return self._now + seconds * self._random.uniform(0.5, 1.5)

    def _create(self, replica: _Replica) -> None:
        workload, uid = replica.workload, f"{self._random.getrandbits(128):032x}"
        kind, _, name = workload.name.rpartition("/")
        labels = [("app", name)]
        if kind:
            name += f"-{uid[:5]}"
        elif workload.replicas > 1:
            labels.append((campus.USER_LABEL, f"student{replica.number + 1:02}"))
            name += f"-{labels[-1][1]}"
        ask = Ask(memory_mib=workload.gib * 1024 or None, compute_percent=workload.compute)
        wanted = ContainerRequest(name="main", form="native", ask=ask)
        request = Request(containers=(wanted,), choice=Choice(models=(workload.model,)))
        live = LivePod(uid, workload.namespace, name, "", False, request, False, None)._replace(
            priority=workload.priority,
            labels=tuple(labels),
            created_at=time_text(replica.changes_at),
        )
        replica.pod, replica.changes_at = SeenPod(uid, live, workload.name * bool(kind)), math.inf

    def _place(self, replica: _Replica, pod: SeenPod) -> None:
        nodes = list(self.placer.ledger.nodes.values())
        if options := self.placer.rank(pod.live.info, nodes):
            self._book(replica, pod, *options[0])
            replica.placed_at, replica.peak_mib = self._now, 0
            replica.changes_at = self._about(replica.workload.lasts)
            if replica.next_incident < self._now - _INCIDENT_SECONDS:
                replica.next_incident = self._about(_INCIDENT_SECONDS)
        else:
            replica.pod = pod._replace(waits_because=self.placer.explain(pod.live.info, nodes).text)

    def _book(self, replica: _Replica, pod: SeenPod, node: str, given: Assignment) -> None:
        live = pod.live._replace(node=node, has_assignment=True, assignment=given)
        replica.pod = pod._replace(live=live, waits_because="")
        self.placer.book(live.info, node, given)
        self._recorder.see_pod(pod.key, replica.pod, self._now)

    def _end(self, replica: _Replica) -> None:
        assert replica.pod
        self.placer.release(replica.pod.key)
        self._recorder.see_pod(replica.pod.key, None, self._now)
        replica.pod, replica.changes_at = None, self._about(replica.workload.rests)
        if replica.workload.rests < campus.MINUTE:  # A long step would leave it out altogether.
            replica.changes_at = self._now

    def _befall(self, replica: _Replica, pod: SeenPod) -> None:
        assert pod.live.assignment
        kind, (piece,) = replica.workload.happens, pod.live.assignment.slices
        replica.next_incident, mib = self._about(_INCIDENT_SECONDS), piece.memory_mib
        if kind == "resized":
            node = self.placer.ledger.node(pod.live.node)
            card = next(gpu for gpu in node.gpus if gpu.uuid == piece.uuid)
            if node.free_mib(card) >= _GROWN_MIB - mib:
                grown = structs.replace(piece, memory_mib=_GROWN_MIB)
                self._book(replica, pod, pod.live.node, Assignment(slices=(grown,)))
            return
        message = {
            "refused": f"Container main was refused an allocation. It needed {mib + 1300} MiB, "
            f"and its slice has {mib} MiB.",
            "killed": f"Container main used {mib + 900} MiB, over its limit of {mib} MiB, so "
            "aliquot ended its GPU process.",
            "preempted": f"Evicted from node {pod.live.node}, to make room on its GPU for a pod "
            f"of priority 0. This pod has priority {pod.live.priority}.",
        }
        self._recorder.note(pod.key, self._now, cast(IncidentKind, kind), message[kind])
        if kind != "refused":
            self._end(replica)

    def _usage_of(self, node: LiveNode) -> NodeUsage:
        tenants: dict[str, list[TenantUsage]] = {}
        for replica in self._replicas:
            if (pod := replica.pod) and pod.live.node == node.key and pod.live.assignment:
                (piece,) = pod.live.assignment.slices
                tenant = self._tenant(replica, pod.live, piece.memory_mib)
                tenants.setdefault(piece.uuid, []).append(tenant)
        assert node.inventory
        cards = [
            {**gpu.identity_report(), "withheld": gpu.withheld, "blind": None, "tenants": here}
            | {key: sum(cast(dict[str, int], t)[key] or 0 for t in here) for key in _SUMMED}
            for gpu in node.inventory.gpus
            for here in [tenants.get(gpu.uuid, [])]
        ]
        report = {"name": node.key, "problem": "", "simulated": True, "guard": "enforce"}
        return cast(NodeUsage, report | {"gpus": cards, "endings": []})

    def _tenant(self, replica: _Replica, pod: LivePod, booked_mib: int) -> TenantUsage:
        workload, watched = replica.workload, round(self._now - replica.placed_at)
        daylight = 0.72 - 0.28 * math.cos(2 * math.pi * (self._now % DAY - 2 * HOUR) / DAY)
        load = replica.load * (1 if workload.name.startswith("job/") else daylight)
        used_mib = round(booked_mib * workload.fills * (0.6 + 0.4 * load * bool(workload.busy)))
        replica.peak_mib = max(replica.peak_mib, used_mib)
        enough = if_far_smaller(enough_mib(replica.peak_mib), booked_mib)
        return {
            "uid": pod.key,
            "namespace": pod.namespace,
            "name": pod.name,
            "container": "main",
            "mode": "enforced",
            "bookedMiB": booked_mib,
            "usedMiB": used_mib,
            "peakMiB": replica.peak_mib,
            "enoughMiB": enough if is_watched_enough(watched, from_start=True) else None,
            "watchedSeconds": watched,
            "bookedComputePercent": workload.compute,
            "usedComputePercent": round(workload.busy * load),
            "idleSeconds": 0 if workload.busy else watched,
            "findings": {},
        }


_SUMMED = "bookedMiB", "usedMiB", "bookedComputePercent", "usedComputePercent"


def _node(name: str, has_cordon: bool) -> LiveNode:
    model, count = campus.NODES[name]
    amiss = {campus.FAULTY_CARD: [_FAULT], campus.CORDONED_CARD: [CORDONED] * has_cordon}
    cards = (
        with_conditions(
            Gpu(uuid=f"GPU-{name}-{n}", index=n, model=model, memory_mib=campus.CARD_MIB[model]),
            amiss.get((name, n), ()),
        )
        for n in range(count)
    )
    return LiveNode(name, "", Inventory(gpus=tuple(cards), simulated=True, guard="enforce"))
