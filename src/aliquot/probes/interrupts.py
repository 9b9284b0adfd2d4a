"""Turns the signals that ask us to stop into exceptions, so that every clean-up runs."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Only the first one counts: an impatient second must not cut the clean-up short."""
    is_stopping = False

    def stop(number: int, _: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise SystemExit(128 + number)

    with _handling(stop):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that comes meanwhile takes effect afterwards."""
    received: list[int] = []
    try:
        with _handling(lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _handling(handler: Callable[[int, object], None]) -> Iterator[None]:
    # Under nohup, SIGHUP stays ignored.
    heeded = (number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN)
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
