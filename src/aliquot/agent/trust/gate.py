"""Passes cards from one trust domain to the next: no container starts on a stranger's leavings."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec import structs

from aliquot.agent.mps.cards import MpsCards
from aliquot.agent.state.node_state import Containers
from aliquot.agent.trust.history import History, Layout
from aliquot.agent.trust.scrubber import Scrubber
from aliquot.kube.objects import LivePod
from aliquot.model.assignment import Assignment
from aliquot.model.errors import UnavailableError
from aliquot.model.inventory import Gpu, Inventory

log = logging.getLogger(__name__)

ROUND_SECONDS = 2.0


class Cards(Protocol):
    inventory: Inventory

    @property
    def layout(self) -> Layout: ...


class ScrubRunsError(UnavailableError):
    def __init__(self, job: asyncio.Task[None]) -> None:
        super().__init__("its GPU is being scrubbed for its trust domain; it starts after that")
        self.job = job


class Changeover:
    def __init__(
        self,
        history: History,
        scrubber: Scrubber,
        cards: Cards,
        containers: Containers,
        mps: MpsCards,
    ) -> None:
        self._history = history
        self._scrubber = scrubber
        self._cards = cards
        self._admitted = containers.admitted
        self._mps = mps
        # The disk may know nothing of them, if it was lost or an earlier release let them in.
        self._unrecorded = dict(self._admitted.assignments)
        self._unread = set(self._admitted.unreadable)

    def clear_for(self, pod: LivePod, assignment: Assignment) -> None:
        """For a pod that no admitted one is in the way of. Raises UnavailableError until its cards
        hold nothing of another domain, and then records them as this domain's."""
        self._catch_up()
        if pod.key in self._admitted.assignments:
            return
        concerned = self._with_idle_mps_cards(assignment.uuids)
        if job := self._scrubber.job_on(concerned):
            raise ScrubRunsError(job)
        domain = assignment.trust_domain
        due = [gpu for gpu in self._gpus(concerned) if self._history.needs_scrub(gpu.uuid, domain)]
        for gpu in due:
            if failure := self._scrubber.failure(gpu.uuid):
                raise UnavailableError(
                    f"GPU {gpu.label} must first be scrubbed for this trust domain, and "
                    f"{failure.problem}; the agent tries again"
                )
        if due:
            raise ScrubRunsError(self._start(due, pod))
        self._history.note_use(concerned, domain)

    def applied_to(self, inventory: Inventory) -> Inventory:
        failure = self._scrubber.failure
        gpus = (structs.replace(gpu, unscrubbed=failure(gpu.uuid)) for gpu in inventory.gpus)
        return structs.replace(inventory, gpus=tuple(gpus))

    async def run(self) -> None:
        try:
            while True:
                try:
                    self.run_round()
                except OSError as error:
                    log.warning("cannot keep the cards' trust domains on the disk: %s", error)
                await asyncio.sleep(ROUND_SECONDS)
        finally:
            await self._scrubber.stop()

    def run_round(self) -> None:
        """No other domain is placed on a card whose scrub has failed, so no pod asks for this."""
        self._catch_up()
        due = {g.uuid for g in self._cards.inventory.gpus if self._scrubber.is_due_again(g.uuid)}
        for gpu in self._gpus(due and due - self._in_use()):
            if not self._scrubber.job_on([gpu.uuid]):
                self._start([gpu], None)

    def _catch_up(self) -> None:
        self._history.follow(self._cards.layout)
        for uid in self._unread - self._admitted.unreadable.keys():
            if mended := self._admitted.assignments.get(uid):
                self._unrecorded[uid] = mended
            self._unread.remove(uid)
        for assignment in self._unrecorded.values():
            self._history.note_use(assignment.uuids, assignment.trust_domain)
        self._unrecorded = {}

    def _start(self, gpus: Sequence[Gpu], pod: LivePod | None) -> asyncio.Task[None]:
        daemons = self._with_idle_mps_cards({gpu.uuid for gpu in gpus}) & self._mps.cards
        return self._scrubber.start(gpus, pod, self._mps.paused(daemons))

    def _with_idle_mps_cards(self, uuids: set[str]) -> set[str]:
        """They change over together: their shared memory is emptied when all daemons stop."""
        mps = self._mps.cards
        return uuids | mps if uuids & mps and not self._in_use() & mps else uuids

    def _in_use(self) -> set[str]:
        if self._admitted.unreadable:
            return {gpu.uuid for gpu in self._cards.inventory.gpus}
        return {uuid for given in self._admitted.assignments.values() for uuid in given.uuids}

    def _gpus(self, uuids: Collection[str]) -> list[Gpu]:
        return [gpu for gpu in self._cards.inventory.gpus if gpu.uuid in uuids]
