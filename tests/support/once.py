"""Work that the tests share, although they may run in several processes."""

import contextlib
import fcntl
import shutil


@contextlib.contextmanager
def locked(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def filled_once(folder, fill):
    """What an interrupted `fill` left is thrown away."""
    with locked(folder):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill()
            (folder / "complete").touch()
    return folder
