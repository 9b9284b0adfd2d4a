"""Where a slice stands in a park or a wake. It is written before each step, beside the Grant."""

from enum import StrEnum
from pathlib import Path

from msgspec import field

from aliquot.host import proc
from aliquot.host.files import write_atomically
from aliquot.model.codec import Value, decode, encode
from aliquot.model.parking import Parking, State

FILE = "parking.json"


class Phase(StrEnum):
    RUNNING = "Running"  # In every other, the gate is shut.
    CLOSING = "Closing"  # Its calls drain, and its processes are locked.
    LOCKED = "Locked"  # All are locked, and copies may have begun.
    PARKED = "Parked"  # Only in this one is its room free for others.
    WAKING = "Waking"
    ENDING = "Ending"  # Some of its processes are to be ended, and the rest to go on.


class Process(Value, frozen=True, kw_only=True):
    pid: int
    started_at: int
    mib: int = field(default=0, name="memoryMiB")  # when it was parked

    @property
    def is_alive(self) -> bool:
        return proc.started_at(self.pid) == self.started_at


class Record(Value, frozen=True, kw_only=True):
    phase: Phase = Phase.PARKED
    processes: tuple[Process, ...] = ()  # that may be locked or parked
    restored: tuple[Process, ...] = ()  # that have ever been
    doomed: tuple[Process, ...] = ()
    status: Parking = Parking(state=State.EMPTY)


def read_record(folder: Path) -> Record:
    """Raises FormatError if it is damaged."""
    try:
        return decode((folder / FILE).read_text(errors="replace"), Record)
    except FileNotFoundError:
        return Record()


def write_record(folder: Path, record: Record) -> None:
    """It need not outlast the power, since the processes do not."""
    write_atomically(folder / FILE, encode(record).encode(), sync=False)
