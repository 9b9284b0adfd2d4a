"""What the recorder hands to the store."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from aliquot.queries.history import IncidentKind
from aliquot.queries.pods import SeenPod


class Holding(NamedTuple):
    """A pod's part of one card. Use is None where no agent could tell it."""

    model: str
    card_mib: int
    part_of_card: float  # less than 1 for a MIG instance
    booked_mib: int
    booked_percent: int
    used_mib: int | None
    used_percent: int | None


class Span(NamedTuple):
    """A time in which a pod's booking did not change."""

    pod: SeenPod
    start: float
    end: float
    holdings: Sequence[Holding]


class ContainerPeak(NamedTuple):
    uid: str
    container: str
    peak_mib: int
    needed_mib: int
    from_start: bool


class Note(NamedTuple):
    uid: str
    time: float
    kind: IncidentKind
    message: str
    namespace: str | None = None  # from which it came. It counts only for a pod of that one.


class Round(NamedTuple):
    start: float
    end: float
    simulated: bool
    spans: Sequence[Span]  # Those of one pod are in order.
    running: Set[str]  # UIDs, at the end
    peaks: Sequence[ContainerPeak]
    notes: Sequence[Note]
    namespaces: Mapping[str, float]  # the creation of those that are new to the recorder
