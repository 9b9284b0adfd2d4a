"""Times copies between pinned host memory and the cards, with nothing but the driver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_float, c_int, c_size_t, c_uint64, c_void_p

from aliquot.gpu import cuda
from aliquot.gpu.cuda import call, get
from aliquot.model.quantity import MIB

BUFFER_BYTES = 64 * MIB  # more than a card's cache, and enough to hide the cost of a call
SMALL_BYTES = 16

_LARGE_COPIES, _SMALL_COPIES, _REPEATS = 4, 100, 5


class Copier:
    """One card's buffers and stream. The host's buffer lies on this thread's NUMA node."""

    def __init__(self, ordinal: int) -> None:
        self._device, self._context = get(c_int, "cuDeviceGet", ordinal), cuda.use_device(ordinal)
        self._size = c_size_t(BUFFER_BYTES)
        self._memory = get(c_uint64, "cuMemAlloc_v2", self._size)
        self._host = get(c_void_p, "cuMemHostAlloc", self._size, 0)
        self._stream = cuda.new_stream()
        self._start, self._stop = (get(c_void_p, "cuEventCreate", 0) for _ in range(2))

    def host_to_device(self) -> float:
        return self._gigabytes_per_second(self._upload)

    def device_to_host(self) -> float:
        return self._gigabytes_per_second(self._download)

    def load_link(self) -> None:
        call("cuCtxSetCurrent", self._context)
        self._upload()
        call("cuStreamSynchronize", self._stream)

    def can_access(self, peer: "Copier") -> bool:
        return bool(get(c_int, "cuDeviceCanAccessPeer", self._device, peer._device).value)

    def to_peer(self, peer: "Copier") -> tuple[float, float]:
        """GB/s, and the microseconds of a small copy."""

        def copy_of(size: int) -> Callable[[], None]:
            ends = peer._memory, peer._context, self._memory, self._context
            return lambda: call("cuMemcpyPeerAsync", *ends, c_size_t(size), self._stream)

        with self._accessing(peer), peer._accessing(self):
            bandwidth = self._gigabytes_per_second(copy_of(BUFFER_BYTES))
            return bandwidth, self._seconds_of(copy_of(SMALL_BYTES), _SMALL_COPIES) * 1e6

    @contextmanager
    def _accessing(self, peer: "Copier") -> Iterator[None]:
        """Only for the while, since a card may have no more than eight peers over PCIe."""
        if is_possible := self.can_access(peer):
            call("cuCtxSetCurrent", self._context)
            call("cuCtxEnablePeerAccess", peer._context, 0)
        yield
        if is_possible:
            call("cuCtxSetCurrent", self._context)
            call("cuCtxDisablePeerAccess", peer._context)

    def _upload(self) -> None:
        call("cuMemcpyHtoDAsync_v2", self._memory, self._host, self._size, self._stream)

    def _download(self) -> None:
        call("cuMemcpyDtoHAsync_v2", self._host, self._memory, self._size, self._stream)

    def _gigabytes_per_second(self, copy: Callable[[], None]) -> float:
        return BUFFER_BYTES / self._seconds_of(copy, _LARGE_COPIES) / 1e9

    def _seconds_of(self, copy: Callable[[], None], count: int) -> float:
        """Of one copy in the fastest repeat, by the card's own clock."""
        call("cuCtxSetCurrent", self._context)
        milliseconds = []
        for _ in range(_REPEATS):
            self._upload()  # wakes the link, and holds the stream while the rest is queued
            call("cuEventRecord", self._start, self._stream)
            for _ in range(count):
                copy()
            call("cuEventRecord", self._stop, self._stream)
            call("cuEventSynchronize", self._stop)
            milliseconds.append(get(c_float, "cuEventElapsedTime", self._start, self._stop).value)
        return min(milliseconds) / 1000 / count
