"""The files of one container, or of one `aliquot run`."""

import fcntl
import os
import struct

from aliquot.enforce.files import make_folder, write_atomically
from aliquot.model import usage
from aliquot.model.errors import FormatError
from aliquot.model.grant import MAX_GPUS, Grant, decode_grant, encode_grant

Folder = str | os.PathLike[str]

# The limiter knows these too (`native/limiter/slice.c`).
CONTAINER_FOLDER = "/.aliquot"
GRANT_FOLDER = "grant"
GRANT_FILE = "grant/current"
MEASURED_FILE = "grant/measured"
USAGE_FILE = "usage"

_FLOCK = struct.Struct("hhqqi4x")


def write_slice(folder: Folder, grant: Grant) -> None:
    """Can be repeated: a sound Usage file is kept, because processes may have it mapped."""
    make_folder(os.path.join(folder, GRANT_FOLDER))
    try:
        read_holdings(folder)
    except (OSError, FormatError):
        header = usage.empty_header(usage.MEASURED_MAGIC)
        write_atomically(os.path.join(folder, MEASURED_FILE), header, size=usage.MEASURED_SIZE)
        write_empty_usage(os.path.join(folder, USAGE_FILE))
    write_atomically(os.path.join(folder, GRANT_FILE), encode_grant(grant))


def write_empty_usage(path: Folder) -> None:
    write_atomically(path, usage.empty_header(usage.MAGIC), mode=0o666, size=usage.SIZE)


def read_grant(folder: Folder) -> Grant:
    with open(os.path.join(folder, GRANT_FILE), "rb") as file:
        return decode_grant(file.read())


def read_holdings(folder: Folder, gpus: int = MAX_GPUS) -> list[usage.Holding]:
    """What living processes hold. The file is read, never mapped: a tenant can truncate it."""
    descriptor = os.open(os.path.join(folder, USAGE_FILE), os.O_RDONLY)
    try:
        header = os.pread(descriptor, usage.HEADER.size, 0)
        slots = usage.slots_in_use(header, os.fstat(descriptor).st_size)
        data = os.pread(descriptor, slots * usage.SLOT_SIZE, usage.HEADER.size)
        return [held for held in usage.decode_slots(data, gpus) if _is_alive(descriptor, held.slot)]
    finally:
        os.close(descriptor)


def _is_alive(descriptor: int, slot: int) -> bool:
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, usage.slot_offset(slot), 1, 0)
    answer = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))
    return bool(answer[0] != fcntl.F_UNLCK)
