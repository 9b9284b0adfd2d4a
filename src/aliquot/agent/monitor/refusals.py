"""Tells a pod's owner when the limiter has refused memory. Its program sees only CUDA's error."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from aliquot.agent.context import Context
from aliquot.agent.state.limiter_files import first_with_the_same_files
from aliquot.agent.state.node_state import NodeState
from aliquot.agent.state.snapshot import PodRecord
from aliquot.enforce.limiter.slice_folder import UsageReader
from aliquot.model import usage
from aliquot.model.errors import FormatError
from aliquot.model.pod import LivePod

LOOK_SECONDS = 2.0
# Between two events on one container. It doubles each time, for a program that keeps trying.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 5.0, 1200.0


class _Told(NamedTuple):
    refusals: int = 0
    next_at: float = -math.inf
    pause: float = FIRST_PAUSE_SECONDS
    unmet_mib: int = 0  # what the last call needed, while the slice is smaller


class RefusalWatch:
    def __init__(
        self, context: Context, state: NodeState, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._context = context
        self._state = state
        self._clock = clock
        self._look_at = -math.inf
        # The agent before this one has told of these.
        self._told: dict[tuple[str, str], _Told] = {}
        for pod, record, first in self._accounts(only_finished=False):
            refusals, needed_mib = self._read(pod, record, first)
            unmet_mib = _unmet(record, _current(pod, record, first), needed_mib)
            self._told[pod.key, first] = _Told(refusals, unmet_mib=unmet_mib)

    async def look(self) -> float:
        """It never waits, so it has seen a finished pod's files before they are removed."""
        now = self._clock()
        is_due = now >= self._look_at
        if is_due:
            self._look_at = now + LOOK_SECONDS
            self._told = {key: v for key, v in self._told.items() if key[0] in self._context.pods}
        for pod, record, first in self._accounts(only_finished=not is_due):
            told = self._told.get((pod.key, first), _Told())
            if told.unmet_mib:
                told = self._told[pod.key, first] = self._tell_of_raise(pod, record, first, told)
            if now < told.next_at and not pod.finished:
                continue
            refusals, needed_mib = self._read(pod, record, first)
            if refusals > told.refusals:
                pause = min(2 * told.pause, LONGEST_PAUSE_SECONDS)
                container = _current(pod, record, first)
                unmet_mib = _unmet(record, container, needed_mib)
                self._told[pod.key, first] = _Told(refusals, now + told.pause, pause, unmet_mib)
                self._tell(pod, record, container, refusals, needed_mib)
        return self._look_at - now

    def _accounts(self, only_finished: bool) -> Iterator[tuple[LivePod, PodRecord, str]]:
        """With the container under whose name the files lie. Init containers can share them."""
        for uid, record in self._state.snapshot().admitted.items():
            if (pod := self._context.pods.get(uid)) and (pod.finished or not only_finished):
                names = (piece.container for piece in record.slices if piece.needs_limiter)
                for first in {first_with_the_same_files(record, name) for name in names}:
                    yield pod, record, first

    def _read(self, pod: LivePod, record: PodRecord, container: str) -> tuple[int, int]:
        folder = self._state.limiter_files.folder_of(pod.key, container)
        with suppress(OSError, FormatError), UsageReader(folder) as reader:
            contents, cards = reader.read(), range(len(record.of(container)))
            return sum(usage.count_refusals(contents, n) for n in cards), usage.refused_mib(
                contents
            )
        return 0, 0

    def _tell_of_raise(self, pod: LivePod, record: PodRecord, first: str, told: _Told) -> _Told:
        """Or `why` would go on advising a size that the slice already has."""
        container = _current(pod, record, first)
        if _unmet(record, container, told.unmet_mib):
            return told
        self._context.events.about_raise(pod, container, record.limiter_mib(container))
        return told._replace(unmet_mib=0)

    def _tell(
        self, pod: LivePod, record: PodRecord, container: str, refusals: int, needed_mib: int
    ) -> None:
        piece, size_mib = record.of(container)[0], record.limiter_mib(container)
        if gpu := self._context.hardware.inventory.gpu(piece.uuid):
            self._context.events.about_refusals(pod, container, gpu, size_mib, refusals, needed_mib)


def _current(pod: LivePod, record: PodRecord, first: str) -> str:
    """Of the containers that share these files."""
    names = (piece.container for piece in record.slices)
    sharers = [name for name in names if first_with_the_same_files(record, name) == first]
    return next((name for name in sharers if name not in pod.completed), sharers[-1])


def _unmet(record: PodRecord, container: str, needed_mib: int) -> int:
    return needed_mib if needed_mib > record.limiter_mib(container) else 0
