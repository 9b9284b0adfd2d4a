import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def write_atomically(
    path: str | os.PathLike[str], data: bytes, mode: int = 0o644, size: int = 0, sync: bool = True
) -> None:
    """A reader sees the old file or the new one. `mode` holds whatever the umask is.

    Up to `size`, zeroes follow the data. They are no hole, since touching one through a mapping
    raises SIGBUS once the file system is full.
    """
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name}.partial")
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            if size:
                os.posix_fallocate(file.fileno(), 0, size)
            os.fchmod(file.fileno(), mode)
            if sync:
                os.fsync(file.fileno())
    except OSError as error:
        with suppress(OSError):
            os.unlink(partial)
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    os.replace(partial, path)


@contextmanager
def opened_without_waiting(path: str | os.PathLike[str], flags: int = os.O_RDONLY) -> Iterator[int]:
    """A tenant's lease on a file would hold an ordinary `open` up for 45 seconds."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Makes the renames in it last through a loss of power."""
    with opened_without_waiting(path, os.O_DIRECTORY) as descriptor:
        os.fsync(descriptor)


def make_folder(path: str | os.PathLike[str], mode: int = 0o755) -> None:
    os.makedirs(path, exist_ok=True)
    os.chmod(path, mode)
