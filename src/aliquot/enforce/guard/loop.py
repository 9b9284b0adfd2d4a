"""The loop that corrects the limiter's charges and runs the guard, for the agent and for `run`."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from aliquot.enforce.guard.guard import Bookings, CardState, Guard, Rules
from aliquot.gpu.nvml import HANGS
from aliquot.gpu.watchdog import Watchdog

ROUNDS_BETWEEN_LOOKS = 3

CardStates = Mapping[str, CardState]  # by UUID


class Scope(NamedTuple):
    """What is to be guarded now. A card is judged again whenever `bookings` differs."""

    uuids: Iterable[str]
    bookings: Bookings
    rules: Rules


class GuardLoop:
    def __init__(
        self,
        guard: Guard,
        correct: Callable[[], None],
        scope: Callable[[], Scope],
        review: Callable[[CardStates, float], None],
        round_seconds: float,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        """`correct` runs one round of a Corrector. `review` gets what each look found, and when it
        began. Both may call NVML."""
        self._guard, self._correct = guard, correct
        self._scope, self._review = scope, review
        self._round_seconds = round_seconds
        self._clock, self._sleep = clock, sleep
        self._watchdog = Watchdog(self._run_forever, clock)
        self._round_began = clock()
        self._failure = ""

    def start(self) -> None:
        self._watchdog.start()

    @property
    def problem(self) -> str:
        """Why no card is guarded just now. Any thread may ask."""
        return HANGS if self._watchdog.is_hung else self._failure

    def run_cycle(self) -> None:
        try:
            for _ in range(ROUNDS_BETWEEN_LOOKS):
                self._wait_for_round()
                self._correct()
            self._look(self._scope(), self._clock())
            self._failure = ""
        except Exception as error:  # A guard that has died must not look alive.
            if not self._failure:
                import logging  # `run` must start quickly.

                logging.getLogger(__name__).exception("the guard has failed, and will try again")
            self._failure = f"it has failed: {error}"
        self._watchdog.note_progress()

    def _run_forever(self) -> None:
        while True:
            self.run_cycle()

    def _wait_for_round(self) -> None:
        """The work of one round does not put off the next, but other threads always get a turn."""
        left = self._round_began + self._round_seconds - self._clock()
        self._sleep(max(left, self._round_seconds / 10))
        self._round_began = self._clock()

    def _look(self, scope: Scope, began: float) -> None:
        states = {u: self._guard.look_at(u, scope.bookings, scope.rules) for u in scope.uuids}
        self._review(states, began)
