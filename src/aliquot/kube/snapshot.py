"""A live cluster as one value, for the commands that reason about it. It only reads."""

from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

from aliquot.kube.client import Client, Object, Selection
from aliquot.kube.host_demand import capacity_of, demand_of
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.kube.objects import (
    NAMESPACES,
    NODES,
    OUR_PODS,
    QUOTAS,
    live_node,
    live_pod,
    live_quota,
)
from aliquot.kube.running_config import read_running_config
from aliquot.model import names
from aliquot.model.cluster import Booking, Cluster
from aliquot.model.node import Node, Taint
from aliquot.model.quota import Quota

_BOUND_PODS = Selection("pods", "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


class _Demand(NamedTuple):
    node: str
    amounts: dict[str, Fraction]


class _Reader:
    """Collects a note on each object that cannot be read in full."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._problems: set[str] = set()

    @property
    def skipped(self) -> list[str]:
        return sorted(self._problems - {""})

    async def nodes(self) -> list[Node]:
        """Those that have an agent."""
        return list(filter(None, (await self._client.list(NODES, self._node))[0]))

    async def bookings(self, namespace: str = "") -> list[Booking]:
        ours = OUR_PODS._replace(namespace=namespace)
        return list(filter(None, (await self._client.list(ours, self._booking))[0]))

    async def quotas(self, namespace: str = "") -> list[Quota]:
        quotas, _ = await self._client.list(QUOTAS._replace(namespace=namespace), live_quota)
        self._problems.update(quota.problem for quota in quotas)
        return quotas

    async def taken(self) -> dict[str, dict[str, Fraction]]:
        """CPU and memory, by node."""
        taken: dict[str, dict[str, Fraction]] = defaultdict(lambda: defaultdict(Fraction))
        for demand in (await self._client.list(_BOUND_PODS, self._demand))[0]:
            for resource, amount in demand.amounts.items():
                taken[demand.node][resource] += amount
        return taken

    def _demand(self, raw: Object) -> _Demand:
        demand = demand_of(raw)
        if demand.problems:
            self._problems.add(live_pod(raw).problem)
        return _Demand(raw["spec"]["nodeName"], demand.known)

    def _booking(self, raw: Object) -> Booking | None:
        pod = live_pod(raw)
        self._problems.add(pod.problem)
        if not pod.holds_gpus:
            return None
        demand = demand_of(raw).known
        return Booking(pod.info, pod.name, pod.node, pod.assignment, _maker(raw), demand)

    def _node(self, raw: Object) -> Node | None:
        live = live_node(raw)
        if live.inventory is None:
            return None
        self._problems.add(live.problem)
        labels = raw["metadata"].get("labels", {})
        return Node(live.key, labels, _taints(raw), capacity_of(raw).known, live.inventory)


async def read_bookings(choice: ClusterChoice, own_namespace: str) -> Cluster:
    """Cards and who has booked them, without quotas and namespaces."""
    async with Client(choice) as client:
        reader = _Reader(client)
        nodes = await reader.nodes()
        config, notes = await read_running_config(client, own_namespace)
        return Cluster(config, nodes, notes, await reader.bookings(), skipped=reader.skipped)


async def read_quota_bookings(
    choice: ClusterChoice, own_namespace: str, only: str | None
) -> Cluster:
    """For one namespace, this needs no right beyond it."""
    async with Client(choice) as client:
        reader = _Reader(client)
        quotas = await reader.quotas(only or "")
        config, notes = await read_running_config(client, own_namespace)
        bookings = await reader.bookings(only or "")
        return Cluster(config, [], notes, bookings, quotas, skipped=reader.skipped)


async def read_cluster(client: Client, own_namespace: str) -> Cluster:
    reader = _Reader(client)
    empty_nodes = await reader.nodes()
    config, notes = await read_running_config(client, own_namespace)
    taken = await reader.taken()
    nodes = [
        node._replace(capacity={r: n - taken[node.name][r] for r, n in node.capacity.items()})
        for node in empty_nodes
    ]
    quotas = await reader.quotas()
    labels = await read_namespace_labels(client)
    if not nodes:
        notes.append(
            f"no node has the annotation {names.INVENTORY_ANNOTATION}; is an agent running?"
        )
    return Cluster(config, nodes, notes, await reader.bookings(), quotas, labels, reader.skipped)


async def read_namespace_labels(client: Client) -> dict[str, dict[str, str]]:
    return dict((await client.list(NAMESPACES, _labels))[0])


def _maker(pod: Object) -> tuple[str, str]:
    metadata = pod["metadata"]
    owner = next(
        iter(metadata.get("ownerReferences", ())), {"kind": "Pod", "name": metadata["name"]}
    )
    revision = metadata.get("labels", {}).get("pod-template-hash")
    if owner["kind"] == "ReplicaSet" and revision:
        return "Deployment", owner["name"].removesuffix(f"-{revision}")
    return owner["kind"], owner["name"]


def _labels(namespace: Object) -> tuple[str, dict[str, str]]:
    return namespace["metadata"]["name"], namespace["metadata"].get("labels", {})


def _taints(node: Object) -> tuple[Taint, ...]:
    spec = node.get("spec", {})
    taints = (
        Taint(key=taint["key"], value=taint.get("value", ""), effect=taint["effect"])
        for taint in spec.get("taints", ())
    )
    return *taints, *[_CORDON] * bool(spec.get("unschedulable"))
