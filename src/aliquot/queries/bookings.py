"""What is booked in a live cluster. It is read from the API, so `control` may be down."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypedDict

from aliquot.kube.client import Client, Ignoring, list_all
from aliquot.kube.nodes import chosen_names
from aliquot.kube.objects import NODES, OUR_PODS, LiveNode, live_node, live_pod, skipped
from aliquot.kube.snapshot import read_namespace_labels
from aliquot.model.assignment import Slice
from aliquot.model.conditions import Reason
from aliquot.model.inventory import Gpu
from aliquot.model.pod import LivePod
from aliquot.model.reports import CardReport, SliceReport
from aliquot.placement.state.domains import Domains
from aliquot.placement.state.ledger import Ledger, NodeInfo
from aliquot.placement.state.load import pod_load
from aliquot.queries.resizing import Progress, unfinished_resizes


class BookedSlice(SliceReport):
    layers: list[str]
    limiter: bool | None
    problem: str


class BookedPod(TypedDict):
    namespace: str
    name: str
    trustDomain: str
    bookedMiB: int
    slices: list[BookedSlice]


class BookedCard(CardReport):
    bookedMiB: int
    bookedComputePercent: int
    withheld: str | None
    unsoldMiB: int
    blind: str | None
    heldBy: list[str]
    trustDomain: str | None
    scrubProblem: str | None
    pods: list[BookedPod]


class BookedNode(TypedDict):
    name: str
    address: str
    simulated: bool
    cordoned: bool
    withheld: str | None
    notes: list[str]
    gpus: list[BookedCard]


class WaitingPod(TypedDict):
    namespace: str
    name: str
    wants: list[str]


class Bookings(TypedDict):
    simulated: bool
    nodes: list[BookedNode]
    waiting: list[WaitingPod]
    resizing: list[Progress]
    skipped: list[str]


async def fetch_bookings(client: Client, node: str | None, namespace: str | None) -> Bookings:
    nodes = await list_all(client, NODES, live_node)
    pods = await list_all(client, OUR_PODS, live_pod)
    labels = {}
    with Ignoring(403):  # They only show which pods' namespaces have changed their domain.
        labels = await read_namespace_labels(client)
    return bookings_report(nodes, pods, node, namespace, labels)


def bookings_report(
    nodes: list[LiveNode],
    pods: list[LivePod],
    only_node: str | None,
    namespace: str | None,
    namespace_labels: Mapping[str, Mapping[str, str]] = {},
) -> Bookings:
    """`namespace` narrows the lists of pods. The totals always count everyone."""
    by_name = {node.key: node for node in nodes if node.inventory}
    nodes = [by_name[name] for name in chosen_nodes(by_name, only_node)]
    ledger, domains = Ledger(), Domains(namespace_labels)
    for node in nodes:
        ledger.set_inventory(node.key, node.inventory)
    for pod in pods:
        if pod.holds_gpus:
            ledger.book(pod.key, pod.node, domains.as_booked(pod.namespace, pod.assignment))
    shown = {pod.key: pod for pod in pods if namespace in (None, pod.namespace)}
    return {
        "simulated": any(node.inventory and node.inventory.simulated for node in nodes),
        "nodes": [_node(node, ledger.node(node.key), shown) for node in nodes],
        "waiting": [_waiting(pod) for pod in _by_name(shown.values()) if pod.is_waiting],
        "resizing": [each for pod in _by_name(shown.values()) for each in unfinished_resizes(pod)],
        "skipped": skipped(nodes, pods),
    }


def chosen_nodes(known: Collection[str], only: str | None) -> list[str]:
    return chosen_names(known, [only] if only else [], "GPU node")


def _by_name(pods: Iterable[LivePod]) -> list[LivePod]:
    return sorted(pods, key=lambda pod: (pod.namespace, pod.name))


def _node(node: LiveNode, node_info: NodeInfo, shown: dict[str, LivePod]) -> BookedNode:
    pods = _by_name(shown[uid] for uid in node_info.pods if uid in shown)
    return {
        "name": node.key,
        "address": node.address,
        "simulated": bool(node.inventory and node.inventory.simulated),
        "cordoned": node.is_cordoned,
        "withheld": node_info.why_closed(),
        "notes": list(node.inventory.notes) if node.inventory else [],
        "gpus": [_gpu(gpu, node_info, pods) for gpu in node_info.gpus],
    }


def _gpu(gpu: Gpu, node: NodeInfo, pods: list[LivePod]) -> BookedCard:
    return {
        **gpu.identity_report(),
        # Nothing holds another plugin's pod to a part of its card.
        "bookedMiB": gpu.usable_mib if gpu.held_by else node.load(gpu).memory_mib,
        "bookedComputePercent": node.load(gpu).compute_percent,
        "withheld": gpu.withheld,
        "unsoldMiB": gpu.unsold_mib,
        "blind": gpu.blind,
        "heldBy": list(gpu.held_by),
        "trustDomain": node.domains.get(gpu.uuid),
        "scrubProblem": gpu.unscrubbed.problem if gpu.unscrubbed else None,
        "pods": [tenant for pod in pods if (tenant := _tenant(pod, gpu, node))],
    }


def _tenant(pod: LivePod, gpu: Gpu, node: NodeInfo) -> BookedPod | None:
    given = node.pods[pod.key]
    slices = [piece for piece in (given.slices if given else ()) if piece.uuid == gpu.uuid]
    if not (given and slices):
        return None
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "trustDomain": given.trust_domain,
        "bookedMiB": pod_load(slices)[gpu.uuid].memory_mib,
        "slices": [_slice(pod, piece, gpu, node) for piece in slices],
    }


def _slice(pod: LivePod, piece: Slice, gpu: Gpu, node: NodeInfo) -> BookedSlice:
    """`limiter` is null until the agent has looked into the running container."""
    found = pod.enforcement_of(piece.container, node.inventory)
    is_guarded = bool(
        node.inventory and node.inventory.guard == "enforce" and not node.inventory.withheld
    )
    is_lost = gpu.reason == Reason.GPU_LOST
    layers = {
        "limiter": found and found.limiter,
        "driver": found and found.driver,
        "guard": is_guarded and not (gpu.blind or is_lost or piece.whole),
        "mig": gpu.mig,
    }
    return {
        **piece.as_report(),
        "layers": [name for name, holds in layers.items() if holds],
        "limiter": found.limiter if found else None,
        "problem": found.problem if found else "",
    }


def _waiting(pod: LivePod) -> WaitingPod:
    wants = [str(wanted.ask) for wanted in pod.request.containers] if pod.request else []
    return {"namespace": pod.namespace, "name": pod.name, "wants": wants}
