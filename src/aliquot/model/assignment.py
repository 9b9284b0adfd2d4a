"""Which GPUs a pod's containers were given."""

from typing import Annotated

from msgspec import Meta, field

from aliquot.model.codec import Value
from aliquot.model.on_demand import MigPlace
from aliquot.model.quantity import LARGEST_SLICE_MIB
from aliquot.model.reports import MigReport, SliceReport
from aliquot.model.request import Role
from aliquot.model.trust import UNLABELLED


class Slice(Value, frozen=True, kw_only=True):
    container: str
    role: Role = "main"
    uuid: str
    memory_mib: Annotated[int, Meta(ge=1, le=LARGEST_SLICE_MIB)] = field(name="memoryMiB")
    compute_percent: Annotated[int, Meta(ge=1, le=100)] | None = None
    whole: bool = False
    enforced: bool = True
    schedule_only: bool = False
    mps: bool = False
    # For a quota that counts cards. Of a MIG instance, this is its card's.
    card_mib: Annotated[int, Meta(ge=0, le=LARGEST_SLICE_MIB)] = field(default=0, name="cardMiB")
    # Once it has been resized: the memory with which it was bound.
    assigned_mib: Annotated[int, Meta(ge=0, le=LARGEST_SLICE_MIB)] = field(
        default=0, name="assignedMiB"
    )
    park_after_seconds: Annotated[int, Meta(ge=1)] | None = None
    place: MigPlace | None = None  # of the instance that is made for it on the card `uuid`

    @property
    def needs_limiter(self) -> bool:
        return self.enforced and not self.whole

    @property
    def time_percent(self) -> int | None:
        """Under MPS the share is one of threads, which the daemon holds."""
        return None if self.mps else self.compute_percent

    def mig_report(self) -> MigReport | None:
        """An instance that is made on demand has its first slot for a number."""
        return {"profile": self.place.profile, "instance": self.place.start} if self.place else None

    def as_report(self) -> SliceReport:
        """Unlike the annotation, a report spells out every key."""
        return {
            "container": self.container,
            "role": self.role,
            "memoryMiB": self.memory_mib,
            "computePercent": self.compute_percent,
            "enforced": self.enforced,
            "whole": self.whole,
            "scheduleOnly": self.schedule_only,
        }


class Assignment(Value, frozen=True, kw_only=True):
    """Lists the slices in the order in which their containers start."""

    slices: Annotated[tuple[Slice, ...], Meta(min_length=1)]
    trust_domain: str = UNLABELLED  # its namespace's, when the pod was placed

    @property
    def uuids(self) -> set[str]:
        return {piece.uuid for piece in self.slices}

    def of(self, container: str) -> list[Slice]:
        return [piece for piece in self.slices if piece.container == container]
