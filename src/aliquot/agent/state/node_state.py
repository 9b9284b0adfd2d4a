"""The one owner of this node's Allocations. It knows nothing of seats.

RUN_FOLDER/pods/UID/                     a pod's record, and the limiter's files
CDI_FOLDER/aliquot_UID_TOKEN.json        a container's CDI spec

No method waits, so no two overlap. Each books room before it is used, and can be repeated.
"""

import json
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from aliquot.agent.context import Context
from aliquot.agent.devices import cdi
from aliquot.agent.mps.cards import MpsCards
from aliquot.agent.state.card_time import CardTime
from aliquot.agent.state.checkpoint import Checkpoint
from aliquot.agent.state.limiter_files import LimiterFiles
from aliquot.agent.state.preload import Preload
from aliquot.agent.state.residence import Residence, why_node_cannot_park
from aliquot.agent.state.snapshot import Allocation, PodRecord, Snapshot
from aliquot.agent.trust.gate import TrustGate
from aliquot.host.files import make_folder, write_atomically
from aliquot.host.mounts import TMPFS, Tmpfs
from aliquot.model.assignment import Assignment
from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.model.grant import MAY_BURST, PARKS
from aliquot.model.inventory import Inventory
from aliquot.model.parking import Parking
from aliquot.model.pod import LivePod
from aliquot.model.quantity import LARGEST_SLICE_MIB
from aliquot.model.resize import Size, why_fixed
from aliquot.placement.filter.fit import Unschedulable, fit
from aliquot.placement.state.layout import Layout
from aliquot.placement.state.ledger import NodeInfo
from aliquot.placement.state.load import pod_load

# Each release is a write to the pod, so a shrink is not followed MiB by MiB.
LEAST_RELEASE_MIB = 64


class ConflictError(UnavailableError):
    """Other pods have the room, or are of another trust domain."""


class CrowdedError(UnavailableError):
    def __init__(self, pod_uid: str) -> None:
        super().__init__("other tenants of its GPU are being parked; it starts after that")
        self.pod_uid = pod_uid


class NodeState:
    def __init__(
        self, context: Context, gate: TrustGate, mps: MpsCards, tmpfs: Tmpfs = TMPFS
    ) -> None:
        self._context = context
        self._gate = gate
        self._mps = mps
        self._pods = context.settings.run_folder / "pods"
        self._specs = context.settings.cdi_folder
        # Usage files are writable by any user of their container, so the host's are kept out.
        make_folder(self._pods, mode=0o700)
        self._specs.mkdir(parents=True, exist_ok=True)
        self._checkpoint = Checkpoint(self._pods)
        self._refused: dict[str, Assignment] = {}
        self._residence = Residence()
        self._preload = Preload(context.settings.state_folder)
        self.limiter_files = LimiterFiles(context.settings.run_folder, tmpfs)
        self._time = CardTime(self._pods, self._checkpoint.records)
        gate.adopt(*self._checkpoint.records.values())

    def snapshot(self) -> Snapshot:
        records, unreadable = self._checkpoint.records, self._checkpoint.unreadable
        return Snapshot(
            *(dict(records), dict(unreadable), dict(self._refused), self.limiter_files.folders),
            parking=self._residence.statuses,
            oversell={gpu.uuid: gpu.oversell for gpu in self._inventory.gpus if gpu.oversell > 1},
        )

    def note_residence(self, residence: Residence) -> None:
        if residence != self._residence:
            self._residence = residence
            self._context.changes.notify()

    def parking_of(self, pod_uid: str) -> Mapping[str, Parking]:
        return self._residence.statuses.get(pod_uid, {})

    def has_its_room(self, pod_uid: str) -> bool:
        """False while what it has booked is held by slices that have yet to be parked."""
        records = self._checkpoint.records
        crowded = self._residence.crowded(self._context.hardware.inventory, records)
        return pod_uid not in records or crowded.isdisjoint(records[pod_uid].uuids)

    @property
    def _inventory(self) -> Inventory:
        context = self._context
        return self._residence.oversold(context.hardware.inventory, context.config.current)

    def record_of(self, pod_uid: str) -> PodRecord | None:
        return self._checkpoint.records.get(pod_uid)

    def pod_uids(self) -> set[str]:
        """Of those that `unprepare` has work for."""
        hardware = self._context.hardware
        with_instances = {entry.pod for entry in hardware.partitioner.entries} - hardware.ended_pods
        return {folder.name for folder in self._pods.iterdir()} | {*self._refused, *with_instances}

    def is_prepared(self, pod_uid: str, token: str) -> bool:
        return self._spec(pod_uid, token).exists()

    def prepare(
        self, pod: LivePod, wanted: Assignment, container: str, token: str, env: Mapping[str, str]
    ) -> None:
        """Admits the pod, and makes the CDI device `token` for one of its containers.

        A pod that was admitted before keeps the sizes that it has by now.
        """
        record = self._checkpoint.records.get(pod.key) or _record_of(wanted, pod)
        self._admit(pod, record)
        slices = record.of(container)
        edits = [{"mounts": self._mps.mounts_for(slices)}]
        edits.append(self._context.hardware.edits_for_instances(slices))
        self._save(pod.key, record)
        parks = bool(slices[0].park_after_seconds)
        if not (parks or self.has_its_room(pod.key)):
            raise CrowdedError(pod.key)
        has_gate = parks and not why_node_cannot_park(self._context.hardware.inventory)
        if slices[0].needs_limiter:
            config = self._context.config.current
            flags = MAY_BURST if config and config.compute == "burst" else 0
            flags |= PARKS * has_gate
            edits.append({"mounts": self.limiter_files.write(pod.key, record, container, flags)})
            self._divide_time(record)
            folder = self.limiter_files.folder_of(pod.key, container)
            edits.append(self._preload.write(folder, has_gate))
        base, uuids = self._context.hardware.base_spec, [piece.uuid for piece in slices]
        spec = cdi.container_spec(base, token, uuids, edits, env)
        # The spec comes last: with it, the container can start.
        write_atomically(self._spec(pod.key, token), json.dumps(spec).encode())

    def can_resize(self, pod_uid: str, container: str) -> bool:
        return self.limiter_files.reads_live_page(pod_uid, container)

    def room_mib(self, pod_uid: str, container: str) -> int:
        """The most memory that a container could have beside its neighbours."""
        record = self._resizable(pod_uid, container)
        node = NodeInfo.holding(Layout(self._inventory), self._others(pod_uid))
        # At this size the container is surely part of its pod's peak.
        own = pod_load(_with_slices(record, container, memory_mib=LARGEST_SLICE_MIB).slices)
        uuids = {piece.uuid for piece in record.of(container)}
        cards = [gpu for gpu in node.gpus if gpu.uuid in uuids]
        parks = bool(record.of(container)[0].park_after_seconds)
        free = (node.load(g).room_mib(g, parks) - own[g.uuid].memory_mib for g in cards)
        return max(0, min(free) + LARGEST_SLICE_MIB) if cards else 0

    def make_room(self, pod_uid: str, container: str, size: Size) -> None:
        """The first half of growth: it raises the guard and the driver, and not the limiter."""
        record = self._resizable(pod_uid, container)
        booked_mib = max(record.booked_mib(container), size.memory_mib)
        raised = _with_slices(record, container, memory_mib=booked_mib)
        self._check_rise(pod_uid, container, size)
        self._save(pod_uid, _limited(raised, container, growing_from=record.limiter_mib(container)))

    def resize(self, pod_uid: str, container: str, size: Size, generation: int) -> None:
        """Gives a container's limiter this size. More memory needs `make_room` first.

        A shrink ends nobody: it leaves the guard and the driver to `follow_use`. The limiter comes
        before the checkpoint, so that a generation that is on record is in force.
        """
        record = self._resizable(pod_uid, container)
        if not 0 < size.memory_mib <= record.booked_mib(container):
            raise BadInputError(f"no room has been made for {size}")
        self._check_rise(pod_uid, container, size)
        resized = _with_slices(record, container, compute_percent=size.compute_percent)
        resized = _limited(resized, container, shrinking_to=size.memory_mib)
        resized = structs.replace(resized, generations=record.generations | {container: generation})
        self.limiter_files.resize(pod_uid, resized, container)
        self._save(pod_uid, resized)
        self._divide_time(resized)

    def follow_use(self, allocation: Allocation, used_mib: int) -> None:
        """Lowers a shrinking Allocation to what it uses of its fullest card, down to its Grant."""
        pod_uid, container, target_mib = allocation.pod_uid, allocation.container, allocation.to_mib
        if allocation not in self.snapshot().shrinking:
            return
        record = self._checkpoint.records[pod_uid]
        if used_mib <= max(target_mib, record.booked_mib(container) - LEAST_RELEASE_MIB):
            lowered = _with_slices(record, container, memory_mib=max(target_mib, used_mib))
            self._save(pod_uid, _limited(lowered, container, shrinking_to=target_mib))

    def unprepare(self, pod_uid: str) -> None:
        """Frees the room of a pod none of whose processes is left."""
        for spec in self._specs.glob(f"aliquot_{pod_uid}_*.json"):
            spec.unlink()
        self.limiter_files.release(pod_uid)
        with suppress(FileNotFoundError):
            shutil.rmtree(self._pods / pod_uid)
        record = self._checkpoint.records.get(pod_uid)
        self._checkpoint.forget(pod_uid)
        if record:
            self._divide_time(record)
        self._refused.pop(pod_uid, None)
        hardware = self._context.hardware
        hardware.ended_pods |= {pod_uid} & {entry.pod for entry in hardware.partitioner.entries}
        self._context.changes.notify()

    def mend(self, pods: Mapping[str, LivePod]) -> None:
        """Reads damaged records again, or else writes them anew from their pods' annotations."""
        for uid in list(self._checkpoint.unreadable):
            self._checkpoint.read(uid)
            assignment = pods[uid].assignment if uid in pods else None
            if uid in self._checkpoint.unreadable and assignment:
                self._checkpoint.write(uid, _record_of(assignment, pods[uid], may_be_running=True))
            if record := self._checkpoint.records.get(uid):
                self._gate.adopt(record)
                self._divide_time(record)
                self._context.changes.notify()

    def check_room(self, pod_uid: str, wanted: Assignment) -> None:
        """The last word on overbooking. An admitted pod passes again."""
        if pod_uid in self._checkpoint.records:
            self._check_fit(wanted, ())
            return
        try:
            self._check_fit(wanted, self._others(pod_uid))
        except ConflictError:
            self._refused[pod_uid] = wanted
            self._context.changes.notify()
            raise
        self._refused.pop(pod_uid, None)

    def _admit(self, pod: LivePod, record: PodRecord) -> None:
        self.check_room(pod.key, record)
        # An admitted pod's MIG instance may have had to be made anew.
        if pod.key not in self._checkpoint.records or any(piece.place for piece in record.slices):
            self._gate.clear_for(pod, record, self.snapshot())

    def _resizable(self, pod_uid: str, container: str) -> PodRecord:
        record = self._checkpoint.records.get(pod_uid)
        if not (record and record.of(container)):
            raise BadInputError(f"pod {pod_uid} has no GPU container {container} on this node")
        if problem := why_fixed(record.of(container)):
            raise BadInputError(f"container {container} cannot be resized: {problem}")
        if not self.can_resize(pod_uid, container):
            raise BadInputError(f"container {container} cannot be resized: its limiter is too old")
        return record

    def _check_rise(self, pod_uid: str, container: str, size: Size) -> None:
        """A shrink needs no room, so it also goes through on a card that is overbooked."""
        record = self._checkpoint.records[pod_uid]
        booked = Size.of(record.of(container)[0])
        if (both := booked.covering(size)) != booked:
            raised = _with_slices(record, container, **structs.asdict(both))
            self._check_fit(raised, self._others(pod_uid))

    def _others(self, pod_uid: str) -> list[Assignment]:
        for problem in self._checkpoint.unreadable.values():
            raise UnavailableError(
                f"{problem}, so what that pod holds is not known; the container starts once "
                "the file is mended or that pod has ended"
            )
        return [record for uid, record in self._checkpoint.records.items() if uid != pod_uid]

    def _check_fit(self, wanted: Assignment, others: Iterable[Assignment]) -> None:
        answer = fit(wanted, NodeInfo.holding(Layout(self._inventory), others))
        if isinstance(answer, Unschedulable):
            message = answer.reason.message
            if answer.reason.gpu is None:
                raise UnavailableError(f"{message}; delete the pod, so that it is placed anew")
            raise ConflictError(f"{message}; the container starts once earlier ones have ended")

    def _save(self, pod_uid: str, record: PodRecord) -> None:
        self._checkpoint.write(pod_uid, record)
        self._context.changes.notify()

    def _divide_time(self, changed: PodRecord) -> None:
        self._time.divide(self._checkpoint.records, changed.uuids)

    def _spec(self, pod_uid: str, token: str) -> Path:
        return self._specs / f"aliquot_{pod_uid}_{token}.json"


def _record_of(assignment: Assignment, pod: LivePod, may_be_running: bool = False) -> PodRecord:
    """With the sizes in the pod's annotations, which are all that a restart of the node leaves."""
    record = PodRecord(**structs.asdict(assignment), priority=pod.priority)
    for name, granted in pod.elastic.resized.containers.items() if pod.elastic else ():
        if not record.of(name):
            continue
        record = _with_slices(record, name, compute_percent=granted.size.compute_percent)
        if may_be_running:  # Nothing says what its limiter allows, so it is resized again.
            record = _limited(record, name, growing_from=granted.size.memory_mib)
        else:
            record = _with_slices(record, name, memory_mib=granted.size.memory_mib)
    return record


def _with_slices(record: PodRecord, container: str, **changes: int | None) -> PodRecord:
    slices = (
        structs.replace(s, **changes) if s.container == container else s for s in record.slices
    )
    return structs.replace(record, slices=tuple(slices))


def _limited(
    record: PodRecord, container: str, shrinking_to: int = 0, growing_from: int = 0
) -> PodRecord:
    """Notes the limiter's size, where that is below the booking."""

    def noted(sizes: Mapping[str, int], mib: int) -> dict[str, int]:
        others = {name: size for name, size in sizes.items() if name != container}
        return others | {container: mib} if 0 < mib < record.booked_mib(container) else others

    return structs.replace(
        record,
        shrinking_to=noted(record.shrinking_to, shrinking_to),
        growing_from=noted(record.growing_from, growing_from),
    )
