"""The files that a tenant can write. They fill a tmpfs of their own, so none can grow."""

import mmap
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from aliquot.host.files import make_folder, opened_without_waiting, write_atomically
from aliquot.host.mounts import Tmpfs

MODE = 0o666
# Extended attributes count against this too, and a tenant's root can set those.
_MOST_FILES = 16
_SIGNATURE_BYTES = 12  # the magic and the version


def in_pages(size: int) -> int:
    """A file that ends within a page could still grow to that page's end."""
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


def sound_contents(path: Path, empty: bytes) -> bytes | None:
    """What the file holds, unless it is missing, cut short or of another kind than `empty`."""
    with suppress(OSError), opened_without_waiting(path) as descriptor:
        found = os.pread(descriptor, len(empty), 0)
        if len(found) == len(empty) and found.startswith(empty[:_SIGNATURE_BYTES]):
            return found
    return None


def is_intact(path: Path, size: int) -> bool:
    """Whether it has its size, no hole, and the mode and owner that let every user write it."""
    with suppress(OSError):
        found = path.stat()
        is_whole = found.st_size == in_pages(size) <= 512 * found.st_blocks
        return is_whole and (stat.S_IMODE(found.st_mode), found.st_uid) == (MODE, os.geteuid())
    return False


def is_plain(path: Path) -> bool:
    """Whether it lies where its name is, and not in a tmpfs of its own."""
    return path.exists() and not path.is_symlink()


def provide(tmpfs: Tmpfs, folder: Path, contents: Mapping[str, bytes]) -> None:
    """Makes them anew, and so sheds all else that the container's last run did to them."""
    remove(tmpfs, folder)
    make_folder(folder)
    tmpfs.mount(folder, sum(in_pages(len(data)) for data in contents.values()), _MOST_FILES)
    for name, data in contents.items():
        write_atomically(folder / name, data, MODE, in_pages(len(data)), sync=False)


def remove(tmpfs: Tmpfs, folder: Path) -> None:
    """Unlinks them first, which is how a reader that has one open finds out."""
    for file in folder.glob("*"):
        file.unlink()
    tmpfs.unmount(folder)


def fill_holes(path: Path, size: int) -> None:
    """In a hole, a tenant's store would raise SIGBUS once the file system is full."""
    with suppress(OSError), opened_without_waiting(path, os.O_RDWR) as descriptor:
        os.posix_fallocate(descriptor, 0, size)


def trim(path: str | Path, size: int) -> None:
    """A hole at the end takes no room, and `fallocate` takes room beyond the end."""
    with suppress(OSError):
        found = os.stat(path)
        if max(found.st_size, 512 * found.st_blocks) > in_pages(size):
            with opened_without_waiting(path, os.O_RDWR) as descriptor:
                os.ftruncate(descriptor, min(found.st_size, in_pages(size)))
