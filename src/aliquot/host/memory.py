"""How much more of the host's memory a process can take before the kernel ends one."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from aliquot.host import proc
from aliquot.host.cgroups import read_cgroups
from aliquot.model.errors import UnavailableError
from aliquot.model.quantity import MIB

CGROUPS = "/sys/fs/cgroup"


class Headroom(NamedTuple):
    free_mib: int
    limit_mib: int
    cgroup: Path | None = None

    @property
    def is_the_hosts(self) -> bool:
        return self.cgroup is None


class _Names(NamedTuple):
    folder: str
    limit: str
    usage: str
    cached: tuple[str, ...]
    dirty: str


_V1 = _Names(
    *("memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
    *(("total_inactive_file", "total_active_file"), "total_dirty"),
)
_V1_SWAP = "memory.memsw.limit_in_bytes"
_V2 = _Names("", "memory.max", "memory.current", ("inactive_file", "active_file"), "file_dirty")


def headrooms(pid: int, cgroups: str = CGROUPS, procfs: proc.Root = proc.PROC) -> list[Headroom]:
    """The host's, and that of each limited cgroup above the process. Clean cache counts as free.

    Raises OSError if the process has ended.
    """
    host = _figures(Path(procfs, "meminfo"))
    own = Headroom(host["MemAvailable"] >> 10, host["MemTotal"] >> 10)
    limited = _limited(read_cgroups(pid, procfs), cgroups)
    return [*(each for each in limited if each.limit_mib < own.limit_mib), own]


def limit_files(pid: int, cgroups: str = CGROUPS, procfs: proc.Root = proc.PROC) -> list[Path]:
    """Of each cgroup above the process, the outermost first. Swap's limit must not be the lower."""
    names, folders = _folders(read_cgroups(pid, procfs), cgroups)
    files = (folder / name for folder in reversed(folders) for name in (_V1_SWAP, names.limit))
    return [file for file in files if file.exists()]


def _folders(memberships: str, root: str) -> tuple[_Names, list[Path]]:
    paths = {c: path for _, c, path in (line.split(":", 2) for line in memberships.splitlines())}
    in_v1 = [path for controllers, path in paths.items() if "memory" in controllers.split(",")]
    names, path = (_V1, in_v1[0]) if in_v1 else (_V2, paths.get("", "/"))
    if ".." in (own := PurePosixPath(path.lstrip("/"))).parts:
        raise UnavailableError("its cgroup lies outside this cgroup namespace")
    return names, [Path(root, names.folder, each) for each in (own, *own.parents)]


def _limited(memberships: str, root: str) -> Iterator[Headroom]:
    names, folders = _folders(memberships, root)
    for folder in folders:
        if (limit := folder / names.limit).exists() and (
            text := limit.read_text()
        ).strip() != "max":
            stat, used = _figures(folder / "memory.stat"), int((folder / names.usage).read_text())
            clean = sum(stat.get(key, 0) for key in names.cached) - stat.get(names.dirty, 0)
            yield Headroom((int(text) - used + max(0, clean)) // MIB, int(text) // MIB, folder)


def _figures(path: Path) -> dict[str, int]:
    lines = (line.replace(":", " ").split() for line in path.read_text().splitlines())
    return {name: int(figure) for name, figure, *_ in lines}
