"""The room that each `aliquot run` on a card counts on, for the commands that wake there.

A restore without room fails for good, so nothing of ours starts or grows during one.
"""

import fcntl
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import NamedTuple

from aliquot.host import proc
from aliquot.host.files import opened_without_waiting, write_atomically
from aliquot.local.shared_folders import make_for_everyone, one_at_a_time, shared_parent, try_lock

# Folders that are only ever locked.
WAKING, FILLING, PARKING = ".waking", ".filling", ".parking"
LONGEST_WAIT_SECONDS = 120.0  # Anybody can lock them.


class Reservation(NamedTuple):
    pid: int  # above all processes of its command
    started_at: int
    mib: int  # 0 while it is parked
    parks: int


class CardRoom:
    def __init__(self, uuid: str, environment: Mapping[str, str] = os.environ) -> None:
        self.folder = os.path.join(shared_parent(environment), f"aliquot-room-{uuid}")
        self._of_the_host = os.path.join(shared_parent(environment), "aliquot-room-host")
        # A PID says nothing in another container, which may share the folder.
        self._prefix = f"{os.stat('/proc/self/ns/pid').st_ino}-"
        self._own = os.path.join(self.folder, self._prefix + os.urandom(8).hex())
        self._has_left = False
        self._writing = threading.Lock()

    def reserve(self, mib: int, parks: bool) -> None:
        """In this process's name. The keeper's threads may still call this as it leaves."""
        words = os.getpid(), proc.started_at(os.getpid()), mib, int(parks)
        with self._writing:
            if not self._has_left:
                make_for_everyone(self.folder)
                write_atomically(self._own, " ".join(map(str, words)).encode(), sync=False)

    def leave(self) -> None:
        """Also for killed commands, which could not."""
        with self._writing, suppress(OSError):
            self._has_left = True
            os.unlink(self._own)
            self.others()

    def others(self) -> list[Reservation]:
        """Also clears what killed commands have left."""
        found = []
        with suppress(FileNotFoundError):
            names = (name for name in os.listdir(self.folder) if name.startswith(self._prefix))
            paths = [f"{self.folder}/{name}" for name in names]
            for path in (each for each in paths if each != self._own):
                with suppress(OSError, TypeError, ValueError):
                    with opened_without_waiting(path, os.O_NOFOLLOW) as descriptor:
                        one = Reservation(*map(int, os.read(descriptor, 100).split()))
                    if proc.started_at(one.pid) == one.started_at:
                        found.append(one)
                    else:
                        os.unlink(path)
        return found

    @contextmanager
    def turn_to_wake(self) -> Iterator[bool]:
        with (
            _trying(self.folder, WAKING, fcntl.LOCK_EX) as own,
            _trying(self.folder, FILLING, fcntl.LOCK_SH) as free,
        ):
            yield own and free

    def is_anyone_waking(self) -> bool:
        if os.path.exists(os.path.join(self.folder, WAKING)):
            with suppress(OSError), _trying(self.folder, WAKING, fcntl.LOCK_SH) as is_free:
                return not is_free
        return False

    def wait_out_a_wake(self) -> None:
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while self.is_anyone_waking() and time.monotonic() < deadline:
            time.sleep(0.02)

    def holding_off_wakes(self) -> AbstractContextManager[None]:
        """Where the folder cannot be used, no command can park."""
        return _holding(self.folder, FILLING)

    def turn_to_park(self) -> AbstractContextManager[None]:
        """On any card. Two parks at once would each count on the same memory of the host."""
        return _holding(self._of_the_host, PARKING)


@contextmanager
def _holding(folder: str, name: str) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(OSError):
            held.enter_context(one_at_a_time(_made(folder, name), LONGEST_WAIT_SECONDS))
        yield


@contextmanager
def _trying(folder: str, name: str, kind: int) -> Iterator[bool]:
    with opened_without_waiting(_made(folder, name), os.O_DIRECTORY) as descriptor:
        yield try_lock(descriptor, kind)


def _made(folder: str, name: str) -> str:
    make_for_everyone(folder)
    make_for_everyone(path := os.path.join(folder, name))
    return path
