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

from aliquot.agent.changes import Changes
from aliquot.agent.devices import cdi
from aliquot.agent.devices.host_files import label_for_containers
from aliquot.agent.mps.folder import MpsFolder
from aliquot.host.polling import comes_true
from aliquot.model.assignment import Slice
from aliquot.model.conditions import NODE, Conditions, Reason, degraded, withheld
from aliquot.model.errors import UnavailableError
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.mps import Daemons, Limits, Wishes, limits_of
from aliquot.model.pod import LivePod

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
# Long enough for pods that were bound before the card was withheld to be seen.
SETTLING_SECONDS = 2.0
TERMINATE_SECONDS = 1.0
PAUSING_SECONDS = 30.0
MOST_LABELLED = 256  # in a folder that tenants can fill. Later files take the folder's label.
CLIENT_PIPES = "/tmp/nvidia-mps"  # where CUDA looks by default
_CHANGING = "its MPS config is changing"
_ONE_USER = degraded(
    Reason.MPS_SERVES_ONE_USER,
    "this driver's MPS serves one Unix user at a time, so pods on a card need one runAsUser",
)


class MpsCards:
    def __init__(self, folder: MpsFolder, pods: Mapping[str, LivePod], changes: Changes) -> None:
        self._folder = folder
        self._pods = pods
        self._changes = changes
        self._seen = self._look()
        wishes = folder.read_if_sound(Wishes)
        serving = {uuid: s.limits for uuid, s in self._seen[0].cards.items() if s.limits}
        self._wishes = wishes.cards if wishes else serving
        self._due: dict[str, tuple[Limits | None, float]] = {}  # and since when each is due
        self._pauses: Counter[str] = Counter()
        if not wishes or wishes.paused:  # by an agent that has died since
            self._write(self._wishes)

    @property
    def cards(self) -> set[str]:
        """Those that should have a daemon."""
        return set(self._wishes)

    @property
    def has_daemons(self) -> bool:
        return bool(self._wishes or self._seen[0].cards) and self._seen[1]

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
            if self._wishes or self._due or self._seen[0].cards:
                try:
                    self.run_round(time.monotonic())
                except OSError as error:
                    log.warning("cannot tell `aliquot mps` what is wanted: %s", error)

    def run_round(self, now: float) -> None:
        wishes = dict(self._wishes)
        for uuid, (limits, since) in self._due.items():
            if now - since >= SETTLING_SECONDS and not self._pods_on(uuid):
                wishes.pop(uuid, None)
                wishes |= {uuid: limits} if limits else {}
        written = self._folder.read_if_sound(Wishes)
        if not written or written.cards != wishes:
            self._write(wishes)
        seen = self._look()
        if (wishes, seen) != (self._wishes, self._seen):
            self._wishes, self._seen = wishes, seen
            self._changes.notify()

    def follow(self, inventory: Inventory) -> None:
        """Each daemon is changed to what its card offers, once that card's pods have ended."""
        now = time.monotonic()
        self._due = {
            gpu.uuid: (limits_of(gpu), self._due.get(gpu.uuid, (None, now))[1])
            for gpu in inventory.gpus
            if limits_of(gpu) != self._wishes.get(gpu.uuid)
            # Such a card may be another plugin's, whose tenants the exclusive mode would lock out.
            and not (gpu.offer.mps and (gpu.withheld or gpu.held_by))
        }

    def conditions(self, inventory: Inventory) -> Conditions:
        conditions = {
            gpu.uuid: withheld(Reason.MPS_NOT_READY, why)
            for gpu in inventory.gpus
            if (why := self._why_not(gpu))
        }
        if any(s.limits and not s.serves_several_users for s in self._seen[0].cards.values()):
            conditions[NODE] = _ONE_USER
        return conditions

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
        def have_come() -> bool:
            return bool((daemons := self._folder.read_if_sound(Daemons)) and state(daemons))

        return await comes_true(have_come, PAUSING_SECONDS)

    def _write(self, wishes: dict[str, Limits]) -> None:
        self._folder.write(Wishes(cards=wishes, paused=tuple(sorted(self._pauses))))

    def _look(self) -> tuple[Daemons, bool]:
        return self._folder.read_if_sound(Daemons) or Daemons(), self._folder.has_supervisor()

    def _pods_on(self, uuid: str) -> int:
        """One whose Assignment cannot be read may be on any card."""
        live = (p.assignment for p in self._pods.values() if p.has_assignment and not p.finished)
        return sum(each is None or uuid in each.uuids for each in live)

    def _why_not(self, gpu: Gpu) -> str | None:
        daemons, has_supervisor = self._seen
        if gpu.uuid in self._due:
            pods = self._pods_on(gpu.uuid)
            return _CHANGING + f", once its {pods} pod(s) have ended" * bool(pods)
        if not gpu.offer.mps and gpu.uuid not in daemons.cards:
            return None
        if not has_supervisor:
            return "MPS needs `aliquot mps` to run on this node"
        if problem := daemons.problems.get(gpu.uuid):
            return f"MPS: {problem}"
        is_ready = gpu.offer.mps and daemons.limits_on(gpu.uuid) == limits_of(gpu)
        return None if is_ready else _CHANGING
