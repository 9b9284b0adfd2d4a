"""Times copies that run at once. CLOCK_MONOTONIC is the same in all of them."""

import select
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from aliquot.host.worker import Worker
from aliquot.model.errors import UnavailableError
from aliquot.probes.bench.figures import Sample
from aliquot.probes.bench.modes import Arrangement, confirm_served, terminate_clients
from aliquot.probes.bench.repeater import repeat
from aliquot.probes.bench.settings import Settings
from aliquot.probes.bench.workloads import Workloads
from aliquot.probes.children import ending_what_starts

_HEAD_START_SECONDS = 0.02


@contextmanager
def workers(arrangement: Arrangement, settings: Settings) -> Iterator[list[Worker]]:
    with _running(arrangement, settings.timeout) as copies:
        for copy in copies:
            copy.send(Workloads)
        for copy in copies:
            copy.receive()
        yield copies


@contextmanager
def repeaters(arrangement: Arrangement, settings: Settings) -> Iterator[list[Worker]]:
    """They are warm: each has completed a step, and so is past its start-up."""
    with _running(arrangement, settings.timeout) as copies:
        for copy in copies:
            copy.send(repeat, settings.step or "", settings.command)
        _steps_from(0, copies, 0, settings)
        _steps_from(0, copies, settings.warm_up, settings, at_least=0)
        yield copies


@contextmanager
def _running(arrangement: Arrangement, timeout: float) -> Iterator[list[Worker]]:
    if_hung = f"a copy did not answer in {timeout:g} s; see --timeout"
    start = partial(Worker, "a copy", timeout, arrangement.environment, arrangement.prefix, if_hung)
    with ExitStack() as pipes, ending_what_starts():
        try:
            yield [pipes.enter_context(start()) for _ in range(arrangement.tenants)]
            if arrangement.daemon:
                confirm_served(arrangement.daemon)
        finally:
            if arrangement.daemon:
                terminate_clients(arrangement.daemon)


def time_built_in(copies: Sequence[Worker], step: object, settings: Settings) -> list[Sample]:
    begin = time.monotonic() + _HEAD_START_SECONDS + settings.warm_up
    for copy in copies:
        copy.send(Workloads.run, step, begin, begin + settings.seconds)
    samples = [copy.receive(settings.warm_up + settings.seconds) for copy in copies]
    if not all(sample.latencies for sample in samples):
        raise UnavailableError(f"a copy got no turn in {settings.seconds:g} s; raise --seconds")
    return samples


def time_command(copies: Sequence[Worker], settings: Settings) -> list[Sample]:
    """Every copy goes on until the slowest has a step to show, so none is ever timed alone."""
    steps = _steps_from(time.monotonic(), copies, settings.seconds, settings)
    return [Sample(len(latencies) / sum(latencies), latencies) for latencies in steps]


def _steps_from(
    begin: float, copies: Sequence[Worker], seconds: float, settings: Settings, at_least: int = 1
) -> list[list[float]]:
    """For each copy, the latencies of steps that it began after `begin`."""
    end = time.monotonic() + seconds
    steps: dict[Worker, list[float]] = {copy: [] for copy in copies}
    heard_at = dict.fromkeys(copies, time.monotonic())
    while (now := time.monotonic()) < end or min(map(len, steps.values())) < at_least:
        if (patience := min(heard_at.values()) + settings.timeout - now) <= 0:
            fix = "print its lines unbuffered" if settings.step else "name its steps with --step"
            raise UnavailableError(
                f"{settings.command[0]} completed no step in {settings.timeout:g} s; "
                f"{fix}, or raise --timeout"
            )
        wait = min(patience, end - now) if now < end else patience
        for copy in select.select(copies, [], [], wait)[0]:
            began, ended = copy.receive()
            if began >= begin:
                steps[copy].append(ended - began)
            heard_at[copy] = time.monotonic()
    return list(steps.values())
