"""Lets the nodes of a pool empty, so that the autoscaler can remove them."""

import numpy as np

from aliquot.placement.score.table import NO_CARD, Floats, NodeTable
from aliquot.placement.state.ledger import NodeInfo

_STEP_COST = 1000.0  # more than two places differ in any price


class Emptying:
    """Fixed nodes come first, then a pool's nodes that are in use, and its empty ones last."""

    def __init__(self) -> None:
        self.nodes: set[str] = set()  # of pools

    def step(self, node: NodeInfo) -> int:
        return (1 if node.pods else 2) if node.name in self.nodes else 0

    def costs(self, table: NodeTable) -> Floats | float:
        """The same, for each column."""
        if not self.nodes:
            return 0.0
        is_empty = table.idle == np.count_nonzero(table.cards != NO_CARD, axis=0)
        costs: Floats = _STEP_COST * table.among(self.nodes) * (1 + is_empty)
        return costs
