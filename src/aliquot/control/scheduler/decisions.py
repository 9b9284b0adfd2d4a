"""Makes decisions one at a time, on a cache that stands still, and keeps the event loop free.

Nearly all are over in a millisecond or two, and are made on the loop. One that is not starts again
in a thread. The loop then goes on serving the webhook and the health checks, and what the watches
bring waits for the decision to end.
"""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial, wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from aliquot.placement.filter.effort import OutOfTime

log = logging.getLogger(__name__)

T = TypeVar("T")
P = ParamSpec("P")

# Both are CPU time, so that no pod is blamed for a machine that stalls.
ON_THE_LOOP_SECONDS = 0.05
LONGEST_SECONDS = 5.0  # The scheduler waits for 15.


class Decisions:
    def __init__(self, clock: Callable[[], float] = time.thread_time) -> None:
        self._clock = clock
        self._turn = asyncio.Lock()
        self._deadline = math.inf
        self._has_left_the_loop = False
        self._decider: int | None = None  # a thread
        self._changes: deque[Callable[[], None]] = deque()

    def checkpoint(self) -> None:
        if self._deadline != math.inf and self._clock() > self._deadline:
            raise OutOfTime

    async def make(self, decide: Callable[[], T], seconds: float = LONGEST_SECONDS) -> T:
        """Raises OutOfTime after `seconds`. `decide` may be cut off, and then repeated."""
        await self._turn.acquire()
        with ExitStack() as cleanup:
            cleanup.callback(self._turn.release)
            with suppress(OutOfTime):
                return self._within(ON_THE_LOOP_SECONDS, decide)
            cleanup.pop_all()
        self._has_left_the_loop = True
        answer = asyncio.get_running_loop().run_in_executor(None, self._within, seconds, decide)
        # The turn lasts as long as the thread works, also if the caller is cancelled.
        answer.add_done_callback(lambda _: self._catch_up())
        return await asyncio.shield(answer)

    def change(self, apply: Callable[[], None]) -> None:
        if self._has_left_the_loop and self._decider != threading.get_ident():
            self._changes.append(apply)
        else:
            apply()

    def _within(self, seconds: float, decide: Callable[[], T]) -> T:
        self._deadline, self._decider = self._clock() + seconds, threading.get_ident()
        try:
            return decide()
        finally:
            self._deadline, self._decider = math.inf, None

    def _catch_up(self) -> None:
        self._has_left_the_loop = False
        while self._changes:
            try:
                self._changes.popleft()()
            except Exception:  # Its sender has moved on, and the other changes still count.
                log.exception("cannot take note of a change")
        self._turn.release()


class _Deciding(Protocol):
    decisions: Decisions


Owner = TypeVar("Owner", bound=_Deciding)


def between_decisions(
    method: Callable[Concatenate[Owner, P], None],
) -> Callable[Concatenate[Owner, P], None]:
    """For a method that changes what decisions read. Calls take effect in their order."""

    def deferring(owner: Owner, /, *args: P.args, **kwargs: P.kwargs) -> None:
        owner.decisions.change(partial(method, owner, *args, **kwargs))

    return wraps(method)(deferring)
