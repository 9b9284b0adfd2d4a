"""Reports on the past, and the way to the console that keeps it.

Times are RFC 3339 in UTC. A GPU-hour is all of one card's memory, or of its time, for an hour.
"""

import re
from typing import Literal, Protocol, TypedDict, cast
from urllib.parse import urlencode

from aliquot.kube.agents import Agents
from aliquot.kube.client import ApiError, Client, Ignoring, Object
from aliquot.model import reasons
from aliquot.model.endpoint import HISTORY_PATH, HISTORY_PROXY
from aliquot.model.errors import BadInputError
from aliquot.model.tokens import UsageScope

IncidentKind = Literal["refused", "resized", "killed", "preempted", "reclaimed", "evicted"]
# By the reasons of the events that tell of them.
INCIDENTS: dict[str, IncidentKind] = {
    reasons.REFUSED: "refused",
    reasons.ENDED: "killed",
    reasons.PREEMPTED: "preempted",
    reasons.RECLAIMED: "reclaimed",
    reasons.OVERBOOKED: "evicted",
}

PATIENCE_SECONDS = 3.0  # of a command that can do without the history
LABEL_PREFIX = "label:"
_LABEL_KEY = r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"


class Hours(TypedDict):
    bookedMemoryGpuHours: float
    usedMemoryGpuHours: float
    bookedComputeGpuHours: float
    usedComputeGpuHours: float
    unmeasuredGpuHours: float  # the booked memory of which no agent could tell the use
    unmeasuredComputeGpuHours: float  # the booked memory beside which none could tell compute
    pods: int


class UsageRow(Hours):
    name: str | None  # None for the pods that lack the label


class Gap(TypedDict):
    """Nothing was recorded, and nothing is counted."""

    start: str
    end: str


class MonthUsage(TypedDict):
    simulated: bool
    month: str
    by: str
    namespace: str | None
    start: str
    end: str  # now, if the month has not ended
    rows: list[UsageRow]  # largest first
    total: Hours
    gaps: list[Gap]
    months: list[str]  # of which anything is recorded
    labelKeys: list[str]  # those of the month's latest pods


class Point(TypedDict):
    """Means over the step that begins at `time`. None is not known."""

    time: str
    bookedMiB: int | None
    usedMiB: int | None
    bookedComputePercent: int | None
    usedComputePercent: int | None


class Incident(TypedDict):
    time: str
    uid: str
    namespace: str
    pod: str
    workload: str
    kind: IncidentKind
    message: str


class PodRecord(TypedDict):
    uid: str
    name: str
    workload: str
    node: str
    start: str
    end: str | None
    peakMiB: int | None


class Timeline(TypedDict):
    simulated: bool
    namespace: str
    pod: str | None
    window: str
    stepSeconds: int
    points: list[Point]
    gaps: list[Gap]
    incidents: list[Incident]  # newest first
    pods: list[PodRecord]  # newest first


class Peak(TypedDict):
    """Of a running container, on any one card."""

    uid: str
    container: str
    peakMiB: int
    neededMiB: int  # the most that it or its like in the same workload has used or been refused
    watchedSeconds: int
    watchedFromStart: bool


class Peaks(TypedDict):
    peaks: list[Peak]


class Recording(TypedDict):
    until: str | None  # the end of the last round
    isRecording: bool


class HistorySource(Protocol):
    """A `namespace` of None is every namespace."""

    async def month(self, month: str | None, by: str, namespace: str | None) -> MonthUsage: ...

    async def timeline(self, namespace: str, pod: str | None, window: str) -> Timeline: ...

    async def peaks(self, namespace: str | None) -> Peaks: ...


def parse_grouping(text: str) -> str:
    if not re.fullmatch(f"namespace|model|{LABEL_PREFIX}{_LABEL_KEY}", text):
        raise BadInputError(
            f"{text[:80]!r} is nothing to group by; write namespace, model or label:KEY"
        )
    return text


class ClusterHistory:
    """Asks the console, through the API server, with the user's own rights."""

    def __init__(self, client: Client, own_namespace: str, agents: Agents | None = None) -> None:
        self._agents = agents or Agents(client)
        self._own_namespace = own_namespace

    async def month(self, month: str | None, by: str, namespace: str | None) -> MonthUsage:
        return cast(MonthUsage, await self._ask("month", namespace, month=month, by=by))

    async def timeline(self, namespace: str, pod: str | None, window: str) -> Timeline:
        return cast(Timeline, await self._ask("timeline", namespace, pod=pod, window=window))

    async def peaks(self, namespace: str | None) -> Peaks:
        return cast(Peaks, await self._ask("peaks", namespace))

    async def recording(self) -> Recording:
        return cast(Recording, await self._ask("recording", None))

    async def _ask(self, report: str, namespace: str | None, **query: str | None) -> Object:
        given = {key: value for key, value in (query | {"namespace": namespace}).items() if value}
        path = f"{HISTORY_PROXY}/proxy{HISTORY_PATH}/{report}?{urlencode(given)}"
        own = self._own_namespace
        try:
            if namespace:
                with Ignoring(403):  # The right to see all does not imply that to see one.
                    return await self._agents.through_service(path, own, UsageScope(None))
            return await self._agents.through_service(path, own, UsageScope(namespace))
        except ApiError as error:
            if error.status not in (404, 502, 503):
                raise
            raise ApiError(
                error.status,
                f"the history of use cannot be read: {error}. The chart keeps it unless "
                f"console.enabled is false; see: kubectl describe pod -n {own} "
                "-l app.kubernetes.io/component=console",
            ) from error
