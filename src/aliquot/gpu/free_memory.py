"""Takes all the memory that a card will give, to count what it holds or to overwrite it.

A kernel does the counting, so the contents never leave the card.
"""

import struct
from collections.abc import Iterable
from ctypes import c_uint64
from pathlib import Path
from typing import NamedTuple, Self

from aliquot.gpu import cuda
from aliquot.gpu.cuda import Span
from aliquot.gpu.launcher import WORD_BYTES, Launcher
from aliquot.model.errors import UnavailableError

_BLOCKS_PER_MULTIPROCESSOR = 8
_TOTALS = struct.Struct("<QQ")


class Counts(NamedTuple):
    nonzero_bytes: int
    marker_bytes: int


class Counter:
    """On the first visible card."""

    def __init__(self) -> None:
        self.launcher = Launcher(Path(__file__).with_name("count.ptx").read_bytes())
        # The totals would take a whole unit anyway, and hide what the rest of it holds.
        unit = cuda.allocate(cuda.UNIT_BYTES)
        if unit is None:
            raise UnavailableError("the card has no free memory; end what holds it")
        self.spare = Span(unit, cuda.UNIT_BYTES - _TOTALS.size)
        self._totals = unit + self.spare.size
        self.count([Span(unit, 0)])  # a first launch takes memory, and later there may be none

    def count(self, spans: Iterable[Span], marker: int = 0) -> Counts:
        """`marker` is a word of 32 bits."""
        self.launcher.write(self._totals, bytes(_TOTALS.size))
        blocks = self.launcher.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        for address, size in spans:
            arguments = size // WORD_BYTES, address, marker, self._totals
            self.launcher.launch("count_words", arguments, blocks)
        nonzero_bytes, words = _TOTALS.unpack(self.launcher.read(self._totals, _TOTALS.size))
        return Counts(nonzero_bytes, words * WORD_BYTES)


class FreeMemory:
    """Holds what is free on the first visible card, or in this process's slice of it."""

    def __init__(self, most_bytes: int | None = None) -> None:
        self._counter = Counter()
        self._spans = [self._counter.spare] if most_bytes is None else []
        self._spans += cuda.allocate_up_to(cuda.total_bytes() if most_bytes is None else most_bytes)
        self.covered_bytes = sum(span.size for span in self._spans)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """After the end of a process, the driver would take its time over this."""
        for span in self._spans:
            if span is not self._counter.spare:
                cuda.call("cuMemFree_v2", c_uint64(span.address))

    def count(self, marker: int = 0) -> Counts:
        return self._counter.count(self._spans, marker)

    def fill(self, word: int = 0) -> None:
        for address, size in self._spans:
            self._counter.launcher.fill(address, size, word)
