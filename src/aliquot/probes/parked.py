"""Keeps a probe that fills a card away from the tenants that are parked there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from aliquot.enforce.limiter.slice_folder import CONTAINER_FOLDER, read_grant
from aliquot.host import proc
from aliquot.local.reservations import CardRoom
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.grant import PARKS, uuid_bytes


@contextmanager
def no_restore_on(uuid: str) -> Iterator[None]:
    """Commands wait meanwhile. A pod's agent would not, so beside one this refuses."""
    if any(is_there for _, is_there in proc.scan(lambda pid: _is_of_a_parkable_pod(pid, uuid))):
        raise UnavailableError(
            "a pod on this GPU can be parked, and would lose its work if its restore found no "
            "room; choose another GPU, or run this in a pod with --node"
        )
    with CardRoom(uuid).holding_off_wakes():
        yield


def has_parkable_commands(uuid: str) -> bool:
    return any(each.parks for each in CardRoom(uuid).others())


def _is_of_a_parkable_pod(pid: int, uuid: str) -> bool:
    try:
        grant = read_grant(os.path.join(proc.folder_of(pid), "root") + CONTAINER_FOLDER)
    except FormatError:
        return False
    return any(gpu.flags & PARKS and uuid_bytes(gpu.uuid) == uuid_bytes(uuid) for gpu in grant)
