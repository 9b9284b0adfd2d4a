"""Kueue's transformations, which turn aliquot's keys into two amounts for its quotas."""

from typing import Any

from aliquot.model import keys
from aliquot.model.names import GANG_MEMBER, SEAT
from aliquot.model.quantity import MIB
from aliquot.model.request import WHOLE_CARD

USUAL_CARD_MIB = 80 << 10
COVERED = (keys.MEMORY, keys.COMPUTE)  # what a ClusterQueue lists


def transformations(card_mib: int) -> list[dict[str, Any]]:
    """Kueue admits no workload with a key that its queue does not list, so the rest is dropped."""
    # Rounded down, so that ten tenths fit a quota of one card.
    thousandth = str(card_mib * MIB // WHOLE_CARD)
    prices = {
        keys.MEMORY: {keys.MEMORY: "1"},
        keys.THOUSANDTHS: {keys.MEMORY: thousandth},
        keys.COMPUTE: {keys.COMPUTE: "1"},
    }
    rules: list[dict[str, Any]] = [
        *({"input": key, "multiplyBy": keys.GPUS, "outputs": prices[key]} for key in prices),
        *({"input": keys.TOTAL_OF[key], "outputs": prices[key]} for key in prices),
        *({"input": key} for key in (keys.GPUS, keys.TOTAL_SLICES, SEAT, GANG_MEMBER)),
    ]
    return [{"input": rule["input"], "strategy": "Replace"} | rule for rule in rules]
