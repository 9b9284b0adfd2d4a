"""Has the Parker follow this node's Allocations, and tells NodeState who is on the cards."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from aliquot.agent.context import Context
from aliquot.agent.parking.events import ParkingEvents
from aliquot.agent.parking.host_limits import HostLimits
from aliquot.agent.state.node_state import NodeState
from aliquot.agent.state.residence import Residence, shared_room_mib, why_node_cannot_park
from aliquot.agent.state.snapshot import PodRecord
from aliquot.enforce.guard.guard import CardState
from aliquot.enforce.limiter.slice_folder import read_grant
from aliquot.enforce.parking.driver import Workers
from aliquot.enforce.parking.parker import Parker
from aliquot.enforce.parking.record import Process
from aliquot.enforce.parking.slice import News
from aliquot.enforce.parking.steps import Spec
from aliquot.gpu.environment import showing_only
from aliquot.host.cgroups import parse_membership, read_cgroups, read_mounts
from aliquot.model.assignment import Slice
from aliquot.model.conditions import Condition
from aliquot.model.errors import FormatError
from aliquot.model.grant import PARKS
from aliquot.model.parking import Obstacle, Parking, State, not_parkable
from aliquot.model.pod import LivePod
from aliquot.serving.lifetime import run_together

REVIEW_SECONDS = 1.0
STOPPING_SECONDS = 20.0  # of the 30 that Kubernetes gives the agent
# The kubelet is about to kill it, and that has hung a host where the process was not parked.
ENDING_PARK_AFTER = 1.0

CardStates = Callable[[], Mapping[str, CardState]]


class NodeParker:
    def __init__(self, context: Context, state: NodeState) -> None:
        self._context = context
        self._state = state
        self._events = ParkingEvents(context)
        self._limits = HostLimits(context.settings.run_folder / "pods")
        self._driver = Workers(context.hardware.root.path, self._environment)
        self._parker = Parker(self._driver, self._hear)
        self._loop = asyncio.get_running_loop()
        self._kept: dict[str, Condition] = {}  # Their pods have opted in, and they have no gate.
        self._not_started: set[str] = set()
        self._restored: Mapping[int, tuple[str, Process]] = {}  # The guard's thread reads it.
        self._follow()

    async def run(self, cards: CardStates) -> None:
        async def follow() -> None:
            self._follow()

        try:
            await run_together(
                self._context.changes.reconcile(follow), self._parker.run(), self._review(cards)
            )
        finally:
            self._driver.close()

    async def come_to_rest(self) -> None:
        await self._parker.come_to_rest(STOPPING_SECONDS)

    def end_restored(self, pid: int) -> bool:
        """For the guard's thread."""
        key, process = self._restored.get(pid, ("", None))
        if process and process.is_alive:
            with suppress(RuntimeError):  # The agent is stopping.
                self._loop.call_soon_threadsafe(self._parker.end, key, frozenset([pid]))
            return True
        return False

    def _environment(self) -> dict[str, str]:
        cards = (gpu.uuid for gpu in self._context.hardware.inventory.gpus if not gpu.in_mig_mode)
        return showing_only(cards, os.environ)

    def _follow(self) -> None:
        records, pods = self._state.snapshot().admitted, self._context.pods
        specs, kept, self._not_started = {}, {}, set()
        for key, piece, pod in _opted_in(records, pods):
            has_gate = key in self._parker.slices or self._has_gate(key)
            if pod and piece.container in pod.completed:
                self._not_started.add(key)
            elif has_gate and piece.park_after_seconds:
                specs[key] = self._spec(key, piece, pod)
            elif has_gate is None and piece.park_after_seconds:
                self._not_started.add(key)
            else:
                kept[key] = self._why_kept(piece)
        for key in kept.keys() - self._kept.keys():
            self._events.tell(key, News.of_obstacle(kept[key]))
        self._kept = kept
        room_mib = shared_room_mib(self._context.hardware.inventory, records)
        for key, piece, _ in _opted_in(records, pods) if kept else ():
            if key in kept and piece.park_after_seconds and piece.uuid in room_mib:
                room_mib[piece.uuid] -= piece.memory_mib
        self._parker.orders = {key: pod.park_order for key in specs if (pod := pods.get(_uid(key)))}
        self._parker.follow(specs, room_mib)
        self._events.keep_only(specs.keys())
        self._publish()

    def _has_gate(self, key: str) -> bool | None:
        """None until its container is prepared."""
        with suppress(OSError, FormatError):
            folder = self._state.limiter_files.folder_of(*key.split("/"))
            return bool(read_grant(folder)[0].flags & PARKS)
        return None

    def _spec(self, key: str, piece: Slice, pod: LivePod | None) -> Spec:
        uid, container = key.split("/")
        folder = self._state.limiter_files.folder_of(uid, container)
        seconds = float(piece.park_after_seconds or 0)
        if pod and not pod.is_staying and key in {each for each, _ in self._restored.values()}:
            seconds = ENDING_PARK_AFTER
        return Spec(folder, piece.uuid, piece.memory_mib, seconds, partial(_is_of, uid, container))

    def _why_kept(self, piece: Slice) -> Condition:
        if why := why_node_cannot_park(self._context.hardware.inventory):
            return not_parkable(Obstacle.NODE, why)
        why = "it was started by an agent or a driver that could not park; create the pod anew"
        if piece.mps or piece.uuid.startswith("MIG-"):
            why = "the driver cannot park under MIG or MPS"
        elif piece.whole:
            why = "it has a whole GPU, and only a slice can be parked"
        return not_parkable(Obstacle.SLICE, why)

    def _hear(self, key: str, news: News) -> None:
        if news.kind == "changed":
            self._publish()
        else:
            self._events.tell(key, news)

    def _publish(self) -> None:
        self._follow_copies()
        slices, statuses = self._parker.slices, dict[str, dict[str, Parking]]()
        each = {key: Parking(state=State.RUNNING, obstacle=why) for key, why in self._kept.items()}
        each |= {key: Parking(state=State.EMPTY) for key in self._not_started}
        for key, status in (each | {key: s.status for key, s in slices.items()}).items():
            statuses.setdefault(_uid(key), {})[key.partition("/")[2]] = status
        away = self._not_started | {key for key, s in slices.items() if s.is_away}
        stuck = {s.steps.spec.uuid for s in slices.values() if s.steps.record.status.obstacle}
        stuck.update(*map(self._booked_to_park_on, self._kept))
        self._restored = {
            process.pid: (key, process)
            for key, one in slices.items()
            for process in one.steps.record.restored
        }
        pairs = {(_uid(key), key.partition("/")[2]) for key in away}
        self._state.note_residence(Residence(statuses, pairs, stuck))

    def _follow_copies(self) -> None:
        """A phase is told before its steps begin, so the limits rise before the copy is made."""
        copies: dict[str, frozenset[Process]] = {}
        for key, each in self._parker.slices.items():
            if processes := each.steps.record.processes:
                copies[_uid(key)] = copies.get(_uid(key), frozenset()).union(processes)
        self._limits.follow(copies)

    def _booked_to_park_on(self, key: str) -> set[str]:
        pod = self._context.pods.get(_uid(key))
        slices = pod.assignment.slices if pod and pod.assignment else ()
        return {piece.uuid for piece in slices if piece.park_after_seconds}

    async def _review(self, cards: CardStates) -> None:
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            tenants = (t for state in cards().values() for t in state.tenants if t.processes)
            present = {f"{tenant.who.uid}/{tenant.who.container}" for tenant in tenants}
            for key, each in list(self._parker.slices.items()):
                is_raised = self._limits.is_raised(_uid(key))
                await each.review(time.monotonic(), key in present, is_raised)
            self._follow_copies()
            self._driver.keep_warm(bool(self._parker.slices))


def _opted_in(
    records: Mapping[str, PodRecord], pods: Mapping[str, LivePod]
) -> Iterator[tuple[str, Slice, LivePod | None]]:
    for uid, record in records.items():
        pod = pods.get(uid)
        for piece in record.slices:
            if piece.park_after_seconds or (pod and pod.request and pod.request.parks):
                yield f"{uid}/{piece.container}", piece, pod


def _uid(key: str) -> str:
    return key.partition("/")[0]


def _is_of(pod_uid: str, container: str, pid: int) -> bool:
    member = parse_membership(read_cgroups(pid))
    is_of_its_pod = any(member) and member.pod_uid in (pod_uid, "")
    return is_of_its_pod and f"/{pod_uid}/containers/{container}/" in read_mounts(pid)
