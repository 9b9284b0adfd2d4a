"""A live cluster as the page's source, read with the rights of whoever runs the server."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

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

# The start and a view wait this long for the agents, and then go by what they said last.
FIRST_PATIENCE_SECONDS, PATIENCE_SECONDS = 10.0, 1.0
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
            report = await fetch_allowances(self._client, parts, self._own_namespace)
            return list(report["quotas"])

        return await self._quotas.get(namespace, fetch)


class KubeconfigSource(ClusterSource):
    """Watches the whole cluster if the user may. Otherwise each view lists its namespace."""

    def __init__(self, client: Client, own_namespace: str) -> None:
        history = ClusterHistory(client, own_namespace)
        super().__init__(client, own_namespace, history, self._watched)
        self._nodes = Informer(client, NODES, live_node, lambda *_: None)
        self._pods = Informer(client, OUR_PODS, seen_pod, lambda *_: None)
        self._agents = lru_cache(_MOST_NAMESPACES)(
            partial(ClusterUsage, client, own_namespace, None)
        )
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
            await self._renew_use(FIRST_PATIENCE_SECONDS)

    async def run(self) -> None:
        if self.has_all:
            await run_together(self._nodes.run(), self._pods.run())
        await asyncio.Future()

    async def snapshot(self, namespace: str | None) -> Snapshot:
        if not self.has_all:
            return await self._listed.get(namespace, partial(self._list, namespace))
        await self._renew_use(PATIENCE_SECONDS)
        if self._failure and self._failure.status not in (403, 404):
            raise self._failure  # The watches have failed too, and say nothing.
        if self._failure and namespace:  # The use of one namespace takes fewer rights.
            with Ignoring(403, 404):
                return self._watched()._replace(usage=await self._agents(namespace).fetch())
        return self._watched()

    async def _renew_use(self, patience: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._rounds.get(None, self._ask_agents)

    def _watched(self) -> Snapshot:
        return Snapshot([*self._nodes.items.values()], [*self._pods.items.values()], self._usage)

    async def _ask_agents(self) -> None:
        try:
            self._usage, self._failure = await self._agents(None).fetch(), None
        except ApiError as error:
            self._usage, self._failure = _unknown_use(str(error)), error

    async def _list(self, namespace: str | None) -> Snapshot:
        if namespace is None:
            raise ApiError(403, "you may not list every node and pod; name a namespace of your own")
        pods = await list_all(self._client, OUR_PODS._replace(namespace=namespace), seen_pod)
        return Snapshot(None, pods, await self._agents(namespace).fetch())


async def serve_cluster(
    client: Client, own_namespace: str, namespace: str | None, port: int
) -> None:
    source = KubeconfigSource(client, own_namespace)
    await source.start()
    gate = LoopbackGate(namespace or client.context_namespace)
    await serve_on_loopback(source, gate, port, source.run, namespace)


def _unknown_use(why: str) -> Usage:
    return {"simulated": False, "nodes": [], "skipped": [f"use is not shown: {why}"]}
