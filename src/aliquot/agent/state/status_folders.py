"""Each card's folder of share statuses. A container can write its own, and read the others.

The folder is a tmpfs that spare files keep full, so that no status can grow. A new status is a
spare file renamed, so that it never competes for room.

In format 1 it was a plain folder, and a running container cannot change folders. While a card has
statuses in both, each shows the other's through read-only mounts.
"""

import errno
import hashlib
import mmap
import os
from pathlib import Path

from aliquot.agent.state import writable
from aliquot.enforce.limiter.share_status import new_status
from aliquot.host.files import make_folder, write_atomically
from aliquot.host.mounts import Tmpfs
from aliquot.model import turns

MOST_STATUSES = 250  # The limiter reads 256 entries.
_KEPT_FOR_SHARES = 100
_SPARE_FOLDER = ".spare"
_SUFFIX = ".tmpfs"


class StatusFolders:
    def __init__(self, root: Path, tmpfs: Tmpfs) -> None:
        self._root = root
        self._tmpfs = tmpfs
        make_folder(root, mode=0o700)

    def has_room(self, pod_uid: str, member: str, uuid: str) -> bool:
        """For the status of a slice without a share, which can do without one."""
        names = {status.name for status in self._root.glob(f"{uuid}{_SUFFIX}/*-*")}
        return len(names | {status_name(pod_uid, member)}) <= MOST_STATUSES - _KEPT_FOR_SHARES

    def join(self, pod_uid: str, member: str, uuid: str) -> Path:
        """The status of a pod's member, none of whose processes runs yet."""
        folder = self._root / f"{uuid}{_SUFFIX}"
        status = folder / status_name(pod_uid, member)
        make_folder(folder)
        if not self._tmpfs.is_mounted(folder):
            self._tmpfs.mount(folder, MOST_STATUSES * mmap.PAGESIZE, 3 * MOST_STATUSES)
        empty = new_status()
        if not (writable.sound_contents(status, empty) and writable.is_intact(status, len(empty))):
            status.unlink(missing_ok=True)
            self._post(status, empty.ljust(mmap.PAGESIZE, b"\0"))
        (self._root / uuid / status.name).unlink(missing_ok=True)
        self._link_folders(uuid)
        return status

    def leave(self, pod_uid: str) -> None:
        statuses = list(self._root.glob(f"*/{_alias(pod_uid)}-*"))
        for status in statuses:
            status.unlink()
        for uuid in {status.parent.name.removesuffix(_SUFFIX) for status in statuses}:
            self._link_folders(uuid)
            folder = self._root / f"{uuid}{_SUFFIX}"
            if any(folder.glob("*-*")):
                self._restock(folder)
            else:
                self._tmpfs.unmount(folder)

    def statuses_that_can_grow(self) -> list[Path]:
        return [each for each in self._root.glob("*/*-*") if each.parent.suffix != _SUFFIX]

    def trim(self) -> None:
        for status in self._root.glob("*/*-*"):
            writable.trim(status, turns.SHARE_STATUS.size)

    def _link_folders(self, uuid: str) -> None:
        folders = self._root / uuid, self._root / f"{uuid}{_SUFFIX}"
        statuses = [list(folder.glob("*-*")) for folder in folders]
        for folder, others in zip(folders, reversed(statuses), strict=True):
            wanted = {folder / s.name.replace("-", "+"): s for s in others if all(statuses)}
            for copy in folder.glob("*+*"):
                if copy in wanted and copy.samefile(wanted[copy]):
                    del wanted[copy]
                else:
                    self._tmpfs.unmount(copy)
                    copy.unlink()
            for copy, status in wanted.items():
                self._tmpfs.show(status, copy, self._root / ".staging")

    def _post(self, status: Path, contents: bytes) -> None:
        self._restock(status.parent)
        spare = next((status.parent / _SPARE_FOLDER).glob("[0-9a-f]*"), None)
        if spare is None:
            write_atomically(status, contents, writable.MODE, sync=False)
            return
        with spare.open("r+b") as file:
            file.write(contents)
        spare.replace(status)

    def _restock(self, folder: Path) -> None:
        if not self._tmpfs.is_mounted(folder):
            return
        make_folder(folder / _SPARE_FOLDER, mode=0o700)
        try:
            for _ in range(MOST_STATUSES):
                spare = folder / _SPARE_FOLDER / os.urandom(8).hex()
                write_atomically(spare, bytes(mmap.PAGESIZE), writable.MODE, sync=False)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def status_name(pod_uid: str, member: str) -> str:
    return f"{_alias(pod_uid)}-{_alias(pod_uid + member)}"


def _alias(name: str) -> str:
    """Neighbours can list the folder."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]
