"""Mounts that this process makes for others to see."""

import ctypes
import os
from itertools import filterfalse
from pathlib import Path

from aliquot.host.files import opened_without_waiting
from aliquot.model.errors import UnavailableError

_NO_SUID_DEVICES_OR_PROGRAMS = 0x2 | 0x4 | 0x8
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_DETACH = 0x2
_NEW_MOUNT_NAMESPACE = 0x20000

_libc = ctypes.CDLL(None, use_errno=True)


class Tmpfs:
    """File systems in memory. Whoever fills one has filled nothing else."""

    def mount(self, folder: Path, size: int | str, files: int, mode: int = 0o755) -> None:
        """`size` is in bytes, or a percentage of the machine's memory."""
        _check_propagation(folder)
        options = f"size={size},nr_inodes={files},mode={mode:o}".encode()
        flags = ctypes.c_ulong(_NO_SUID_DEVICES_OR_PROGRAMS)
        _check(_libc.mount(b"aliquot", bytes(folder), b"tmpfs", flags, options), folder)

    def show(self, file: Path, at: Path, by_way_of: Path) -> None:
        """Read-only, also in running containers that have the folder of `at`.

        A mount reaches them with its source's flags, and a later change of those does not.
        """
        read_only = _REMOUNT | _BIND | _READ_ONLY | _NO_SUID_DEVICES_OR_PROGRAMS
        for path in filterfalse(Path.exists, (at, by_way_of)):
            path.touch()
        _mount(file, by_way_of, _BIND)
        try:
            _mount(by_way_of, by_way_of, read_only)
            _mount(by_way_of, at, _BIND)
        finally:
            _check(_libc.umount2(bytes(by_way_of), _DETACH), by_way_of)

    def is_mounted(self, folder: Path) -> bool:
        return os.path.ismount(folder)

    def unmount(self, folder: Path) -> None:
        """Files that are open stay usable. Does nothing where there is no mount."""
        if self.is_mounted(folder):
            _check(_libc.umount2(bytes(folder), _DETACH), folder)


TMPFS = Tmpfs()


def use_as_own_shm(folder: Path) -> None:
    """Makes it /dev/shm for this process and its children alone."""
    _check(
        _libc.unshare(_NEW_MOUNT_NAMESPACE)
        or _libc.mount(None, b"/dev", None, ctypes.c_ulong(_RECURSIVE | _SLAVE), None)
        or _libc.mount(bytes(folder), b"/dev/shm", None, ctypes.c_ulong(_BIND), None),
        folder,
    )


def _mount(source: Path, target: Path, flags: int) -> None:
    _check(_libc.mount(bytes(source), bytes(target), None, ctypes.c_ulong(flags), None), target)


def _check(status: int, folder: Path) -> None:
    if status:
        raise UnavailableError(
            f"{folder}: a mount cannot be changed ({os.strerror(ctypes.get_errno())}); "
            "run this as root, or in a privileged container"
        )


def _check_propagation(folder: Path) -> None:
    """Or else the container runtime would find the folder empty, and not say why."""
    with opened_without_waiting(folder, os.O_PATH) as descriptor:
        about = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes().split()
    mount_id = about[about.index(b"mnt_id:") + 1]
    mounts = map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines())
    if not any(row[0] == mount_id and row[6].startswith(b"shared:") for row in mounts):
        raise UnavailableError(
            f"{folder} is not on a shared mount, so containers would not see what is mounted "
            "there; give its volume `mountPropagation: Bidirectional`, or on a host run "
            "`mount --make-rshared /`"
        )
