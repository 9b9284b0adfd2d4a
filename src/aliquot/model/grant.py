"""One container's limits, as the limiter reads them (`native/limiter/core/grant.h`).

`aliquot run` imports this, so it keeps to the parts of the standard library that load quickly.
"""

import struct
from typing import NamedTuple

from aliquot.model.errors import FormatError

MAGIC = b"ALQGRANT"
VERSION = 1
MAX_GPUS = 16

# What a context is taken to need on a card whose size is not known (`chips.py`).
CONTEXT_MIB = 320
# Kept free inside the slice for what the driver allocates with no call that could be refused.
HEADROOM_MIB = 64
SMALLEST_USEFUL_MIB = CONTEXT_MIB + HEADROOM_MIB
GUARD_TOLERANCE_MIB = 256

MAY_BURST = 1  # a flag: the slice may use GPU time that nobody else wants
HAS_LIVE_PAGE = 2  # a flag: the sizes in the live page hold in place of these
PARKS = 4  # a flag: its processes load the gate, which is shut at first

HEADER = struct.Struct("<8sII48x")
ENTRY = struct.Struct("<16sIIIII28x")


class GrantedGpu(NamedTuple):
    uuid: str
    memory_mib: int
    compute_percent: int | None = None
    context_mib: int = CONTEXT_MIB
    headroom_mib: int = HEADROOM_MIB
    flags: int = 0


Grant = tuple[GrantedGpu, ...]


def encode_grant(grant: Grant) -> bytes:
    entries = (
        ENTRY.pack(
            uuid_bytes(gpu.uuid),
            gpu.memory_mib,
            gpu.compute_percent or 0,
            gpu.context_mib,
            gpu.headroom_mib,
            gpu.flags,
        )
        for gpu in grant
    )
    return HEADER.pack(MAGIC, VERSION, len(grant)) + b"".join(entries)


def decode_grant(data: bytes) -> Grant:
    try:
        magic, version, count = HEADER.unpack_from(data)
        if (magic, version) != (MAGIC, VERSION) or count > MAX_GPUS:
            raise FormatError(f"this is not a Grant of version {VERSION}")
        entries = [ENTRY.unpack_from(data, HEADER.size + i * ENTRY.size) for i in range(count)]
    except struct.error as error:
        raise FormatError("the Grant is cut short") from error
    return tuple(
        GrantedGpu(uuid_text(uuid), memory, compute or None, *estimates)
        for uuid, memory, compute, *estimates in entries
    )


def uuid_text(raw: bytes, kind: str = "GPU") -> str:
    digits = raw.hex()
    return "-".join((kind, digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def uuid_bytes(text: str) -> bytes:
    try:
        raw = bytes.fromhex(text.removeprefix("GPU-").removeprefix("MIG-").replace("-", ""))
    except ValueError:
        raw = b""
    if len(raw) != 16:
        raise FormatError(f"{text!r} is not a GPU's UUID")
    return raw
