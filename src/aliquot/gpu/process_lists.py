"""NVML's lists of processes. pynvml's own calls make an object of each, at ten times the cost."""

import ctypes
import struct
from collections.abc import Iterator
from typing import Any

import pynvml

from aliquot.model.quantity import MIB

_RECORD = struct.Struct("I4xQ8x")  # nvmlProcessInfo_t: the PID and its bytes
_NOT_AVAILABLE = (1 << 64) - 1
_SPARE_RECORDS = 64


class ProcessLists:
    def __init__(self, library: ctypes.CDLL) -> None:
        names = (
            f"nvmlDeviceGet{kind}RunningProcesses_v3"
            for kind in ("Compute", "Graphics", "MPSCompute")
        )
        self._calls = [getattr(library, name, None) for name in names]
        self._buffer = ctypes.create_string_buffer(_SPARE_RECORDS * _RECORD.size)

    def read(self, handle: Any) -> tuple[dict[int, int], frozenset[int], str]:
        """MiB by PID, the clients of MPS, and why the figures are incomplete."""
        compute, graphics, mps = (self._list(call, handle) for call in self._calls)
        problem = "NVML lists no processes for this card" if compute is None else ""
        clients = dict(mps or ())
        figures: dict[int, int] = {}
        for pid, used_bytes in (*(compute or ()), *(graphics or ()), *clients.items()):
            if used_bytes == _NOT_AVAILABLE:
                problem = "NVML hides the processes' figures"
            elif (mib := -(-used_bytes // MIB)) >= figures.get(pid, 0):
                figures[pid] = mib
        return figures, frozenset(clients), problem

    def _list(self, call: Any, handle: Any) -> Iterator[tuple[int, int]] | None:
        while call:
            count = ctypes.c_uint(len(self._buffer) // _RECORD.size)
            status = call(handle, ctypes.byref(count), self._buffer)
            if status == pynvml.NVML_SUCCESS:
                return _RECORD.iter_unpack(
                    ctypes.string_at(self._buffer, count.value * _RECORD.size)
                )
            if status == pynvml.NVML_ERROR_NOT_SUPPORTED:
                break
            if status != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
                raise pynvml.NVMLError(status)
            self._buffer = ctypes.create_string_buffer(
                (count.value + _SPARE_RECORDS) * _RECORD.size
            )
        return None
