"""The limiter's files for each container.

PODS_FOLDER/UID/containers/NAME/grant/      its Grant and Measured files
PODS_FOLDER/UID/containers/NAME/writable/   its Usage and time files

Init containers run one at a time, so those on the same cards use the files of the first of them,
and have only a Grant of their own.
"""

import os
from pathlib import Path
from typing import Any

from aliquot.agent import cdi, writable
from aliquot.agent.boards import Boards
from aliquot.agent.host_files import label_for_containers
from aliquot.enforce import slice_folder
from aliquot.enforce.boards import BOARD, NOTICE, TIME_FILE
from aliquot.enforce.slice_folder import (
    CONTAINER_FOLDER,
    GRANT_FILE,
    GRANT_FOLDER,
    MEASURED_FILE,
    USAGE_FILE,
)
from aliquot.host.mounts import Tmpfs
from aliquot.model import turns, usage
from aliquot.model.assignment import Assignment
from aliquot.model.grant import Grant, GrantedGpu

_EMPTY = {
    USAGE_FILE: usage.empty_header(usage.MAGIC).ljust(usage.SIZE, b"\0"),
    TIME_FILE: turns.empty_time_file(),
}


class LimiterFiles:
    def __init__(self, pods_folder: Path, boards_folder: Path, tmpfs: Tmpfs) -> None:
        self._pods = pods_folder
        self._boards = Boards(boards_folder, tmpfs)
        self._tmpfs = tmpfs
        # Another thread reads this, so it is replaced and never changed.
        self.folders = frozenset(f.parent for f in pods_folder.glob(f"*/containers/*/{USAGE_FILE}"))

    def write(
        self, pod_uid: str, assignment: Assignment, container: str, flags: int
    ) -> list[dict[str, Any]]:
        """Returns the mounts. Can be repeated: sound files are kept."""
        first = _first_with_the_same_files(assignment, container)
        own, shared = (self._pods / pod_uid / "containers" / name for name in (container, first))
        grant = _grant(assignment, container, flags)
        slice_folder.write_grant(own, grant)
        if own != shared:
            slice_folder.write_grant(shared, _grant(assignment, first, flags))
        self._write_accounts(shared)
        if own != shared:
            for name in (USAGE_FILE, MEASURED_FILE):
                (own / name).unlink(missing_ok=True)
            os.link(shared / MEASURED_FILE, own / MEASURED_FILE)
        self.folders = self.folders - {own} | {shared}

        # A mounted file would not follow the rename that replaces a Grant.
        files = {GRANT_FOLDER: (own / GRANT_FOLDER, "ro")}
        files[USAGE_FILE] = shared / writable.WRITABLE_FOLDER / USAGE_FILE, "rw"
        for number, gpu in enumerate(grant):
            if gpu.compute_percent:
                notice = self._boards.join(pod_uid, first, gpu.uuid)
                files[TIME_FILE] = shared / writable.WRITABLE_FOLDER / TIME_FILE, "rw"
                files[BOARD.format(number)] = notice.parent, "ro"
                files[NOTICE.format(number)] = notice, "rw"
        label_for_containers(own / GRANT_FILE, own / MEASURED_FILE, *(f for f, _ in files.values()))
        return [
            cdi.mount(path, f"{CONTAINER_FOLDER}/{name}", access)
            for name, (path, access) in files.items()
        ]

    def release(self, pod_uid: str) -> None:
        """After this, the pod's folder can be deleted."""
        self._boards.leave(pod_uid)
        folders = set((self._pods / pod_uid).glob("containers/*"))
        self.folders -= folders
        for folder in folders:
            writable.withdraw(self._tmpfs, folder)

    def trim(self) -> None:
        """It can block, for as long as a tenant is inside a write."""
        for folder in self.folders:
            for name, empty in _EMPTY.items():
                writable.trim(f"{folder}/{name}", len(empty))
        self._boards.trim()

    def _write_accounts(self, folder: Path) -> None:
        found = {name: writable.sound_contents(folder / name, _EMPTY[name]) for name in _EMPTY}
        if not (found[USAGE_FILE] and (folder / MEASURED_FILE).exists()):
            slice_folder.write_empty_measured(folder)
        if not (all(found.values()) and writable.are_intact(folder, _EMPTY)):
            writable.provide(self._tmpfs, folder, {n: found[n] or _EMPTY[n] for n in _EMPTY})


def _grant(assignment: Assignment, container: str, flags: int) -> Grant:
    slices = assignment.of(container)
    return tuple(GrantedGpu(s.uuid, s.memory_mib, s.time_percent, flags=flags) for s in slices)


def _first_with_the_same_files(assignment: Assignment, container: str) -> str:
    cards: dict[str, list[str]] = {}
    for piece in assignment.slices:
        if piece.role == "init" and piece.needs_limiter:
            cards.setdefault(piece.container, []).append(piece.uuid)
    return next((name for name in cards if cards[name] == cards.get(container)), container)
