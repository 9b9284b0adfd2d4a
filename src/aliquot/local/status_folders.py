"""Lets separate `aliquot run` commands, of any users, find each other on a card."""

import fcntl
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aliquot.enforce.limiter.share_status import STATUS_FILE, STATUS_FOLDER, TIME_FILE, new_status
from aliquot.host.files import opened_without_waiting, write_atomically
from aliquot.model import turns
from aliquot.model.errors import UnavailableError

PARENT_VARIABLE = "ALIQUOT_BOARDS_DIR"
_FOR_EVERYONE = 0o1777
_NEWLY_MADE_SECONDS = 60
_LOCK_WAIT_SECONDS = 2.0
_SHARE_IN_NAME = re.compile(r"[0-9a-f]+-([0-9]{1,3})")


def publish_share(
    slice_folder: str, uuid: str, percent: int, environment: dict[str, str]
) -> "StatusFile":
    """Refuses a share that would take the card past 100."""
    parent = environment.get(PARENT_VARIABLE) or (
        "/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"
    )
    folder = os.path.join(parent, f"aliquot-turns-{uuid}")
    path = os.path.join(folder, f"{os.urandom(8).hex()}-{percent}")
    try:
        _make_for_everyone(folder)
        with _one_at_a_time(folder):
            _check_room(percent, sum(_shares_in_use(folder)))
            write_atomically(path, new_status(), sync=False)
            status = StatusFile(path)
            status.hold()
    except OSError as error:
        raise UnavailableError(
            f"{folder}: {error.strerror}; slices on one card meet there, so remove it, or set "
            f"{PARENT_VARIABLE} to a folder that all of them can write"
        ) from error
    write_atomically(
        os.path.join(slice_folder, TIME_FILE), turns.empty_time_file(), 0o666, sync=False
    )
    os.symlink(folder, os.path.join(slice_folder, STATUS_FOLDER.format(0)))
    os.symlink(path, os.path.join(slice_folder, STATUS_FILE.format(0)))
    return status


def _check_room(percent: int, taken_percent: int) -> None:
    if taken_percent + percent > 100:
        left = 100 - taken_percent
        raise UnavailableError(
            f"--compute: other commands have {taken_percent}% of this GPU, so {percent}% more "
            f"cannot be kept; {f'ask for {left} or less, ' * (left > 0)}wait for one to end, "
            "or choose another card with --gpu"
        )


@contextmanager
def _one_at_a_time(folder: str) -> Iterator[None]:
    """Anybody can lock the folder, so the wait is bounded."""
    with opened_without_waiting(folder, os.O_DIRECTORY) as descriptor:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while not _try_lock(descriptor) and time.monotonic() < deadline:
            time.sleep(0.005)
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make_for_everyone(folder: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(folder)
        os.chmod(folder, _FOR_EVERYONE)
    if not stat.S_ISDIR(os.lstat(folder).st_mode):
        raise NotADirectoryError(0, "not a folder")


def _shares_in_use(folder: str) -> Iterator[int]:
    """Also clears the status that a killed keeper has left, without the lock that it held."""
    for name in (name for name in os.listdir(folder) if not name.startswith(".")):
        path = os.path.join(folder, name)
        with suppress(OSError), opened_without_waiting(path, os.O_NOFOLLOW) as descriptor:
            if not _try_lock(descriptor):
                yield int(share[1]) if (share := _SHARE_IN_NAME.fullmatch(name)) else 0
            elif time.time() - os.fstat(descriptor).st_mtime > _NEWLY_MADE_SECONDS:
                os.unlink(path)


class StatusFile:
    def __init__(self, path: str) -> None:
        self.path = path

    def hold(self) -> None:
        """For as long as this process lives."""
        with suppress(OSError):
            fcntl.flock(os.open(self.path, os.O_RDONLY), fcntl.LOCK_SH)

    def remove(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
