"""Rounds at a steady pace, so that the work in one does not put off the next."""

import time


class Pace:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._began = time.monotonic()

    def wait(self) -> None:
        """Other threads get some time also when the rounds run over."""
        time.sleep(max(self._began + self._seconds - time.monotonic(), self._seconds / 10))
        self._began = time.monotonic()
