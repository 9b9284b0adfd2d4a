"""Reads the kubelet's own record of which container has which seat. Tested with Kubernetes 1.34."""

from pathlib import Path
from typing import NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from aliquot.agent import plugin_api
from aliquot.model.errors import FormatError
from aliquot.model.names import SEAT

FILE_NAME = "kubelet_internal_checkpoint"


class Seating(NamedTuple):
    pod_uid: str
    container: str
    seats: frozenset[str]
    cdi_devices: tuple[str, ...]  # as we answered in Allocate


class _Entry(msgspec.Struct, rename="pascal"):
    pod_uid: str = msgspec.field(name="PodUID")
    container_name: str
    resource_name: str
    ids_by_numa_node: dict[str, list[str]] = msgspec.field(name="DeviceIDs")
    alloc_resp: bytes | None


class _Data(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_Entry] | None


class _Checkpoint(msgspec.Struct, rename="pascal"):
    data: _Data


def read_seatings(plugin_folder: Path) -> list[Seating]:
    path = plugin_folder / FILE_NAME
    try:
        entries = msgspec.json.decode(path.read_bytes(), type=_Checkpoint).data.pod_device_entries
        return [_seating(entry) for entry in entries or () if entry.resource_name == SEAT]
    except FileNotFoundError:
        return []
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
        frozenset(seat for seats in entry.ids_by_numa_node.values() for seat in seats),
        tuple(device.name for device in allocation.cdi_devices),
    )
