"""Asks NVML, again and again, who holds what. Every call here blocks, and may do so for good."""

import ctypes
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

import pynvml

from aliquot.gpu.nvml import host_mib, if_supported, read_memory, session
from aliquot.gpu.process_lists import ProcessLists
from aliquot.gpu.watchdog import ask_driver
from aliquot.model.errors import UnavailableError
from aliquot.model.grant import GUARD_TOLERANCE_MIB
from aliquot.model.quantity import MIB

# A list is also taken at once if the card's total has grown by as much as the usual tolerance.
RELIST_SECONDS = 0.55
REOPEN_SECONDS = 2.0
# More than an idle card shows. In a container, NVML counts others' memory but hides their PIDs.
_IDLE_MIB = 256
_NO_INSTANCE = 0xFFFFFFFF
_NO_LIMIT = 2**64 - 1
_RECOVERY_ACTION = 230
_ACTIONS_THAT_LEAVE_IT_USABLE = (0, 3, 5)  # none; or one that concerns only its links


class Reading(NamedTuple):
    """Of one card or MIG instance. A process's figure is rounded up."""

    used_mib: int = 0
    free_mib: int = 0
    processes: Mapping[int, int] = {}
    mps_clients: frozenset[int] = frozenset()
    problem: str = ""  # why the figures are missing or incomplete
    lost: bool = False

    @property
    def is_in_use(self) -> bool:
        return bool(self.processes) or self.used_mib > _IDLE_MIB


class Observer:
    _lists: ProcessLists

    def __init__(self, driver_root: str | None = None) -> None:
        self._driver_root = driver_root
        self._session: ExitStack | None = None
        self._opened_at = -REOPEN_SECONDS
        self._why_closed = ""
        self._handles: dict[str, Any] = {}
        self._last: dict[str, tuple[Reading, float]] = {}
        self._sampled_until: dict[str, int] = {}
        self._events: Any = None
        self._registered: dict[str, tuple[int, int] | None] = {}  # card's handle, and instance

    def read(self, uuid: str, may_reuse: bool = False) -> Reading:
        now = time.monotonic()
        try:
            handle = self._handle(uuid)
            if not (memory := if_supported(read_memory, handle)):
                return _of_unified_memory(*self._lists.read(handle))
            used_mib, free_mib = -(-memory.used // MIB), memory.free // MIB
            last, taken_at = self._last.get(uuid, (None, 0.0))
            is_recent = may_reuse and now - taken_at < RELIST_SECONDS
            if is_recent and last and used_mib - last.used_mib < GUARD_TOLERANCE_MIB:
                return last
            reading = Reading(used_mib, free_mib, *self._lists.read(handle))
        except (pynvml.NVMLError, UnavailableError) as error:
            return self._failed(uuid, error)
        self._last[uuid] = reading, now
        return reading

    def figures(self, uuid: str) -> Mapping[int, int]:
        """MiB by PID, which the limiter does not alter. A hidden figure is left out."""
        reading = self.read(uuid)
        if reading.problem and not reading.processes:
            raise UnavailableError(reading.problem)
        return reading.processes

    def utilization(self, uuid: str) -> dict[int, float] | None:
        """Percent of the card's time by PID since the last call. None if NVML does not say."""
        try:
            since = self._sampled_until.get(uuid, 0)
            samples = pynvml.nvmlDeviceGetProcessUtilization(self._handle(uuid), since)
        except pynvml.NVMLError_NotFound:
            return {} if uuid in self._sampled_until or self._is_at_rest(uuid) else None
        except (pynvml.NVMLError, UnavailableError):
            return None
        by_pid: dict[int, list[int]] = {}
        for sample in samples:
            by_pid.setdefault(sample.pid, []).append(sample.smUtil)
            since = max(since, sample.timeStamp)
        self._sampled_until[uuid] = since
        return {pid: sum(values) / len(values) for pid, values in by_pid.items()}

    def needs_reset(self, uuid: str) -> bool | None:
        with suppress(pynvml.NVMLError, UnavailableError):
            (field,) = pynvml.nvmlDeviceGetFieldValues(self._card(uuid), [_RECOVERY_ACTION])
            if field.nvmlReturn == pynvml.NVML_SUCCESS:
                return field.value.uiVal not in _ACTIONS_THAT_LEAVE_IT_USABLE
        return None

    def listen_for_xids(self, uuid: str) -> bool:
        """False if the driver has no events for this card."""
        if uuid not in self._registered:
            with suppress(pynvml.NVMLError, UnavailableError):
                self._registered[uuid] = self._register(uuid)
        return self._registered.get(uuid, ()) is not None

    def take_xids(self) -> dict[str, list[int]]:
        """By UUID. One that names no MIG instance concerns all those of its card."""
        xids: dict[str, list[int]] = {}
        with suppress(pynvml.NVMLError):
            while self._events:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                for uuid, source in self._registered.items():
                    if source and _concerns(event, *source):
                        xids.setdefault(uuid, []).append(event.eventData)
        return xids

    def has_limits(self, uuid: str, cgroup_root: str) -> bool:
        """Whether this driver can limit a cgroup on this card."""
        try:
            self._hard_limit(uuid, cgroup_root)
        except (pynvml.NVMLError, UnavailableError, AttributeError) as error:
            return isinstance(error, pynvml.NVMLError_NotFound)
        return True

    def limit_mib(self, uuid: str, cgroup: str) -> int | None:
        """None also if the driver does not say."""
        with suppress(pynvml.NVMLError, UnavailableError, AttributeError):
            if (limit := self._hard_limit(uuid, cgroup)) != _NO_LIMIT:
                return limit // MIB
        return None

    def set_limit(self, uuid: str, cgroup: str, mib: int) -> None:
        wanted = pynvml.c_nvmlSetMemoryLimits_v1_t(cgroup.encode(), 0, mib * MIB)
        try:
            pynvml.nvmlDeviceSetMemoryLimits_v1(self._handle(uuid), wanted)
            if (found := self._hard_limit(uuid, cgroup)) != mib * MIB:
                raise UnavailableError(f"the driver made {found} bytes of a limit of {mib} MiB")
        except pynvml.NVMLError as error:
            raise UnavailableError(f"the driver refuses a limit on {cgroup}: {error}") from error

    def lift_limit(self, uuid: str, cgroup: str, mib: int) -> None:
        """Only one of this size: another is somebody else's."""
        wanted = pynvml.c_nvmlSetMemoryLimits_v1_t(cgroup.encode(), 0, _NO_LIMIT)
        try:
            with suppress(pynvml.NVMLError_NotFound):
                if self._hard_limit(uuid, cgroup) == mib * MIB:
                    pynvml.nvmlDeviceSetMemoryLimits_v1(self._handle(uuid), wanted)
        except pynvml.NVMLError as error:
            raise UnavailableError(f"the driver keeps its limit on {cgroup}: {error}") from error

    def close(self) -> None:
        with suppress(pynvml.NVMLError, UnavailableError):
            if self._events:
                pynvml.nvmlEventSetFree(self._events)
        with suppress(UnavailableError):
            if self._session:
                self._session.close()
        self._session = self._events = None
        self._handles, self._registered, self._last = {}, {}, {}

    def _is_at_rest(self, uuid: str) -> bool:
        """A card that has never given a sample of a process may be unable to."""
        with suppress(pynvml.NVMLError, UnavailableError):
            rates = pynvml.nvmlDeviceGetUtilizationRates(self._handle(uuid))
            return not (rates.gpu or rates.memory)
        return False

    def _hard_limit(self, uuid: str, cgroup: str) -> int:
        answer = pynvml.c_nvmlGetMemoryLimits_v1_t(cgroup.encode())
        pynvml.nvmlDeviceGetMemoryLimits_v1(self._handle(uuid), answer)
        return int(answer.hardLimit)

    def _register(self, uuid: str) -> tuple[int, int] | None:
        card, handle = self._card(uuid), self._handle(uuid)
        instance = _NO_INSTANCE if card is handle else pynvml.nvmlDeviceGetGpuInstanceId(handle)
        try:
            self._events = self._events or pynvml.nvmlEventSetCreate()
            pynvml.nvmlDeviceRegisterEvents(
                card, pynvml.nvmlEventTypeXidCriticalError, self._events
            )
        except pynvml.NVMLError_NotSupported:
            return None
        return _address(card), instance

    def _failed(self, uuid: str, error: Exception) -> Reading:
        self._last.pop(uuid, None)
        # A card that was reset may come back with another handle.
        self._handles.pop(uuid, None)
        if isinstance(error, pynvml.NVMLError_GpuIsLost | pynvml.NVMLError_NotFound):
            return Reading(problem="the card is lost", lost=True)
        if isinstance(error, UnavailableError):
            return Reading(problem=str(error))
        try:
            if_supported(pynvml.nvmlDeviceGetCount)
        except pynvml.NVMLError:
            self._why_closed = f"NVML fails: {error}"
            self.close()
        return Reading(problem=f"NVML fails: {error}")

    def _card(self, uuid: str) -> Any:
        handle = self._handle(uuid)
        is_instance = uuid.startswith("MIG-")
        return (
            pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle) if is_instance else handle
        )

    def _handle(self, uuid: str) -> Any:
        """A Grant keeps only a UUID's digits, so it does not tell a card from a MIG instance."""
        if uuid not in self._handles:
            self._open()
            try:
                self._handles[uuid] = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            except pynvml.NVMLError_NotFound:
                self._handles[uuid] = pynvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-"))
        return self._handles[uuid]

    def _open(self) -> None:
        if self._session is None and time.monotonic() - self._opened_at >= REOPEN_SECONDS:
            self._opened_at = time.monotonic()
            try:
                opened = ExitStack()
                self._lists = ProcessLists(opened.enter_context(session(self._driver_root)))
                self._session = opened
            except UnavailableError as error:
                self._why_closed = str(error)
        if self._session is None:
            raise UnavailableError(self._why_closed)


def read_card(uuid: str) -> Reading:
    """For a command that looks only once."""

    def read() -> Reading:
        with closing(Observer()) as observer:
            return observer.read(uuid)

    return ask_driver(read)


def _concerns(event: Any, card: int, instance: int) -> bool:
    is_of_all = _NO_INSTANCE in (instance, event.gpuInstanceId)
    return card == _address(event.device) and (is_of_all or event.gpuInstanceId == instance)


def _address(handle: Any) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


def _of_unified_memory(figures: dict[int, int], clients: frozenset[int], problem: str) -> Reading:
    """NVML has no figure for such a card, but has one for each process."""
    used_mib = sum(figures.values())
    return Reading(used_mib, max(0, host_mib() - used_mib), figures, clients, problem)
