"""A node, as far as the scheduler's own rules concern it."""

from fractions import Fraction
from typing import NamedTuple

from aliquot.model.config import Taint as Taint
from aliquot.model.inventory import Inventory

FITTED_RESOURCES = ("cpu", "memory")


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
