"""The files of one container, or of one `aliquot run`."""

import fcntl
import os
import struct

from aliquot.host.files import make_folder, write_atomically
from aliquot.model import usage
from aliquot.model.errors import FormatError
from aliquot.model.grant import MAX_GPUS, Grant, decode_grant, encode_grant

Folder = str | os.PathLike[str]

# The limiter knows these too (`native/limiter/core/slice.c`).
CONTAINER_FOLDER = "/.aliquot"
GRANT_FOLDER = "grant"
GRANT_FILE = "grant/current"
LIVE_FILE = "grant/live"
MEASURED_FILE = "grant/measured"
USAGE_FILE = "usage"

_FLOCK = struct.Struct("hhqqi4x")


def write_grant(folder: Folder, grant: Grant) -> None:
    make_folder(os.path.join(folder, GRANT_FOLDER))
    write_atomically(os.path.join(folder, GRANT_FILE), encode_grant(grant))


def write_empty_measured(folder: Folder) -> None:
    """In place, because it may be mapped, and may have other names."""
    descriptor = os.open(os.path.join(folder, MEASURED_FILE), os.O_WRONLY | os.O_CREAT)
    with open(descriptor, "wb") as file:
        os.fchmod(descriptor, 0o644)
        file.write(usage.empty_header(usage.MEASURED_MAGIC).ljust(usage.MEASURED_SIZE, b"\0"))


def write_empty_usage(path: Folder) -> None:
    write_atomically(path, usage.empty_header(usage.MAGIC), 0o666, usage.SIZE, sync=False)


def read_grant(folder: Folder) -> Grant:
    with open(os.path.join(folder, GRANT_FILE), "rb") as file:
        return decode_grant(file.read())


def read_holdings(folder: Folder, gpus: int = MAX_GPUS) -> list[usage.Holding]:
    """What living processes hold. A tenant's locks can make this slow."""
    with UsageReader(folder) as reader:
        return [
            held for held in usage.decode_slots(reader.read(), gpus) if reader.is_alive(held.slot)
        ]


def read_refusals(folder: Folder) -> dict[str, int]:
    """By the UUIDs in the Grant."""
    with UsageReader(folder) as reader:
        data = reader.read()
    return {gpu.uuid: usage.count_refusals(data, n) for n, gpu in enumerate(read_grant(folder))}


def read_refused_mib(folder: Folder) -> int:
    with UsageReader(folder) as reader:
        return usage.refused_mib(reader.read())


class UsageReader:
    """The file is read, never mapped: a tenant can truncate it."""

    def __init__(self, folder: Folder) -> None:
        """Raises FormatError for a file that is spoilt. One that is spoilt later reads as empty."""
        self.most_slots = 0  # that have been in use
        # A tenant's lease on the file would hold an ordinary `open` up.
        self._descriptor = os.open(os.path.join(folder, USAGE_FILE), os.O_RDONLY | os.O_NONBLOCK)
        try:
            self._header = os.pread(self._descriptor, usage.HEADER.size, 0)
            self._length = self._length_in_use()
        except (OSError, FormatError):
            os.close(self._descriptor)
            raise

    def __enter__(self) -> "UsageReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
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

    def read_ask(self) -> usage.Ask:
        found = os.pread(self._descriptor, usage.ASK.size, usage.ASK_OFFSET)
        return usage.Ask(*usage.ASK.unpack(found.ljust(usage.ASK.size, b"\0")))

    def read_counters(self) -> tuple[int, ...]:
        found = os.pread(self._descriptor, usage.COUNTERS.size, usage.COUNTERS_OFFSET)
        return usage.COUNTERS.unpack(found.ljust(usage.COUNTERS.size, b"\0"))

    def is_alive(self, slot: int) -> bool:
        question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, usage.slot_offset(slot), 1, 0)
        answer = _FLOCK.unpack(fcntl.fcntl(self._descriptor, fcntl.F_OFD_GETLK, question))
        return bool(answer[0] != fcntl.F_UNLCK)

    def _length_in_use(self) -> int:
        slots = usage.slots_in_use(self._header, os.fstat(self._descriptor).st_size)
        self.most_slots = max(self.most_slots, slots)
        return usage.slot_offset(slots)
