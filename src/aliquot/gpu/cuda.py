"""The few CUDA calls that our own tenant programs make. A server never imports this."""

from typing import Any

from cuda.bindings import driver

from aliquot.model.errors import UnavailableError
from aliquot.model.grant import uuid_text


class GpuOutOfMemoryError(Exception):
    pass


class Device:
    def __init__(self, ordinal: int) -> None:
        self._handle = _call(driver.cuDeviceGet, ordinal)
        self.uuid = uuid_text(bytes(_call(driver.cuDeviceGetUuid, self._handle).bytes))
        self.total_bytes = int(_call(driver.cuDeviceTotalMem, self._handle))

    def make_current(self) -> None:
        _call(driver.cuCtxSetCurrent, _call(driver.cuDevicePrimaryCtxRetain, self._handle))


def devices() -> list[Device]:
    _call(driver.cuInit, 0)
    return [Device(ordinal) for ordinal in range(_call(driver.cuDeviceGetCount))]


def allocate(size: int) -> None:
    """Takes memory on the current device until the process ends."""
    _call(driver.cuMemAlloc, size)


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise GpuOutOfMemoryError
    if status != driver.CUresult.CUDA_SUCCESS:
        raise UnavailableError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None
