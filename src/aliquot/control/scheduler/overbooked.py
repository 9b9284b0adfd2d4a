"""Evicts the pods that an agent will not start, because a stale bind has overbooked their card."""

import logging
from collections.abc import Iterator, Mapping

from aliquot.control.scheduler.evictions import Evictor
from aliquot.kube.client import ApiError, Client
from aliquot.kube.objects import LiveNode
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.pod import LivePod
from aliquot.model.reasons import OVERBOOKED
from aliquot.placement.filter.fit import overbooked_gpu

log = logging.getLogger(__name__)


class Overbooked:
    def __init__(self, client: Client, pods: Mapping[str, LivePod]) -> None:
        self._evictor = Evictor(client)
        self._pods = pods
        self._reports: dict[str, Inventory] = {}
        self._evicted: set[str] = set()  # Our watch may not show that yet.

    def see_node(self, name: str, node: LiveNode | None) -> None:
        self._reports.pop(name, None)
        if node and node.inventory and node.inventory.overbooking:
            self._reports[name] = node.inventory

    async def evict_reported(self) -> None:
        self._evicted = {uid for uid in self._evicted if uid in self._pods}
        for pod, gpu in self._confirmed():
            message = (
                f"Evicted before it started: GPU {gpu.label} of node {pod.node} was already booked "
                "by other pods. If no controller replaces this pod, create it again."
            )
            try:
                await self._evictor.evict(pod, OVERBOOKED, message)
                self._evicted.add(pod.key)
            except ApiError as error:
                log.warning("cannot evict %s/%s yet: %s", pod.namespace, pod.name, error)

    def _confirmed(self) -> Iterator[tuple[LivePod, Gpu]]:
        """A report may be old, so it counts only while the API's pods bear it out."""
        reports = dict(self._reports)
        on_node: dict[str, list[str]] = {node: [] for node in reports}
        for each in self._pods.values() if reports else ():
            if each.node in on_node:
                on_node[each.node].append(each.key)
        for node, inventory in reports.items():
            for uid in inventory.overbooking:
                staying = {
                    pod.key: pod.assignment
                    for pod in map(self._pods.get, on_node[node])
                    if pod and pod.assignment and pod.is_staying and pod.key not in self._evicted
                }
                own = staying.pop(uid, None)
                if own is None or any(own.of(name) for name, _ in self._pods[uid].running):
                    continue
                if gpu := overbooked_gpu(own, staying.values(), inventory):
                    yield self._pods[uid], gpu
