"""What NodeState holds at one moment. Nothing in it changes."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from aliquot.model.assignment import Assignment, Slice
from aliquot.model.parking import Parking
from aliquot.model.pod import LivePod


class Allocation(NamedTuple):
    """One container's cards and sizes."""

    pod_uid: str
    container: str
    slices: tuple[Slice, ...]  # as they are booked, and as the guard and the driver hold them
    to_mib: int  # as its limiter holds them
    generation: int


class PodRecord(Assignment, frozen=True, kw_only=True):
    """A pod's Allocations. It opens as its annotation does, and has the sizes of now."""

    shrinking_to: dict[str, int] = {}  # MiB, by container
    growing_from: dict[
        str, int
    ] = {}  # its limiter's MiB, until the guard and the driver allow more
    generations: dict[str, int] = {}  # of the `Granted` that is in force
    priority: int = 0

    def booked_mib(self, container: str) -> int:
        return max(piece.memory_mib for piece in self.of(container))

    def limiter_mib(self, container: str) -> int:
        """For a container that has one size on all of its cards."""
        return self.held_below_mib(container) or self.booked_mib(container)

    def held_below_mib(self, container: str) -> int | None:
        return self.shrinking_to.get(container) or self.growing_from.get(container)

    def allocation(self, pod_uid: str, container: str) -> Allocation:
        slices, generation = tuple(self.of(container)), self.generations.get(container, 0)
        return Allocation(pod_uid, container, slices, self.limiter_mib(container), generation)


class Snapshot(NamedTuple):
    """Pods are keyed by their UIDs."""

    admitted: Mapping[str, PodRecord] = {}
    unreadable: Mapping[str, str] = {}  # what is wrong with their records
    refused: Mapping[str, Assignment] = {}  # because others are in their way
    slice_folders: frozenset[Path] = frozenset()
    parking: Mapping[str, Mapping[str, Parking]] = {}  # by container, under `park-after`
    oversell: Mapping[str, float] = {}  # by card

    @property
    def shrinking(self) -> set[Allocation]:
        records = self.admitted.items()
        return {r.allocation(uid, name) for uid, r in records for name in r.shrinking_to}

    @property
    def parkable_on(self) -> set[str]:
        slices = (piece for record in self.admitted.values() for piece in record.slices)
        return {piece.uuid for piece in slices if piece.park_after_seconds}

    def as_admitted(self, pod: LivePod) -> LivePod:
        """The record has the sizes of now, and holds a pod whose annotation is damaged too."""
        return pod._replace(assignment=self.admitted.get(pod.key, pod.assignment))
