"""Which trust domain each card of one node is kept for."""

from collections.abc import Iterable, Mapping, Sequence

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu
from aliquot.model.trust import SEVERAL, one_of


def card_domains(
    gpus: Sequence[Gpu], assignments: Iterable[Assignment], has_mps: bool
) -> Mapping[str, str]:
    """Under MPS a node's tenants share a writable /dev/shm, whichever cards they are on."""
    domains = {gpu.uuid: gpu.unscrubbed.domain for gpu in gpus if gpu.unscrubbed}
    for assignment in assignments:
        for piece in assignment.slices:
            if piece.place:  # The instance is the pod's alone.
                continue
            if domains.setdefault(piece.uuid, assignment.trust_domain) != assignment.trust_domain:
                domains[piece.uuid] = SEVERAL
    if domains and has_mps:
        return dict.fromkeys((gpu.uuid for gpu in gpus), one_of(domains.values()))
    return domains
