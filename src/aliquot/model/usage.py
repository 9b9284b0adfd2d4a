"""What a container's processes hold, as the limiter writes it (`native/common/usage_format.h`).

A tenant can write to this file, so its contents are never more than a claim.
"""

import struct
from typing import NamedTuple

from aliquot.model.errors import FormatError
from aliquot.model.grant import MAX_GPUS

MAGIC = b"ALQUSAGE"
VERSION = 1
SLOTS = 1024

HEADER = struct.Struct("<8sII48x")
SLOT = struct.Struct("<QI52x" + "I4x" * MAX_GPUS)
SIZE = HEADER.size + SLOTS * SLOT.size


class Holding(NamedTuple):
    """One slot. It counts only while its process holds a lock on the byte at `offset`."""

    offset: int
    pid_namespace: int
    pid: int
    held_mib: tuple[int, ...]  # for each GPU, in the Grant's order


def empty_usage() -> bytes:
    return HEADER.pack(MAGIC, VERSION, 0).ljust(SIZE, b"\0")


def decode_usage(data: bytes) -> list[Holding]:
    if len(data) < SIZE or HEADER.unpack_from(data)[:2] != (MAGIC, VERSION):
        raise FormatError(f"this is not a Usage file of version {VERSION}")
    holdings = []
    for index in range(min(HEADER.unpack_from(data)[2], SLOTS)):
        offset = HEADER.size + index * SLOT.size
        pid_namespace, pid, *held = SLOT.unpack_from(data, offset)
        if any(held):
            holdings.append(Holding(offset, pid_namespace, pid, tuple(held)))
    return holdings
