"""Moves a replica off the cards of its workload's others, where `pack` expects to lose nothing."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu
from aliquot.model.quota import PodInfo
from aliquot.placement.filter.topology import distance
from aliquot.placement.score.packing import Packer
from aliquot.placement.score.table import Mask
from aliquot.placement.state.ledger import NodeInfo
from aliquot.placement.state.neighbours import Replicas, replicas_on

# In cards. Forecasts that differ by less make no difference to what is allocated on the trace.
NO_LOSS = 0.02
MOST_TRIES = 8


def apart_from_replicas(
    packer: Packer,
    pod: PodInfo,
    first: tuple[NodeInfo, Assignment],
    replicas: Replicas,
    allowed: Mask,
    fit: Callable[[NodeInfo], Assignment | None],
) -> tuple[NodeInfo, Assignment]:
    """`first` is `pack`'s own choice. No further idle card is opened, and no link is given up."""
    home, given = first
    table, uuids = packer.table, given.uuids
    own = {row: gpu for row, gpu in enumerate(home.layout.offered_gpus) if gpu.uuid in uuids}
    if not (crowd := max(replicas_on(replicas, home, gpu) for gpu in own.values())):
        return first
    places = list(own), table.column(home)
    is_open = allowed & (~table.is_idle | any(gpu.mig for gpu in own.values()))
    is_open[places] = True
    if np.count_nonzero(is_open & (table.cards > 0)) == len(own):
        return first
    losses, prices = packer.card_losses(pod)
    is_good = is_open & (losses <= losses[places].max() + NO_LOSS)

    def good_cards(column: int) -> Iterator[Gpu]:
        gpus = table.nodes[column].layout.offered_gpus
        return (gpus[row] for row in np.flatnonzero(is_good[:, column]).tolist())

    def emptier() -> Iterator[tuple[int, int]]:
        """Columns, each with the number of replicas on one of its cards. The fewest come first."""
        rows, columns = np.nonzero(is_good)
        order, counted = prices[rows, columns].argsort(), dict[tuple[int, int], None]()
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            node = table.nodes[column]
            count = replicas_on(replicas, node, node.layout.offered_gpus[row])
            if count < crowd and (count, column) not in counted:
                counted[count, column] = None
                if not count:
                    yield count, column
        yield from sorted((each for each in counted if each[0]), key=lambda each: each[0])

    for most, column in islice(emptier(), MOST_TRIES):
        node = table.nodes[column]
        chosen = {g.uuid for g in good_cards(column) if replicas_on(replicas, node, g) <= most}
        other = fit(packer.neighbours.seen_by(pod, node).only(chosen))
        if other and distance(other, node.gpus) <= distance(given, home.gpus):
            return node, other
    return first
