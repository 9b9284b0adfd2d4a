"""The audit's own tenants. Each does one task on the visible card, prints counts, and ends."""

import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from aliquot.gpu.free_memory import Counter, FreeMemory, Span
from aliquot.model.errors import AliquotError
from aliquot.model.quantity import MIB
from aliquot.probes.audit import on_chip
from aliquot.probes.audit.tasks import KILLED, own_card

_CONTROL_BYTES = 2 * MIB


def mark(marker: int, most_bytes: int, ending: str) -> None:
    with FreeMemory(most_bytes) as memory:
        memory.fill(marker)
        _end(memory.count(marker).marker_bytes, ending)


def occupy(most_bytes: int) -> None:
    """Answers with the card's used MiB meanwhile."""
    from aliquot.gpu.observer import Observer  # the other tasks need no package

    with FreeMemory(most_bytes):
        _end(Observer().read(own_card()).used_mib, KILLED)


def search(marker: int, most_bytes: int) -> list[int]:
    """Leaves zeroes, so that no later tenant finds our marker."""
    with FreeMemory(most_bytes) as memory:
        counts = memory.count(marker)
        memory.fill(0)
        return [memory.covered_bytes, counts.marker_bytes, counts.nonzero_bytes]


def recycle(marker: int) -> list[int]:
    """The positive control: what a process frees into its own pool comes back as it was."""
    counter = Counter()
    launcher = counter.launcher
    address = launcher.allocate_pooled(_CONTROL_BYTES)
    launcher.fill(address, _CONTROL_BYTES, marker)
    launcher.free_pooled(address)
    again = Span(launcher.allocate_pooled(_CONTROL_BYTES), _CONTROL_BYTES)
    found = counter.count([again], marker).marker_bytes
    launcher.fill(*again, 0)
    return [_CONTROL_BYTES, found]


def take(most_bytes: int) -> list[int]:
    with FreeMemory(most_bytes) as memory:
        return [memory.covered_bytes // MIB, memory.total_bytes // MIB]


def take_at_once(size: int) -> list[int]:
    """If that is refused, it has taken nothing from anyone."""
    launcher = Counter().launcher
    return [size // MIB if launcher.allocate(size) else 0, launcher.total_bytes() // MIB]


def _end(answer: int, ending: str) -> NoReturn:
    """Frees nothing: that is left to the driver, as after a crash."""
    _answer(answer)
    if ending == KILLED:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(0)


def _answer(value: object) -> None:
    print(json.dumps(value), flush=True)


_TASKS: dict[str, Callable[..., Any]] = {
    task.__name__: task
    for task in (mark, occupy, search, recycle, take, take_at_once, on_chip.watch, on_chip.write)
}

if __name__ == "__main__":
    name, *arguments = json.loads(sys.stdin.read())
    try:
        _answer(_TASKS[name](*arguments))
    except AliquotError as error:
        sys.exit(str(error))
