"""Whether a pod was given more of a card than the others there have left."""

from collections.abc import Iterable

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu, Inventory
from aliquot.placement.load import IDLE, pod_load


def overbooked_gpu(
    assignment: Assignment, others: Iterable[Assignment], inventory: Inventory
) -> Gpu | None:
    """Only bookings count. Memory that is in use unbooked may come free, so is waited for."""
    loads = [pod_load(other.slices) for other in others]
    for uuid, total in pod_load(assignment.slices).items():
        for load in loads:
            total = total.beside(load.get(uuid, IDLE))
        gpu = inventory.gpu(uuid)
        if gpu and (total.memory_mib > gpu.usable_mib or total.compute_percent > 100):
            return gpu
    return None
