"""Replays a trace in its own time. A pod waits for room, and then runs as long as it once lived."""

import heapq
import statistics
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import nullcontext
from typing import Any

from aliquot.model.lifetime import Lifetime
from aliquot.model.quota import PodInfo
from aliquot.placement.queue.draining import Drainer, Running
from aliquot.placement.queue.keeper import Keeper, Waiter
from aliquot.placement.queue.kept_room import KeptRoom
from aliquot.placement.queue.order import Turn
from aliquot.placement.queue.room import Member
from aliquot.tools.replay.replay import ReplayPolicy, TraceCluster
from aliquot.tools.replay.trace import WHOLE, TraceNode, TracePod, capacity_milli


def replay_with_departures(
    nodes: list[TraceNode], pods: list[TracePod], policy: ReplayPolicy, keeps_room: bool = True
) -> dict[str, Any]:
    """Allocation is the mean from the first arrival to the last. Later the queue only empties."""
    pods = sorted(pods, key=lambda pod: pod.created_at)
    run = _Run(nodes, pods, policy, keeps_room)
    run.to_the_end()
    first, last = pods[0].created_at, max(pods[-1].created_at, pods[0].created_at + 1)
    allocated = asked = 0
    waits: dict[int, list[int]] = {}
    placements = []
    for number, (start, placement) in run.started.items():
        pod = pods[number]
        end, wait = min(start + pod.seconds, last), start - pod.created_at
        allocated += pod.gpu_milli * max(0, end - start)
        asked += pod.gpu_milli * (end - pod.created_at)
        waits.setdefault(_size(pod), []).append(wait)
        placements.append(placement | {"waitSeconds": wait})
    everything = capacity_milli(nodes) * (last - first)
    return {
        "policy": policy,
        "allocatedPercent": round(100 * allocated / everything, 4),
        "askedPercent": round(100 * asked / everything, 4),
        "dropped": len(pods) - len(placements),
        "waits": [_summary(size, waits[size]) for size in sorted(waits)],
        "placements": placements,
    }


def _size(pod: TracePod) -> int:
    """Twice its cards, and 1 for a part of one."""
    gpus = pod.request.containers[0].ask.gpus if pod.request else 0
    return 1 if 0 < pod.gpu_milli < WHOLE and gpus == 1 else 2 * gpus


def _summary(size: int, waits: list[int]) -> dict[str, Any]:
    return {
        "size": {0: "no GPU", 1: "part of a GPU", 2: "1 GPU"}.get(size, f"{size // 2} GPUs"),
        "gpus": (size + 1) // 2,
        "pods": len(waits),
        "meanSeconds": round(statistics.fmean(waits), 1),
        "medianSeconds": statistics.median_low(waits),
        "longestSeconds": max(waits),
    }


class _Run:
    def __init__(
        self, nodes: list[TraceNode], pods: list[TracePod], policy: ReplayPolicy, keeps_room: bool
    ) -> None:
        self.started: dict[int, tuple[int, dict[str, Any]]] = {}  # by number: when, and where
        self._pods = pods
        self._keeps_room = keeps_room
        self._names = frozenset(node.name for node in nodes)
        self._cluster = TraceCluster(nodes, policy)
        self._placer = self._cluster.placer
        self._freed: set[str] = set()  # nodes, since the queue was last gone through
        self._kept = KeptRoom(self._placer, lambda place: self._freed.add(place.node))
        self._drainer = Drainer(self._placer, self._running)
        self._keeper = Keeper(self._placer, self._kept, self._drainer)
        self._needs_review = False
        self._waiting: dict[Hashable, deque[int]] = {}  # by sort
        self._ends: list[tuple[int, int]] = []
        self._now = 0

    def to_the_end(self) -> None:
        for number, pod in enumerate(self._pods):
            while self._ends and self._ends[0][0] <= pod.created_at:
                self._depart()
            self._now = pod.created_at
            if self._sort(number) in self._waiting or not self._start(number):
                self._waiting.setdefault(self._sort(number), deque()).append(number)
                self._needs_review |= bool(pod.request) and self._keeper.is_news(self._as(number))
                self._share_out_room()
        while self._ends and self._waiting:
            self._depart()

    def _depart(self) -> None:
        self._now, number = heapq.heappop(self._ends)
        self._freed.add(self.started[number][1]["node"])
        self._placer.release(str(number))
        self._kept.follow(str(number))
        self._drainer.note_end(self._pods[number].seconds)
        self._needs_review |= self._keeper.is_due(self._now)
        self._share_out_room()

    def _share_out_room(self) -> None:
        """Only the first of each sort is tried, and only if it would fit a node with new room."""
        self._review()
        while self._freed:
            firsts = [(numbers[0], sort) for sort, numbers in self._waiting.items()]
            heapq.heapify(firsts)
            freed, self._freed = self._freed, set()
            while firsts:
                number, sort = heapq.heappop(firsts)
                if not (self._may_fit(number, freed | self._freed) and self._start(number)):
                    continue
                self._waiting[sort].popleft()
                if self._waiting[sort]:
                    heapq.heappush(firsts, (self._waiting[sort][0], sort))
                else:
                    del self._waiting[sort]
                self._review()

    def _review(self) -> None:
        if self._needs_review and self._keeps_room:
            self._keeper.review(self._waiters(), self._now)
        self._needs_review = False

    def _waiters(self) -> Iterator[Waiter]:
        firsts = sorted(numbers[0] for numbers in self._waiting.values())
        return (self._as(number) for number in firsts if self._pods[number].request)

    def _as(self, number: int) -> Waiter:
        member = Member(self._info(number), self._names)
        since = self._pods[number].created_at
        return Waiter(str(number), _turn(number), since, self._sort(number), lambda: [member])

    def _may_fit(self, number: int, names: set[str]) -> bool:
        pod, placer = self._info(number), self._placer
        has_kept_room = any(
            not names.isdisjoint(k.room.nodes) for k in self._kept.draining.values()
        )
        with self._kept.set_aside(self._reach(number)) if has_kept_room else nullcontext():
            nodes = [placer.ledger.node(name) for name in names if placer.has_host_for(pod, name)]
            return bool(nodes) and (pod.request is None or placer.has_room(pod, nodes))

    def _reach(self, number: int) -> Turn | None:
        """A pod without GPUs is only steered away from kept room, as in a cluster."""
        return _turn(number) if self._pods[number].request else None

    def _start(self, number: int) -> bool:
        pod, kept = self._info(number), self._kept
        with kept.without_own(pod.key):
            option = self._cluster.choose(pod)
        if option is None and (pod.request is None or kept.is_any_behind(_turn(number))):
            with kept.set_aside(self._reach(number)):
                option = self._cluster.choose(pod)
        if option is None:
            return False
        self._needs_review |= any(
            pod.key == key or option.node in each.room.nodes for key, each in kept.draining.items()
        )
        kept.give_up(pod.key)
        trace_pod = self._pods[number]
        self.started[number] = self._now, self._cluster.book(trace_pod.name, pod, option)
        heapq.heappush(self._ends, (self._now + trace_pod.seconds, number))
        return True

    def _running(self, key: str) -> Running:
        started = self.started.get(int(key)) if key.isdigit() else None
        return Running(Lifetime(started[0] if started else None))

    def _info(self, number: int) -> PodInfo:
        return PodInfo(str(number), "", self._pods[number].request, host=self._pods[number].host)

    def _sort(self, number: int) -> Hashable:
        return self._pods[number].request, self._pods[number].host


def _turn(number: int) -> Turn:
    return Turn(0, True, "", number)
