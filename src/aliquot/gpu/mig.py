"""NVML's calls that divide a card in MIG mode. They block, and need privilege."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import pynvml

from aliquot.gpu.nvml import session
from aliquot.model.errors import UnavailableError
from aliquot.model.mig import Shape

# Those with a suffix, such as +me, also compete for engines that the slots do not show.
_PLAIN_PROFILE = re.compile(r"[0-9]g\.[0-9]+gb")
_SHARED_ENGINES = pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED


class RefusalError(UnavailableError):
    """The driver has answered with an error."""


class GpuInstance(NamedTuple):
    id: int
    profile: str
    start: int
    size: int
    compute_ids: tuple[int, ...]


class Divider:
    """Of one card. Nothing here switches the mode."""

    def __init__(self, uuid: str) -> None:
        self._card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        ask = partial(pynvml.nvmlDeviceGetGpuInstanceProfileInfo, self._card)
        profiles = _supported(ask, pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT)
        self._profiles = {each.name.removeprefix("MIG "): each for each in profiles}

    def shapes(self) -> list[Shape]:
        shapes = []
        for name, profile in self._profiles.items():
            if _PLAIN_PROFILE.fullmatch(name) and (places := self._places(profile)):
                starts = tuple(sorted(place.start for place in places))
                sizes = profile.sliceCount, profile.memorySizeMB, places[0].size
                shapes.append(Shape(name, *sizes, starts))
        return shapes

    def instances(self) -> list[GpuInstance]:
        found = []
        for name, profile in self._profiles.items():
            ask = partial(pynvml.nvmlDeviceGetGpuInstances, self._card, profile.id)
            for handle in _listed(ask, pynvml.c_nvmlGpuInstance_t, profile.instanceCount):
                info = pynvml.nvmlGpuInstanceGetInfo(handle)
                ids = (pynvml.nvmlComputeInstanceGetInfo(each).id for each in _parts_of(handle))
                place = info.placement.start, info.placement.size
                found.append(GpuInstance(info.id, name, *place, tuple(ids)))
        return found

    def devices(self) -> dict[str, int]:
        """By the UUID of each MIG device, the id of its GPU instance."""
        ids = {}
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(self._card)):
            with suppress(pynvml.NVMLError_NotFound):
                handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(self._card, index)
                ids[pynvml.nvmlDeviceGetUUID(handle)] = pynvml.nvmlDeviceGetGpuInstanceId(handle)
        return ids

    def create_gpu_instance(self, profile: str, start: int, size: int) -> int:
        if profile not in self._profiles:
            raise RefusalError(f"the card has no profile {profile}")
        place = ctypes.byref(pynvml.c_nvmlGpuInstancePlacement_t(start, size))
        create = pynvml.nvmlDeviceCreateGpuInstanceWithPlacement
        handle = create(self._card, self._profiles[profile].id, place)
        return int(pynvml.nvmlGpuInstanceGetInfo(handle).id)

    def create_compute_instance(self, gpu_instance: int) -> None:
        """It takes all of the GPU instance."""
        handle = pynvml.nvmlDeviceGetGpuInstanceById(self._card, gpu_instance)
        profiles = _compute_profiles(handle)
        largest = max(profiles, key=lambda each: each.multiprocessorCount, default=None)
        if largest is None:
            raise RefusalError("the driver has no profile for its compute instance")
        pynvml.nvmlGpuInstanceCreateComputeInstance(handle, largest.id)

    def destroy_compute_instances(self, gpu_instance: int) -> None:
        for part in _parts_of(pynvml.nvmlDeviceGetGpuInstanceById(self._card, gpu_instance)):
            pynvml.nvmlComputeInstanceDestroy(part)

    def destroy_gpu_instance(self, gpu_instance: int) -> None:
        pynvml.nvmlGpuInstanceDestroy(pynvml.nvmlDeviceGetGpuInstanceById(self._card, gpu_instance))

    def _places(self, profile: Any) -> list[Any]:
        ask = partial(pynvml.nvmlDeviceGetGpuInstancePossiblePlacements, self._card, profile.id)
        ask(None, ctypes.byref(count := ctypes.c_uint()))
        return _listed(ask, pynvml.c_nvmlGpuInstancePlacement_t, count.value)


@contextmanager
def dividing(uuid: str, driver_root: str) -> Iterator[Divider]:
    with session(driver_root):
        try:
            yield Divider(uuid)
        except pynvml.NVMLError as error:
            raise RefusalError(f"NVML answers: {error}") from error


def _supported(ask: Callable[[int], Any], count: int) -> Iterator[Any]:
    """An older driver calls a newer profile's number invalid."""
    for number in range(count):
        with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument):
            yield ask(number)


def _listed(ask: Callable[[Any, Any], object], kind: Any, most: int) -> list[Any]:
    found, count = (kind * most)(), ctypes.c_uint(most)
    ask(found, ctypes.byref(count))
    return list(found[: count.value])


def _compute_profiles(gpu_instance: Any) -> Iterator[Any]:
    def ask(number: int) -> Any:
        call = pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo
        return call(gpu_instance, number, _SHARED_ENGINES, version=1)

    return _supported(ask, pynvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)


def _parts_of(gpu_instance: Any) -> list[Any]:
    parts = []
    for profile in _compute_profiles(gpu_instance):
        ask = partial(pynvml.nvmlGpuInstanceGetComputeInstances, gpu_instance, profile.id)
        parts += _listed(ask, pynvml.c_nvmlComputeInstance_t, profile.instanceCount)
    return parts
