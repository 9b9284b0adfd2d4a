"""How cards and slices appear in reports, under the keys of their JSON."""

from typing import TypedDict


class MigReport(TypedDict):
    profile: str
    instance: int


class CardReport(TypedDict):
    index: int
    mig: MigReport | None
    uuid: str
    model: str
    usableMiB: int
    cordoned: bool


class ParkingReport(TypedDict):
    state: str
    parks: int
    wakes: int
    lastWakeSeconds: float | None
    allWakeSeconds: float
    obstacle: str | None  # a reason code
    message: str  # all of it in words, which go on from the container's name


class SliceReport(TypedDict):
    container: str
    role: str
    memoryMiB: int
    computePercent: int | None
    enforced: bool
    whole: bool
    scheduleOnly: bool
