"""The folders in which separate commands, of any users, meet, and the locks on them."""

import fcntl
import os
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from aliquot.host.files import opened_without_waiting
from aliquot.model.errors import UnavailableError

PARENT_VARIABLE = "ALIQUOT_BOARDS_DIR"
_FOR_EVERYONE = 0o1777


def shared_parent(environment: Mapping[str, str]) -> str:
    usual = "/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"
    return environment.get(PARENT_VARIABLE) or usual


def unusable_folder(folder: str, error: OSError) -> UnavailableError:
    return UnavailableError(
        f"{folder}: {error.strerror}; slices on one card meet there, so remove it, "
        f"or set {PARENT_VARIABLE} to a folder that all of them can write"
    )


def make_for_everyone(folder: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(folder)
        os.chmod(folder, _FOR_EVERYONE)
    if not stat.S_ISDIR(os.lstat(folder).st_mode):
        raise NotADirectoryError(0, "not a folder")


@contextmanager
def one_at_a_time(folder: str, seconds: float) -> Iterator[None]:
    """Anybody can lock the folder, so the wait is bounded."""
    with opened_without_waiting(folder, os.O_DIRECTORY) as descriptor:
        deadline = time.monotonic() + seconds
        while not try_lock(descriptor) and time.monotonic() < deadline:
            time.sleep(0.005)
        yield


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
