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


class SliceReport(TypedDict):
    container: str
    role: str
    memoryMiB: int
    computePercent: int | None
    enforced: bool
    whole: bool
    scheduleOnly: bool
