"""The boards of this node's cards. A container can write its own notice, and read the others.

A board is a tmpfs that spare notices keep full, so that no notice can grow. A new notice is a
spare one renamed, so that it never competes for room.
"""

import errno
import hashlib
import mmap
import os
from pathlib import Path

from aliquot.agent import writable
from aliquot.enforce.boards import new_notice
from aliquot.enforce.files import make_folder, write_atomically
from aliquot.host.mounts import Tmpfs
from aliquot.model import turns

MOST_NOTICES = 250  # The limiter reads 256 entries.
_SPARE_FOLDER = ".spare"


class Boards:
    def __init__(self, folder: Path, tmpfs: Tmpfs) -> None:
        self._folder = folder
        self._tmpfs = tmpfs
        make_folder(folder, mode=0o700)

    def join(self, pod_uid: str, member: str, uuid: str) -> Path:
        """The notice of a pod's member, none of whose processes runs yet."""
        # A container cannot change boards, so one in a plain folder serves until it is empty.
        plain = self._folder / uuid
        board = plain if any(plain.glob("*-*")) else self._folder / f"{uuid}.tmpfs"
        notice = board / f"{_alias(pod_uid)}-{_alias(pod_uid + member)}"
        make_folder(board)
        if board != plain and not self._tmpfs.is_mounted(board):
            self._tmpfs.mount(board, MOST_NOTICES * mmap.PAGESIZE, 2 * MOST_NOTICES)
        empty = new_notice()
        if not (writable.sound_contents(notice, empty) and writable.is_intact(notice, len(empty))):
            notice.unlink(missing_ok=True)
            self._post(notice, empty.ljust(mmap.PAGESIZE, b"\0"))
        return notice

    def leave(self, pod_uid: str) -> None:
        for board in {notice.parent for notice in self._folder.glob(f"*/{_alias(pod_uid)}-*")}:
            for notice in board.glob(f"{_alias(pod_uid)}-*"):
                notice.unlink()
            if any(board.glob("*-*")):
                self._restock(board)
            else:
                self._tmpfs.unmount(board)

    def trim(self) -> None:
        for notice in self._folder.glob("*/*-*"):
            writable.trim(notice, turns.NOTICE.size)

    def _post(self, notice: Path, contents: bytes) -> None:
        self._restock(notice.parent)
        spare = next((notice.parent / _SPARE_FOLDER).glob("[0-9a-f]*"), None)
        if spare is None:
            write_atomically(notice, contents, writable.MODE, sync=False)
            return
        with spare.open("r+b") as file:
            file.write(contents)
        spare.replace(notice)

    def _restock(self, board: Path) -> None:
        if not self._tmpfs.is_mounted(board):
            return
        make_folder(board / _SPARE_FOLDER, mode=0o700)
        try:
            for _ in range(MOST_NOTICES):
                spare = board / _SPARE_FOLDER / os.urandom(8).hex()
                write_atomically(spare, bytes(mmap.PAGESIZE), writable.MODE, sync=False)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def _alias(name: str) -> str:
    """Neighbours can list the board."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]
