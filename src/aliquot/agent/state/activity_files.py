"""The boards of this node's cards. A container can write its own notice, and read the others.

A board is a tmpfs that spare notices keep full, so that no notice can grow. A new notice is a
spare one renamed, so that it never competes for room.

In format 1 a board was a plain folder, and a running container cannot change boards. While a card
has notices on both, each board shows the other's through read-only mounts.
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

MOST_NOTICES = 250  # The limiter reads 256 entries.
_SPARE_FOLDER = ".spare"
_SUFFIX = ".tmpfs"


class Boards:
    def __init__(self, folder: Path, tmpfs: Tmpfs) -> None:
        self._folder = folder
        self._tmpfs = tmpfs
        make_folder(folder, mode=0o700)

    def join(self, pod_uid: str, member: str, uuid: str) -> Path:
        """The notice of a pod's member, none of whose processes runs yet."""
        board = self._folder / f"{uuid}{_SUFFIX}"
        notice = board / f"{_alias(pod_uid)}-{_alias(pod_uid + member)}"
        make_folder(board)
        if not self._tmpfs.is_mounted(board):
            self._tmpfs.mount(board, MOST_NOTICES * mmap.PAGESIZE, 3 * MOST_NOTICES)
        empty = new_status()
        if not (writable.sound_contents(notice, empty) and writable.is_intact(notice, len(empty))):
            notice.unlink(missing_ok=True)
            self._post(notice, empty.ljust(mmap.PAGESIZE, b"\0"))
        (self._folder / uuid / notice.name).unlink(missing_ok=True)
        self._link_boards(uuid)
        return notice

    def leave(self, pod_uid: str) -> None:
        notices = list(self._folder.glob(f"*/{_alias(pod_uid)}-*"))
        for notice in notices:
            notice.unlink()
        for uuid in {notice.parent.name.removesuffix(_SUFFIX) for notice in notices}:
            self._link_boards(uuid)
            board = self._folder / f"{uuid}{_SUFFIX}"
            if any(board.glob("*-*")):
                self._restock(board)
            else:
                self._tmpfs.unmount(board)

    def notices_that_can_grow(self) -> list[Path]:
        return [each for each in self._folder.glob("*/*-*") if each.parent.suffix != _SUFFIX]

    def trim(self) -> None:
        for notice in self._folder.glob("*/*-*"):
            writable.trim(notice, turns.SHARE_STATUS.size)

    def _link_boards(self, uuid: str) -> None:
        boards = self._folder / uuid, self._folder / f"{uuid}{_SUFFIX}"
        notices = [list(board.glob("*-*")) for board in boards]
        for board, others in zip(boards, reversed(notices), strict=True):
            wanted = {board / n.name.replace("-", "+"): n for n in others if all(notices)}
            for copy in board.glob("*+*"):
                if copy in wanted and copy.samefile(wanted[copy]):
                    del wanted[copy]
                else:
                    self._tmpfs.unmount(copy)
                    copy.unlink()
            for copy, notice in wanted.items():
                self._tmpfs.show(notice, copy, self._folder / ".staging")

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
