"""The limiter's files for each container.

RUN_FOLDER/pods/UID/containers/NAME/     its Grant, live page and Measured file, and links
RUN_FOLDER/writable/UID/NAME/            a tmpfs with its Usage and time files
RUN_FOLDER/boards/UUID.tmpfs/            the statuses of a card's slices

The mounts lie apart, so that a pod's folder can always be deleted.

Init containers run one at a time, so those on the same cards use the files of the first of them,
and have only a Grant of their own.
"""

import os
import shutil
from pathlib import Path
from typing import Any

from aliquot.agent.devices import cdi
from aliquot.agent.devices.host_files import label_for_containers
from aliquot.agent.state import writable
from aliquot.agent.state.snapshot import PodRecord
from aliquot.agent.state.status_folders import StatusFolders
from aliquot.enforce.limiter import slice_folder
from aliquot.enforce.limiter.live_page import write_live
from aliquot.enforce.limiter.share_status import STATUS_FILE, STATUS_FOLDER, TIME_FILE
from aliquot.enforce.limiter.slice_folder import (
    CONTAINER_FOLDER,
    GRANT_FILE,
    GRANT_FOLDER,
    LIVE_FILE,
    MEASURED_FILE,
    USAGE_FILE,
)
from aliquot.host.files import make_folder
from aliquot.host.mounts import Tmpfs
from aliquot.model import turns, usage
from aliquot.model.assignment import Assignment
from aliquot.model.errors import FormatError
from aliquot.model.grant import HAS_LIVE_PAGE, Grant, GrantedGpu

_EMPTY = {
    USAGE_FILE: usage.empty_header(usage.MAGIC).ljust(usage.SIZE, b"\0"),
    TIME_FILE: turns.empty_time_file(),
}


class LimiterFiles:
    def __init__(self, run_folder: Path, tmpfs: Tmpfs) -> None:
        self._pods = run_folder / "pods"
        self._writable = run_folder / "writable"
        self._statuses = StatusFolders(run_folder / "boards", tmpfs)
        self._tmpfs = tmpfs
        make_folder(self._writable, mode=0o700)
        # Snapshots share this with the guard's thread, so it is only ever replaced.
        self.folders = frozenset(
            file.parent
            for file in self._pods.glob(f"*/containers/*/{USAGE_FILE}")
            if file.resolve().parent.name == file.parent.name
        )
        self._inherited = self.folders  # Only these can be an earlier release's.
        for folder in self.folders:
            writable.fill_holes(folder / USAGE_FILE, usage.SIZE)
        for folder in self._writable.iterdir():
            if not (self._pods / folder.name).exists():
                self.release(folder.name)

    def folder_of(self, pod_uid: str, container: str) -> Path:
        return self._pods / pod_uid / "containers" / container

    def files_that_can_grow(self) -> dict[Path, int]:
        """Those of containers that started in format 1, with their sizes."""
        folders = self.folders & self._inherited
        sizes = {each / name: len(_EMPTY[name]) for each in folders for name in _EMPTY}
        sizes |= dict.fromkeys(self._statuses.statuses_that_can_grow(), turns.SHARE_STATUS.size)
        return {file: size for file, size in sizes.items() if writable.is_plain(file)}

    def can_grow(self, pod_uid: str, container: str) -> bool:
        """Its files lie in the run folder itself, as in format 1."""
        return writable.is_plain(self.folder_of(pod_uid, container) / USAGE_FILE)

    def write(
        self, pod_uid: str, record: PodRecord, container: str, flags: int
    ) -> list[dict[str, Any]]:
        """Returns the mounts. Can be repeated: sound files are kept."""
        first = first_with_the_same_files(record, container)
        own, shared = (self._pods / pod_uid / "containers" / name for name in (container, first))
        accounts, grant = self._writable / pod_uid / first, _grant(record, container, flags)
        _write_limits(own, grant)
        if own != shared:
            _write_limits(shared, _grant(record, first, flags))
        self._write_accounts(shared, accounts)
        if own != shared:
            _link_accounts(own, accounts)
            (own / MEASURED_FILE).unlink(missing_ok=True)
            os.link(shared / MEASURED_FILE, own / MEASURED_FILE)
        self.folders = self.folders - {own} | {shared}

        # A mounted file would not follow the rename that replaces a Grant.
        files = {GRANT_FOLDER: (own / GRANT_FOLDER, "ro")}
        files[USAGE_FILE] = accounts / USAGE_FILE, "rw"
        for number, piece in enumerate(record.of(container)):
            # Mounts are for life, and a share or a higher priority may come to the card later.
            may_need = not piece.mps and self._statuses.has_room(pod_uid, first, piece.uuid)
            if piece.time_percent or may_need:
                status = self._statuses.join(pod_uid, first, piece.uuid)
                files[TIME_FILE] = accounts / TIME_FILE, "rw"
                files[STATUS_FOLDER.format(number)] = status.parent, "ro"
                files[STATUS_FILE.format(number)] = status, "rw"
        label_for_containers(own / MEASURED_FILE, *(f for f, _ in files.values()))
        return [
            cdi.mount(path, f"{CONTAINER_FOLDER}/{name}", access)
            for name, (path, access) in files.items()
        ]

    def reads_live_page(self, pod_uid: str, container: str) -> bool:
        """Whether new sizes reach its running processes. Also true if it has yet to start."""
        return _may_have_live_page(self.folder_of(pod_uid, container))

    def forget_old_limiter(self, pod_uid: str, container: str) -> None:
        """For a container that has no process left, and whose files are about to be written."""
        (self.folder_of(pod_uid, container) / GRANT_FILE).unlink(missing_ok=True)

    def resize(self, pod_uid: str, record: PodRecord, container: str) -> None:
        """Puts the record's sizes in force. Without a live page, only for new processes."""
        folder = self.folder_of(pod_uid, container)
        if (folder / GRANT_FILE).exists():
            flags = slice_folder.read_grant(folder)[0].flags
            _write_limits(folder, _grant(record, container, flags))

    def release(self, pod_uid: str) -> None:
        self._statuses.leave(pod_uid)
        self.folders -= set((self._pods / pod_uid).glob("containers/*"))
        for folder in (self._writable / pod_uid).glob("*"):
            writable.remove(self._tmpfs, folder)
        shutil.rmtree(self._writable / pod_uid, ignore_errors=True)

    def trim(self) -> None:
        """It can block, for as long as a tenant is inside a write."""
        for folder in self.folders:
            for name, empty in _EMPTY.items():
                writable.trim(f"{folder}/{name}", len(empty))
        self._statuses.trim()

    def _write_accounts(self, folder: Path, accounts: Path) -> None:
        found = {name: writable.sound_contents(folder / name, _EMPTY[name]) for name in _EMPTY}
        if not (found[USAGE_FILE] and (folder / MEASURED_FILE).exists()):
            slice_folder.write_empty_measured(folder)
        for name, empty in _EMPTY.items():
            is_ours = found[name] and (folder / name).is_symlink()
            if not (is_ours and writable.is_intact(accounts / name, len(empty))):
                writable.provide(self._tmpfs, accounts, {n: found[n] or _EMPTY[n] for n in _EMPTY})
                _link_accounts(folder, accounts)
                return


def _may_have_live_page(folder: Path) -> bool:
    """A container may be running when its files are written again, and it keeps its limiter.

    So a Grant that lacks the flag gets it only through `forget_old_limiter`.
    """
    try:
        return all(gpu.flags & HAS_LIVE_PAGE for gpu in slice_folder.read_grant(folder))
    except FileNotFoundError:
        return True
    except FormatError:
        return False


def _write_limits(folder: Path, grant: Grant) -> None:
    if _may_have_live_page(folder):
        grant = tuple(gpu._replace(flags=gpu.flags | HAS_LIVE_PAGE) for gpu in grant)
    write_live(folder, grant)
    slice_folder.write_grant(folder, grant)
    label_for_containers(folder / GRANT_FILE, folder / LIVE_FILE)


def _link_accounts(folder: Path, accounts: Path) -> None:
    for name in _EMPTY:
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(accounts / name)


def _grant(record: PodRecord, container: str, flags: int) -> Grant:
    lower_mib = record.held_below_mib(container)
    return tuple(
        GrantedGpu(s.uuid, lower_mib or s.memory_mib, s.time_percent, flags=flags)
        for s in record.of(container)
    )


def first_with_the_same_files(assignment: Assignment, container: str) -> str:
    cards: dict[str, list[str]] = {}
    for piece in assignment.slices:
        if piece.role == "init" and piece.needs_limiter:
            cards.setdefault(piece.container, []).append(piece.uuid)
    return next((name for name in cards if cards[name] == cards.get(container)), container)
