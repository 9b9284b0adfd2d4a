"""Runs a probe that has a node's cards to itself."""

from typing import Any

from aliquot.kube.client import Client
from aliquot.kube.nodes import KubeNode, read_node
from aliquot.model import keys
from aliquot.model.errors import UnavailableError
from aliquot.model.names import SEAT
from aliquot.model.quantity import parse_quantity
from aliquot.tools.pods.pod import Job, report_of_pod
from aliquot.tools.pods.settings import PodSettings
from aliquot.tools.render.output import tell

_SHARED = keys.NVIDIA_GPU + keys.SHARED_SUFFIX


async def report_of_whole_cards(
    client: Client, name: str, pod: PodSettings, probe: str, argument: str, count: int | None = 1
) -> Any:
    node = await read_node(client, name)
    job = Job(probe, argument, whole_card_limits(node, count), pod)
    return await report_of_pod(client, node, job, tell)


def whole_card_limits(node: KubeNode, count: int | None = 1) -> dict[str, int]:
    """With no `count`, for all of its cards."""

    def offered(resource: str) -> int:
        return int(parse_quantity(node.allocatable.get(resource, 0)))

    def refusal(problem: str) -> UnavailableError:
        return UnavailableError(f"node {node.name} cannot give a whole card: {problem}")

    # Where another plugin offers the cards, aliquot's agent withholds them.
    if not (offered(keys.NVIDIA_GPU) or offered(_SHARED)):
        if offered(SEAT):
            return {keys.GPUS: count or _cards_on_offer(node)}
        raise refusal(f"it offers no {keys.NVIDIA_GPU}; name a node with a GPU outside MIG mode")
    if "-MIG-" in node.labels.get("nvidia.com/gpu.product", ""):
        raise refusal("its GPUs are MIG instances; name another node")
    if node.labels.get("nvidia.com/gpu.sharing-strategy") == "mps":
        raise refusal("an MPS daemon holds its cards; give it a config without sharing first")
    is_sliced = node.labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1")
    if offered(keys.NVIDIA_GPU) and (offered(_SHARED) or not is_sliced):
        return {keys.NVIDIA_GPU: count or offered(keys.NVIDIA_GPU)}
    # NVIDIA's plugin spreads replicas over the cards, so only all of them make a whole one.
    resource = _SHARED if offered(_SHARED) else keys.NVIDIA_GPU
    return {resource: offered(resource)}


def _cards_on_offer(node: KubeNode) -> int:
    if node.problem and not node.gpus:
        raise UnavailableError(node.problem)
    return max(1, sum(not (gpu.in_mig_mode or gpu.withheld) for gpu in node.gpus))
