"""CUDA's driver API. It uses ctypes, because a probe's image may have no binding, and the
compiled ones cannot be sent along. Servers call it only in a worker."""

import ctypes
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any, NamedTuple, TypeVar

from aliquot.model.errors import UnavailableError
from aliquot.model.grant import uuid_text

LIBRARY = "libcuda.so.1"
UNIT_BYTES = 2 << 20  # in which the driver gives memory

_NON_BLOCKING = 1
_OUT_OF_MEMORY, _DEVICE_UNAVAILABLE = 2, 46
_UUID_BYTES = 16
_LARGEST_PIECE = 1 << 30  # A kernel over more might run until a display's watchdog ends it.

Output = TypeVar("Output", bound="ctypes._SimpleCData[Any]")


class GpuOutOfMemoryError(UnavailableError):
    pass


class Span(NamedTuple):
    address: int
    size: int


def call(function: str, *arguments: object) -> None:
    _call_in(_library(), function, *arguments)


def attempt(function: str, *arguments: object) -> str:
    """The name of its error, or an empty string."""
    if not hasattr(library := _library(), function):
        return "CUDA_ERROR_NOT_FOUND"
    status = getattr(library, function)(*arguments)
    return _error_name(library, status) if status else ""


def get(kind: type[Output], function: str, *arguments: object) -> Output:
    """For a function whose first parameter is its output."""
    output = kind()
    call(function, byref(output), *arguments)
    return output


def visible_devices() -> dict[str, int]:
    """CUDA's ordinals by UUID, of the cards that answer."""
    found, uuid = {}, ctypes.create_string_buffer(_UUID_BYTES)
    for ordinal in range(get(c_int, "cuDeviceGetCount").value):
        with suppress(UnavailableError):
            call("cuDeviceGetUuid", uuid, get(c_int, "cuDeviceGet", ordinal))
            found[uuid_text(uuid.raw)] = ordinal
    return found


def use_device(ordinal: int) -> c_void_p:
    """Makes its primary context this thread's, and returns that."""
    context = get(c_void_p, "cuDevicePrimaryCtxRetain", get(c_int, "cuDeviceGet", ordinal))
    call("cuCtxSetCurrent", context)
    return context


def new_stream() -> c_void_p:
    return get(c_void_p, "cuStreamCreate", _NON_BLOCKING)


def total_bytes() -> int:
    free, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return total.value


def allocate(size: int) -> int | None:
    """Its address, or None if it is refused."""
    with suppress(GpuOutOfMemoryError):
        return get(c_uint64, "cuMemAlloc_v2", c_size_t(size)).value
    return None


def allocate_up_to(size: int) -> list[Span]:
    """In pieces, which halve whenever one is refused or is more than is still wanted."""
    spans, piece = [], _LARGEST_PIECE
    while piece >= UNIT_BYTES:
        if piece <= size and (address := allocate(piece)) is not None:
            spans.append(Span(address, piece))
            size -= piece
        else:
            piece //= 2
    return spans


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise UnavailableError(f"{LIBRARY} cannot be loaded; install the driver") from error
    _call_in(library, "cuInit", 0)
    return library


def _call_in(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    if status := getattr(library, function)(*arguments):
        problem = f"{function} failed with {_error_name(library, status)}"
        if status == _DEVICE_UNAVAILABLE:
            problem += "; if the compute mode is exclusive, run: nvidia-smi -c DEFAULT"
        raise (GpuOutOfMemoryError if status == _OUT_OF_MEMORY else UnavailableError)(problem)


def _error_name(library: ctypes.CDLL, status: int) -> str:
    name = c_char_p()
    library.cuGetErrorName(status, byref(name))
    return name.value.decode() if name.value else str(status)
