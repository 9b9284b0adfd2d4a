"""Collects the agents' reports for `top`, by the way that the user's rights allow."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NotRequired, TypedDict, TypeVar, cast

from aliquot.kube.agents import Agents, in_turns
from aliquot.kube.client import ApiError, Client, Ignoring, Object, Selection, list_all
from aliquot.kube.nodes import KubeNode, chosen_names
from aliquot.kube.objects import NODES, limits_of
from aliquot.model.endpoint import Endpoint
from aliquot.model.keys import NVIDIA_PREFIX
from aliquot.model.reports import CardReport, ParkingReport
from aliquot.model.sizing import enough_mib, if_far_smaller, is_watched_enough
from aliquot.queries.history import PATIENCE_SECONDS, ClusterHistory, Peaks

N = TypeVar("N", bound=Mapping[str, Any])

PEAKS_SECONDS = 30.0  # They change no more often.

# What one namespace may see. These list what passes, so that a key that is added does not.
_OF_THE_NODE = ("name", "simulated", "guard", "guardOnly", "cordoned")
_OF_A_CARD = (
    *("index", "mig", "uuid", "model", "usableMiB", "cardMiB", "healthy", "withheld", "blind"),
    *("cordoned", "bookedMiB", "bookedComputePercent", "unsoldMiB"),
)
_HIDDEN = {"peakMiB": None, "unmanagedMiB": None, "unattributedMiB": None}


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
    enoughSoFarMiB: NotRequired[int | None]  # by the agent alone, however briefly it has watched
    watchedSeconds: int
    watchedFromStart: NotRequired[bool]
    refusals: NotRequired[int | None]
    refusedMiB: NotRequired[int | None]  # the size that the last refused call needed
    bookedComputePercent: int | None
    usedComputePercent: int | None
    idleSeconds: NotRequired[int | None]  # The agent of an earlier release has none.
    parking: NotRequired[ParkingReport | None]
    findings: dict[str, int]


class Ending(Container):
    action: str
    secondsAgo: int
    usedMiB: int
    bookedMiB: int
    podIsGone: NotRequired[bool]


class CardUsage(CardReport):
    bookedMiB: int
    usedMiB: int | None
    bookedComputePercent: int
    usedComputePercent: int | None
    unattributedMiB: int | None
    unsoldMiB: NotRequired[int]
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
        self._peaks: tuple[float, Peaks] = -math.inf, {"peaks": []}

    async def fetch(self) -> Usage:
        usage, _ = await asyncio.gather(self.from_the_agents(), self._renew_peaks())
        return advised(usage, self._peaks[1])

    async def _renew_peaks(self) -> None:
        """Without a console, each agent advises by what it has seen itself."""
        asked_at, peaks = self._peaks
        if time.monotonic() - asked_at >= PEAKS_SECONDS:
            history = ClusterHistory(self._client, self._own_namespace, self._agents)
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    peaks = await history.peaks(self._namespace)
            self._peaks = time.monotonic(), peaks

    async def from_the_agents(self, seconds: float | None = None) -> Usage:
        if self._namespace is None:
            return await self._of_all(seconds)
        if self._may_see_all:
            with Ignoring(403):
                return _only_namespace(await self._of_all(seconds), self._namespace)
            self._may_see_all = False
        return await self._of_one(self._namespace, seconds) | {"namespace": self._namespace}

    async def _of_all(self, seconds: float | None) -> Usage:
        nodes = await list_all(self._client, NODES, KubeNode)
        endpoints = {node.name: endpoint for node in nodes if (endpoint := node.endpoint)}
        damaged = {node.name: problem for node in nodes if (problem := node.endpoint_problem)}
        chosen = chosen_names(endpoints | damaged, [self._node] if self._node else [], "GPU node")
        sound = {name: endpoints[name] for name in chosen if name in endpoints}
        report = await usage_of_nodes(self._agents, sound, seconds)
        return report | {"skipped": [damaged[name] for name in chosen if name in damaged]}

    async def _of_one(self, namespace: str, seconds: float | None) -> Usage:
        """Its own pods say which nodes to ask."""
        listed = await list_all(self._client, Selection("pods", namespace=namespace), _gpu_node)
        return await _collect(
            [self._node] if self._node else sorted(set(listed)),
            lambda node: self._agents.usage_of_namespace(node, namespace, self._own_namespace),
            seconds,
        )


async def usage_of_nodes(
    agents: Agents, endpoints: Mapping[str, Endpoint], seconds: float | None = None
) -> Usage:
    return await _collect(endpoints, lambda node: agents.usage(node, endpoints[node]), seconds)


def advised(usage: Usage, peaks: Peaks) -> Usage:
    """Changes `usage`. An agent knows only what it has seen of this pod since its start."""
    known = {(peak["uid"], peak["container"]): peak for peak in peaks["peaks"]}
    for tenant in (t for node in usage["nodes"] for gpu in node["gpus"] for t in gpu["tenants"]):
        if peak := known.get((tenant["uid"], tenant["container"])):
            tenant["peakMiB"] = max(tenant["peakMiB"], peak["peakMiB"])
            watched = tenant["watchedSeconds"] = max(
                tenant["watchedSeconds"], peak["watchedSeconds"]
            )
            tenant["watchedFromStart"] = peak["watchedFromStart"]
            least_mib, tenant["enoughMiB"] = tenant.get("enoughSoFarMiB"), None
            if least_mib and is_watched_enough(watched, peak["watchedFromStart"]):
                size_mib = max(least_mib, enough_mib(peak["neededMiB"]))
                tenant["enoughMiB"] = if_far_smaller(size_mib, tenant["bookedMiB"])
    return usage


def seen_by(namespace: str, node: N) -> N:
    """A node's usage as one namespace may see it. Of the others, only the room that they take."""

    def own(entries: list[Object]) -> list[Object]:
        return [entry for entry in entries if entry["namespace"] == namespace]

    cards = [_card(card, tenants) for card in node["gpus"] if (tenants := own(card["tenants"]))]
    shown = {key: node[key] for key in _OF_THE_NODE if key in node}
    # A pod that is gone may have been in an earlier namespace of that name.
    endings = [each for each in own(node["endings"]) if not each.get("podIsGone")]
    return cast(N, shown | {"problem": "", "gpus": cards, "endings": endings})


def _card(card: Object, tenants: list[Object]) -> Object:
    """The card's own total, less the namespace's, would be a neighbour's use."""

    def total(key: str) -> int | None:
        figures = [tenant[key] for tenant in tenants]
        return None if None in figures else sum(figures)

    used = {key: total(key) for key in ("usedMiB", "usedComputePercent")}
    shown = {key: card[key] for key in _OF_A_CARD if key in card}
    return shown | _HIDDEN | used | {"tenants": tenants}


async def _collect(
    names: Iterable[str], ask: Callable[[str], Awaitable[Object]], seconds: float | None = None
) -> Usage:
    """Those that have not answered after `seconds` count as silent."""
    deadline = seconds and asyncio.get_running_loop().time() + seconds

    async def fetch(name: str) -> NodeUsage:
        try:
            async with asyncio.timeout_at(deadline):
                return cast(NodeUsage, await ask(name))
        except (ApiError, TimeoutError) as error:
            if isinstance(error, ApiError) and error.status in (401, 403):
                raise
            why = f"its agent does not answer: {str(error) or 'the time is up'}"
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
