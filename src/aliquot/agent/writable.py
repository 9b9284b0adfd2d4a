"""The files that a tenant can write. They fill a tmpfs of their own, so none can grow.

CONTAINER'S FOLDER/writable/     the tmpfs
CONTAINER'S FOLDER/NAME          a link to each file in it
"""

import mmap
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from aliquot.enforce.files import make_folder, opened_without_waiting, write_atomically
from aliquot.host.mounts import Tmpfs

WRITABLE_FOLDER = "writable"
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


def are_intact(folder: Path, sizes_as: Mapping[str, bytes]) -> bool:
    """Whether each has its size, and no hole."""
    with suppress(OSError):
        found = ((os.stat(folder / WRITABLE_FOLDER / n), len(d)) for n, d in sizes_as.items())
        return all(s.st_size == in_pages(size) <= 512 * s.st_blocks for s, size in found)
    return False


def provide(tmpfs: Tmpfs, folder: Path, contents: Mapping[str, bytes]) -> None:
    """Makes them anew, and so sheds all else that the container's last run did to them."""
    withdraw(tmpfs, folder)
    inner = folder / WRITABLE_FOLDER
    make_folder(inner)
    tmpfs.mount(inner, sum(in_pages(len(data)) for data in contents.values()), _MOST_FILES)
    for name, data in contents.items():
        write_atomically(inner / name, data, 0o666, in_pages(len(data)), sync=False)
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(Path(WRITABLE_FOLDER, name))


def withdraw(tmpfs: Tmpfs, folder: Path) -> None:
    """Unlinks them first, which is how a reader that has one open finds out."""
    for file in (folder / WRITABLE_FOLDER).glob("*"):
        file.unlink()
    tmpfs.unmount(folder / WRITABLE_FOLDER)


def trim(path: str | Path, size: int) -> None:
    """A hole at the end takes no room, and nothing can refuse one."""
    with suppress(OSError):
        if os.stat(path).st_size > in_pages(size):
            with opened_without_waiting(path, os.O_RDWR) as descriptor:
                os.ftruncate(descriptor, in_pages(size))
