"""Reads a process's files in /proc.

Once its main thread has exited, `/proc/PID` shows no maps, mounts, root or environment, and on
cgroup v1 no cgroup. The folder of a thread that still runs shows them all.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TypeVar

PROC = "/proc"

Root = str | os.PathLike[str]
T = TypeVar("T")


def scan(read: Callable[[int], T], proc: Root = PROC) -> Iterator[tuple[int, T]]:
    """Each PID, lowest first, and what `read` gives for it. One that has ended is passed over."""
    for pid in sorted(int(name) for name in os.listdir(proc) if name.isdigit()):
        with suppress(OSError):
            yield pid, read(pid)


def folder_of(pid: int, proc: Root = PROC) -> str:
    main = f"{proc}/{pid}"
    with suppress(OSError):  # It has ended, which the caller's own read will show.
        if _has_exited(main):
            for thread in (f"{main}/task/{name}" for name in os.listdir(f"{main}/task")):
                with suppress(OSError):
                    if not _has_exited(thread):
                        return thread
    return main


def read(pid: int, name: str, proc: Root = PROC) -> bytes:
    """Raises OSError if the process has ended, as do the functions below."""
    return _contents(f"{folder_of(pid, proc)}/{name}")


def name_of(pid: int) -> str:
    """The main thread's, which keeps it. Other threads may have names of their own."""
    return _contents(f"{PROC}/{pid}/comm").decode(errors="replace").rstrip("\n")


def parent_of(pid: int) -> int:
    return int(_stat_after_name(f"{PROC}/{pid}")[1])


def started_at(pid: int) -> int | None:
    """With its PID, this names one process for good. None once it has ended."""
    with suppress(OSError):
        if not _has_exited(folder_of(pid)):
            return int(_stat_after_name(f"{PROC}/{pid}")[19])
    return None


def ancestors_of(pid: int) -> list[int]:
    """From the process itself upwards."""
    line = []
    while pid:
        line.append(pid)
        pid = parent_of(pid)
    return line


def descendants_of(pid: int, spared: Collection[int] = ()) -> list[int]:
    """Without the `spared` and theirs."""
    children: dict[int, list[int]] = {}
    for child, parent in scan(parent_of):
        children.setdefault(parent, []).append(child)
    found = [pid]
    for parent in found:
        found += (child for child in children.pop(parent, ()) if child not in spared)
    return found[1:]


def innermost_identity(pid: int) -> tuple[int, int]:
    """Its own PID namespace, and its PID there."""
    folder = folder_of(pid)
    lines = _contents(f"{folder}/status").splitlines()
    numbers = next((line for line in lines if line.startswith(b"NStgid:")), b"%d" % pid)
    return os.stat(f"{folder}/ns/pid").st_ino, int(numbers.split()[-1])


def _has_exited(folder: str) -> bool:
    return _stat_after_name(folder)[0] in (b"Z", b"X")


def _stat_after_name(folder: str) -> list[bytes]:
    if fields := _contents(f"{folder}/stat").rpartition(b")")[2].split():
        return fields
    raise ProcessLookupError(folder)


def _contents(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
