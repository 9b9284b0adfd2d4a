"""What `demo` runs in each slice. The process keeps its memory afterwards."""

import os
from ctypes import c_size_t, c_uint64, create_string_buffer
from typing import NamedTuple

from aliquot.gpu import cuda
from aliquot.gpu.observer import Observer
from aliquot.model.quantity import MIB


class Outcome(NamedTuple):
    sees_mib: int
    allocated_mib: int  # by NVML's figure for the process, so with its context
    refused: bool


def grow(targets_mib: list[int]) -> list[Outcome]:
    """To the size given for each of its GPUs, or as near as it can get."""
    observer, outcomes = Observer(), []

    def own_mib(uuid: str) -> int:
        return observer.figures(uuid).get(os.getpid(), 0)

    for (uuid, ordinal), target in zip(cuda.visible_devices().items(), targets_mib, strict=True):
        try:
            cuda.use_device(ordinal)
            is_refused = not _take((target - own_mib(uuid)) * MIB)
        except cuda.GpuOutOfMemoryError:
            is_refused = True
        total = cuda.get(c_size_t, "cuDeviceTotalMem_v2", ordinal).value
        outcomes.append(Outcome(total // MIB, own_mib(uuid), is_refused))
    return outcomes


def _take(size: int) -> bool:
    """Whether it got all of that."""
    return size - sum(span.size for span in cuda.allocate_up_to(size)) < cuda.UNIT_BYTES


def keep(word: int, mib: int) -> int:
    """Fills that much memory with the word, and returns its address."""
    cuda.use_device(0)
    address = cuda.get(c_uint64, "cuMemAlloc_v2", c_size_t(mib * MIB))
    cuda.call("cuMemsetD32_v2", address, word, c_size_t(mib * MIB // 4))
    return address.value


def is_intact(address: int, word: int, mib: int) -> bool:
    found = create_string_buffer(mib * MIB)
    cuda.call("cuMemcpyDtoH_v2", found, c_uint64(address), c_size_t(len(found)))
    return found.raw == word.to_bytes(4, "little") * (len(found) // 4)
