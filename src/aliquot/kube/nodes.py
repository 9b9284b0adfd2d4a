"""The one reader of a Node. Damage never raises, but is named in a `problem`."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from aliquot.kube.client import Client, Ignoring, Object, object_path
from aliquot.kube.host_demand import Amounts, capacity_of
from aliquot.kube.metadata import annotation_of, annotations_of, labels_of, name_of, problem_of
from aliquot.model import keys, names
from aliquot.model.autoscalers import marks_of
from aliquot.model.cordon import cordoned_uuids, with_cordons
from aliquot.model.endpoint import Endpoint
from aliquot.model.errors import BadInputError
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.node import CORDON, Taint
from aliquot.model.podspec import field_at
from aliquot.model.quantity import parse_quantity
from aliquot.model.validation import suggestion

_AGENT_MENDS = "restart the node's agent, which writes it anew"


@dataclass(frozen=True, eq=False)
class KubeNode:
    raw: Object

    @property
    def name(self) -> str:
        return name_of(self.raw)

    @property
    def uid(self) -> str:
        return str(self.raw["metadata"]["uid"])

    @property
    def labels(self) -> dict[str, str]:
        return labels_of(self.raw)

    @property
    def annotations(self) -> dict[str, str]:
        return annotations_of(self.raw)

    @property
    def address(self) -> str:
        addresses = field_at(self.raw, ("status", "addresses")) or ()
        return next((each["address"] for each in addresses if each["type"] == "InternalIP"), "")

    @property
    def taints(self) -> tuple[Taint, ...]:
        spec = self.raw.get("spec", {})
        taints = (
            Taint(key=taint["key"], value=taint.get("value", ""), effect=taint["effect"])
            for taint in spec.get("taints", ())
        )
        return *taints, *[CORDON] * self.is_cordoned

    @property
    def is_cordoned(self) -> bool:
        return bool(field_at(self.raw, ("spec", "unschedulable")))

    def info(self, key: str) -> str:
        return field_at(self.raw, ("status", "nodeInfo", key)) or ""

    @property
    def allocatable(self) -> dict[str, str]:
        return field_at(self.raw, ("status", "allocatable")) or {}

    @cached_property
    def capacity(self) -> Amounts:
        return capacity_of(self.allocatable)

    @property
    def has_seats(self) -> bool:
        return self.allocatable.get(names.SEAT, "0") != "0"

    @property
    def from_other_plugins(self) -> dict[str, int]:
        """The GPU resources that it has from plugins other than ours."""
        ours = names.SEAT, *marks_of(self.annotations)
        return {
            key: int(parse_quantity(amount))
            for key, amount in sorted(self.allocatable.items())
            if key.startswith(keys.FAMILIES) and key not in ours and amount != "0"
        }

    @property
    def inventory(self) -> Inventory | None:
        """With the node's cordons."""
        stored = self.stored_inventory
        return stored and with_cordons(stored, cordoned_uuids(self.annotations))

    @property
    def stored_inventory(self) -> Inventory | None:
        """A damaged one offers nothing."""
        return self._inventory[0]

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.inventory.gpus if self.inventory else ()

    @property
    def problem(self) -> str:
        return problem_of("node", self.raw, self._inventory[1], *self.capacity.problems)

    @property
    def endpoint(self) -> Endpoint | None:
        return annotation_of(self.raw, names.ENDPOINT_ANNOTATION, Endpoint)[0]

    @property
    def endpoint_problem(self) -> str:
        _, damage = annotation_of(self.raw, names.ENDPOINT_ANNOTATION, Endpoint)
        return problem_of("node", self.raw, damage and f"{damage}; {_AGENT_MENDS}")

    @cached_property
    def _inventory(self) -> tuple[Inventory | None, str]:
        inventory, damage = annotation_of(self.raw, names.INVENTORY_ANNOTATION, Inventory)
        if damage:
            damage = f"{damage}; {_AGENT_MENDS}"
            inventory = Inventory(gpus=(), withheld=damage)
        return inventory, damage


async def read_node(client: Client, name: str) -> KubeNode:
    with Ignoring(404):
        return KubeNode(await client.get(object_path("nodes", name)))
    raise BadInputError(f"--node: there is no node {name}; see: kubectl get nodes")


def chosen_names(known: Collection[str], wanted: Collection[str], what: str = "node") -> list[str]:
    """All, if none is wanted."""
    for name in wanted:
        if name not in known:
            fix = suggestion(name, sorted(known)) if known else "the cluster has none"
            raise BadInputError(f"there is no {what} {name}; {fix}")
    return sorted(set(wanted) or known)
