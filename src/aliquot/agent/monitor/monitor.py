"""The part of the agent that also runs alone: the guard, health, and what they report."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from aliquot.agent.devices.hardware import Hardware
from aliquot.agent.kubelet.other_plugins import Rivals
from aliquot.agent.kubelet.replicas import Replicas
from aliquot.agent.monitor.guard_thread import CardStatus, GuardInput, GuardThread, Hooks
from aliquot.agent.monitor.tenants import NodeRoster, assigned_seats
from aliquot.agent.publish.events import Notices
from aliquot.enforce.guard.advice import BYPASSED
from aliquot.enforce.guard.guard import EndMpsClient, Finding, Rules
from aliquot.enforce.guard.history import Report
from aliquot.enforce.limiter.slice_folder import read_refusals
from aliquot.kube.client import Client
from aliquot.kube.informer import Informer
from aliquot.kube.objects import LivePod
from aliquot.model.config import Config
from aliquot.model.errors import FormatError
from aliquot.model.grant import uuid_bytes
from aliquot.model.health import LOST
from aliquot.model.inventory import Gpu, Inventory, sighting_key
from aliquot.model.withholding import NO_XIDS
from aliquot.serving.lifetime import wait_at_most
from aliquot.serving.status import Status

log = logging.getLogger(__name__)

REVIEW_SECONDS = 1.0
ORDERS_PAUSE_SECONDS = 0.05


class Surroundings(NamedTuple):
    client: Client
    node: str
    own_namespace: str
    driver_root: Path
    run_folder: Path
    hardware: Hardware
    pods: Informer[LivePod]
    rivals: Rivals
    status: Status
    guard_only: bool


class Oversight:
    def __init__(
        self,
        around: Surroundings,
        config: Callable[[], Config | None],
        slice_folders: Callable[[], Collection[Path]],
        end_mps_client: EndMpsClient,
    ) -> None:
        """`config` gives None until it is known. Until then, nothing is ended."""
        self.on_change: Callable[[], None] = lambda: None
        self._around = around
        self._config = config
        self._replicas = Replicas(around.run_folder, holds_them=around.guard_only)
        self._notices = Notices(around.client, around.node, not around.guard_only)
        self._stale = asyncio.Event()
        self._conditions: dict[str, CardStatus] = {}
        loop = asyncio.get_running_loop()

        def report(finding: Finding) -> None:
            with suppress(RuntimeError):  # The agent is stopping.
                loop.call_soon_threadsafe(self._announce, finding)

        timer = around.status.timer("guard")
        self._watch = GuardThread(
            around.driver_root, self._orders(), slice_folders, Hooks(report, timer, end_mps_client)
        )

    def recheck(self) -> None:
        """For when pods, cards or the config have changed."""
        self._stale.set()

    async def run(self) -> None:
        self._watch.start()
        async with asyncio.TaskGroup() as group:
            for job in (self._notices.send(), self._keep_orders_current(), self._review()):
                group.create_task(job)

    @property
    def mode(self) -> str:
        return "enforce" if self._watch.input.rules.ends_processes else "observe"

    def applied_to(self, inventory: Inventory) -> Inventory:
        def judged(gpu: Gpu) -> Gpu:
            condition = self._condition(gpu)
            withheld = condition.trouble or gpu.withheld
            return structs.replace(
                gpu, withheld=withheld, unsold_mib=condition.unsold_mib, blind=condition.blind
            )

        sightings = dict(inventory.sightings)
        for who in self._watch.held_by_driver:
            if seen := sightings.get(key := sighting_key(who.uid, who.container)):
                sightings[key] = structs.replace(seen, driver=True)
        for who in self._watch.bypassed:
            if seen := sightings.get(key := sighting_key(who.uid, who.container)):
                sightings[key] = structs.replace(seen, limiter=False, problem=BYPASSED)
        notes = [NO_XIDS] * (not all(c.has_xid_events for c in self._conditions.values()))
        return structs.replace(
            inventory,
            gpus=tuple(map(judged, inventory.gpus)),
            sightings=sightings,
            guard=self.mode,
            notes=(*inventory.notes, *notes),
        )

    def usage(self) -> Report:
        """What `top` and the metrics show of this node."""
        inventory, now = self.applied_to(self._around.hardware.inventory), time.monotonic()
        held = self._watch.held_by_driver
        cards = [self._watch.history.card_report(gpu, now) for gpu in inventory.gpus]
        for gpu, card in zip(inventory.gpus, cards, strict=True):
            card["healthy"] = not self._condition(gpu).trouble
            for tenant in card["tenants"]:
                key = tenant["uid"], tenant["container"]
                tenant["refusals"] = self._refusals(*key, gpu.uuid) if all(key) else None
                tenant["driverLimit"] = any((who.uid, who.container) == key for who in held)
                if self._around.guard_only and tenant["peakMiB"]:  # Replicas come in one size.
                    tenant["enoughMiB"] = None
        return {
            "name": self._around.node,
            "simulated": inventory.simulated,
            "guard": self.mode,
            "guardOnly": self._around.guard_only,
            "problem": "; ".join(inventory.notes),
            "gpus": cards,
            "endings": self._watch.history.endings_report(now),
        }

    def _condition(self, gpu: Gpu) -> CardStatus:
        """A card that is only remembered must not be sold before the first look at it."""
        is_silent = gpu.index in self._around.hardware.unreadable
        return self._conditions.get(gpu.uuid, CardStatus(LOST * is_silent))

    def _refusals(self, pod_uid: str, container: str, uuid: str) -> int | None:
        folder = self._around.run_folder / "pods" / pod_uid / "containers" / container
        with suppress(OSError, FormatError):
            counts = {uuid_bytes(key): count for key, count in read_refusals(folder).items()}
            return counts.get(uuid_bytes(uuid))
        return None

    def _orders(self) -> GuardInput:
        around, config = self._around, self._config()
        pods, inventory = around.pods.items, around.hardware.inventory
        seats = [seat for pod in pods.values() for seat in assigned_seats(pod)]
        seats += self._replicas.seats(around.rivals.plugins, pods, inventory)
        usual = "observe" if around.guard_only or config is None else "enforce"
        config = config or Config()
        rules = Rules((config.guard or usual) == "enforce", config.guard_tolerance_mib)
        sets_limits = rules.ends_processes or not around.guard_only
        roster = NodeRoster(pods, seats, around.own_namespace)
        return GuardInput(inventory.gpus, roster, rules, sets_limits)

    async def _keep_orders_current(self) -> None:
        while True:
            await wait_at_most(None, self._stale)
            self._watch.input = self._orders()
            await asyncio.sleep(ORDERS_PAUSE_SECONDS)

    async def _review(self) -> None:
        published: object = None
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            conditions = self._watch.statuses()
            current = conditions, self._watch.held_by_driver, self._watch.bypassed, self.mode
            if current != published:
                published = current
                self._notices.about_changes(self._conditions, conditions, self._watch.input)
                self._conditions = conditions
                self.on_change()

    def _announce(self, finding: Finding) -> None:
        if gpu := self._around.hardware.inventory.gpu(finding.uuid):
            self._notices.about(finding, gpu, finding.tenant.who in self._watch.held_by_driver)
