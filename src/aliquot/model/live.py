"""The limits that can change while a slice runs (`native/limiter/core/live_format.h`).

The limiter maps this page, so it is changed in place, one word of 32 bits at a time.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from aliquot.model.errors import FormatError
from aliquot.model.grant import MAX_GPUS

MAGIC = b"ALQLIVEP"
VERSION = 1
WHOLE_CARD = 10000  # as a weight
MOST_LISTED = 64

WORD = 4
HEADER = struct.Struct("<8sIII108x")
TAKES_TURNS_OFFSET = 12
IS_SHUT_OFFSET = 16
FIELDS = struct.Struct("<8I96x")
NEIGHBOUR = struct.Struct("<4I")
ENTRY_SIZE = FIELDS.size + MOST_LISTED * NEIGHBOUR.size
SIZE = HEADER.size + MAX_GPUS * ENTRY_SIZE


class LiveGpu(NamedTuple):
    memory_mib: int
    compute_percent: int = 0
    weight: int = 0  # its part of a busy card's time. With 0, it takes no turns.
    rank: int = 0  # A higher one goes first.
    top_rank: int = 0  # on its card
    unlisted_weight: int = 0  # of each neighbour that is not listed
    grow_to_mib: int = 0  # the most that it may ask for just now. With 0, it never grows.
    answered: int = 0  # the number of the last ask that has been dealt with


class Neighbour(NamedTuple):
    """A slice on the card that has a share or a rank."""

    id: int
    weight: int
    rank: int
    is_capped: bool


def status_id(name: str) -> int:
    """FNV-1a of the hexadecimal digits in a status's name, which its author cannot change."""
    found = 2166136261
    for digit in (each for each in name.encode() if each in b"0123456789abcdefABCDEF"):
        found = (found ^ digit) * 16777619 % 2**32
    return found


def offset_of(gpu: int, field: str) -> int:
    return HEADER.size + gpu * ENTRY_SIZE + WORD * LiveGpu._fields.index(field)


def listed_offset(gpu: int) -> int:
    return HEADER.size + gpu * ENTRY_SIZE + FIELDS.size


def encode_live(gpus: Sequence[LiveGpu], is_shut: bool = False) -> bytes:
    header = HEADER.pack(MAGIC, VERSION, any(gpu.weight for gpu in gpus), is_shut)
    entries = b"".join(FIELDS.pack(*gpu).ljust(ENTRY_SIZE, b"\0") for gpu in gpus)
    return (header + entries).ljust(SIZE, b"\0")


def decode_live(data: bytes) -> tuple[LiveGpu, ...]:
    """In the Grant's order."""
    if len(data) < SIZE or HEADER.unpack_from(data)[:2] != (MAGIC, VERSION):
        raise FormatError(f"this is not a live page of version {VERSION}")
    gpus = (LiveGpu(*FIELDS.unpack_from(data, at)) for at in range(HEADER.size, SIZE, ENTRY_SIZE))
    return tuple(gpu for gpu in gpus if gpu.memory_mib)
