"""Lets separate `aliquot run` commands, of any users, find each other on a card."""

import fcntl
import os
import stat
import time
from contextlib import suppress

from aliquot.enforce.boards import BOARD, NOTICE, post_notice, write_time_file
from aliquot.model.errors import UnavailableError

BOARDS_VARIABLE = "ALIQUOT_BOARDS_DIR"
_FOR_EVERYONE = 0o1777
_NEWLY_POSTED_SECONDS = 60


def join_board(folder: str, number: int, uuid: str, environment: dict[str, str]) -> "Posting":
    parent = environment.get(BOARDS_VARIABLE) or (
        "/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"
    )
    board = os.path.join(parent, f"aliquot-turns-{uuid}")
    notice = os.path.join(board, os.urandom(8).hex())
    try:
        _make_board(board)
        _clear_leftovers(board)
        post_notice(notice, 0o644)
    except OSError as error:
        raise UnavailableError(
            f"{board}: {error.strerror}; slices on one card meet there, so remove it, or set "
            f"{BOARDS_VARIABLE} to a folder that all of them can write"
        ) from error
    write_time_file(folder)
    os.symlink(board, os.path.join(folder, BOARD.format(number)))
    os.symlink(notice, os.path.join(folder, NOTICE.format(number)))
    return Posting(notice)


def _make_board(board: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(board)
        os.chmod(board, _FOR_EVERYONE)
    if not stat.S_ISDIR(os.lstat(board).st_mode):
        raise NotADirectoryError(0, "not a folder")


def _clear_leftovers(board: str) -> None:
    """A keeper that was killed leaves its notice, without the lock that it held on it."""
    for name in (name for name in os.listdir(board) if not name.startswith(".")):
        path = os.path.join(board, name)
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if time.time() - os.fstat(descriptor).st_mtime > _NEWLY_POSTED_SECONDS:
                    os.unlink(path)
            finally:
                os.close(descriptor)


class Posting:
    def __init__(self, notice: str) -> None:
        self.notice = notice

    def hold(self) -> None:
        """For as long as this process lives."""
        with suppress(OSError):
            fcntl.flock(os.open(self.notice, os.O_RDONLY), fcntl.LOCK_SH)

    def take_down(self) -> None:
        with suppress(OSError):
            os.unlink(self.notice)
