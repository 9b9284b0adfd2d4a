"""Which of a node's slices are on their cards, where not all of them need be."""

import os
from collections.abc import Mapping, Set
from typing import NamedTuple

from aliquot.model.assignment import Assignment
from aliquot.model.config import Config
from aliquot.model.inventory import Inventory
from aliquot.model.parking import Parking, why_driver_cannot_park
from aliquot.placement.state.layout import Layout
from aliquot.placement.state.ledger import NodeInfo


class Residence(NamedTuple):
    """What parking has last told NodeState. A slice that it has not named may be on its card."""

    statuses: Mapping[str, Mapping[str, Parking]] = {}  # by pod and container
    away: Set[tuple[str, str]] = frozenset()  # Their room is free.
    stuck: Set[str] = frozenset()  # cards with a slice that is booked to be parked, and cannot be

    def oversold(self, inventory: Inventory, config: Config | None) -> Inventory:
        if not config or config.oversell == 1 or why_node_cannot_park(inventory):
            return inventory
        return inventory.oversold(config.oversell, but=self.stuck)

    def crowded(self, inventory: Inventory, records: Mapping[str, Assignment]) -> set[str]:
        """The cards on which some slice must be parked before all others have their room."""
        left_mib = shared_room_mib(inventory, records)
        for uid, record in records.items():
            for piece in record.slices:
                is_here = piece.park_after_seconds and (uid, piece.container) not in self.away
                if is_here and piece.uuid in left_mib:
                    left_mib[piece.uuid] -= piece.memory_mib
        return {uuid for uuid, mib in left_mib.items() if mib < 0}


def why_node_cannot_park(inventory: Inventory) -> str | None:
    machine = os.uname().machine
    return why_driver_cannot_park(inventory.driver_version, machine, inventory.vgpu_guest)


def shared_room_mib(inventory: Inventory, records: Mapping[str, Assignment]) -> dict[str, int]:
    """For each card with slices that can be parked, what the others leave of it."""
    if not any(piece.park_after_seconds for each in records.values() for piece in each.slices):
        return {}
    node = NodeInfo.holding(Layout(inventory), records.values())
    loads = ((gpu, node.load(gpu)) for gpu in node.gpus)
    return {
        gpu.uuid: gpu.usable_mib - load.memory_mib + load.parkable_mib
        for gpu, load in loads
        if load.parkable_mib
    }
