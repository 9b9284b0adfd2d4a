"""Turns what is booked, and the agents' samples of use, into rounds for the store.

A booking counts from the moment when it is seen to the moment when it is gone. A sample stands for
the time since the last round.
"""

from collections.abc import Iterator
from typing import NamedTuple

from aliquot.history.rounds import ContainerPeak, Holding, Note, Round, Span
from aliquot.history.store import LONGEST_STEP_SECONDS, History
from aliquot.kube.objects import LiveNode
from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu
from aliquot.model.resize import Size
from aliquot.placement.state.load import pod_load
from aliquot.queries.history import IncidentKind
from aliquot.queries.pods import SeenPod
from aliquot.queries.usage import Usage

UNKNOWN_MODEL = "unknown"

_Samples = dict[tuple[str, str], tuple[int, int | None]]  # MiB and percent, by pod and card


class _Booked(NamedTuple):
    pod: SeenPod
    since: float


class Recorder:
    def __init__(self, history: History, longest_step: float = LONGEST_STEP_SECONDS) -> None:
        """A longer step between two rounds is a gap. A shorter one is counted, restart or not."""
        self._history = history
        self._longest_step = longest_step
        self._until, self._resumed = history.where_it_stopped()
        self._booked: dict[str, _Booked] = {}
        self._ended: list[tuple[_Booked, float]] = []
        self._notes: list[Note] = []
        self._namespaces: dict[str, float] = {}
        self._samples: _Samples = {}
        self._gpus: dict[str, Gpu] = {}
        self._uuids: dict[str, set[str]] = {}  # by node
        self._gone: set[str] = set()  # nodes
        self._simulated = False

    def see_node(self, node: LiveNode) -> None:
        if node.inventory:
            self._gpus.update((gpu.uuid, gpu) for gpu in node.inventory.gpus)
            self._uuids.setdefault(node.key, set()).update(gpu.uuid for gpu in node.inventory.gpus)
            self._gone.discard(node.key)
            self._simulated |= node.inventory.simulated

    def forget_node(self, name: str) -> None:
        """Its cards stay known for as long as its pods do."""
        self._gone.add(name)

    def see_namespace(self, name: str, created: float) -> None:
        self._namespaces[name] = created

    def see_pod(self, uid: str, pod: SeenPod | None, now: float) -> None:
        earlier = self._booked.pop(uid, None)
        before = earlier.pod.live.assignment if earlier else None
        after = pod.live.assignment if pod and pod.live.holds_gpus else None
        if earlier and before != after:
            self._ended.append((earlier, now))
        if pod and after:
            since = earlier.since if earlier and before == after else now
            self._booked[uid] = _Booked(pod, 0 if uid in self._resumed and not earlier else since)
            for message in _resizes(before, after) if before and before != after else ():
                self.note(uid, now, "resized", message)

    def note(
        self, uid: str, time: float, kind: IncidentKind, message: str, namespace: str | None = None
    ) -> None:
        self._notes.append(Note(uid, time, kind, message, namespace))

    def record(self, now: float, usage: Usage) -> None:
        self._history.write(self.end_round(now, usage))

    def end_round(self, now: float, usage: Usage) -> Round:
        """A clock that is set back counts nothing until it has caught up."""
        end = max(now, self._until)
        start = self._until if end - self._until <= self._longest_step else end
        samples = _samples_in(usage)
        # A pod that has ended is in no report, so its last sample goes on to its end.
        spans = [self._span(each, start, min(at, end), samples) for each, at in self._ended]
        spans += (self._span(each, start, end, samples) for each in self._booked.values())
        running, peaks = set(self._booked), list(_peaks_in(usage))
        told = peaks, self._notes, self._namespaces
        finished = Round(start, end, self._simulated, spans, running, *told)
        self._until, self._samples = end, samples
        self._ended, self._notes, self._resumed, self._namespaces = [], [], set(), {}
        if self._gone:
            self._drop_unused_cards()
        return finished

    def _drop_unused_cards(self) -> None:
        """A card may since have come back in a node of another name."""
        for name in self._gone - {each.pod.live.node for each in self._booked.values()}:
            self._gone.remove(name)
            self._uuids.pop(name, None)
        self._gpus = {uuid: self._gpus[uuid] for uuids in self._uuids.values() for uuid in uuids}

    def _span(self, booked: _Booked, start: float, end: float, samples: _Samples) -> Span:
        pod, holdings = booked.pod, []
        assert pod.live.assignment
        slices = pod.live.assignment.slices
        for uuid, load in pod_load(slices).items():
            here, gpu = [each for each in slices if each.uuid == uuid], self._gpus.get(uuid)
            card_mib = (gpu.card_mib if gpu else here[0].card_mib) or load.memory_mib
            key = pod.key, uuid
            used_mib, used_percent = samples.get(key) or self._samples.get(key) or (None, None)
            has_own = (load.memory_mib if load.slots else gpu.usable_mib) if gpu else card_mib
            holding = Holding(
                gpu.model if gpu else UNKNOWN_MODEL,
                card_mib,
                has_own / card_mib,
                load.memory_mib,
                100 if any(each.whole for each in here) else load.compute_percent,
                used_mib,
                used_percent,
            )
            holdings.append(holding)
        end = max(start, end)
        return Span(pod, min(max(start, booked.since), end), end, holdings)


def _samples_in(usage: Usage) -> _Samples:
    samples: _Samples = {}
    for gpu in (gpu for node in usage["nodes"] for gpu in node["gpus"]):
        for tenant in gpu["tenants"]:
            if tenant["uid"] and tenant["usedMiB"] is not None:
                key = tenant["uid"], gpu["uuid"]
                mib, percent = samples.get(key, (0, 0))
                own = tenant["usedComputePercent"]
                percent = None if percent is None or own is None else percent + own
                samples[key] = mib + tenant["usedMiB"], percent
    return samples


def _peaks_in(usage: Usage) -> Iterator[ContainerPeak]:
    """One for each container, also if it has several cards."""
    peaks: dict[tuple[str, str], ContainerPeak] = {}
    for gpu in (gpu for node in usage["nodes"] for gpu in node["gpus"]):
        for tenant in gpu["tenants"]:
            if tenant["container"] and tenant["usedMiB"] is not None:
                key = tenant["uid"], tenant["container"]
                other = peaks.get(key) or ContainerPeak(*key, 0, 0, True)
                peaks[key] = ContainerPeak(
                    *key,
                    max(other.peak_mib, tenant["peakMiB"]),
                    max(other.needed_mib, tenant["peakMiB"], tenant.get("refusedMiB") or 0),
                    other.from_start and tenant.get("watchedFromStart", False),
                )
    yield from peaks.values()


def _resizes(before: Assignment, after: Assignment) -> Iterator[str]:
    old, new = ({s.container: Size.of(s) for s in each.slices} for each in (before, after))
    for name in (name for name in new if name in old and old[name] != new[name]):
        yield f"The booking of container {name} went from {old[name]} to {new[name]}."
