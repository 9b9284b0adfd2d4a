"""What is known of one machine's links, whether it was measured or read from a tool's output."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import field

from aliquot.model.codec import Value

Role = Literal["host-to-device", "device-to-host", "peer", "peer-latency", "peer-access"]


class Pcie(Value, frozen=True, kw_only=True):
    generation: int | None = None
    max_generation: int | None = None  # that the card and its slot have in common
    card_generation: int | None = None
    width: int | None = None
    max_width: int | None = None
    idle: bool = False
    power_state: str = ""


class Process(Value, frozen=True, kw_only=True):
    type: str  # C for compute, G for graphics
    used_mib: int = field(name="usedMiB")


class Memory(Value, frozen=True, kw_only=True):
    total_mib: int = field(name="totalMiB")
    reserved_mib: int = field(name="reservedMiB")
    usable_mib: int = field(name="usableMiB")
    used_mib: int = field(name="usedMiB")
    unattributed_mib: int = field(name="unattributedMiB")
    processes: tuple[Process, ...] = ()


class Gpu(Value, frozen=True, kw_only=True):
    """Whatever the source did not say has its default."""

    index: int
    model: str = ""
    uuid: str = ""
    bus_id: str = ""  # as `bus_id` writes it
    virtualization: str = ""
    memory: Memory | None = None
    mig_instances_mib: tuple[int, ...] | None = field(default=None, name="migInstancesMiB")
    pcie: Pcie | None = None
    c2c: bool = False
    nvlinks: tuple[float, ...] | None = None  # GB/s of each; 0 if it is inactive
    paths: dict[str, str] = {}  # a row of `nvidia-smi topo -m`, by the names of its columns
    cpus: str = ""
    numa: str | None = None  # a list of nodes; empty if the driver knows of none
    far_from_process: bool = False  # the measurement could run on none of `cpus`

    @property
    def name(self) -> str:
        return f"GPU{self.index}"


class Matrix(Value, frozen=True, kw_only=True):
    name: str
    unit: str
    gpus: tuple[int, ...]  # its columns, and if it is `between_gpus`, its rows
    rows: tuple[tuple[float | None, ...], ...]
    between_gpus: bool = False
    role: Role | None = None  # one without is drawn, but not judged


class Reading(NamedTuple):
    """One cell of a matrix. For a copy between the host and a GPU, both ends are that GPU."""

    matrix: str
    gpu: Gpu
    peer: Gpu
    value: float


class Source(Value, frozen=True, kw_only=True):
    name: str
    kind: str


class Survey(Value, frozen=True, kw_only=True):
    gpus: tuple[Gpu, ...]
    sources: tuple[Source, ...] = ()
    matrices: tuple[Matrix, ...] = ()
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # reasons not to trust it
    failures: tuple[str, ...] = ()

    def readings(self, role: Role) -> Iterator[Reading]:
        """A diagonal is a copy inside one card, and so is left out."""
        known = {gpu.index: gpu for gpu in self.gpus}
        for matrix in (matrix for matrix in self.matrices if matrix.role == role):
            for first, second, value in _cells(matrix):
                if value is not None and first in known and second in known:
                    yield Reading(matrix.name, known[first], known[second], value)


def _cells(matrix: Matrix) -> Iterator[tuple[int, int, float | None]]:
    if not matrix.between_gpus:
        yield from zip(matrix.gpus, matrix.gpus, matrix.rows[0], strict=True)
        return
    for first, row in zip(matrix.gpus, matrix.rows, strict=False):
        cells = zip(matrix.gpus, row, strict=True)
        yield from ((first, second, value) for second, value in cells if second != first)


def bus_id(domain: str, bus: str, device: str) -> str:
    """From three numbers in hex, which each tool pads in its own way."""
    return f"{int(domain, 16):04x}:{int(bus, 16):02x}:{int(device, 16):02x}"
