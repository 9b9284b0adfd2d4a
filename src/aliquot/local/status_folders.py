"""Lets separate `aliquot run` commands, of any users, find each other on a card."""

import fcntl
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aliquot.enforce.limiter.share_status import BOARD, NOTICE, TIME_FILE, new_notice
from aliquot.host.files import write_atomically
from aliquot.model import turns
from aliquot.model.errors import UnavailableError

BOARDS_VARIABLE = "ALIQUOT_BOARDS_DIR"
_FOR_EVERYONE = 0o1777
_NEWLY_POSTED_SECONDS = 60
_TURN_TO_POST_SECONDS = 2.0
_SHARE_IN_NAME = re.compile(r"[0-9a-f]+-([0-9]{1,3})")


def join_board(folder: str, uuid: str, percent: int, environment: dict[str, str]) -> "Posting":
    """Refuses a share that would take the card past 100."""
    parent = environment.get(BOARDS_VARIABLE) or (
        "/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"
    )
    board = os.path.join(parent, f"aliquot-turns-{uuid}")
    notice = os.path.join(board, f"{os.urandom(8).hex()}-{percent}")
    try:
        _make_board(board)
        with _one_at_a_time(board):
            _check_room(percent, sum(_shares_in_use(board)))
            write_atomically(notice, new_notice(), sync=False)
            posting = Posting(notice)
            posting.hold()
    except OSError as error:
        raise UnavailableError(
            f"{board}: {error.strerror}; slices on one card meet there, so remove it, or set "
            f"{BOARDS_VARIABLE} to a folder that all of them can write"
        ) from error
    write_atomically(os.path.join(folder, TIME_FILE), turns.empty_time_file(), 0o666, sync=False)
    os.symlink(board, os.path.join(folder, BOARD.format(0)))
    os.symlink(notice, os.path.join(folder, NOTICE.format(0)))
    return posting


def _check_room(percent: int, taken_percent: int) -> None:
    if taken_percent + percent > 100:
        left = 100 - taken_percent
        raise UnavailableError(
            f"--compute: other commands have {taken_percent}% of this GPU, so {percent}% more "
            f"cannot be kept; {f'ask for {left} or less, ' * (left > 0)}wait for one to end, "
            "or choose another card with --gpu"
        )


@contextmanager
def _one_at_a_time(board: str) -> Iterator[None]:
    """Anybody can lock the folder, so the wait is bounded."""
    descriptor = os.open(board, os.O_RDONLY | os.O_DIRECTORY)
    try:
        deadline = time.monotonic() + _TURN_TO_POST_SECONDS
        while not _try_lock(descriptor) and time.monotonic() < deadline:
            time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make_board(board: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(board)
        os.chmod(board, _FOR_EVERYONE)
    if not stat.S_ISDIR(os.lstat(board).st_mode):
        raise NotADirectoryError(0, "not a folder")


def _shares_in_use(board: str) -> Iterator[int]:
    """Also clears the notice that a killed keeper has left, without the lock that it held."""
    for name in (name for name in os.listdir(board) if not name.startswith(".")):
        path = os.path.join(board, name)
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                if not _try_lock(descriptor):
                    yield int(share[1]) if (share := _SHARE_IN_NAME.fullmatch(name)) else 0
                elif time.time() - os.fstat(descriptor).st_mtime > _NEWLY_POSTED_SECONDS:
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
