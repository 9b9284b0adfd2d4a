"""What is known of a Request on alike nodes, so that only one of them is judged.

An answer is filed under its node's signature, so no later booking can make it wrong.
"""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec import structs

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu
from aliquot.placement.state.ledger import NodeInfo

MOST_REQUESTS = 32
SPARE_ANSWERS = 1024  # for each Request, beyond one for each node
SLICES_IN_AN_ANSWER = 4  # A larger one counts as several.


class Fit(NamedTuple):
    """A place on any of some alike nodes."""

    rank: tuple[float, ...]  # The smaller is the better.
    sample: Assignment
    gpus: tuple[Gpu, ...]  # of the node that `sample` is for

    def on(self, node: NodeInfo) -> Assignment:
        if node.gpus is self.gpus:
            return self.sample
        uuids = {old.uuid: new.uuid for old, new in zip(self.gpus, node.gpus, strict=True)}
        slices = (structs.replace(piece, uuid=uuids[piece.uuid]) for piece in self.sample.slices)
        return structs.replace(self.sample, slices=tuple(slices))


class Answers:
    """By `Profile.signature`, and regardless of quotas."""

    def __init__(self) -> None:
        self.fits: dict[Hashable, Fit | None] = {}
        self.given_up: set[Hashable] = set()  # where a whole search did not come to an end
        self.nearness: dict[Hashable, tuple[int, int]] = {}
        self._slices = 0

    def add(self, signature: Hashable, found: Fit | None) -> None:
        self.fits[signature] = found
        self._slices += len(found.sample.slices) if found else 0

    def forget_if_too_many(self, nodes: int) -> None:
        size = max(len(self.fits), len(self.nearness), self._slices // SLICES_IN_AN_ANSWER)
        if size > nodes + SPARE_ANSWERS:
            for known in (self.fits, self.given_up, self.nearness):
                known.clear()
            self._slices = 0
