"""What a container takes in all, under keys that Kubernetes' own tools can add up."""

import math
from collections.abc import Mapping

from aliquot.admission.fleet import Fleet, candidate_slices
from aliquot.model import keys
from aliquot.model.quantity import MIB
from aliquot.model.request import WHOLE_CARD, Choice, ContainerRequest


def each_slice(wanted: ContainerRequest, choice: Choice, fleet: Fleet) -> dict[str, int]:
    """In aliquot's own keys. Where the node decides the size, this is the most that it can be."""
    ask = wanted.ask
    if ask.offer or choice.mig:
        options = list(candidate_slices(wanted, choice, fleet()))
        if options and all(piece.memory_mib < piece.card_mib for piece in options):
            return {keys.MEMORY: max(piece.memory_mib for piece in options) * MIB}
    if not ask.is_sized or ask.takes_card == "always":
        return {keys.THOUSANDTHS: WHOLE_CARD}
    compute = {keys.COMPUTE: ask.compute_percent} if ask.compute_percent else {}
    if ask.memory_mib:
        return {keys.MEMORY: ask.memory_mib * MIB} | compute
    return {keys.THOUSANDTHS: math.ceil(WHOLE_CARD * (ask.share or 1))} | compute


def totals_of(wanted: ContainerRequest, choice: Choice, fleet: Fleet) -> dict[str, int]:
    slices, each = wanted.ask.gpus, each_slice(wanted, choice, fleet)
    return {keys.TOTAL_SLICES: slices} | {keys.TOTAL_OF[k]: slices * each[k] for k in each}


def as_quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    in_bytes = (keys.MEMORY, keys.TOTAL_MEMORY)
    return {k: f"{n // MIB}Mi" if k in in_bytes else str(n) for k, n in amounts.items()}
