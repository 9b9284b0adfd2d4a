"""Whether a pod was given more of a card than the others there have left."""

from collections.abc import Iterable

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu, Inventory
from aliquot.placement.state.ledger import NodeBooks


def overbooked_gpu(
    assignment: Assignment, others: Iterable[Assignment], inventory: Inventory
) -> Gpu | None:
    """Only bookings count. Memory that is in use unbooked may come free, so is waited for.

    Another trust domain leaves nothing of a card.
    """
    books = NodeBooks("", inventory)
    for number, each in enumerate((assignment, *others)):
        books.book(str(number), each)
    uuids = dict.fromkeys(piece.uuid for piece in assignment.slices)
    for gpu in filter(None, map(inventory.gpu, uuids)):
        total = books.load(gpu)
        is_full = total.memory_mib > gpu.usable_mib or total.compute_percent > 100
        if is_full or books.strangers([gpu], assignment.trust_domain):
            return gpu
    return None
