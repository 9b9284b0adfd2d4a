"""The one owner of this node's Allocations. It knows nothing of seats.

RUN_FOLDER/pods/UID/                     a pod's record, and the limiter's files
CDI_FOLDER/aliquot_UID_TOKEN.json        a container's CDI spec

No method waits, so no two overlap. Each writes the checkpoint before it acts, and can be repeated.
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
from aliquot.agent.state.snapshot import Allocation, PodRecord, Snapshot
from aliquot.agent.trust.gate import TrustGate
from aliquot.host.files import make_folder, write_atomically
from aliquot.host.mounts import TMPFS, Tmpfs
from aliquot.kube.objects import LivePod
from aliquot.model.assignment import Assignment
from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.model.grant import MAY_BURST, SMALLEST_USEFUL_MIB
from aliquot.placement.filter.fit import Unschedulable, fit
from aliquot.placement.state.layout import Layout
from aliquot.placement.state.ledger import NodeInfo


class ConflictError(UnavailableError):
    """Other pods have the room, or are of another trust domain."""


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
        self._preload = Preload(context.settings.state_folder)
        self.limiter_files = LimiterFiles(context.settings.run_folder, tmpfs)
        self._time = CardTime(self._pods, self._checkpoint.records)
        gate.adopt(*self._checkpoint.records.values())

    def snapshot(self) -> Snapshot:
        records, unreadable = self._checkpoint.records, self._checkpoint.unreadable
        refused = dict(self._refused)
        return Snapshot(dict(records), dict(unreadable), refused, self.limiter_files.folders)

    def pod_uids(self) -> set[str]:
        """Of those that `unprepare` has work for."""
        return {folder.name for folder in self._pods.iterdir()} | self._refused.keys()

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
        self._save(pod.key, record)
        if slices[0].needs_limiter:
            config = self._context.config.current
            flags = MAY_BURST if config and config.compute == "burst" else 0
            edits.append({"mounts": self.limiter_files.write(pod.key, record, container, flags)})
            self._divide_time(record)
            edits.append(self._preload.write(self._pods / pod.key / "containers" / container))
        base, uuids = self._context.hardware.base_spec, [piece.uuid for piece in slices]
        spec = cdi.container_spec(base, token, uuids, edits, env)
        # The spec comes last: with it, the container can start.
        write_atomically(self._spec(pod.key, token), json.dumps(spec).encode())

    def resize(self, pod_uid: str, container: str, memory_mib: int) -> None:
        """Gives a container this much of each of its cards.

        A shrink ends nobody. It lowers the Grant, and leaves the rest to `follow_use`.
        """
        record = self._checkpoint.records.get(pod_uid)
        if not (record and (slices := record.of(container))):
            raise BadInputError(f"pod {pod_uid} has no GPU container {container} on this node")
        gpus = [self._context.hardware.inventory.gpu(piece.uuid) for piece in slices]
        if any(s.whole or s.mps for s in slices) or any(gpu and gpu.mig for gpu in gpus):
            raise BadInputError("whole cards, MIG and MPS cannot be resized; create the pod anew")
        if memory_mib < SMALLEST_USEFUL_MIB:
            raise BadInputError(f"a slice needs at least {SMALLEST_USEFUL_MIB} MiB")
        booked = {piece.uuid: max(piece.memory_mib, memory_mib) for piece in slices}
        resized = _resized(record, container, booked, memory_mib)
        if resized.slices != record.slices:
            self._check_fit(resized, self._others(pod_uid))
        self._save(pod_uid, resized)
        self.limiter_files.resize(pod_uid, resized, container)
        self._divide_time(resized)

    def follow_use(self, allocation: Allocation, used_mib: Mapping[str, int]) -> None:
        """Lowers a shrinking Allocation to what it uses of each card, down to its Grant."""
        pod_uid, container, slices, target_mib = allocation
        if target_mib and allocation in self.snapshot().shrinking:
            booked = {s.uuid: max(target_mib, min(s.memory_mib, used_mib[s.uuid])) for s in slices}
            record = self._checkpoint.records[pod_uid]
            self._save(pod_uid, _resized(record, container, booked, target_mib))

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
        self._context.changes.notify()

    def mend(self, pods: Mapping[str, LivePod]) -> None:
        """Reads damaged records again, or else writes them anew from their pods' annotations."""
        for uid in list(self._checkpoint.unreadable):
            self._checkpoint.read(uid)
            assignment = pods[uid].assignment if uid in pods else None
            if uid in self._checkpoint.unreadable and assignment:
                self._checkpoint.write(uid, _record_of(assignment, pods[uid]))
            if record := self._checkpoint.records.get(uid):
                self._gate.adopt(record)
                self._divide_time(record)
                self._context.changes.notify()

    def _admit(self, pod: LivePod, record: PodRecord) -> None:
        """The last word on overbooking and trust domains. An admitted pod passes again."""
        if pod.key in self._checkpoint.records:
            self._check_fit(record, ())
            return
        try:
            self._check_fit(record, self._others(pod.key))
        except ConflictError:
            self._refused[pod.key] = record
            self._context.changes.notify()
            raise
        self._refused.pop(pod.key, None)
        self._gate.clear_for(pod, record, self.snapshot())

    def _others(self, pod_uid: str) -> list[Assignment]:
        for problem in self._checkpoint.unreadable.values():
            raise UnavailableError(
                f"{problem}, so what that pod holds is not known; the container starts once "
                "the file is mended or that pod has ended"
            )
        return [record for uid, record in self._checkpoint.records.items() if uid != pod_uid]

    def _check_fit(self, wanted: Assignment, others: Iterable[Assignment]) -> None:
        answer = fit(wanted, NodeInfo.holding(Layout(self._context.hardware.inventory), others))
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


def _record_of(assignment: Assignment, pod: LivePod) -> PodRecord:
    return PodRecord(**structs.asdict(assignment), priority=pod.priority)


def _resized(
    record: PodRecord, container: str, booked_mib: Mapping[str, int], granted_mib: int
) -> PodRecord:
    slices = tuple(
        structs.replace(s, memory_mib=booked_mib[s.uuid]) if s.container == container else s
        for s in record.slices
    )
    shrinking_to = record.shrinking_to | {container: granted_mib}
    if max(booked_mib.values()) == granted_mib:
        del shrinking_to[container]
    return structs.replace(record, slices=slices, shrinking_to=shrinking_to)
