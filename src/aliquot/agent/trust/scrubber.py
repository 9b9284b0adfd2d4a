"""Runs the scrubs of a node, and tries failed ones again."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from aliquot.agent.trust.history import History
from aliquot.model.errors import UnavailableError
from aliquot.model.inventory import Gpu
from aliquot.model.pod import LivePod
from aliquot.model.trust import Scrubbed, Unscrubbed

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 300.0


class Outcome(NamedTuple):
    gpu: Gpu
    pod: LivePod | None  # that waits for it
    result: Scrubbed | Unscrubbed
    seconds: float
    is_news: bool  # False for a failure just like the last


class _Failure(NamedTuple):
    state: Unscrubbed
    at: float
    pause: float = FIRST_PAUSE_SECONDS


class Scrubber:
    def __init__(
        self,
        history: History,
        scrub: Callable[[Gpu], Awaitable[Scrubbed]],
        report: Callable[[Outcome], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._history = history
        self._scrub = scrub
        self._report = report
        self._clock = clock
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._failures = {
            uuid: _Failure(state, clock()) for uuid, state in history.unscrubbed().items()
        }

    def job_on(self, uuids: Collection[str]) -> asyncio.Task[None] | None:
        return next((job for uuid, job in self._jobs.items() if uuid in uuids), None)

    def failure(self, uuid: str) -> Unscrubbed | None:
        return self._failures[uuid].state if uuid in self._failures else None

    def is_due_again(self, uuid: str) -> bool:
        failure = self._failures.get(uuid)
        return failure is not None and self._clock() >= failure.at + failure.pause

    def start(
        self, gpus: Sequence[Gpu], pod: LivePod | None, vacated: AbstractAsyncContextManager[None]
    ) -> asyncio.Task[None]:
        """`vacated` is entered first, and raises UnavailableError if the cards stay in use."""
        for gpu in gpus:
            self._history.note_start_of_scrub(gpu.uuid)
        job = asyncio.create_task(self._run(gpus, pod, vacated))
        self._jobs |= {gpu.uuid: job for gpu in gpus}
        return job

    async def stop(self) -> None:
        """The disk already says that these were cut short."""
        jobs = set(self._jobs.values())
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)

    async def _run(
        self, gpus: Sequence[Gpu], pod: LivePod | None, vacated: AbstractAsyncContextManager[None]
    ) -> None:
        began = self._clock()
        try:
            async with vacated:
                await asyncio.gather(*(self._run_one(gpu, pod, began) for gpu in gpus))
        except (UnavailableError, OSError) as error:
            for gpu in gpus:
                self._fail(gpu, pod, began, str(error))
        finally:
            for gpu in gpus:
                del self._jobs[gpu.uuid]

    async def _run_one(self, gpu: Gpu, pod: LivePod | None, began: float) -> None:
        try:
            result = await self._scrub(gpu)
            self._history.note_scrubbed(gpu.uuid)
        except (UnavailableError, OSError) as error:
            self._fail(gpu, pod, began, str(error))
        else:
            self._failures.pop(gpu.uuid, None)
            self._report(Outcome(gpu, pod, result, self._clock() - began, is_news=True))

    def _fail(self, gpu: Gpu, pod: LivePod | None, began: float, problem: str) -> None:
        domain, last = self._history.last_domain(gpu.uuid), self._failures.get(gpu.uuid)
        if domain is None:  # It was scrubbed before the error came.
            return
        state, now = Unscrubbed(domain=domain, problem=problem), self._clock()
        pause = min(2 * last.pause, LONGEST_PAUSE_SECONDS) if last else FIRST_PAUSE_SECONDS
        self._failures[gpu.uuid] = _Failure(state, now, pause)
        try:
            self._history.note_failure(gpu.uuid, problem)
        except OSError as error:
            log.warning("cannot record why the scrub failed: %s", error)
        self._report(Outcome(gpu, pod, state, now - began, not last or last.state != state))
