"""What keeps a slice from being parked. The driver may break a process that it cannot park."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.enforce.guard.processes import BYPASS_MARK
from aliquot.enforce.limiter.libraries import GATE
from aliquot.enforce.limiter.slice_folder import UsageReader
from aliquot.enforce.parking.record import Process
from aliquot.host import proc
from aliquot.host.memory import Headroom, headrooms
from aliquot.model import usage
from aliquot.model.conditions import Condition
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.parking import Obstacle, not_parkable

# Its threads run on while it is parked, and may take more.
LEAST_MARGIN_MIB, MOST_MARGIN_MIB = 64, 2048
_PARTS_OF_THE_LIMIT = 20

_MANAGED = not_parkable(Obstacle.MANAGED_MEMORY, "it holds managed memory")
_SHARED = not_parkable(Obstacle.SHARED_MEMORY, "it shares GPU memory with another process or API")
_NCCL = not_parkable(Obstacle.NCCL, "it uses NCCL")
_NO_GATE = not_parkable(
    Obstacle.NO_GATE, "one of its processes gets around the limiter, so nothing would wake it"
)


def first_obstacle(
    folder: Path, processes: list[Process], pending: Iterable[Process]
) -> Condition | None:
    """`pending` are the processes that other parks are about to copy to the host."""
    found = [*_by_its_own_word(folder), *_by_what_is_mapped(processes)]
    return found[0] if found else lack_of_host_memory(processes, pending)


def lack_of_host_memory(processes: list[Process], pending: Iterable[Process]) -> Condition | None:
    needed_mib = sum(each.mib for each in processes)
    try:
        taken = _mib_by_cgroup(pending)
        short = (r for r in _headrooms(processes) if _spare_mib(r) < needed_mib + taken[r.cgroup])
        room = next(short, None)
    except UnavailableError as error:
        return not_parkable(Obstacle.HOST_MEMORY, f"its host memory is not known, since {error}")
    if room is None:
        return None
    lack = "the machine has too little free"
    if not room.is_the_hosts:
        lack = f"its limit of {room.limit_mib} MiB leaves too little; raise that"
    message = f"the copy needs {needed_mib} MiB of host memory, and {lack}"
    return not_parkable(Obstacle.HOST_MEMORY, message)


def is_near_its_limit(processes: Collection[Process], is_raised: bool) -> bool:
    """Then a wake gives the copy's memory back. Raised limits count as they were."""
    lent_mib = sum(each.mib for each in processes) * is_raised
    with suppress(UnavailableError):
        return any(
            room.free_mib - lent_mib * (not room.is_the_hosts) < _margin_mib(room) // 2
            for room in _headrooms(processes)
        )
    return False


def declared_obstacle(folder: Path) -> Condition | None:
    """It needs no call to the driver."""
    with suppress(OSError, FormatError):
        return next(_by_its_own_word(folder), None)
    return None


def is_declared(obstacle: Condition | None) -> bool:
    return obstacle in (_MANAGED, _SHARED)


def has_gate(pid: int) -> bool:
    return GATE.encode() in proc.read(pid, "maps")


def _margin_mib(room: Headroom) -> int:
    return min(MOST_MARGIN_MIB, max(LEAST_MARGIN_MIB, room.limit_mib // _PARTS_OF_THE_LIMIT))


def _spare_mib(room: Headroom) -> int:
    return room.free_mib - _margin_mib(room)


def _mib_by_cgroup(processes: Iterable[Process]) -> Counter[Path | None]:
    """A copy takes from the cgroups above its own process, and from the host."""
    taken: Counter[Path | None] = Counter()
    for process in processes:
        taken.update({room.cgroup: process.mib for room in _headrooms([process])})
    return taken


def _headrooms(processes: Iterable[Process]) -> Iterator[Headroom]:
    for process in processes:
        try:
            yield from headrooms(process.pid)
        except OSError as error:
            if process.is_alive:
                raise UnavailableError(str(error)) from error


def _by_its_own_word(folder: Path) -> Iterator[Condition]:
    with UsageReader(folder) as reader:
        contents = reader.read()
        for slot, _, marks in usage.gate_slots(contents):
            if marks and reader.is_alive(slot):
                yield _NCCL if marks & usage.USES_NCCL else _SHARED
        for held in usage.decode_slots(contents, 1):
            (own,) = held.accounts
            is_odd = own.unattributed_mib or own.exported_mib or own.imported_mib
            if is_odd and reader.is_alive(held.slot):
                yield _MANAGED if own.unattributed_mib else _SHARED


def _by_what_is_mapped(processes: Iterable[Process]) -> Iterator[Condition]:
    for process in processes:
        with suppress(FileNotFoundError, ProcessLookupError):
            maps = proc.read(process.pid, "maps")
            if GATE.encode() not in maps:  # A process that is killed meanwhile shows only a part.
                maps = proc.read(process.pid, "maps")
            if maps and (GATE.encode() not in maps or BYPASS_MARK in maps):
                yield _NO_GATE
            if b"/dev/shm/nccl-" in maps:  # NCCL may have been linked into another library.
                yield _NCCL
