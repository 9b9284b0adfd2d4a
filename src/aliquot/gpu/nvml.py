"""What NVML says about this machine's cards. Every call to it blocks."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pynvml

from aliquot.model.chips import Chip, chip_of, context_mib_of
from aliquot.model.errors import UnavailableError
from aliquot.model.quantity import MIB, MIB_PER_GIB

LIBRARY = "libnvidia-ml.so.1"
_TRIPLET = f"{os.uname().machine}-linux-gnu"
_LIBRARY_FOLDERS = (
    "usr/lib64",
    f"usr/lib/{_TRIPLET}",
    f"usr/lib/{_TRIPLET}/nvidia/current",
    "lib64",
    f"lib/{_TRIPLET}",
    "usr/lib",
)
_SCOPE_NUMA_NODE = 0

HANGS = "NVML does not answer"
HUNG_SECONDS = 3.0
# Without persistence mode, NVML takes many seconds to start.
GIVE_UP_SECONDS = 60.0


class DriverFaultError(UnavailableError):
    """The driver is installed, and does not work."""


class MigInstance(NamedTuple):
    uuid: str
    profile: str
    total_mib: int
    reserved_mib: int


class Card(NamedTuple):
    number: int
    uuid: str
    model: str
    total_mib: int
    reserved_mib: int
    in_mig_mode: bool
    instances: tuple[MigInstance, ...] = ()
    mig_capable: bool = False
    numa_node: int | None = None
    compute_capability: tuple[int, int] | None = None
    nvlink_peers: tuple[int, ...] = ()
    switch_peers: tuple[int, ...] = ()
    is_vgpu: bool = False
    chip: Chip | None = None
    has_unified_memory: bool = False  # Its total is then the host's.
    minor: int | None = None  # as in /dev/nvidia0
    is_on_demand: bool = False  # The agent makes instances on it, and lists only the others.

    @property
    def context_mib(self) -> int:
        return context_mib_of(self.chip or chip_of(self.model))

    @property
    def usable_mib(self) -> int:
        return self.total_mib - self.reserved_mib


class Driver(NamedTuple):
    version: str
    simulated: bool
    cards: list[Card]
    unreadable: dict[int, str]  # why, for each card that did not answer


def read_driver(driver_root: str | None = None) -> Driver:
    with session(driver_root) as library:
        cards, unreadable = [], {}
        for number in range(pynvml.nvmlDeviceGetCount()):
            try:
                cards.append(_read_card(number))
            except pynvml.NVMLError as error:
                unreadable[number] = f"GPU {number} cannot be read: {error}"
        cards = [with_links(card, cards) for card in cards]
        simulated = hasattr(library, "aliquot_simulated_driver")
        version = if_supported(pynvml.nvmlSystemGetDriverVersion) or ""
        return Driver(version, simulated, cards, unreadable)


@contextmanager
def session(driver_root: str | None) -> Iterator[ctypes.CDLL]:
    """Loads NVML by its full path, so that pynvml's load by name finds that copy."""
    path = LIBRARY if driver_root is None else find_library(driver_root)
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise UnavailableError(f"no NVIDIA driver was found: {path} cannot be loaded") from error
    try:
        pynvml.nvmlInit()
        try:
            yield library
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise DriverFaultError(f"the NVIDIA driver does not answer: {error}") from error


def try_to_start(driver_root: str) -> None:
    with session(driver_root):
        pass


def find_library(driver_root: str, name: str = LIBRARY) -> str:
    for folder in _LIBRARY_FOLDERS:
        path = os.path.join(os.path.abspath(driver_root), folder, name)
        if os.path.exists(path):
            return path
    raise UnavailableError(f"no NVIDIA driver was found: there is no {name} under {driver_root}")


def link_libraries(driver_root: str, folder: str) -> None:
    """For LD_LIBRARY_PATH. The driver's own folder may also hold a foreign libc."""
    source = os.path.dirname(find_library(driver_root))
    for name in set(os.listdir(source)) - set(os.listdir(folder)):
        if name.startswith(("libcuda", "libnvidia-")):
            with suppress(FileExistsError):
                os.symlink(os.path.join(source, name), os.path.join(folder, name))


def _read_card(number: int) -> Card:
    handle = pynvml.nvmlDeviceGetHandleByIndex(number)
    mig_modes = if_supported(pynvml.nvmlDeviceGetMigMode, handle)
    in_mig_mode = bool(mig_modes and mig_modes[0])
    instances = tuple(_read_instances(handle)) if in_mig_mode else ()
    has_unified_memory = False
    try:
        total_mib, reserved_mib = _total_and_reserved_mib(handle)
    except pynvml.NVMLError_NotSupported:
        total_mib, reserved_mib, has_unified_memory = host_mib(), 0, True
    except pynvml.NVMLError_NoPermission:
        if not in_mig_mode:
            raise
        total_mib, reserved_mib = sum(instance.total_mib for instance in instances), 0
    nodes = if_supported(pynvml.nvmlDeviceGetMemoryAffinity, handle, 1, _SCOPE_NUMA_NODE)
    capability = if_supported(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    virtualization = if_supported(pynvml.nvmlDeviceGetVirtualizationMode, handle)
    cores = None
    with suppress(pynvml.NVMLError):  # It only sizes a warning, which is not worth losing the card.
        cores = None if in_mig_mode else pynvml.nvmlDeviceGetNumGpuCores(handle)
    return Card(
        number=number,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        model=if_supported(pynvml.nvmlDeviceGetName, handle) or "unknown",
        total_mib=total_mib,
        reserved_mib=reserved_mib,
        in_mig_mode=in_mig_mode,
        instances=instances,
        mig_capable=mig_modes is not None,
        numa_node=nodes[0].bit_length() - 1 if nodes and nodes[0].bit_count() == 1 else None,
        compute_capability=capability and tuple(capability),
        is_vgpu=virtualization == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU,
        chip=Chip.with_cores(cores, tuple(capability)) if cores and capability else None,
        has_unified_memory=has_unified_memory,
        minor=if_supported(pynvml.nvmlDeviceGetMinorNumber, handle),
    )


def host_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB


def with_links(card: Card, cards: list[Card]) -> Card:
    """Links only order the choice of cards, so one that cannot be read counts as absent."""
    by_nvlink, by_switch = [], []
    for other in (other.number for other in cards if other is not card):
        with suppress(pynvml.NVMLError):
            pair = map(pynvml.nvmlDeviceGetHandleByIndex, (card.number, other))
            status = pynvml.nvmlDeviceGetP2PStatus(*pair, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
            if status == pynvml.NVML_P2P_STATUS_OK:
                by_nvlink.append(other)
        with suppress(pynvml.NVMLError):
            pair = map(pynvml.nvmlDeviceGetHandleByIndex, (card.number, other))
            if pynvml.nvmlDeviceGetTopologyCommonAncestor(*pair) <= pynvml.NVML_TOPOLOGY_MULTIPLE:
                by_switch.append(other)
    return card._replace(nvlink_peers=tuple(by_nvlink), switch_peers=tuple(by_switch))


def read_memory(handle: Any) -> Any:
    """Drivers before 510 lack the second version, and leave their reserve out of the total."""
    memory = if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    return memory or pynvml.nvmlDeviceGetMemoryInfo(handle)


def _total_and_reserved_mib(handle: Any) -> tuple[int, int]:
    memory = read_memory(handle)
    usable_mib = (memory.total - getattr(memory, "reserved", 0)) // MIB
    return memory.total // MIB, memory.total // MIB - usable_mib


def _read_instances(card: Any) -> Iterator[MigInstance]:
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        try:
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)
        except pynvml.NVMLError_NotFound:
            continue
        sizes = _total_and_reserved_mib(handle)
        name = if_supported(pynvml.nvmlDeviceGetName, handle) or ""
        _, is_named, profile = name.rpartition(" MIG ")
        if not is_named:
            slices = pynvml.nvmlDeviceGetAttributes(handle).gpuInstanceSliceCount
            profile = f"{slices}g.{-(-sizes[0] // MIB_PER_GIB)}gb"
        yield MigInstance(pynvml.nvmlDeviceGetUUID(handle), profile, *sizes)


def if_supported(call: Any, *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return None
