"""Gives pods their MIG instances, and takes away those of pods that have ended."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial

from aliquot.agent.context import Context
from aliquot.agent.mig.partitioner import Spot, spots_of
from aliquot.model.assignment import Assignment
from aliquot.model.conditions import NODE, Conditions, Reason, degraded, withheld
from aliquot.model.errors import UnavailableError
from aliquot.model.names import MIG_LABEL

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 30.0
MIG_MANAGER_LABEL = "nvidia.com/gpu.deploy.mig-manager"

_TAKEN_BACK = withheld(
    Reason.MIG_NOT_HANDED_OVER, f"its node has lost the label {MIG_LABEL}, and its instances remain"
)
_NONE_IN_MIG_MODE = degraded(
    Reason.MIG_CANNOT_BE_MADE,
    f"the label {MIG_LABEL} has no effect, since no card is in MIG mode; aliquot never switches it",
)
_MANAGER_RUNS = degraded(
    Reason.MIG_MANAGER_RUNS,
    "NVIDIA's MIG manager may destroy the instances that are made on demand; label the node "
    f"{MIG_MANAGER_LABEL}=false",
)


class MigInstances:
    def __init__(self, context: Context, note_layout: Callable[[], None]) -> None:
        """`note_layout` must see each instance's end, since a new one may get the same UUID."""
        self._context = context
        self._hardware = context.hardware
        self._partitioner = context.hardware.partitioner
        self._note_layout = note_layout
        self._turn = asyncio.Lock()
        self._was_handed_over = self._partitioner.is_handed_over()
        self._retry_at, self._pause = 0.0, FIRST_PAUSE_SECONDS
        self._told: set[Spot] = set()

    async def mend(self, admitted: Mapping[str, Assignment]) -> None:
        """Comes before the first Inventory."""
        if self._partitioner.is_damaged:
            await self._hardware.change(lambda _: self._partitioner.mend(admitted))

    async def make(self, pod_uid: str, assignment: Assignment) -> None:
        if spots := spots_of(assignment):
            await asyncio.shield(self._make(pod_uid, spots))  # The kubelet may stop waiting.

    async def run(self) -> None:
        await self._context.changes.reconcile(self._follow)

    def conditions(self) -> list[Conditions]:
        view, node = self._hardware.view, self._context.node
        indexes = {card.uuid: card.number for card in view.driver.cards}
        notes = [
            degraded(Reason.MIG_INSTANCE_STUCK, _stuck_text(indexes.get(card), place, why))
            for (card, place), why in self._stuck.items()
        ]
        notes += [
            degraded(Reason.MIG_CANNOT_BE_MADE, f"no MIG instance can be made on GPU {n}: {why}")
            for n, why in view.problems.items()
        ]
        if view.cards and node and node.labels.get(MIG_MANAGER_LABEL) == "true":
            notes.append(_MANAGER_RUNS)
        if self._partitioner.is_handed_over() and not any(c.in_mig_mode for c in view.driver.cards):
            notes.append(_NONE_IN_MIG_MODE)
        taken_back = () if self._partitioner.is_handed_over() else view.cards
        return [dict.fromkeys(taken_back, _TAKEN_BACK), *({NODE: note} for note in notes)]

    @property
    def _stuck(self) -> dict[Spot, str]:
        spots = {entry.spot for entry in self._partitioner.entries}
        return {spot: why for spot, why in self._partitioner.stuck.items() if spot in spots}

    async def _make(self, pod_uid: str, spots: list[Spot]) -> None:
        async with self._turn:
            await self._destroy_ended()
            self._note_layout()
            await self._hardware.change(partial(self._partitioner.make, pod_uid, spots))

    async def _follow(self) -> float | None:
        is_handed_over, now = self._partitioner.is_handed_over(), time.monotonic()
        ended = {e.spot for e in self._partitioner.entries if e.pod in self._hardware.ended_pods}
        failed_before = set(self._stuck)
        try:
            if is_handed_over != self._was_handed_over:
                self._was_handed_over = is_handed_over
                await self._hardware.change(lambda _: None)
                self._context.changes.notify()
            if ended - failed_before or (ended and now >= self._retry_at):
                self._pause = 2 * self._pause if ended <= failed_before else FIRST_PAUSE_SECONDS
                self._pause = min(self._pause, LONGEST_PAUSE_SECONDS)
                self._retry_at = now + self._pause
                async with self._turn:
                    await self._destroy_ended()
                self._tell_of(failed_before)
        except (UnavailableError, OSError) as error:
            log.warning("cannot follow the MIG instances yet: %s", error)
            await asyncio.sleep(FIRST_PAUSE_SECONDS)
        return max(0.1, self._retry_at - time.monotonic()) if ended else None

    async def _destroy_ended(self) -> None:
        ended = self._hardware.ended_pods
        ended &= {entry.pod for entry in self._partitioner.entries}
        if ended:
            await self._hardware.change(partial(self._partitioner.destroy, frozenset(ended)))
            self._context.changes.notify()

    def _tell_of(self, failed_before: set[Spot]) -> None:
        """Not at the first failure, since the driver lets go some time after a process's end."""
        stuck, cards = self._stuck, self._hardware.view.driver.cards
        for card, place in (stuck.keys() & failed_before) - self._told:
            index = next((each.number for each in cards if each.uuid == card), None)
            self._context.events.about_stuck_instance(_stuck_text(index, place, stuck[card, place]))
        self._told = stuck.keys() & (failed_before | self._told)


def _stuck_text(index: int | None, place: object, why: str) -> str:
    card = "a card that is gone" if index is None else f"GPU {index}"
    return (
        f"the MIG instance {place} of {card} cannot be destroyed, and stays booked ({why}); end "
        "what still uses it, which may be a monitor such as DCGM"
    )
