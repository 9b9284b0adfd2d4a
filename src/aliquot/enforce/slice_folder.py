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
    with UsageReader(folder) as reader:
        return reader.holdings(reader.read(), gpus)


def read_refusals(folder: Folder) -> dict[str, int]:
    """By the UUIDs in the Grant."""
    with UsageReader(folder) as reader:
        data = reader.read()[usage.HEADER.size :]
    return {gpu.uuid: usage.count_refusals(data, n) for n, gpu in enumerate(read_grant(folder))}


class UsageReader:
    """The file is read, never mapped: a tenant can truncate it."""

    def __init__(self, folder: Folder) -> None:
        """Raises FormatError for a file that is spoilt. One that is spoilt later reads as empty."""
        self._descriptor = os.open(os.path.join(folder, USAGE_FILE), os.O_RDONLY)
        try:
            self._header = os.pread(self._descriptor, usage.HEADER.size, 0)
            self._length = self._length_in_use()
        except (OSError, FormatError):
            os.close(self._descriptor)
            raise

    def __enter__(self) -> "UsageReader":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def is_current(self) -> bool:
        return os.fstat(self._descriptor).st_nlink > 0

    def read(self) -> bytes:
        """The header, and the slots that have ever been used."""
        contents = os.pread(self._descriptor, self._length, 0)
        if contents.startswith(self._header):
            return contents
        self._header = contents[: usage.HEADER.size]
        try:
            self._length = self._length_in_use()
        except FormatError:
            self._header, self._length = b"spoilt", usage.HEADER.size
            return b""
        return os.pread(self._descriptor, self._length, 0)

    def holdings(self, contents: bytes, gpus: int) -> list[usage.Holding]:
        """What living processes hold."""
        slots = usage.decode_slots(contents[usage.HEADER.size :], gpus)
        return [held for held in slots if _is_alive(self._descriptor, held.slot)]

    def _length_in_use(self) -> int:
        size = os.fstat(self._descriptor).st_size
        return usage.slot_offset(usage.slots_in_use(self._header, size))


def _is_alive(descriptor: int, slot: int) -> bool:
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, usage.slot_offset(slot), 1, 0)
    answer = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))
    return bool(answer[0] != fcntl.F_UNLCK)
