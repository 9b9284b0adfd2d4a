"""Where the page's reports come from: a cluster that is held in memory, and its history."""

import asyncio
import math
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from aliquot.kube.objects import LiveNode
from aliquot.model.errors import AliquotError
from aliquot.model.waiting import Wait
from aliquot.placement.queue.order import in_turn
from aliquot.queries.bookings import (
    BookedNode,
    WaitingPod,
    bookings_report,
    tenants_bookings,
    with_use,
)
from aliquot.queries.history import HistorySource
from aliquot.queries.pods import SeenPod
from aliquot.queries.quota import QuotaUse
from aliquot.queries.usage import Usage, seen_by
from aliquot.queries.waste import Waste, waste_report
from aliquot.tools.web.cache import Cache
from aliquot.tools.web.fleet import Fleet, fleet_report

FRESH_SECONDS = 2.0
# The report on 20,000 slices takes a second, so one is always ready for the first viewer.
RENEWAL_SECONDS = 30.0
STALE_SECONDS = 2 * RENEWAL_SECONDS
_MOST_KEPT = 200
_PLACE = re.compile(rf"; [^;]+ \[{Wait.QUEUED}\]")


class QueuedPod(WaitingPod):
    place: int | None  # None while a gate holds it, or if other namespaces cannot be read


class Snapshot(NamedTuple):
    nodes: list[LiveNode] | None  # None if only one namespace could be read
    pods: list[SeenPod]
    usage: Usage


class Source(ABC):
    """A namespace of None is all of them. A report on one names nothing of the others."""

    has_all = True

    def __init__(self, history: HistorySource) -> None:
        self.history = history
        # Where viewers' rights differ, a tenant sees nothing of an earlier namespace of their name.
        self.tenants_history = history
        self.creation_of: Callable[[str | None], float] = lambda namespace: 0
        self._fleet: Cache[Fleet] = Cache(FRESH_SECONDS, _MOST_KEPT, STALE_SECONDS)
        self._waste: Cache[Waste] = Cache(FRESH_SECONDS, _MOST_KEPT, STALE_SECONDS)

    @abstractmethod
    async def snapshot(self, namespace: str | None) -> Snapshot:
        """It may hold more than that namespace."""

    @abstractmethod
    async def quotas(self, namespace: str) -> list[QuotaUse]: ...

    async def namespaces(self) -> list[str]:
        """Those that are known to have GPU pods."""
        pods = (await self.snapshot(None)).pods if self.has_all else ()
        return sorted({pod.live.namespace for pod in pods if not pod.live.finished})

    @asynccontextmanager
    async def kept_ready(self) -> AsyncIterator[None]:
        async def renew() -> None:
            with suppress(AliquotError):  # A viewer is told of it.
                await self.fleet(None)

        async def keep_renewing() -> None:
            while True:
                await asyncio.sleep(RENEWAL_SECONDS)
                await renew()

        await renew()
        renewing = asyncio.create_task(keep_renewing())
        try:
            yield
        finally:
            renewing.cancel()

    async def fleet(self, namespace: str | None) -> Fleet:
        async def make() -> Fleet:
            return await asyncio.to_thread(_fleet, await self.snapshot(namespace), namespace)

        return await self._fleet.get((namespace, self.creation_of(namespace)), make)

    async def waste(self, namespace: str | None) -> Waste:
        async def make() -> Waste:
            _, pods, usage = await self.snapshot(namespace)
            own = (pod for pod in pods if namespace in (None, pod.live.namespace))
            return await asyncio.to_thread(waste_report, usage, own)

        return await self._waste.get((namespace, self.creation_of(namespace)), make)


def _fleet(snapshot: Snapshot, namespace: str | None) -> Fleet:
    nodes, pods, usage = snapshot
    own = [pod.live for pod in pods if namespace in (None, pod.live.namespace)]
    hosts = {pod.node for pod in own}
    told = [node for node in usage["nodes"] if namespace is None or node["name"] in hosts]
    # The place that the scheduler gave last may be out of date, and we count it ourselves.
    reasons = {pod.key: _PLACE.sub("", pod.waits_because) for pod in pods if pod.waits_because}
    if nodes is None:
        report = tenants_bookings(usage, pods)
    elif namespace is None:
        report = with_use(bookings_report(nodes, own, None, None, reasons=reasons), usage)
    else:
        nodes = [node for node in nodes if node.key in hosts]
        nearby = [pod.live for pod in pods if pod.live.node in hosts]
        report = bookings_report(nodes, nearby, None, namespace, reasons=reasons)
        with_use(report, usage | {"nodes": [seen_by(namespace, node) for node in told]})
        report["nodes"] = [each for each in map(_for_a_tenant, report["nodes"]) if each["gpus"]]
        report["skipped"] = [pod.problem for pod in own if pod.problem]
        report["simulated"] |= usage["simulated"]
    report["skipped"] += (
        f"the use on node {node['name']} is not known" + f": {node['problem']}" * (not namespace)
        for node in told
        if node["problem"]
    )
    if any(node.get("guardOnly") for node in told):
        report["skipped"].append("nodes with only the guard are left out; `aliquot top` has them")
    if namespace is None or nodes is None:
        report["skipped"] += usage.get("skipped", ())
    report["waiting"] = [*_in_turn(report["waiting"], snapshot)]
    return fleet_report(report, namespace)


def _for_a_tenant(node: BookedNode) -> BookedNode:
    """What `tenants_bookings` would show: its own cards, and of the others only their room."""
    cards = [gpu for gpu in node["gpus"] if gpu["pods"]]
    for gpu in cards:
        gpu.update({"heldBy": [], "trustDomain": None, "scrubProblem": None})
    return node | {"address": "", "withheld": None, "notes": [], "gpus": cards}


def _in_turn(waiting: list[WaitingPod], snapshot: Snapshot) -> list[QueuedPod]:
    places = {
        (pod.namespace, pod.name): place
        for place, members in enumerate(in_turn(pod.live for pod in snapshot.pods), start=1)
        for pod in members
    }
    ordered = sorted(waiting, key=lambda pod: places.get((pod["namespace"], pod["name"]), math.inf))
    known = {} if snapshot.nodes is None else places
    return [{**pod, "place": known.get((pod["namespace"], pod["name"]))} for pod in ordered]
