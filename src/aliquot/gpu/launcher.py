"""Launches kernels with nothing but the driver, so that it works in any image."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_size_t, c_uint, c_uint64, c_void_p

from aliquot.gpu import cuda
from aliquot.gpu.cuda import call, get

BLOCK_THREADS = 256
WORD_BYTES = 4

_SM_COUNT = 16


class Launcher:
    """One stream on the first visible card. Every argument of a kernel has 64 bits."""

    def __init__(self, ptx: bytes) -> None:
        cuda.use_device(0)
        self._module, self._stream = get(c_void_p, "cuModuleLoadData", ptx), cuda.new_stream()
        self._kernels: dict[str, c_void_p] = {}
        device = get(c_int, "cuDeviceGet", 0)
        self.multiprocessors = get(c_int, "cuDeviceGetAttribute", _SM_COUNT, device).value

    def allocate_pooled(self, size: int) -> int:
        """In the order of our stream, which may get back what it has just freed."""
        address = get(c_uint64, "cuMemAllocAsync", c_size_t(size), self._stream)
        call("cuStreamSynchronize", self._stream)
        return address.value

    def free_pooled(self, address: int) -> None:
        call("cuMemFreeAsync", c_uint64(address), self._stream)

    def fill(self, address: int, size: int, word: int) -> None:
        call("cuMemsetD32_v2", c_uint64(address), c_uint(word), c_size_t(size // WORD_BYTES))
        call("cuCtxSynchronize")

    def write(self, address: int, data: bytes) -> None:
        call("cuMemcpyHtoD_v2", c_uint64(address), data, c_size_t(len(data)))
        # The call may return before the card has the data, and our stream would not wait for it.
        call("cuCtxSynchronize")

    def read(self, address: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        call("cuMemcpyDtoH_v2", data, c_uint64(address), c_size_t(size))
        return data.raw

    def launch(self, kernel: str, numbers: Sequence[int], blocks: int, launches: int = 1) -> None:
        """Returns when they are all complete."""
        if kernel not in self._kernels:
            found = get(c_void_p, "cuModuleGetFunction", self._module, kernel.encode())
            self._kernels[kernel] = found
        values = [c_uint64(number) for number in numbers]
        arguments = (c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = blocks, 1, 1, BLOCK_THREADS, 1, 1, 0
        for _ in range(launches):
            call("cuLaunchKernel", self._kernels[kernel], *shape, self._stream, arguments, None)
        call("cuStreamSynchronize", self._stream)
