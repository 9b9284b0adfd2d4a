"""Collects the agents' reports for `top`, by the way that the user's rights allow."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from aliquot.kube.agents import MOST_AT_ONCE, Agents
from aliquot.kube.client import ApiError, Client, Ignoring, Object, Selection, list_all
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import NODES
from aliquot.model.keys import NVIDIA_PREFIX
from aliquot.model.podspec import field_at
from aliquot.queries.bookings import chosen_nodes

Report = dict[str, Any]

_NOTHING: Report = {"simulated": False, "guard": None, "gpus": [], "endings": []}


class ClusterUsage:
    def __init__(
        self, client: Client, own_namespace: str, node: str | None, namespace: str | None
    ) -> None:
        self._client = client
        self._agents = Agents(client)
        self._own_namespace = own_namespace
        self._node = node
        self._namespace = namespace
        self._may_see_all = True

    async def fetch(self) -> Report:
        if self._namespace is None:
            return await self._of_all()
        if self._may_see_all:
            with Ignoring(403):
                return _only_namespace(await self._of_all(), self._namespace)
            self._may_see_all = False
        return await self._of_one(self._namespace) | {"namespace": self._namespace}

    async def _of_all(self) -> Report:
        nodes = await list_all(self._client, NODES, KubeNode)
        endpoints = {node.name: endpoint for node in nodes if (endpoint := node.endpoint)}
        damaged = {node.name: problem for node in nodes if (problem := node.endpoint_problem)}
        chosen = chosen_nodes(endpoints | damaged, self._node)
        sound = (name for name in chosen if name in endpoints)
        report = await _collect(sound, lambda node: self._agents.usage(node, endpoints[node]))
        return report | {"skipped": [damaged[name] for name in chosen if name in damaged]}

    async def _of_one(self, namespace: str) -> Report:
        """Its own pods say which nodes to ask."""
        listed = await list_all(self._client, Selection("pods", namespace=namespace), _gpu_node)
        return await _collect(
            [self._node] if self._node else sorted(set(listed)),
            lambda node: self._agents.usage_of_namespace(node, namespace, self._own_namespace),
        )


async def _collect(names: Iterable[str], ask: Callable[[str], Awaitable[Report]]) -> Report:
    turns = asyncio.Semaphore(MOST_AT_ONCE)

    async def fetch(name: str) -> Report:
        try:
            async with turns:
                return await ask(name)
        except ApiError as error:
            if error.status in (401, 403):
                raise
            return {"name": name, "problem": f"its agent does not answer: {error}"} | _NOTHING

    nodes = await asyncio.gather(*map(fetch, names))
    return {"simulated": any(node["simulated"] for node in nodes), "nodes": nodes, "skipped": []}


def _gpu_node(pod: Object) -> str | None:
    """Our seat has NVIDIA's prefix, as the names of its own plugin have."""
    spec = pod["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    keys = (key for each in containers for key in field_at(each, ("resources", "limits")) or ())
    return spec.get("nodeName") if any(key.startswith(NVIDIA_PREFIX) for key in keys) else None


def _only_namespace(report: Report, namespace: str) -> Report:
    def own(entries: list[Report]) -> list[Report]:
        return [entry for entry in entries if entry["namespace"] == namespace]

    nodes = [
        node
        | {"gpus": [gpu | {"tenants": own(gpu["tenants"])} for gpu in node["gpus"]]}
        | {"endings": own(node["endings"])}
        for node in report["nodes"]
    ]
    return report | {"nodes": nodes, "namespace": namespace}
