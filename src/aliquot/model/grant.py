"""One container's limits, as the limiter reads them (`native/limiter/grant_format.h`).

`aliquot run` imports this, so it keeps to the parts of the standard library that load quickly.
"""

import struct
from typing import NamedTuple

from aliquot.model.errors import FormatError

MAGIC = b"ALQGRANT"
VERSION = 1
MAX_GPUS = 16

# No call reports what a context takes, so the limiter charges this estimate.
CONTEXT_MIB = 336

HEADER = struct.Struct("<8sII48x")
ENTRY = struct.Struct("<16sIII36x")


class GrantedGpu(NamedTuple):
    uuid: str
    memory_mib: int
    compute_percent: int | None = None
    context_mib: int = CONTEXT_MIB


Grant = tuple[GrantedGpu, ...]


def encode_grant(grant: Grant) -> bytes:
    entries = (
        ENTRY.pack(uuid_bytes(gpu.uuid), gpu.memory_mib, gpu.compute_percent or 0, gpu.context_mib)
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
        GrantedGpu(uuid_text(uuid), memory, compute or None, context)
        for uuid, memory, compute, context in entries
    )


def uuid_text(raw: bytes) -> str:
    digits = raw.hex()
    return "-".join(("GPU", digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def uuid_bytes(text: str) -> bytes:
    try:
        raw = bytes.fromhex(text.removeprefix("GPU-").replace("-", ""))
    except ValueError:
        raw = b""
    if len(raw) != 16:
        raise FormatError(f"{text!r} is not a GPU's UUID")
    return raw
