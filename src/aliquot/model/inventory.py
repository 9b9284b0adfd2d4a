"""A node's GPUs."""

import re
from collections.abc import Container, Sequence
from typing import Annotated, TypeVar

from msgspec import Meta, field, structs

from aliquot.model.chips import Chip, chip_of, context_mib_of
from aliquot.model.codec import Value
from aliquot.model.conditions import DEGRADED, Condition, Reason, gravest, reason_of
from aliquot.model.enforcement import Enforcement
from aliquot.model.keys import MIG_PREFIX, NVIDIA_GPU
from aliquot.model.on_demand import MigPlace, OnDemand
from aliquot.model.quantity import LARGEST_SLICE_MIB
from aliquot.model.reports import CardReport, MigReport
from aliquot.model.request import MOST_REPLICAS
from aliquot.model.trust import Unscrubbed

MOST_GPUS = 512  # on a node: 64 cards of 7 MIG instances fit

_Mib = Annotated[int, Meta(ge=0, le=LARGEST_SLICE_MIB)]
MOST_OVERSELL = 32
Oversell = Annotated[float, Meta(ge=1, le=MOST_OVERSELL)]


class Offer(Value, frozen=True, kw_only=True):
    """What NVIDIA's config makes of a card."""

    resource: str = NVIDIA_GPU  # empty if it has no name
    replicas: Annotated[int, Meta(ge=1, le=MOST_REPLICAS)] = 1
    only_one: bool = False  # failRequestsGreaterThanOne
    mps: bool = False


class Instance(Value, frozen=True, kw_only=True):
    profile: str
    number: int  # on its card
    card_mib: _Mib = field(name="cardMiB")
    card_uuid: str = ""  # The agent of release 0.1 gives none.


class Gpu(Value, frozen=True, kw_only=True):
    """A card, or one MIG instance, which has its card's index and model.

    Instances that are made on demand are not listed. They are slices of their card.
    """

    uuid: str
    index: int
    model: str
    memory_mib: _Mib = field(name="memoryMiB")
    reserved_mib: _Mib = field(default=0, name="reservedMiB")
    withheld: str | None = None  # why nothing new may be placed on it
    held_by: tuple[str, ...] = ()  # pods that got it from another plugin
    # In use beyond the bookings: by processes outside Kubernetes, or by a container over its own.
    unsold_mib: Annotated[int, Meta(ge=0)] = field(default=0, name="unsoldMiB")
    blind: str = ""  # why the guard cannot see it
    unscrubbed: Unscrubbed | None = None
    numa_node: int | None = None
    # The indexes of the cards that it reaches by NVLink, and through PCIe switches alone.
    nvlink_peers: tuple[int, ...] = ()
    switch_peers: tuple[int, ...] = ()
    mig: Instance | None = None
    on_demand: OnDemand | None = None
    offer: Offer = Offer()
    chip: Chip | None = None  # of the whole card. Where the driver has not said, the model does.
    conditions: tuple[Condition, ...] = ()
    oversell: Oversell = 1.0  # the config's, while all who opt in there can be parked

    @property
    def reason(self) -> str | None:
        """For which it is withheld."""
        return reason_of(self.withheld, self.conditions)

    @property
    def is_cordoned(self) -> bool:
        return any(each.reason == Reason.CORDONED for each in self.conditions)

    def message_of(self, reason: str) -> str | None:
        """Also of a condition that a graver one hides."""
        shown = self.withheld if self.reason == reason else None
        return next((each.message for each in self.conditions if each.reason == reason), shown)

    @property
    def context_mib(self) -> int:
        chip = self.chip or chip_of(self.model)
        slices = re.search(r"(\d)g\.", self.mig.profile) if self.mig else None
        return context_mib_of(chip.part(int(slices[1])) if chip and slices else chip)

    @property
    def kind(self) -> tuple[object, ...]:
        """Cards that are alike in this give a request the same slice."""
        mig = self.mig.card_mib if self.mig else self.on_demand
        return self.model, self.usable_mib, mig, self.offer

    @property
    def in_mig_mode(self) -> bool:
        return bool(self.mig or self.on_demand)

    @property
    def card_mib(self) -> int:
        mig = self.mig or self.on_demand
        return mig.card_mib if mig else self.usable_mib

    @property
    def card_uuid(self) -> str:
        return (self.mig and self.mig.card_uuid) or self.uuid

    @property
    def stuck_mib(self) -> int:
        return self.on_demand.stuck_mib if self.on_demand else 0

    @property
    def share_mib(self) -> int:
        """Of one replica."""
        return self.usable_mib // self.offer.replicas

    @property
    def label(self) -> str:
        return f"{self.index}:{self.mig.number}" if self.mig else str(self.index)

    def oversold(self, times: float) -> "Gpu":
        """Nothing is parked under MIG or MPS."""
        is_same = self.in_mig_mode or self.offer.mps or times == self.oversell
        return self if is_same else structs.replace(self, oversell=times)

    def handed_over(self, on_demand: OnDemand) -> "Gpu":
        sizes = {"memory_mib": on_demand.memory_mib, "reserved_mib": 0}
        return structs.replace(self, on_demand=on_demand, offer=Offer(resource=""), **sizes)

    def instance_at(self, place: MigPlace, memory_mib: int, uuid: str) -> "Gpu":
        """One that is made on this card."""
        mig = Instance(
            profile=place.profile, number=place.start, card_mib=self.card_mib, card_uuid=self.uuid
        )
        offer = Offer(resource=MIG_PREFIX + place.profile)
        return structs.replace(
            self, uuid=uuid, memory_mib=memory_mib, mig=mig, on_demand=None, offer=offer
        )

    @property
    def offered_as(self) -> list["Gpu"]:
        """Itself, or one instance of each profile that can be made."""
        if not self.on_demand:
            return [self]
        profiles = self.on_demand.possible
        return [self.instance_at(p.free_places(0)[0], p.memory_mib, self.uuid) for p in profiles]

    def identity_report(self) -> CardReport:
        return {
            "index": self.index,
            "mig": self.mig_report(),
            "uuid": self.uuid,
            "model": self.model,
            "usableMiB": self.usable_mib,
            "cordoned": self.is_cordoned,
        }

    def mig_report(self) -> MigReport | None:
        return {"profile": self.mig.profile, "instance": self.mig.number} if self.mig else None

    @property
    def usable_mib(self) -> int:
        return self.memory_mib - self.reserved_mib


class Inventory(Value, frozen=True, kw_only=True):
    gpus: Annotated[tuple[Gpu, ...], Meta(max_length=MOST_GPUS)]
    driver_version: str = ""
    simulated: bool = False
    withheld: str | None = None  # why nothing new may be placed on the node
    # By `POD_UID/CONTAINER`. Only the agents of release 0.1 write it; now each pod has its own.
    enforcement: dict[str, Enforcement] = field(default={}, name="sightings")
    overbooking: tuple[str, ...] = ()  # the UIDs of pods that the agent will not start
    compute_capability: tuple[int, int] | None = None
    guard: str = ""
    vgpu_guest: bool = False
    is_stopping_mps: bool = False  # as the node is released
    mig_capable: bool = False
    mig_strategy: str = "none"
    notes: tuple[str, ...] = ()  # what is amiss, short of withholding anything
    labels: dict[str, str] = {}  # the feature labels that the agent has set, and so may change
    conditions: tuple[Condition, ...] = ()
    cdi_works: bool = False  # A container with the limiter runs, which proves the runtime.

    @property
    def has_started_a_slice(self) -> bool:
        return self.cdi_works or any(each.limiter for each in self.enforcement.values())

    @property
    def reason(self) -> str | None:
        """For which the node is withheld."""
        return reason_of(self.withheld, self.conditions)

    @property
    def reasons_of_notes(self) -> dict[str, str | None]:
        return {note: reason_of(note, self.conditions) for note in self.notes}

    def flaw(self) -> str | None:
        if len({gpu.uuid for gpu in self.gpus}) < len(self.gpus):
            return "two GPUs have one UUID"
        for gpu in self.gpus:
            if gpu.usable_mib < 0:
                return f"GPU {gpu.label} reserves more memory than it has"
            if gpu.on_demand and not gpu.on_demand.possible:
                return f"GPU {gpu.label} has no MIG profile that can be made"
            if gpu.offer.mps and gpu.offer.replicas > 100:
                return f"GPU {gpu.label} has MPS replicas of under 1% each"
        return None

    def oversold(self, times: float, but: Container[str] = ()) -> "Inventory":
        gpus = (gpu if gpu.uuid in but else gpu.oversold(times) for gpu in self.gpus)
        return structs.replace(self, gpus=tuple(gpus))

    def gpu(self, uuid: str) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.uuid == uuid), None)


Part = TypeVar("Part", Gpu, Inventory)


def with_conditions(part: Part, added: Sequence[Condition]) -> Part:
    """`withheld` and `notes` repeat their messages, for reports and for earlier releases."""
    conditions = (*part.conditions, *added)
    worst = gravest(conditions)
    part = structs.replace(part, conditions=conditions, withheld=worst.message if worst else None)
    if isinstance(part, Gpu):
        return part
    return structs.replace(part, notes=tuple(c.message for c in conditions if c.type == DEGRADED))
