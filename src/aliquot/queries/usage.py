"""Collects the agents' reports for `top`, by the way that the user's rights allow."""

from collections.abc import Awaitable, Callable, Iterable
from typing import NotRequired, TypedDict, cast

from aliquot.kube.agents import Agents, in_turns
from aliquot.kube.client import ApiError, Client, Ignoring, Object, Selection, list_all
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import NODES, limits_of
from aliquot.model.keys import NVIDIA_PREFIX
from aliquot.model.reports import CardReport
from aliquot.queries.bookings import chosen_nodes


class Container(TypedDict):
    uid: str
    namespace: str
    name: str
    container: str


class TenantUsage(Container):
    """A figure that NVML does not give is None."""

    mode: str
    bookedMiB: int
    usedMiB: int | None
    peakMiB: int
    enoughMiB: int | None
    watchedSeconds: int
    bookedComputePercent: int | None
    usedComputePercent: int | None
    idleSeconds: NotRequired[int | None]  # The agent of an earlier release has none.
    findings: dict[str, int]


class Ending(Container):
    action: str
    secondsAgo: int
    usedMiB: int
    bookedMiB: int


class CardUsage(CardReport):
    bookedMiB: int
    usedMiB: int | None
    unattributedMiB: int | None
    healthy: NotRequired[bool]
    withheld: str | None
    blind: str | None
    tenants: list[TenantUsage]


class NodeUsage(TypedDict):
    """The keys that are read here. An agent's other keys pass through to the JSON."""

    name: str
    problem: str
    simulated: bool
    guard: str | None
    guardOnly: NotRequired[bool]
    cordoned: NotRequired[bool]
    gpus: list[CardUsage]
    endings: list[Ending]


class Usage(TypedDict):
    simulated: bool
    nodes: list[NodeUsage]
    skipped: NotRequired[list[str]]
    namespace: NotRequired[str]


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

    async def fetch(self) -> Usage:
        if self._namespace is None:
            return await self._of_all()
        if self._may_see_all:
            with Ignoring(403):
                return _only_namespace(await self._of_all(), self._namespace)
            self._may_see_all = False
        return await self._of_one(self._namespace) | {"namespace": self._namespace}

    async def _of_all(self) -> Usage:
        nodes = await list_all(self._client, NODES, KubeNode)
        endpoints = {node.name: endpoint for node in nodes if (endpoint := node.endpoint)}
        damaged = {node.name: problem for node in nodes if (problem := node.endpoint_problem)}
        chosen = chosen_nodes(endpoints | damaged, self._node)
        sound = (name for name in chosen if name in endpoints)
        report = await _collect(sound, lambda node: self._agents.usage(node, endpoints[node]))
        return report | {"skipped": [damaged[name] for name in chosen if name in damaged]}

    async def _of_one(self, namespace: str) -> Usage:
        """Its own pods say which nodes to ask."""
        listed = await list_all(self._client, Selection("pods", namespace=namespace), _gpu_node)
        return await _collect(
            [self._node] if self._node else sorted(set(listed)),
            lambda node: self._agents.usage_of_namespace(node, namespace, self._own_namespace),
        )


async def _collect(names: Iterable[str], ask: Callable[[str], Awaitable[Object]]) -> Usage:
    async def fetch(name: str) -> NodeUsage:
        try:
            return cast(NodeUsage, await ask(name))
        except ApiError as error:
            if error.status in (401, 403):
                raise
            why = f"its agent does not answer: {error}"
            return NodeUsage(
                name=name, problem=why, simulated=False, guard=None, gpus=[], endings=[]
            )

    nodes = await in_turns(fetch, names)
    return {"simulated": any(node["simulated"] for node in nodes), "nodes": nodes, "skipped": []}


def _gpu_node(pod: Object) -> str | None:
    """Our seat has NVIDIA's prefix, as the names of its own plugin have."""
    has_gpu = any(key.startswith(NVIDIA_PREFIX) for key, _ in limits_of(pod))
    return pod["spec"].get("nodeName") if has_gpu else None


def _only_namespace(report: Usage, namespace: str) -> Usage:
    for node in report["nodes"]:
        node["endings"] = [each for each in node["endings"] if each["namespace"] == namespace]
        for gpu in node["gpus"]:
            gpu["tenants"] = [each for each in gpu["tenants"] if each["namespace"] == namespace]
    return report | {"namespace": namespace}
