"""Which trust domain each card of one node is kept for."""

from collections.abc import Mapping, Sequence

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu
from aliquot.model.trust import SEVERAL, one_of


def has_mps(gpus: Sequence[Gpu], assignments: Sequence[Assignment]) -> bool:
    """Such a node's tenants share a writable /dev/shm, whichever cards they are on."""
    slices = (piece for assignment in assignments for piece in assignment.slices)
    return any(gpu.offer.mps for gpu in gpus) or any(piece.mps for piece in slices)


def card_domains(gpus: Sequence[Gpu], assignments: Sequence[Assignment]) -> Mapping[str, str]:
    domains = {gpu.uuid: gpu.unscrubbed.domain for gpu in gpus if gpu.unscrubbed}
    for assignment in assignments:
        for piece in assignment.slices:
            if domains.setdefault(piece.uuid, assignment.trust_domain) != assignment.trust_domain:
                domains[piece.uuid] = SEVERAL
    if domains and has_mps(gpus, assignments):
        return dict.fromkeys((gpu.uuid for gpu in gpus), one_of(domains.values()))
    return domains
