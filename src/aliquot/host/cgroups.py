"""From a process's cgroups to its pod and container."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from aliquot.host import proc

# systemd writes a UID with underscores. A static pod's has none.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?=[/.:]|$)")
_CONTAINER = re.compile(r"(?<![0-9a-f])(?<!conmon-)[0-9a-f]{64}(?![0-9a-f])")


class Membership(NamedTuple):
    """Empty fields for what the path does not say."""

    pod_uid: str = ""
    container_id: str = ""


def parse_membership(text: str) -> Membership:
    """From `/proc/PID/cgroup`. The outermost pod counts: its tenant may name what lies within."""
    paths = [line.split(":", 2)[-1] for line in text.splitlines()]
    for path in paths:
        if pod := _POD.search(path):
            container = _CONTAINER.search(path, pod.end())
            return Membership(pod[1].replace("_", "-"), container[0] if container else "")
    # Without cgroups for pods, a container's id is all there is.
    containers = (found for path in paths for found in _CONTAINER.findall(path))
    return Membership("", next(containers, ""))


def read_cgroups(pid: int, root: proc.Root = proc.PROC) -> str:
    """Raises OSError if the process has ended."""
    return proc.read(pid, "cgroup", root).decode(errors="replace")


def scan_cgroups(root: proc.Root = proc.PROC) -> Iterator[tuple[int, str]]:
    return proc.scan(lambda pid: read_cgroups(pid, root), root)


def container_by_mounts(mountinfo: str, pod_uid: str) -> str:
    """The kubelet mounts each container's termination log from a folder with that one's name."""
    source = rf"(?m)^(?:\S+ ){{3}}\S*/{re.escape(pod_uid)}/containers/([a-z0-9-]+)/[0-9a-f]+ "
    names = set(re.findall(source, mountinfo))
    return str(names.pop()) if len(names) == 1 else ""


def read_mounts(pid: int, root: proc.Root = proc.PROC) -> str:
    with suppress(OSError):
        return proc.read(pid, "mountinfo", root).decode(errors="replace")
    return ""


def unified_root() -> str | None:
    """Where cgroup v2 is mounted."""
    roots = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified")
    return next((root for root in roots if os.path.exists(f"{root}/cgroup.controllers")), None)


def own_unified_folder() -> str | None:
    root = unified_root()
    return root and root + _unified_path(read_cgroups(os.getpid()))


def _unified_path(cgroups: str) -> str:
    return "".join(re.findall(r"(?m)^0::(.*)$", cgroups))


def unified_folders(container_ids: set[str], root: str) -> dict[str, str]:
    """The v2 cgroup of each container's oldest process, where this mount shows it."""
    folders: dict[str, str] = {}
    for _, cgroups in scan_cgroups():
        path = _unified_path(cgroups)
        container_id = parse_membership(path).container_id
        if container_id in container_ids and "/../" not in path:
            folders.setdefault(container_id, root + path)
    return folders
