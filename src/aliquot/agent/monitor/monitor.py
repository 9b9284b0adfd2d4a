"""The part of the agent that also runs alone: the guard, health, and what they report."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aliquot.agent.context import Context
from aliquot.agent.kubelet.replicas import Replicas
from aliquot.agent.monitor.guard_thread import CardStatus, GuardInput, GuardThread, Hooks
from aliquot.agent.monitor.refusals import RefusalWatch
from aliquot.agent.monitor.tenants import NodeBookings, bookings_of, who_is
from aliquot.agent.publish.inventory import Devices, build_inventory
from aliquot.agent.state.node_state import NodeState
from aliquot.agent.state.snapshot import Allocation, Snapshot
from aliquot.enforce.guard.guard import (
    EndMpsClient,
    EndRestored,
    Finding,
    Rules,
    none_is_restored,
    spare_mps_client,
)
from aliquot.enforce.guard.history import Report
from aliquot.enforce.limiter.reserved import reserved_mib
from aliquot.enforce.limiter.slice_folder import read_refusals, read_refused_mib
from aliquot.model.config import Config
from aliquot.model.cordon import cordoned_uuids, with_cordons
from aliquot.model.errors import FormatError
from aliquot.model.grant import uuid_bytes
from aliquot.model.health import LOST
from aliquot.model.parking import parking_report
from aliquot.model.pod import LivePod
from aliquot.model.sizing import enough_mib
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

REVIEW_SECONDS = 1.0
INPUT_PAUSE_SECONDS = 0.05


class Monitor:
    def __init__(
        self,
        context: Context,
        state: NodeState | None = None,
        end_mps_client: EndMpsClient = spare_mps_client,
        end_restored: EndRestored = none_is_restored,
    ) -> None:
        """Without `state`, it guards only the pods of another device plugin."""
        self.statuses: dict[str, CardStatus] = {}  # as of the last review
        self._context = context
        self._state = state
        self._replicas = Replicas(context.settings.run_folder, holds_them=state is None)
        self._reviewed: object = None
        self._shrinking: dict[Allocation, int] = {}  # with the guard's first input since
        self._numbers = itertools.count()
        self._loop = asyncio.get_running_loop()
        hooks = Hooks(self._report, context.status.timer("guard"), end_mps_client, end_restored)
        self.guard = GuardThread(context.hardware.root.path, self._input(), hooks)
        self.guard.history.began_unseen = {uid for uid, pod in context.pods.items() if pod.running}

    async def run(self) -> None:
        self.guard.start()
        steps: list[Callable[[], Awaitable[float | None]]]
        steps = [self._follow_changes, self.follow_shrinks]
        steps += [RefusalWatch(self._context, self._state).look] if self._state else []
        await run_together(*map(self._context.changes.reconcile, steps), self._keep_reviewing())

    @property
    def mode(self) -> str:
        return "enforce" if self.guard.input.rules.ends_processes else "observe"

    def devices(self) -> Devices:
        """A card that is only remembered must not be sold before the first look at it."""
        hardware = self._context.hardware
        before_the_first = {
            gpu.uuid: CardStatus(LOST if gpu.index in hardware.unreadable else None)
            for gpu in hardware.inventory.gpus
        }
        return Devices(hardware.inventory, before_the_first | self.statuses, self.mode)

    def usage(self) -> Report:
        """What `top` and the metrics show of this node."""
        settings, devices, now = self._context.settings, self.devices(), time.monotonic()
        snapshot = self.snapshot()
        inventory = build_inventory(snapshot, self._context.pods, devices, ())
        if (node := self._context.node) and not settings.guard_only:
            inventory = with_cordons(inventory, cordoned_uuids(node.annotations))
        held = {(who.uid, who.container) for who in self.guard.held_by_driver}
        cards = [self.guard.history.card_report(gpu, now) for gpu in inventory.gpus]
        for gpu, card in zip(inventory.gpus, cards, strict=True):
            card["bookedMiB"] += gpu.stuck_mib
            card["healthy"] = not devices.statuses[gpu.uuid].trouble
            for tenant in card["tenants"]:
                key = tenant["uid"], tenant["container"]
                tenant["refusals"], tenant["refusedMiB"] = self._refusals(*key, gpu.uuid)
                tenant["driverLimit"] = key in held
                tenant["parking"] = parking_report(snapshot.parking.get(key[0], {}).get(key[1]))
                lacks = enough_mib(tenant["refusedMiB"] or 0) > (tenant["enoughSoFarMiB"] or 0)
                # Replicas come in one size.
                if (tenant["refusals"] and lacks) or (settings.guard_only and tenant["peakMiB"]):
                    tenant["enoughMiB"] = tenant["enoughSoFarMiB"] = None
        return {
            "name": settings.node,
            "simulated": inventory.simulated,
            "guard": self.mode,
            "guardOnly": settings.guard_only,
            "cordoned": bool(node and node.is_cordoned),
            "problem": "; ".join(inventory.notes),
            "gpus": cards,
            "endings": self.guard.history.endings_report(now, self._context.pods.keys()),
        }

    def snapshot(self) -> Snapshot:
        return self._state.snapshot() if self._state else Snapshot()

    def renew_input(self) -> int:
        """Gives the guard the node as it is now. Returns the number of that input."""
        self.guard.input = self._input()
        return self.guard.input.number

    async def use_of(self, pod_uid: str, container: str) -> int | None:
        """The most that a container holds of a card, or has been allowed to allocate.

        None if that is not known, or if one of its processes lacks the limiter: nothing would tell
        that one of a smaller size but the guard's signal.
        """
        if not (self._state and (record := self._state.record_of(pod_uid))):
            return None
        folder = self._state.limiter_files.folder_of(pod_uid, container)
        try:
            figures = [await asyncio.to_thread(reserved_mib, folder) if folder.exists() else 0]
        except (OSError, FormatError):
            return None
        for piece in record.of(container):
            if (seen_mib := self._seen_mib(pod_uid, container, piece.uuid)) is None:
                return None
            figures.append(seen_mib)
        return max(figures)

    def idle_seconds(self, pod: LivePod) -> float:
        """The least of its running GPU containers', on all their cards. 0 if one is not known."""
        statuses, running = self.guard.statuses(), dict(pod.running)
        figures = [
            self.guard.history.idle_seconds(piece.uuid, who_is(pod, piece.container)) or 0
            if piece.uuid in statuses and not statuses[piece.uuid].blind
            else 0
            for piece in (pod.assignment.slices if pod.assignment else ())
            if piece.container in running
        ]
        return min(figures, default=0)

    def _refusals(self, pod_uid: str, container: str, uuid: str) -> tuple[int | None, int | None]:
        """Their number, and the size that the last one needed."""
        if not (pod_uid and container):
            return None, None
        folder = self._context.settings.run_folder / "pods" / pod_uid / "containers" / container
        with suppress(OSError, FormatError):
            counts = {uuid_bytes(key): count for key, count in read_refusals(folder).items()}
            count = counts.get(uuid_bytes(uuid))
            return count, (read_refused_mib(folder) or None) if count else None
        return None, None

    def _input(self) -> GuardInput:
        """Until the config is known, nothing is ended."""
        context, snapshot = self._context, self.snapshot()
        settings, inventory = context.settings, context.hardware.inventory
        pods = {uid: snapshot.as_admitted(pod) for uid, pod in context.pods.items()}
        each = (bookings_of(pod, snapshot.parking.get(uid, {})) for uid, pod in pods.items())
        booked = list(itertools.chain.from_iterable(each))
        booked += self._replicas.bookings(context.other_plugins.record, pods, inventory)
        usual = "enforce" if context.config.current and not settings.guard_only else "observe"
        config = context.config.current or Config()
        rules = Rules((config.guard or usual) == "enforce", config.guard_tolerance_mib)
        sets_limits = rules.ends_processes or not settings.guard_only
        bookings = NodeBookings(pods, booked, settings.own_namespace)
        idle = (pod.assignment for pod in pods.values() if pod.is_reclaimable and pod.assignment)
        return GuardInput(
            inventory.gpus,
            bookings,
            rules,
            sets_limits,
            snapshot.slice_folders,
            next(self._numbers),
            shrinking_on={piece.uuid for each in snapshot.shrinking for piece in each.slices},
            reclaimable_on={uuid for assignment in idle for uuid in assignment.uuids},
        )

    async def _follow_changes(self) -> None:
        self.renew_input()
        await asyncio.sleep(INPUT_PAUSE_SECONDS)

    async def _keep_reviewing(self) -> None:
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            statuses = self.guard.statuses()
            current = statuses, self.guard.held_by_driver, self.guard.bypassed, self.mode
            if current != self._reviewed:
                self._context.events.about_changes(self.statuses, statuses, self.guard.input)
                self.statuses, self._reviewed = statuses, current
                self._context.changes.notify()

    async def follow_shrinks(self) -> float | None:
        """Only by figures from after the Grant fell: an earlier one may be too low."""
        shrinking, earlier = self.snapshot().shrinking, self._shrinking
        number = self.renew_input() if shrinking - earlier.keys() else 0
        self._shrinking = {each: earlier.get(each, number) for each in shrinking}
        due = [each for each, first in self._shrinking.items() if first <= self.guard.seen]
        for allocation in due:
            used_mib = await self.use_of(allocation.pod_uid, allocation.container)
            try:
                if self._state and used_mib is not None:
                    self._state.follow_use(allocation, used_mib)
            except OSError as error:
                log.warning("cannot record that a slice has shrunk: %s", error)
        if len(due) < len(shrinking):
            return INPUT_PAUSE_SECONDS
        return REVIEW_SECONDS if shrinking else None

    def _seen_mib(self, pod_uid: str, container: str, uuid: str) -> int | None:
        """A process without a container's name may be its."""
        card, status = self.guard.history.states.get(uuid), self.guard.statuses().get(uuid)
        if not (card and status) or card.blind or status.blind:
            return None
        own = [
            t for t in card.tenants if t.who.uid == pod_uid and t.who.container in (container, "")
        ]
        return sum(t.used_mib for t in own) if all(t.has_limiter for t in own) else None

    def _report(self, finding: Finding) -> None:
        """The guard's thread calls this."""
        if gpu := self._context.hardware.inventory.gpu(finding.uuid):
            is_held = finding.tenant.who in self.guard.held_by_driver
            pod = self.guard.input.bookings.pods.get(finding.tenant.who.uid)
            told = finding, gpu, is_held, pod.request if pod else None
            with suppress(RuntimeError):  # The agent is stopping.
                self._loop.call_soon_threadsafe(self._context.events.about, *told)
