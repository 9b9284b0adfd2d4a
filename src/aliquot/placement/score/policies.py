"""Which card and which node a policy prefers. Smaller keys come first."""

from aliquot.model.assignment import Assignment
from aliquot.model.config import Policy
from aliquot.model.inventory import Gpu
from aliquot.placement.state.ledger import NodeInfo
from aliquot.placement.state.load import pod_load


def card_key(policy: Policy, gpu: Gpu, booked_mib: int) -> tuple[float, float]:
    """`booked_mib` does not yet include the slice that is being placed."""
    free_mib = gpu.usable_mib - booked_mib
    if policy == "spread":
        return booked_mib / gpu.usable_mib, -free_mib
    # A card in use goes first, so that empty ones stay whole.
    return booked_mib == 0, free_mib


def oversold_by(gpu: Gpu, booked_mib: int) -> float:
    """Under any policy, real room goes first, and then the card that is oversold the least."""
    return max(0, booked_mib / gpu.usable_mib - 1)


def node_key(policy: Policy, node: NodeInfo, assignment: Assignment) -> tuple[float, ...]:
    loads = pod_load(assignment.slices)
    chosen = [gpu for gpu in node.gpus if gpu.uuid in loads]
    keys = [card_key(policy, gpu, node.load(gpu).memory_mib) for gpu in chosen]
    first, second = (sum(column) for column in zip(*keys, strict=True))
    free_mib = sum(node.free_mib(gpu) for gpu in node.gpus)
    if policy == "spread":
        return first, -free_mib / sum(gpu.usable_mib for gpu in node.gpus), second
    return first, second, free_mib
