"""What a container's processes hold, and what NVML says of that (`native/common/usage_format.h`).

The limiter writes the Usage file. A tenant can too, so its contents are never more than a claim.
The Measured file answers it, and is read-only to the tenant.
"""

import struct
from typing import NamedTuple

from aliquot.model.errors import FormatError
from aliquot.model.grant import MAX_GPUS

MAGIC = b"ALQUSAGE"
MEASURED_MAGIC = b"ALQMEASR"
VERSION = 1
SLOTS = 1024

HEADER = struct.Struct("<8sII48x")
SLOT_HEAD = struct.Struct("<QI52x")
ACCOUNT = struct.Struct("<10I24x")
SLOT_SIZE = SLOT_HEAD.size + MAX_GPUS * ACCOUNT.size
SIZE = HEADER.size + SLOTS * SLOT_SIZE

# Within the header.
ASK_OFFSET = 16
ASK = struct.Struct("<II8xI")
REFUSED_OFFSET = 36
COUNTERS_OFFSET = 40
COUNTERS = struct.Struct("<II")  # They change at each call, and while one waits at the gate.

# Within a slot of the gate's: its calls under way, and its marks.
GATE_OFFSET = 12
GATE = struct.Struct("<II")
USES_SHARING, USES_NCCL = 1, 2

# Within an account.
STAMP_OFFSET = 16
REFUSALS_OFFSET = 40
DOUBT_OFFSET = 44

ROUND_BEGAN_OFFSET = 16
CORRECTION = struct.Struct("<iI")
MEASURED_SIZE = HEADER.size + MAX_GPUS * SLOTS * CORRECTION.size


class Account(NamedTuple):
    """One process on one GPU. The header has each field's meaning."""

    held_mib: int
    asked_mib: int
    frees_under_way: int
    frees_begun: int
    stamp: int
    context_mib: int
    unattributed_mib: int
    inexact_mib: int
    exported_mib: int
    imported_mib: int


class Holding(NamedTuple):
    """One slot. It counts only while its process holds a lock on the byte at `slot_offset`."""

    slot: int
    pid_namespace: int
    pid: int
    accounts: tuple[Account, ...]  # in the Grant's order


class Ask(NamedTuple):
    """For a larger slice. It is open until the live page has its number."""

    needed_mib: int = 0  # the size with which one call would succeed
    number: int = 0
    all_wanted_mib: int = 0  # the size with which all that wait would

    def wanted_mib(self, most_mib: int) -> int:
        """Enough for all that wait, if that can be had."""
        return max(self.needed_mib, self.all_wanted_mib * (self.all_wanted_mib <= most_mib))


class Correction(NamedTuple):
    mib: int
    stamp: int

    def holds_for(self, account: Account) -> bool:
        return self.stamp >> 16 == account.stamp >> 16


def empty_header(magic: bytes) -> bytes:
    """Zeroes follow it, up to the file's size."""
    return HEADER.pack(magic, VERSION, 0)


def slot_offset(slot: int) -> int:
    return HEADER.size + slot * SLOT_SIZE


def correction_offset(gpu: int, slot: int) -> int:
    return HEADER.size + (gpu * SLOTS + slot) * CORRECTION.size


def slots_in_use(header: bytes, file_size: int) -> int:
    if len(header) < HEADER.size or file_size < SIZE:
        raise FormatError("the Usage file is cut short")
    magic, version, slots = HEADER.unpack(header)
    if (magic, version) != (MAGIC, VERSION):
        raise FormatError(f"this is not a Usage file of version {VERSION}")
    return min(int(slots), SLOTS)


def count_refusals(contents: bytes, gpu: int) -> int:
    """The slots of dead processes keep their counts."""
    first = SLOT_HEAD.size + gpu * ACCOUNT.size + REFUSALS_OFFSET
    words = memoryview(contents)[HEADER.size : slot_offset(_whole_slots(contents))].cast("I")
    return sum(words[first // words.itemsize :: SLOT_SIZE // words.itemsize])


def refused_mib(contents: bytes) -> int:
    """The size that the last refused call would have needed. An older limiter leaves it 0."""
    return int.from_bytes(contents[REFUSED_OFFSET : REFUSED_OFFSET + 4], "little")


def doubt_mib(contents: bytes, slot: int, gpu: int) -> int:
    at = slot_offset(slot) + SLOT_HEAD.size + gpu * ACCOUNT.size + DOUBT_OFFSET
    return int.from_bytes(contents[at : at + 4], "little")


def wishes_in(contents: bytes, gpus: int) -> list[bytes]:
    """Every account's stamp and estimates, undecoded. They change when it wants to be measured."""
    slots = range(HEADER.size + SLOT_HEAD.size + STAMP_OFFSET, len(contents), SLOT_SIZE)
    places = (first + gpu * ACCOUNT.size for first in slots for gpu in range(gpus))
    return [contents[place : place + 8] for place in places]


def decode_slots(contents: bytes, gpus: int, with_reservations: bool = False) -> list[Holding]:
    """Slots that hold nothing are left out. Those of dead processes are not."""
    holdings = []
    for slot in range(_whole_slots(contents)):
        first = slot_offset(slot) + SLOT_HEAD.size
        fields = ACCOUNT.iter_unpack(contents[first : first + gpus * ACCOUNT.size])
        accounts = tuple(map(Account._make, fields))
        if any(
            a.held_mib or a.imported_mib or (with_reservations and a.asked_mib) for a in accounts
        ):
            pid_namespace, pid = SLOT_HEAD.unpack_from(contents, slot_offset(slot))
            holdings.append(Holding(slot, pid_namespace, pid, accounts))
    return holdings


def gate_slots(contents: bytes) -> list[tuple[int, int, int]]:
    """Each with its calls under way and its marks, if it has any. It may be a dead process's."""
    slots = range(_whole_slots(contents))
    found = ((slot, *GATE.unpack_from(contents, slot_offset(slot) + GATE_OFFSET)) for slot in slots)
    return [(slot, calls, marks) for slot, calls, marks in found if calls or marks]


def _whole_slots(contents: bytes) -> int:
    return max(0, len(contents) - HEADER.size) // SLOT_SIZE
