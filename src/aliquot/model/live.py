"""The limits that can change while a slice runs (`native/limiter/core/live_format.h`).

The limiter maps this page, so it is changed in place, one word at a time.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from aliquot.model.errors import FormatError
from aliquot.model.grant import MAX_GPUS

MAGIC = b"ALQLIVEP"
VERSION = 1

HEADER = struct.Struct("<8sI116x")
ENTRY = struct.Struct("<II120x")
SIZE = HEADER.size + MAX_GPUS * ENTRY.size


class LiveGpu(NamedTuple):
    """Each field is one word of 32 bits."""

    memory_mib: int
    compute_percent: int = 0


def offset_of(gpu: int, field: str) -> int:
    return HEADER.size + gpu * ENTRY.size + 4 * LiveGpu._fields.index(field)


def encode_live(gpus: Sequence[LiveGpu]) -> bytes:
    entries = b"".join(ENTRY.pack(*gpu) for gpu in gpus)
    return (HEADER.pack(MAGIC, VERSION) + entries).ljust(SIZE, b"\0")


def decode_live(data: bytes) -> tuple[LiveGpu, ...]:
    """In the Grant's order."""
    if len(data) < SIZE or HEADER.unpack_from(data) != (MAGIC, VERSION):
        raise FormatError(f"this is not a live page of version {VERSION}")
    gpus = map(LiveGpu._make, ENTRY.iter_unpack(data[HEADER.size : SIZE]))
    return tuple(gpu for gpu in gpus if gpu.memory_mib)
