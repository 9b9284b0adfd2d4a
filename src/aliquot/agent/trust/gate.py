"""Passes cards from one trust domain to the next: no container starts on a stranger's leavings."""

import asyncio
import logging
from collections.abc import Callable

from aliquot.agent.devices.hardware import Hardware
from aliquot.agent.mps.cards import MpsCards
from aliquot.agent.state.snapshot import Snapshot
from aliquot.agent.trust.history import History
from aliquot.agent.trust.scrubber import Scrubber
from aliquot.model.assignment import Assignment
from aliquot.model.errors import UnavailableError
from aliquot.model.inventory import Gpu
from aliquot.model.pod import LivePod
from aliquot.model.trust import Unscrubbed

log = logging.getLogger(__name__)

ROUND_SECONDS = 2.0


class ScrubRunsError(UnavailableError):
    def __init__(self, job: asyncio.Task[None]) -> None:
        super().__init__("its GPU is being scrubbed for its trust domain; it starts after that")
        self.job = job


class TrustGate:
    def __init__(
        self, history: History, scrubber: Scrubber, cards: Hardware, mps: MpsCards
    ) -> None:
        self._history = history
        self._scrubber = scrubber
        self._cards = cards
        self._mps = mps
        self._unrecorded: list[Assignment] = []

    def adopt(self, *admitted: Assignment) -> None:
        """The history may not know them, if it was lost or an earlier release let them in."""
        self._unrecorded += admitted

    def clear_for(self, pod: LivePod, assignment: Assignment, snapshot: Snapshot) -> None:
        """For a new pod that fits. Raises UnavailableError until its cards hold nothing of another
        domain, and then records them as this domain's."""
        self.catch_up()
        in_use = self._in_use(snapshot)
        concerned = self._with_idle_mps_cards(self._cards.parts_of(assignment.slices), in_use)
        if job := self._scrubber.job_on(concerned):
            raise ScrubRunsError(job)
        domain = assignment.trust_domain
        gpus = (gpu for gpu in self._cards.parts if gpu.uuid in concerned)
        due = [gpu for gpu in gpus if self._history.needs_scrub(gpu.uuid, domain)]
        for gpu in due:
            if gpu.uuid in snapshot.parkable_on:  # NVML shows no parked tenant.
                raise UnavailableError(
                    f"GPU {gpu.label} must be scrubbed, and has tenants; it starts once they end"
                )
            if failure := self._scrubber.failure(gpu.uuid):
                raise UnavailableError(
                    f"GPU {gpu.label} must first be scrubbed for this trust domain, and "
                    f"{failure.problem}; the agent tries again"
                )
        if due:
            raise ScrubRunsError(self._start(due, pod, in_use))
        self._history.note_use(concerned, domain)

    def unscrubbed(self) -> dict[str, Unscrubbed]:
        uuids = (gpu.uuid for gpu in self._cards.parts)
        return {uuid: failure for uuid in uuids if (failure := self._scrubber.failure(uuid))}

    async def run(self, snapshot: Callable[[], Snapshot]) -> None:
        try:
            while True:
                try:
                    self.run_round(snapshot())
                except OSError as error:
                    log.warning("cannot keep the cards' trust domains on the disk: %s", error)
                await asyncio.sleep(ROUND_SECONDS)
        finally:
            await self._scrubber.stop()

    def run_round(self, snapshot: Snapshot) -> None:
        """No other domain is placed on a card whose scrub has failed, so no pod asks for this."""
        self.catch_up()
        in_use = self._in_use(snapshot)
        for gpu in self._cards.parts:
            is_idle = gpu.uuid not in in_use and not self._scrubber.job_on([gpu.uuid])
            if is_idle and self._scrubber.is_due_again(gpu.uuid):
                self._start([gpu], None, in_use)

    def catch_up(self) -> None:
        self._history.follow(self._cards.layout)
        for assignment in self._unrecorded:
            uuids = self._cards.parts_of(assignment.slices)
            self._history.note_use(uuids, assignment.trust_domain)
        self._unrecorded = []

    def _start(self, gpus: list[Gpu], pod: LivePod | None, in_use: set[str]) -> asyncio.Task[None]:
        daemons = self._with_idle_mps_cards({gpu.uuid for gpu in gpus}, in_use) & self._mps.cards
        return self._scrubber.start(gpus, pod, self._mps.paused(daemons))

    def _with_idle_mps_cards(self, uuids: set[str], in_use: set[str]) -> set[str]:
        """They pass to a domain together: their shared memory is emptied when all daemons stop."""
        mps = self._mps.cards
        return uuids | mps if uuids & mps and not in_use & mps else uuids

    def _in_use(self, snapshot: Snapshot) -> set[str]:
        if snapshot.unreadable:
            return {gpu.uuid for gpu in self._cards.parts}
        return self._cards.parts_of(s for given in snapshot.admitted.values() for s in given.slices)
