"""Runs a real process in each slice of a plan, on simulated cards."""

import math
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from aliquot.local.rehearsal import SimulatedNode
from aliquot.model.assignment import Slice
from aliquot.model.cluster import Cluster
from aliquot.model.errors import BadInputError, FieldError
from aliquot.model.inventory import Gpu
from aliquot.model.node import Node
from aliquot.model.podspec import field_at
from aliquot.model.quantity import MIB, parse_quantity
from aliquot.placement.state.ledger import NodeInfo
from aliquot.tools.plan.planner import Plan, PlannedPod
from aliquot.tools.plan.report import plan_report
from aliquot.tools.render.text import Report

BUILT_IN = Path(__file__).with_name("example")
APPETITE_ANNOTATION = "demo.aliquot.dev/allocates"
MOST_PROCESSES_ON_A_NODE = 200


def demo_report(planned: Plan, cluster: Cluster) -> Report:
    pods = [pod for pod in planned.pods if not pod.has_ended]
    cards = [
        card
        for node in cluster.nodes
        for card in _run_node(node, [pod for pod in pods if pod.node is node])
    ]
    return {"simulated": True, **plan_report(planned), "cards": cards}


def _run_node(node: Node, pods: list[PlannedPod]) -> list[Report]:
    if sum(len(pod.request.containers) for pod in pods if pod.request) > MOST_PROCESSES_ON_A_NODE:
        raise BadInputError(
            f"node {node.name} would run over {MOST_PROCESSES_ON_A_NODE} processes; use plan"
        )
    node, pods = _with_instances_made(node, pods)
    node_info = NodeInfo(node.name, node.inventory)
    tenants: dict[str, list[Report]] = {gpu.uuid: [] for gpu in node_info.gpus}
    used = {piece.uuid for pod in pods if pod.assignment for piece in pod.assignment.slices}
    with SimulatedNode([gpu for gpu in node_info.gpus if gpu.uuid in used]) as machine:
        for number, pod in enumerate(pods):
            node_info.book(str(number), pod.assignment)
            for uuid, tenant in _run_pod(machine, pod):
                tenants[uuid].append(tenant)
    return [
        {
            "node": node.name,
            "gpu": gpu.index,
            "mig": gpu.mig_report(),
            "model": gpu.model,
            "usableMiB": gpu.usable_mib,
            "bookedMiB": node_info.load(gpu).memory_mib,
            "tenants": tenants[gpu.uuid],
        }
        for gpu in node_info.gpus
    ]


def _with_instances_made(node: Node, pods: list[PlannedPod]) -> tuple[Node, list[PlannedPod]]:
    """In place of a card for MIG on demand, the instances that its pods get."""
    made: dict[str, Gpu] = {}

    def on_its_instance(piece: Slice) -> Slice:
        if not (piece.place and (card := node.inventory.gpu(piece.uuid))):
            return piece
        uuid = f"{piece.uuid}/{piece.place.start}"
        made[uuid] = card.instance_at(piece.place, piece.memory_mib, uuid)
        return structs.replace(piece, uuid=uuid, place=None)

    def moved(pod: PlannedPod) -> PlannedPod:
        assert pod.placed and pod.assignment
        slices = tuple(map(on_its_instance, pod.assignment.slices))
        given = structs.replace(pod.assignment, slices=slices)
        return pod._replace(placed=pod.placed._replace(assignment=given))

    pods = list(map(moved, pods))
    divided = {gpu.card_uuid for gpu in made.values()}
    gpus = [*(gpu for gpu in node.inventory.gpus if gpu.uuid not in divided), *made.values()]
    gpus.sort(key=lambda gpu: (gpu.index, gpu.mig.number if gpu.mig else 0))
    return node._replace(inventory=structs.replace(node.inventory, gpus=tuple(gpus))), pods


def _run_pod(machine: SimulatedNode, pod: PlannedPod) -> Iterator[tuple[str, Report]]:
    assert pod.request and pod.assignment
    appetite = _appetite_mib(pod)
    for wanted in pod.request.containers:
        slices = pod.assignment.of(wanted.name)
        # Unless told otherwise, a limited tenant tries for twice its slice.
        targets = [appetite or s.memory_mib * (2 if s.needs_limiter else 1) for s in slices]
        for piece, tried, outcome in zip(
            slices, targets, machine.run(slices, targets), strict=True
        ):
            tenant = {
                "namespace": pod.namespace,
                "name": pod.name,
                "onlyContainer": len(pod.request.containers) == 1,
                "askedFor": str(wanted.ask),
                "triedMiB": tried,
                "seesMiB": outcome.sees_mib,
                "allocatedMiB": outcome.allocated_mib,
                "refused": outcome.refused,
            }
            yield piece.uuid, tenant | piece.as_report()


def _appetite_mib(pod: PlannedPod) -> int | None:
    path = (*pod.replicas.kind.pod_path, "metadata", "annotations", APPETITE_ANNOTATION)
    written = field_at(pod.replicas.document.value, path)
    try:
        return None if written is None else math.ceil(parse_quantity(written, "4Gi") / MIB)
    except BadInputError as error:
        raise BadInputError(pod.replicas.document.describe(FieldError(path, str(error)))) from error
