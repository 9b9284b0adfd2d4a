"""A node, as far as the scheduler's own rules concern it."""

from fractions import Fraction
from typing import Annotated, NamedTuple

from msgspec import Meta

from aliquot.model.config import Effect, Settings
from aliquot.model.inventory import Inventory

FITTED_RESOURCES = ("cpu", "memory")


class Taint(Settings, frozen=True, kw_only=True):
    key: Annotated[str, Meta(min_length=1)]
    value: str = ""
    effect: Effect


CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


class Node(NamedTuple):
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    capacity: dict[str, Fraction]  # a node has enough of what is not listed
    inventory: Inventory

    @property
    def is_cordoned(self) -> bool:
        return CORDON in self.taints
