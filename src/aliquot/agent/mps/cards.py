"""Turns MPS on and off for the agent. A card is withheld from new pods while that takes."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Set
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any

from msgspec import structs

from aliquot.agent.devices import cdi
from aliquot.agent.devices.host_files import label_for_containers
from aliquot.agent.mps.folder import MpsFolder
from aliquot.kube.objects import LivePod
from aliquot.model.assignment import Slice
from aliquot.model.errors import UnavailableError
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.mps import Daemons, Limits, Wishes, limits_of
from aliquot.model.sharing import PluginConfig

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
# Long enough for pods that were bound before the card was withheld to be seen.
SETTLING_SECONDS = 2.0
TERMINATE_SECONDS = 1.0
PAUSING_SECONDS = 30.0
MOST_LABELLED = 256  # in a folder that tenants can fill. Later files take the folder's label.
CLIENT_PIPES = "/tmp/nvidia-mps"  # where CUDA looks by default
ONE_USER = "this driver's MPS serves one Unix user at a time, so pods on a card need one runAsUser"


class MpsCards:
    def __init__(
        self, folder: MpsFolder, pods: Mapping[str, LivePod], on_change: Callable[[], None]
    ) -> None:
        self._folder = folder
        self._pods = pods
        self._on_change = on_change
        self._seen = self._look()
        wishes = folder.read_if_sound(Wishes)
        serving = {uuid: s.limits for uuid, s in self._seen[0].cards.items() if s.limits}
        self._wishes = wishes.cards if wishes else serving
        self._changes: dict[str, tuple[Limits | None, float]] = {}  # and since when each is due
        self._pauses: Counter[str] = Counter()
        if not wishes or wishes.paused:  # by an agent that has died since
            self._write(self._wishes)

    @property
    def cards(self) -> set[str]:
        """Those that should have a daemon."""
        return set(self._wishes)

    @asynccontextmanager
    async def paused(self, uuids: Set[str]) -> AsyncIterator[None]:
        """These cards' daemons have stopped within it, and are given time to be back after it."""
        self._pauses += Counter(uuids)
        try:
            if uuids:
                self._write(self._wishes)
            if uuids and not await self._daemons_come_to(lambda now: uuids.isdisjoint(now.cards)):
                raise UnavailableError("the MPS daemons did not stop; see the log of `aliquot mps`")
            yield
        finally:
            self._pauses -= Counter(uuids)
            if uuids:
                self._write(self._wishes)
        if uuids:
            await self._daemons_come_to(lambda now: all(map(now.limits_on, uuids)))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._wishes or self._changes or self._seen[0].cards:
                try:
                    self.run_round(time.monotonic())
                except OSError as error:
                    log.warning("cannot tell `aliquot mps` what is wanted: %s", error)

    def run_round(self, now: float) -> None:
        wishes = dict(self._wishes)
        for uuid, (limits, since) in self._changes.items():
            if now - since >= SETTLING_SECONDS and not self._pods_on(uuid):
                wishes.pop(uuid, None)
                wishes |= {uuid: limits} if limits else {}
        written = self._folder.read_if_sound(Wishes)
        if not written or written.cards != wishes:
            self._write(wishes)
        seen = self._look()
        if (wishes, seen) != (self._wishes, self._seen):
            self._wishes, self._seen = wishes, seen
            self._on_change()

    def applied_to(self, inventory: Inventory) -> Inventory:
        now = time.monotonic()
        self._changes = {
            gpu.uuid: (limits_of(gpu), self._changes.get(gpu.uuid, (None, now))[1])
            for gpu in inventory.gpus
            if limits_of(gpu) != self._wishes.get(gpu.uuid)
            # Such a card may be another plugin's, whose tenants the exclusive mode would lock out.
            and not (gpu.offer.mps and (gpu.withheld or gpu.held_by))
        }
        states = self._seen[0].cards.values()
        notes = [ONE_USER] * any(s.limits and not s.serves_several_users for s in states)
        gpus = (structs.replace(g, withheld=g.withheld or self._why_not(g)) for g in inventory.gpus)
        return structs.replace(inventory, gpus=tuple(gpus), notes=(*inventory.notes, *notes))

    def winding_down(self, inventory: Inventory) -> Inventory:
        """In place of `applied_to`. Each daemon stops once its card's pods have ended."""
        self.applied_to(PluginConfig().applied_to(inventory))
        is_stopping = bool(self._wishes or self._seen[0].cards) and self._seen[1]
        return structs.replace(inventory, is_stopping_mps=is_stopping)

    def mounts_for(self, slices: list[Slice]) -> list[dict[str, Any]]:
        """Raises UnavailableError for slices that were placed under another config."""
        daemons = self._folder.read(Daemons) if slices[0].mps else self._look()[0]
        for piece in slices:
            wish = self._wishes.get(piece.uuid)
            if (wish and wish.memory_mib) != (piece.memory_mib if piece.mps else None):
                raise UnavailableError(
                    "the node's MPS config changed as this pod was placed; delete the pod"
                )
            if daemons.limits_on(piece.uuid) != wish or piece.uuid in self._pauses:
                raise UnavailableError("the card's MPS daemon is starting or stopping")
        if not slices[0].mps:
            return []
        pipes, shm = self._folder.daemon(slices[0].uuid).pipes, self._folder.shm
        for folder in (pipes, shm):
            with suppress(OSError), os.scandir(folder) as entries:
                files = [folder / entry.name for entry in islice(entries, MOST_LABELLED)]
                label_for_containers(folder, *files)
        return [
            cdi.mount(pipes, CLIENT_PIPES, access="rw"),
            cdi.mount(shm, "/dev/shm", access="rw"),
        ]

    def end_client(self, uuid: str, pid: int) -> bool:
        """Blocks. Says whether the process may now be signalled."""
        try:
            return self._folder.daemon(uuid).terminate_client(pid, TERMINATE_SECONDS)
        except UnavailableError:
            return False

    async def _daemons_come_to(self, state: Callable[[Daemons], bool]) -> bool:
        deadline = time.monotonic() + PAUSING_SECONDS
        while not ((daemons := self._folder.read_if_sound(Daemons)) and state(daemons)):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(POLL_SECONDS)
        return True

    def _write(self, wishes: dict[str, Limits]) -> None:
        self._folder.write(Wishes(cards=wishes, paused=tuple(sorted(self._pauses))))

    def _look(self) -> tuple[Daemons, bool]:
        return self._folder.read_if_sound(Daemons) or Daemons(), self._folder.has_supervisor()

    def _pods_on(self, uuid: str) -> int:
        live = (pod.assignment for pod in self._pods.values() if not pod.finished)
        return sum(any(piece.uuid == uuid for piece in each.slices) for each in live if each)

    def _why_not(self, gpu: Gpu) -> str | None:
        daemons, has_supervisor = self._seen
        if gpu.uuid in self._changes:
            pods = self._pods_on(gpu.uuid)
            return "its MPS config is changing" + f", once its {pods} pod(s) have ended" * bool(
                pods
            )
        if not gpu.offer.mps and gpu.uuid not in daemons.cards:
            return None
        if not has_supervisor:
            return "MPS needs `aliquot mps` to run on this node"
        if problem := daemons.problems.get(gpu.uuid):
            return f"MPS: {problem}"
        is_ready = gpu.offer.mps and daemons.limits_on(gpu.uuid) == limits_of(gpu)
        return None if is_ready else "its MPS config is changing"
