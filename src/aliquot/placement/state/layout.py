"""What placement works out of a node's Inventory, whatever is booked there."""

from functools import cached_property
from hashlib import blake2b

from msgspec import structs

from aliquot.model.cordon import cordoned_cards
from aliquot.model.inventory import Gpu, Inventory

# Every pod is priced for every kind in the cluster. A node with mixed MIG profiles has about ten.
MOST_KINDS = 32

Kind = tuple[object, ...]


class Layout:
    def __init__(self, inventory: Inventory | None) -> None:
        self.inventory = inventory
        self.gpus = inventory.gpus if inventory else ()
        self.uuids = [gpu.uuid for gpu in self.gpus]
        shared: dict[Kind, Kind] = {}
        kinds = [shared.setdefault(kind, kind) for kind in (gpu.kind for gpu in self.gpus)]
        self.why_closed = _why_closed(inventory, len(shared))
        listed = list(zip(self.gpus, kinds, strict=True)) if len(shared) <= MOST_KINDS else []
        self.samples = {kind: gpu for gpu, kind in listed}  # one card of each kind
        self.offered = [(g, kind) for g, kind in listed if not g.withheld and g.usable_mib > 0]
        self.offered_gpus = [gpu for gpu, _ in self.offered]
        self.kinds = frozenset(kind for _, kind in self.offered)
        self.offers_mps = any(gpu.offer.mps for gpu in self.gpus)
        self.makes_instances = any(gpu.on_demand for gpu in self.gpus)
        self.largest_mib = max((gpu.usable_mib for gpu in self.offered_gpus), default=0)

    @cached_property
    def digest(self) -> bytes:
        """The same for nodes whose cards differ only in their UUIDs."""
        traits = self.why_closed, *map(_traits, self.gpus)
        return blake2b(ascii(traits).encode(), digest_size=16).digest()

    @cached_property
    def cordoned(self) -> list[int]:
        return cordoned_cards(self.gpus)

    @property
    def at_best(self) -> "Layout":
        """With every card on offer, clean and unused."""
        return self._mended or self

    @cached_property
    def _mended(self) -> "Layout | None":
        gpus = tuple(map(_well, self.gpus))
        is_amiss = gpus != self.gpus or (self.inventory and self.inventory.withheld)
        return Layout(Inventory(gpus=gpus)) if is_amiss else None


def _well(gpu: Gpu) -> Gpu:
    if gpu.on_demand:
        gpu = structs.replace(gpu, on_demand=structs.replace(gpu.on_demand, stuck=()))
    return structs.replace(gpu, withheld=None, unsold_mib=0, unscrubbed=None, conditions=())


def _why_closed(inventory: Inventory | None, kinds: int) -> str | None:
    if inventory is None:
        return "no aliquot agent has reported GPUs there"
    if kinds > MOST_KINDS:
        return f"its Inventory has {kinds} kinds of GPU, and a node may have {MOST_KINDS}"
    return inventory.withheld


def _traits(gpu: Gpu) -> tuple[object, ...]:
    links = gpu.index, gpu.numa_node, gpu.nvlink_peers, gpu.switch_peers
    return gpu.kind, bool(gpu.withheld), gpu.unsold_mib, gpu.oversell, gpu.unscrubbed, links
