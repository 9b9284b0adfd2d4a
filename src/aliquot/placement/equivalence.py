"""What is known of a Request on alike nodes, so that only one of them is judged.

An answer is filed under its node's signature, so no change to the books can make it wrong.
"""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from msgspec import structs

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu
from aliquot.model.request import Request
from aliquot.placement.ledger import NodeBooks

MOST_REQUESTS = 32
SPARE_ANSWERS = 1024  # for each Request, beyond one for each node


class Fit(NamedTuple):
    """A place on any of some alike nodes."""

    rank: tuple[float, ...]  # The smaller is the better.
    sample: Assignment
    gpus: tuple[Gpu, ...]  # of the node that `sample` is for

    def on(self, node: NodeBooks) -> Assignment:
        if node.gpus is self.gpus:
            return self.sample
        uuids = {old.uuid: new.uuid for old, new in zip(self.gpus, node.gpus, strict=True)}
        slices = (structs.replace(piece, uuid=uuids[piece.uuid]) for piece in self.sample.slices)
        return structs.replace(self.sample, slices=tuple(slices))


class Answers(NamedTuple):
    """By `Profile.signature`, and regardless of quotas."""

    fits: dict[Hashable, Fit | None]
    given_up: set[Hashable]  # of those with no fit, the ones where a whole search did not end
    nearness: dict[Hashable, tuple[int, int]]


class EquivalenceCache:
    def __init__(self) -> None:
        self._answers: OrderedDict[Request, Answers] = OrderedDict()

    def answers(self, request: Request, nodes: int) -> Answers:
        known = self._answers.pop(request, None)
        if known is None or max(len(known.fits), len(known.nearness)) > nodes + SPARE_ANSWERS:
            known = Answers({}, set(), {})
        self._answers[request] = known
        if len(self._answers) > MOST_REQUESTS:
            self._answers.popitem(last=False)
        return known
