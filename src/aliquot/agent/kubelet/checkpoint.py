"""Reads the kubelet's record of which container has which device. Tested with Kubernetes 1.34."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from aliquot.agent.kubelet import api as plugin_api
from aliquot.model.errors import FormatError
from aliquot.model.inventory import Inventory
from aliquot.model.keys import FAMILIES
from aliquot.model.names import SEAT
from aliquot.model.variables import VISIBLE_DEVICES

FILE_NAME = "kubelet_internal_checkpoint"
REPLICA_MARK = "::"
_DEVICE_MOUNTS = "/var/run/nvidia-container-devices"
_CDI_GPU = "/gpu="
_UUID_LENGTH = 40


class Seating(NamedTuple):
    pod_uid: str
    container: str
    seats: frozenset[str]
    cdi_devices: tuple[str, ...]  # as we answered in Allocate


class Given(NamedTuple):
    pod_uid: str
    container: str
    ids: frozenset[str]
    named: frozenset[str] = frozenset()  # the cards in the plugin's answer, by UUID or index

    def gpus_in(self, inventory: Inventory) -> set[str]:
        """Empty if that cannot be known.

        Under HAMi, Volcano and gpushare the ids only count: the kubelet picks any, and the plugin
        answers with the card that its own scheduler chose. NVIDIA's ids are the cards themselves.
        """
        by_name: dict[str, set[str]] = {}
        for gpu in inventory.gpus:
            by_name[gpu.uuid] = {gpu.uuid}
            by_name.setdefault(str(gpu.index), set()).add(gpu.uuid)
        if self.named and self.named <= by_name.keys():
            return {uuid for name in self.named for uuid in by_name[name]}
        cards = {each.partition(REPLICA_MARK)[0] for each in self.ids}
        return cards if cards <= {gpu.uuid for gpu in inventory.gpus} else set()


class OtherDevices(NamedTuple):
    """Of other plugins for NVIDIA's cards. `given` may still list pods that have ended."""

    offered: dict[str, frozenset[str]]  # device ids, by resource name
    given: list[Given]


class _Entry(msgspec.Struct, rename="pascal"):
    pod_uid: str = msgspec.field(name="PodUID")
    container_name: str
    resource_name: str
    ids_by_numa_node: dict[str, list[str]] = msgspec.field(name="DeviceIDs")
    alloc_resp: bytes | None

    @property
    def ids(self) -> frozenset[str]:
        return frozenset(each for ids in self.ids_by_numa_node.values() for each in ids)


class _Data(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_Entry] | None
    registered_devices: dict[str, list[str] | None] | None = None


class _Checkpoint(msgspec.Struct, rename="pascal"):
    data: _Data


def card_of(device_id: str) -> str:
    """Most plugins' ids begin with a UUID."""
    return device_id[:_UUID_LENGTH]


def read_seatings(plugin_folder: Path) -> list[Seating]:
    with _reading(plugin_folder) as data:
        return [_seating(e) for e in data.pod_device_entries or () if e.resource_name == SEAT]


def read_other_devices(plugin_folder: Path) -> OtherDevices:
    with _reading(plugin_folder) as data:
        registered = (data.registered_devices or {}).items()
        return OtherDevices(
            {name: frozenset(ids) for name, ids in registered if ids and _is_anothers(name)},
            _given([e for e in data.pod_device_entries or () if _is_anothers(e.resource_name)]),
        )


def _given(entries: list[_Entry]) -> list[Given]:
    """Volcano has an entry for each of a container's keys, and names the cards in one of them."""
    named = [frozenset(_cards_in_answer(entry)) for entry in entries]
    by_container = {
        (entry.pod_uid, entry.container_name): cards
        for entry, cards in zip(entries, named, strict=True)
        if cards
    }
    return sorted(
        Given(*who, entry.ids, cards or by_container.get(who, cards))
        for entry, cards in zip(entries, named, strict=True)
        for who in [(entry.pod_uid, entry.container_name)]
    )


def _cards_in_answer(entry: _Entry) -> Iterator[str]:
    """In each of the ways that NVIDIA's plugin has, which the others have taken over."""
    answer = plugin_api.decode("ContainerAllocateResponse", entry.alloc_resp or b"")
    if (visible := answer.envs.get(VISIBLE_DEVICES, "")) not in (_DEVICE_MOUNTS, "void", ""):
        yield from visible.split(",")
    for mount in answer.mounts:
        folder, _, card = mount.container_path.rpartition("/")
        if folder == _DEVICE_MOUNTS:
            yield card
    devices = [device.name for device in answer.cdi_devices]
    devices += (name for each in answer.annotations.values() for name in each.split(","))
    yield from (name.partition(_CDI_GPU)[2] for name in devices if _CDI_GPU in name)


def _is_anothers(resource: str) -> bool:
    return resource != SEAT and resource.startswith(FAMILIES)


@contextmanager
def _reading(plugin_folder: Path) -> Iterator[_Data]:
    path = plugin_folder / FILE_NAME
    try:
        try:
            data = msgspec.json.decode(path.read_bytes(), type=_Checkpoint).data
        except FileNotFoundError:
            data = _Data(None)
        yield data
    except (msgspec.DecodeError, DecodeError) as error:
        raise FormatError(
            f"{path} is in a format that this release does not know ({error}); "
            "use a release of aliquot that supports this kubelet"
        ) from error


def _seating(entry: _Entry) -> Seating:
    answer = plugin_api.decode("ContainerAllocateResponse", entry.alloc_resp or b"")
    devices = tuple(device.name for device in answer.cdi_devices)
    return Seating(entry.pod_uid, entry.container_name, entry.ids, devices)
