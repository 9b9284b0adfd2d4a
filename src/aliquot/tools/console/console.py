"""Follows the cluster, asks its agents, and writes a round of the history at each interval."""

import asyncio
import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from aliquot.history.reading import LocalHistory
from aliquot.history.recorder import Recorder
from aliquot.history.store import LONGEST_MESSAGE, LONGEST_STEP_SECONDS, History
from aliquot.kube.agents import Agents
from aliquot.kube.client import ApiError, Client, Object, Selection
from aliquot.kube.informer import Informer
from aliquot.kube.metadata import name_of
from aliquot.kube.objects import NAMESPACES, NODES, OUR_PODS
from aliquot.model.calendar import seconds_of
from aliquot.model.errors import AliquotError
from aliquot.queries.history import INCIDENTS
from aliquot.queries.pods import SeenEvent, SeenNode, SeenPod, seen_event, seen_node, seen_pod
from aliquot.queries.usage import Usage, advised, usage_of_nodes
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

# Agents that hang must not put a round off until it leaves a gap.
AGENTS_PATIENCE_SECONDS = LONGEST_STEP_SECONDS / 3
_NO_USAGE: Usage = {"simulated": False, "nodes": []}


class _Namespace(NamedTuple):
    key: str  # the name
    created: float


class Console:
    def __init__(self, client: Client, own_namespace: str, history: History) -> None:
        self.client = client
        self.own_namespace = own_namespace
        self.history = LocalHistory(history)
        self.tenants_history = LocalHistory(history, self.creation_of)
        self.usage = _NO_USAGE  # as of the last round
        self._store = history
        self._writer = ThreadPoolExecutor(1)
        self._recorder = Recorder(history)
        self._agents = Agents(client)
        nodes = Informer(client, NODES, seen_node, self._see_node)
        pods = Informer(client, OUR_PODS, seen_pod, self._see_pod)
        namespaces = Informer(client, NAMESPACES, _namespace, self._see_namespace)
        self.nodes, self.pods, self._namespaces = nodes.items, pods.items, namespaces.items
        chosen = (Selection("events", f"reason={reason}") for reason in INCIDENTS)
        events = (Informer(client, each, _brief, self._see_event) for each in chosen)
        self._informers: tuple[Informer[Any], ...] = namespaces, nodes, pods, *events

    def creation_of(self, namespace: str | None) -> float:
        """What is older was another tenant's. All is, while the namespace is not known."""
        found = self._namespaces.get(namespace or "")
        return found.created if found else math.inf

    async def sync(self) -> None:
        for informer in self._informers:
            await informer.sync()

    async def run(self, interval: float) -> None:
        try:
            await run_together(*(each.run() for each in self._informers), self._record(interval))
        finally:
            await self._write_round(_NO_USAGE)  # The last samples stand for it.

    async def _record(self, interval: float) -> None:
        while True:
            began = time.monotonic()
            try:
                usage = await self._ask_the_agents()
                await self.client.clock()  # Without the API server, our pods may long be gone.
                await self._write_round(usage)
                self.usage = advised(usage, await self.history.peaks(None))
            except AliquotError as error:
                log.error("cannot record, and the history may get a gap: %s", error)
            await asyncio.sleep(max(interval / 10, began + interval - time.monotonic()))

    async def _ask_the_agents(self) -> Usage:
        endpoints = {name: node.endpoint for name, node in self.nodes.items() if node.endpoint}
        try:
            return await usage_of_nodes(self._agents, endpoints, AGENTS_PATIENCE_SECONDS)
        except ApiError as error:
            log.warning("cannot ask the agents, and records only what is booked: %s", error)
            return _NO_USAGE

    async def _write_round(self, usage: Usage) -> None:
        """A round that is begun is also finished."""
        counted = self._recorder.end_round(time.time(), usage)
        await asyncio.shield(asyncio.wrap_future(self._writer.submit(self._store.write, counted)))

    def _see_namespace(self, name: str, namespace: _Namespace | None) -> None:
        if namespace:
            self._recorder.see_namespace(name, namespace.created)

    def _see_node(self, name: str, node: SeenNode | None) -> None:
        if node:
            self._recorder.see_node(node.live)
        else:
            self._recorder.forget_node(name)

    def _see_pod(self, uid: str, pod: SeenPod | None) -> None:
        self._recorder.see_pod(uid, pod, time.time())

    def _see_event(self, key: str, event: SeenEvent | None) -> None:
        """Tenants can write events too, and give them any time."""
        with suppress(ValueError):
            if event and (when := seconds_of(event.time)) <= time.time() + LONGEST_STEP_SECONDS:
                kind = INCIDENTS[event.reason]
                self._recorder.note(event.uid, when, kind, event.message, event.namespace)


def _namespace(raw: Object) -> _Namespace:
    return _Namespace(name_of(raw), seconds_of(raw["metadata"]["creationTimestamp"]))


def _brief(raw: Object) -> SeenEvent:
    event = seen_event(raw)
    return event._replace(message=event.message[:LONGEST_MESSAGE])
