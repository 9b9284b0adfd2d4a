"""The audit's own tenants. Each runs in a worker, on the visible card, and returns counts."""

from aliquot.gpu import cuda
from aliquot.gpu.cuda import Span
from aliquot.gpu.free_memory import Counter, FreeMemory
from aliquot.model.quantity import MIB
from aliquot.probes.audit.tasks import own_card

_CONTROL_BYTES = 2 * MIB


def mark(marker: int, most_bytes: int) -> int:
    """It keeps the memory, as does `occupy`."""
    memory = FreeMemory(most_bytes)
    memory.fill(marker)
    return memory.count(marker).marker_bytes


def occupy(most_bytes: int) -> int:
    """Returns the card's used MiB meanwhile."""
    from aliquot.gpu.observer import Observer  # the other tasks need no package

    FreeMemory(most_bytes)
    return Observer().read(own_card()).used_mib


def search(marker: int, most_bytes: int) -> list[int]:
    """Leaves zeroes, so that no later tenant finds our marker."""
    with FreeMemory(most_bytes) as memory:
        counts = memory.count(marker)
        memory.fill(0)
        return [memory.covered_bytes, counts.marker_bytes, counts.nonzero_bytes]


def recycle(marker: int) -> list[int]:
    """The positive control: what a process frees into its own pool comes back as it was."""
    counter = Counter()
    launcher = counter.launcher
    address = launcher.allocate_pooled(_CONTROL_BYTES)
    launcher.fill(address, _CONTROL_BYTES, marker)
    launcher.free_pooled(address)
    again = Span(launcher.allocate_pooled(_CONTROL_BYTES), _CONTROL_BYTES)
    found = counter.count([again], marker).marker_bytes
    launcher.fill(*again, 0)
    return [_CONTROL_BYTES, found]


def take(most_bytes: int) -> list[int]:
    with FreeMemory(most_bytes) as memory:
        return [memory.covered_bytes // MIB, cuda.total_bytes() // MIB]


def take_at_once(size: int) -> list[int]:
    """If that is refused, it has taken nothing from anyone."""
    cuda.use_device(0)
    return [size // MIB if cuda.allocate(size) else 0, cuda.total_bytes() // MIB]
