"""A live cluster as one value, for the commands that reason about it. It only reads."""

from collections import defaultdict
from fractions import Fraction

from aliquot.kube.claims import read_templates
from aliquot.kube.client import Client, Ignoring, Object, Selection, list_all
from aliquot.kube.host_demand import demand_of
from aliquot.kube.metadata import labels_of, name_of
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import (
    BUDGETS,
    NAMESPACES,
    NODES,
    OUR_PODS,
    PRIORITY_CLASSES,
    QUOTAS,
    live_pod,
    live_quota,
)
from aliquot.kube.pod_groups import read_sizes
from aliquot.kube.running_config import read_running_config, read_stored_config
from aliquot.model import names
from aliquot.model.budget import parse_budget
from aliquot.model.cluster import Booking, Cluster, namespace_settings
from aliquot.model.node import Node
from aliquot.model.pod import LivePod
from aliquot.model.priority import parse_priority_class
from aliquot.model.quota import Quota

_BOUND_PODS = Selection("pods", "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")


class _Reader:
    """Collects a note on each object that cannot be read in full."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._problems: set[str] = set()
        self.queued: list[LivePod] = []
        self.makers: dict[str, tuple[str, str]] = {}

    @property
    def skipped(self) -> list[str]:
        return sorted(self._problems - {""})

    async def nodes(self) -> list[Node]:
        """Those that have an agent."""
        return await list_all(self._client, NODES, self._node)

    async def bookings(self, namespace: str = "") -> list[Booking]:
        return await list_all(self._client, OUR_PODS._replace(namespace=namespace), self._booking)

    async def quotas(self, namespace: str = "") -> list[Quota]:
        quotas = await list_all(self._client, QUOTAS._replace(namespace=namespace), live_quota)
        self._problems.update(quota.problem for quota in quotas)
        return quotas

    async def taken(self) -> dict[str, dict[str, Fraction]]:
        """CPU and memory, by node."""
        taken: dict[str, dict[str, Fraction]] = defaultdict(lambda: defaultdict(Fraction))

        def count(pod: Object) -> None:
            demand = demand_of(pod)
            if demand.problems:
                self._problems.add(live_pod(pod).problem)
            for resource, amount in demand.known.items():
                taken[pod["spec"]["nodeName"]][resource] += amount

        await self._client.list(_BOUND_PODS, count)
        return taken

    def _booking(self, raw: Object) -> Booking | None:
        pod = live_pod(raw)
        self._problems.add(pod.problem)
        if pod.is_queued or (pod.gang and pod.holds_gpus):
            self.queued.append(pod)
            self.makers[pod.key] = maker_of(raw)
        if not pod.holds_gpus:
            return None
        demand = demand_of(raw).known
        return Booking(
            pod.info,
            pod.name,
            pod.node,
            pod.assignment,
            maker_of(raw),
            demand,
            pod.priority,
            pod.gang,
            pod.lifetime,
        )

    def _node(self, raw: Object) -> Node | None:
        node = KubeNode(raw)
        if node.inventory is None:
            return None
        self._problems.add(node.problem)
        return Node(node.name, node.labels, node.taints, node.capacity.known, node.inventory)


async def read_bookings(client: Client, own_namespace: str) -> Cluster:
    """Cards and who has booked them, without quotas and namespaces."""
    reader = _Reader(client)
    nodes = await reader.nodes()
    config, notes = await read_running_config(client, own_namespace)
    bookings = await reader.bookings()
    return Cluster(config, nodes, notes, bookings, skipped=reader.skipped, queued=reader.queued)


async def read_quota_bookings(client: Client, own_namespace: str, only: str | None) -> Cluster:
    """For one namespace, this needs no right beyond it."""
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
    bookings = await reader.bookings()
    cluster = Cluster(config, nodes, notes, bookings, quotas, labels, reader.skipped)
    return cluster._replace(queued=reader.queued, makers=reader.makers)


async def with_precedence(client: Client, cluster: Cluster) -> Cluster:
    """Adds what decides who goes first and who may be evicted, as far as the person may read it."""
    with Ignoring(403):
        classes = await list_all(client, PRIORITY_CLASSES, lambda raw: raw)
        by_name = {name_of(raw): parse_priority_class(raw) for raw in classes}
        cluster = cluster._replace(priority_classes=by_name)
    with Ignoring(403):
        cluster = cluster._replace(budgets=await list_all(client, BUDGETS, parse_budget))
    return cluster._replace(gang_sizes=await read_sizes(client))


async def with_claims(client: Client, cluster: Cluster, own_namespace: str) -> Cluster:
    why_off = (await read_stored_config(client, own_namespace)).why_no_claims
    return cluster._replace(claim_templates=await read_templates(client), why_no_claims=why_off)


async def read_namespace_labels(client: Client) -> dict[str, dict[str, str]]:
    def settings(raw: Object) -> tuple[str, dict[str, str]]:
        annotations = raw["metadata"].get("annotations", {})
        return name_of(raw), namespace_settings(labels_of(raw), annotations)

    return dict(await list_all(client, NAMESPACES, settings))


def maker_of(pod: Object) -> tuple[str, str]:
    metadata = pod["metadata"]
    owner = next(
        iter(metadata.get("ownerReferences", ())), {"kind": "Pod", "name": metadata["name"]}
    )
    revision = metadata.get("labels", {}).get("pod-template-hash")
    if owner["kind"] == "ReplicaSet" and revision:
        return "Deployment", owner["name"].removesuffix(f"-{revision}")
    return owner["kind"], owner["name"]
