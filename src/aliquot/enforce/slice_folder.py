"""The Grant and Usage files of one container, or of one `aliquot run`."""

import fcntl
import os
import struct

from aliquot.enforce.files import make_folder, write_atomically
from aliquot.model import usage
from aliquot.model.errors import FormatError
from aliquot.model.grant import Grant, encode_grant

# The limiter knows these too (`native/limiter/slice.c`).
CONTAINER_FOLDER = "/.aliquot"
GRANT_FOLDER = "grant"
GRANT_FILE = "grant/current"
USAGE_FILE = "usage"

_FLOCK = struct.Struct("hhqqi4x")


def write_slice(folder: str | os.PathLike[str], grant: Grant) -> None:
    """Can be repeated: a sound Usage file is kept, because processes may have it mapped."""
    make_folder(os.path.join(folder, GRANT_FOLDER))
    write_atomically(os.path.join(folder, GRANT_FILE), encode_grant(grant))
    try:
        read_holdings(folder)
    except (OSError, FormatError):
        write_atomically(os.path.join(folder, USAGE_FILE), usage.empty_usage(), mode=0o666)


def read_holdings(folder: str | os.PathLike[str]) -> list[usage.Holding]:
    """What living processes hold. The file is read, never mapped: a tenant can truncate it."""
    with open(os.path.join(folder, USAGE_FILE), "rb") as file:
        holdings = usage.decode_usage(file.read(usage.SIZE))
        return [holding for holding in holdings if _is_locked(file.fileno(), holding.offset)]


def _is_locked(descriptor: int, offset: int) -> bool:
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)
    answer = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))
    return bool(answer[0] != fcntl.F_UNLCK)
