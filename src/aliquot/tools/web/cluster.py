"""A live cluster as the page's source, read with the rights of whoever runs the server."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from aliquot.kube.client import ApiError, Client, Ignoring, list_all
from aliquot.kube.informer import Informer
from aliquot.kube.objects import NODES, OUR_PODS, live_node
from aliquot.queries.history import ClusterHistory, HistorySource
from aliquot.queries.pods import seen_pod
from aliquot.queries.quota import QuotaUse
from aliquot.queries.usage import ClusterUsage, Usage
from aliquot.serving.lifetime import run_together
from aliquot.tools.inspect.allowances import Parts, fetch_allowances
from aliquot.tools.web.cache import Cache
from aliquot.tools.web.loopback import serve_on_loopback
from aliquot.tools.web.sources import FRESH_SECONDS, STALE_SECONDS, Snapshot, Source
from aliquot.tools.web.viewers import LoopbackGate

# A view waits this long for the agents, and then shows what they said last.
AGENTS_PATIENCE_SECONDS = 1.0
_MOST_NAMESPACES = 200


class ClusterSource(Source):
    """`held` gives what a server keeps by watching."""

    def __init__(
        self,
        client: Client,
        own_namespace: str,
        history: HistorySource,
        held: Callable[[], Snapshot],
    ) -> None:
        super().__init__(history)
        self._client = client
        self._own_namespace = own_namespace
        self._held = held
        self._quotas: Cache[list[QuotaUse]] = Cache(FRESH_SECONDS, _MOST_NAMESPACES)

    async def snapshot(self, namespace: str | None) -> Snapshot:
        return self._held()

    async def quotas(self, namespace: str) -> list[QuotaUse]:
        async def fetch() -> list[QuotaUse]:
            parts = Parts(offers=False, quotas=True, node=None, namespace=namespace)
            return list(
                (await fetch_allowances(self._client, parts, self._own_namespace))["quotas"]
            )

        return await self._quotas.get(namespace, fetch)


class KubeconfigSource(ClusterSource):
    """Watches the whole cluster if the user may. Otherwise each view lists its namespace."""

    def __init__(self, client: Client, own_namespace: str) -> None:
        super().__init__(
            client, own_namespace, ClusterHistory(client, own_namespace), self._watched
        )
        self._nodes = Informer(client, NODES, live_node, lambda *_: None)
        self._pods = Informer(client, OUR_PODS, seen_pod, lambda *_: None)
        self._agents = ClusterUsage(client, own_namespace, None, None)
        self._usage = _unknown_use("the agents have not all answered yet")
        self._rounds: Cache[None] = Cache(FRESH_SECONDS, stale_seconds=STALE_SECONDS)
        self._listed: Cache[Snapshot] = Cache(FRESH_SECONDS, _MOST_NAMESPACES)
        self._failure: ApiError | None = None

    async def start(self) -> None:
        self.has_all = False
        with Ignoring(403):
            await self._nodes.sync()
            await self._pods.sync()
            self.has_all = True
        if self.has_all:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._rounds.get(None, self._ask_agents), FRESH_SECONDS * 5)

    async def run(self) -> None:
        if self.has_all:
            await run_together(self._nodes.run(), self._pods.run())
        await asyncio.Future()

    async def snapshot(self, namespace: str | None) -> Snapshot:
        if not self.has_all:
            return await self._listed.get(namespace, lambda: self._list(namespace))
        with suppress(TimeoutError):
            await asyncio.wait_for(
                self._rounds.get(None, self._ask_agents), AGENTS_PATIENCE_SECONDS
            )
        if self._failure:  # The watches have failed too, and say nothing.
            raise self._failure
        return self._watched()

    def _watched(self) -> Snapshot:
        return Snapshot([*self._nodes.items.values()], [*self._pods.items.values()], self._usage)

    async def _ask_agents(self) -> None:
        try:
            self._usage, self._failure = await self._agents.fetch(), None
        except ApiError as error:
            self._usage = _unknown_use(str(error))
            self._failure = None if error.status in (403, 404) else error

    async def _list(self, namespace: str | None) -> Snapshot:
        if namespace is None:
            raise ApiError(403, "you may not list every node and pod; name a namespace of your own")
        pods = await list_all(self._client, OUR_PODS._replace(namespace=namespace), seen_pod)
        usage = await ClusterUsage(self._client, self._own_namespace, None, namespace).fetch()
        return Snapshot(None, pods, usage)


async def serve_cluster(
    client: Client, own_namespace: str, namespace: str | None, port: int
) -> None:
    source = KubeconfigSource(client, own_namespace)
    await source.start()
    gate = LoopbackGate(namespace or client.context_namespace)
    await serve_on_loopback(source, gate, port, source.run, namespace)


def _unknown_use(why: str) -> Usage:
    return {"simulated": False, "nodes": [], "skipped": [f"use is not shown: {why}"]}
