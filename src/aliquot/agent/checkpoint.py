"""Reads the kubelet's record of which container has which device. Tested with Kubernetes 1.34."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from aliquot.agent import plugin_api
from aliquot.model.errors import FormatError
from aliquot.model.keys import FAMILIES
from aliquot.model.names import SEAT

FILE_NAME = "kubelet_internal_checkpoint"


class Seating(NamedTuple):
    pod_uid: str
    container: str
    seats: frozenset[str]
    cdi_devices: tuple[str, ...]  # as we answered in Allocate


class Given(NamedTuple):
    pod_uid: str
    container: str
    ids: frozenset[str]


class OtherPlugins(NamedTuple):
    """Those for NVIDIA's cards. `given` may still list pods that have ended."""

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


def read_seatings(plugin_folder: Path) -> list[Seating]:
    with _reading(plugin_folder) as data:
        return [_seating(e) for e in data.pod_device_entries or () if e.resource_name == SEAT]


def read_other_plugins(plugin_folder: Path) -> OtherPlugins:
    with _reading(plugin_folder) as data:
        registered = (data.registered_devices or {}).items()
        return OtherPlugins(
            {name: frozenset(ids) for name, ids in registered if ids and _is_anothers(name)},
            sorted(
                Given(entry.pod_uid, entry.container_name, entry.ids)
                for entry in data.pod_device_entries or ()
                if _is_anothers(entry.resource_name)
            ),
        )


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
    allocation = plugin_api.decode("Allocation", entry.alloc_resp or b"")
    return Seating(
        entry.pod_uid,
        entry.container_name,
        entry.ids,
        tuple(device.name for device in allocation.cdi_devices),
    )
