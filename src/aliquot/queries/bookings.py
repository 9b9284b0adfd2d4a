"""What is booked in a live cluster. It is read from the API, so `control` may be down."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import TypedDict

from aliquot.kube.client import ApiError, Client, Ignoring, list_all
from aliquot.kube.nodes import chosen_names
from aliquot.kube.objects import NODES, OUR_PODS, LiveNode, live_node, skipped
from aliquot.kube.snapshot import read_namespace_labels
from aliquot.model.assignment import Slice
from aliquot.model.conditions import Reason
from aliquot.model.errors import BadInputError
from aliquot.model.inventory import Gpu, Instance, Inventory
from aliquot.model.parking import parking_report
from aliquot.model.pod import LivePod
from aliquot.model.reports import CardReport, MigReport, ParkingReport, SliceReport
from aliquot.model.waiting import without_codes
from aliquot.placement.state.domains import Domains
from aliquot.placement.state.ledger import Ledger, NodeInfo
from aliquot.placement.state.load import pod_load
from aliquot.queries.pods import SeenPod, seen_pod
from aliquot.queries.resizing import Progress, unfinished_resizes
from aliquot.queries.usage import CardUsage, ClusterUsage, NodeUsage, TenantUsage, Usage, seen_by

USE_PATIENCE_SECONDS = 8.0


class Use(TypedDict):
    """None where no agent has told it."""

    usedMiB: int | None
    usedComputePercent: int | None


_UNKNOWN = Use(usedMiB=None, usedComputePercent=None)


class BookedSlice(SliceReport, Use):
    layers: list[str]
    limiter: bool | None
    problem: str
    parking: ParkingReport | None
    mig: MigReport | None


class BookedPod(Use):
    uid: str
    namespace: str
    name: str
    trustDomain: str
    bookedMiB: int
    slices: list[BookedSlice]


class BookedCard(CardReport, Use):
    bookedMiB: int
    bookedComputePercent: int
    withheld: str | None
    unsoldMiB: int
    blind: str | None
    heldBy: list[str]
    trustDomain: str | None
    scrubProblem: str | None
    migOnDemand: bool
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
    since: str  # RFC 3339
    reason: str  # empty until the scheduler has turned it down


class Bookings(TypedDict):
    simulated: bool
    nodes: list[BookedNode]
    waiting: list[WaitingPod]
    resizing: list[Progress]
    skipped: list[str]


async def fetch_bookings(
    client: Client, node: str | None, namespace: str | None, own_namespace: str | None = None
) -> Bookings:
    """With `own_namespace` it asks the agents too, and then `view` in `namespace` is enough."""
    agents = ClusterUsage(client, own_namespace, node, namespace) if own_namespace else None
    try:
        nodes = await list_all(client, NODES, live_node)
        pods = await list_all(client, OUR_PODS, seen_pod)
    except ApiError as error:
        if not (error.status == 403 and agents):
            raise
        if not namespace:
            raise ApiError(403, f"{error}. For one namespace, pass -n") from error
        pods = await list_all(client, OUR_PODS._replace(namespace=namespace), seen_pod)
        return tenants_bookings(await agents.from_the_agents(), pods)
    labels = {}
    with Ignoring(403):  # They only show which pods' namespaces have changed their domain.
        labels = await read_namespace_labels(client)
    reasons = {pod.key: pod.waits_because for pod in pods}
    report = bookings_report(nodes, [pod.live for pod in pods], node, namespace, labels, reasons)
    if agents:
        with suppress(ApiError, BadInputError):  # The bookings stand without it.
            usage = await agents.from_the_agents(USE_PATIENCE_SECONDS)
            if namespace:
                usage["nodes"] = [seen_by(namespace, each) for each in usage["nodes"]]
            with_use(report, usage)
    return report


def tenants_bookings(usage: Usage, pods: list[SeenPod]) -> Bookings:
    """For someone who may not list nodes: the cards of their pods, as the agents show them."""
    nodes = list(map(_as_its_agent_tells, usage["nodes"]))
    reasons = {pod.key: pod.waits_because for pod in pods}
    report = bookings_report(nodes, [pod.live for pod in pods], None, None, reasons=reasons)
    told = {gpu["uuid"]: gpu for node in usage["nodes"] for gpu in node["gpus"]}
    for gpu in (gpu for node in report["nodes"] for gpu in node["gpus"]):
        gpu["bookedMiB"] = max(gpu["bookedMiB"], told[gpu["uuid"]]["bookedMiB"])
        gpu["bookedComputePercent"] = told[gpu["uuid"]]["bookedComputePercent"]
        gpu["cordoned"] = told[gpu["uuid"]].get("cordoned", False)
    return with_use(report, usage)


def with_use(report: Bookings, usage: Usage) -> Bookings:
    """Changes `report`."""
    told = {(node["name"], gpu["uuid"]): gpu for node in usage["nodes"] for gpu in node["gpus"]}
    for node in report["nodes"]:
        for gpu in (gpu for gpu in node["gpus"] if (node["name"], gpu["uuid"]) in told):
            card = told[node["name"], gpu["uuid"]]
            _fill(gpu, [card])
            for pod in gpu["pods"]:
                own = [tenant for tenant in card["tenants"] if tenant["uid"] == pod["uid"]]
                _fill(pod, own)
                for piece in pod["slices"]:
                    _fill(piece, [each for each in own if each["container"] == piece["container"]])
    return report


def waiting_pods(pods: Iterable[SeenPod]) -> list[WaitingPod]:
    """Oldest first."""
    waiting = [pod for pod in pods if pod.live.is_waiting]
    waiting.sort(key=lambda pod: (pod.live.created_at, pod.live.namespace, pod.live.name))
    return list(map(_waiting, waiting))


def bookings_report(
    nodes: list[LiveNode],
    pods: list[LivePod],
    only_node: str | None,
    namespace: str | None,
    namespace_labels: Mapping[str, Mapping[str, str]] = {},
    reasons: Mapping[str, str] = {},
) -> Bookings:
    """`namespace` narrows the lists of pods. The totals always count everyone.

    `reasons` has what the scheduler has said of waiting pods, by their UIDs.
    """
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
        "waiting": waiting_pods(
            SeenPod(uid, pod, "", reasons.get(uid, "")) for uid, pod in shown.items()
        ),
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
    booked_mib = node.load(gpu).memory_mib + gpu.stuck_mib
    return {
        **gpu.identity_report(),
        **_UNKNOWN,
        # Nothing holds another plugin's pod to a part of its card.
        "bookedMiB": gpu.usable_mib if gpu.held_by else booked_mib,
        "bookedComputePercent": node.load(gpu).compute_percent,
        "withheld": gpu.withheld,
        "unsoldMiB": gpu.unsold_mib,
        "blind": gpu.blind,
        "heldBy": list(gpu.held_by),
        "trustDomain": node.domains.get(gpu.uuid),
        "scrubProblem": gpu.unscrubbed.problem if gpu.unscrubbed else None,
        "migOnDemand": bool(gpu.on_demand),
        "pods": [tenant for pod in pods if (tenant := _tenant(pod, gpu, node))],
    }


def _tenant(pod: LivePod, gpu: Gpu, node: NodeInfo) -> BookedPod | None:
    given = node.pods[pod.key]
    slices = [piece for piece in (given.slices if given else ()) if piece.uuid == gpu.uuid]
    if not (given and slices):
        return None
    return {
        "uid": pod.key,
        "namespace": pod.namespace,
        "name": pod.name,
        **_UNKNOWN,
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
        "mig": gpu.in_mig_mode,
    }
    return {
        **piece.as_report(),
        **_UNKNOWN,
        "layers": [name for name, holds in layers.items() if holds],
        "limiter": found.limiter if found else None,
        "problem": found.problem if found else "",
        "parking": parking_report(pod.parking.get(piece.container)),
        "mig": piece.mig_report() or gpu.mig_report(),
    }


def _waiting(seen: SeenPod) -> WaitingPod:
    pod = seen.live
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "wants": [str(wanted.ask) for wanted in pod.request.containers] if pod.request else [],
        "since": pod.created_at,
        "reason": without_codes(seen.waits_because),
    }


def _fill(use: Use, parts: Iterable[TenantUsage | CardUsage]) -> None:
    for key in ("usedMiB", "usedComputePercent"):
        figures = [figure for part in parts if (figure := part[key]) is not None]
        use[key] = sum(figures) if figures else None


def _as_its_agent_tells(node: NodeUsage) -> LiveNode:
    gpus = (
        Gpu(
            uuid=gpu["uuid"],
            index=gpu["index"],
            model=gpu["model"],
            memory_mib=gpu["usableMiB"],
            withheld=gpu["withheld"],
            unsold_mib=gpu.get("unsoldMiB", 0),
            blind=gpu["blind"] or "",
            mig=Instance(profile=mig["profile"], number=mig["instance"], card_mib=0)
            if mig
            else None,
        )
        for gpu in node["gpus"]
        for mig in [gpu["mig"]]
    )
    inventory = Inventory(
        gpus=tuple(gpus),
        simulated=node["simulated"],
        guard=node["guard"] or "",
        notes=(node["problem"],) * bool(node["problem"]),
    )
    return LiveNode(node["name"], "", inventory, is_cordoned=node.get("cordoned", False))
