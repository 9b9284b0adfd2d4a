"""Where the agent and `aliquot mps` meet.

RUN_FOLDER/mps/wishes.json     from the agent
RUN_FOLDER/mps/daemons.json    from the supervisor, which holds a lock on `lock` while it runs
RUN_FOLDER/mps/shm/            /dev/shm of the daemons and their clients
RUN_FOLDER/mps/UUID/           a daemon's pipes and log
"""

import fcntl
import logging
import os
import shutil
from pathlib import Path

from aliquot.gpu.mps import MpsDaemon
from aliquot.host.files import make_folder, write_atomically
from aliquot.model.codec import V, decode, encode
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.mps import Daemons, Wishes

log = logging.getLogger(__name__)


class MpsFolder:
    def __init__(self, run_folder: Path, driver_root: Path) -> None:
        self.driver_root = driver_root
        self._path = run_folder / "mps"
        self.shm = self._path / "shm"
        self._damaged: set[type] = set()
        make_folder(self._path, mode=0o700)
        make_folder(self.shm, mode=0o1777)

    def daemon(self, uuid: str) -> MpsDaemon:
        return MpsDaemon(self._path / uuid, uuid, self.driver_root)

    def erase_leavings(self, uuid: str, was_last: bool) -> None:
        """Of a daemon that has stopped. Its tenants could write here, and the next may be
        strangers. The shared folder itself stays, because it is mounted."""
        daemon, shared = self.daemon(uuid), self.shm.iterdir() if was_last else ()
        for path in (*daemon.pipes.glob("*"), daemon.logs, *shared):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def read(self, kind: type[V]) -> V:
        try:
            return decode(self._file(kind).read_text(), kind)
        except FileNotFoundError:
            return kind()
        except (OSError, UnicodeError, FormatError) as error:
            raise FormatError(f"{self._file(kind)} cannot be read ({error})") from error

    def read_if_sound(self, kind: type[V]) -> V | None:
        """For a file that its writer will mend."""
        try:
            value = self.read(kind)
        except FormatError as error:
            if kind not in self._damaged:
                log.warning("%s", error)
            self._damaged.add(kind)
            return None
        self._damaged.discard(kind)
        return value

    def cards_with_pipes(self) -> list[str]:
        return [folder.name for folder in self._path.glob("GPU-*")]

    def write(self, value: Wishes | Daemons) -> None:
        write_atomically(self._file(type(value)), encode(value).encode(), sync=False)

    def become_supervisor(self) -> None:
        descriptor = os.open(self._path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise UnavailableError(f"another `aliquot mps` serves {self._path}") from error

    def has_supervisor(self) -> bool:
        """Only asks. Taking the lock for a moment could turn a starting supervisor away."""
        try:
            with open(self._path / "lock", "r+b") as file:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except FileNotFoundError:
            return False
        except OSError:
            return True
        return False

    def _file(self, kind: type) -> Path:
        return self._path / f"{kind.__name__.lower()}.json"
