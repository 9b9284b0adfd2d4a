"""Why a Request fits nowhere, in the words that events and `plan` both use."""

from collections.abc import Sequence
from typing import NamedTuple

from aliquot.model.config import Config
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.request import ContainerRequest, Request
from aliquot.placement.fit import mixes_modes, offered_gpus
from aliquot.placement.ledger import NodeBooks


class _Misfit(NamedTuple):
    nearness: tuple[int, int]  # how many tests the node passed, and how well it failed the next
    reason: str


def explain(request: Request, nodes: Sequence[NodeBooks], config: Config) -> str:
    """Describes the node that came nearest."""
    misfits = (_on_node(request, node, config) for node in nodes)
    nearest = max(misfits, key=lambda misfit: misfit.nearness, default=None)
    return nearest.reason if nearest else "no node has GPUs"


def _on_node(request: Request, node: NodeBooks, config: Config) -> _Misfit:
    if closed := node.why_closed():
        return _Misfit((0, len(node.gpus)), f"node {node.name} takes no GPU pods: {closed}")
    if not offered_gpus(node):
        why = next((f" ({gpu.withheld})" for gpu in node.gpus if gpu.withheld), "")
        return _Misfit((1, 0), f"node {node.name} has no GPU on offer{why}")
    for wanted in request.containers:
        if misfit := _alone(wanted, node, config):
            return misfit._replace(reason=f"container {wanted.name} wants {misfit.reason}")
    wants = " and ".join(str(wanted.ask) for wanted in request.containers)
    free = sorted((node.free_mib(gpu) for gpu in offered_gpus(node)), reverse=True)
    return _Misfit(
        (6, sum(free)),
        f"the containers want {wants}, which do not fit together; the most that is free is "
        f"{' + '.join(map(str, free))} MiB, on node {node.name}",
    )


def _alone(wanted: ContainerRequest, node: NodeBooks, config: Config) -> _Misfit | None:
    ask, gpus = wanted.ask, offered_gpus(node)
    if len(gpus) < ask.gpus:
        return _Misfit((2, len(gpus)), f"{ask}; the most GPUs that a node has is {len(gpus)}")

    largest = max(gpu.usable_mib for gpu in gpus)
    if ask.memory_on(largest) < SMALLEST_SLICE_MIB:
        return _Misfit(
            (2, largest),
            f"{ask}, which on a card of {largest} MiB is under the smallest slice of "
            f"{SMALLEST_SLICE_MIB} MiB; ask for more",
        )

    roomy = [
        gpu
        for gpu in gpus
        if SMALLEST_SLICE_MIB <= ask.memory_on(gpu.usable_mib) <= node.free_mib(gpu)
    ]
    if len(roomy) < ask.gpus:
        gpu = sorted(gpus, key=node.free_mib)[-ask.gpus]
        size = f" ({ask.memory_on(gpu.usable_mib)} MiB)" if ask.memory_mib is None else ""
        where = "one card" if ask.gpus == 1 else f"each of {ask.gpus} cards"
        return _Misfit(
            (3, node.free_mib(gpu)),
            f"{ask}{size}; the most that is free on {where} is {node.free_mib(gpu)} MiB, "
            f"on node {node.name}",
        )

    idle = sorted(100 - node.load(gpu).compute_percent for gpu in roomy)[-ask.gpus]
    if idle < (ask.compute_percent or 0):
        return _Misfit(
            (4, idle), f"{ask}; where that memory is free, the most compute that is free is {idle}%"
        )

    if sum(not mixes_modes(wanted, node.load(gpu), config) for gpu in roomy) < ask.gpus:
        return _Misfit(
            (5, 0),
            f"{ask}; there is room on node {node.name}, but slices with and without a compute "
            "share do not share a card unless mixIsolationModes is on",
        )
    return None
