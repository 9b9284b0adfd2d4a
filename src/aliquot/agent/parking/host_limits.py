"""Raises a pod's limits on host memory by its parked copies, for as long as they are there.

Its threads run on, and may fill what the copy has left faster than any wake could make room.

PODS_FOLDER/UID/host-limits.json
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from aliquot.enforce.parking.record import Process
from aliquot.host.cgroups import parse_membership, read_cgroups
from aliquot.host.files import write_atomically
from aliquot.host.memory import limit_files
from aliquot.model.codec import Value, decode, encode
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.quantity import MIB

log = logging.getLogger(__name__)

FILE = "host-limits.json"
_UNLIMITED = 1 << 60  # or more, under cgroup v1


class Raised(Value, frozen=True, kw_only=True):
    own: int  # the limit that Kubernetes has set
    ours: tuple[int, ...]  # Any other value in the file is a newer one of Kubernetes'.


class Record(Value, frozen=True, kw_only=True):
    limits: dict[str, Raised] = {}  # by path, the outermost first


def pods_limit_files(pid: int) -> list[Path]:
    """Of its container and its pod, and of nothing that other pods share."""
    pod_uid, container_id = parse_membership(read_cgroups(pid))
    marks = [mark for mark in (pod_uid, pod_uid.replace("-", "_"), container_id) if mark]
    return [file for file in limit_files(pid) if any(mark in str(file) for mark in marks)]


class HostLimits:
    def __init__(
        self, pods_folder: Path, files_of: Callable[[int], list[Path]] = pods_limit_files
    ) -> None:
        self._pods = pods_folder
        self._files_of = files_of
        self._in_force: dict[str, frozenset[Process] | None] = {
            path.parent.name: None for path in pods_folder.glob(f"*/{FILE}")
        }

    def is_raised(self, pod_uid: str) -> bool:
        return bool(self._in_force.get(pod_uid))

    def follow(self, copies: Mapping[str, frozenset[Process]]) -> None:
        """By pod, the processes whose GPU memory may be on the host."""
        for uid in self._in_force.keys() | copies.keys():
            if (wanted := copies.get(uid, frozenset())) == self._in_force.get(uid):
                continue
            try:
                self._apply(self._pods / uid / FILE, wanted)
            except (OSError, UnavailableError) as error:
                if self._in_force.get(uid, ()) is not None:
                    log.warning("cannot change the memory limits of pod %s yet: %s", uid, error)
                self._in_force[uid] = None
            else:
                self._in_force[uid] = wanted
                if not wanted:
                    del self._in_force[uid]

    def _apply(self, path: Path, processes: Iterable[Process]) -> None:
        added: Counter[str] = Counter()
        for process in processes:
            with suppress(FileNotFoundError, ProcessLookupError):
                added.update(
                    dict.fromkeys(map(str, self._files_of(process.pid)), process.mib * MIB)
                )
        known = Record()
        with suppress(FileNotFoundError, FormatError):
            known = decode(path.read_text(errors="replace"), Record)
        limits = {}
        for file in dict.fromkeys((*known.limits, *added)):
            if (now := _limit_in(file)) is not None:
                before = known.limits.get(file)
                own = before.own if before and now in before.ours else now
                limits[file] = Raised(own=own, ours=(now, own + added[file]))
        if limits:
            write_atomically(path, encode(Record(limits=limits)).encode(), sync=False)
        rises = [file for file, each in limits.items() if each.ours[1] > each.ours[0]]
        falls = [file for file, each in limits.items() if each.ours[1] < each.ours[0]]
        for file in (*rises, *reversed(falls)):
            Path(file).write_text(str(limits[file].ours[1]))
        if not added:
            path.unlink(missing_ok=True)


def _limit_in(file: str) -> int | None:
    with suppress(FileNotFoundError, ValueError):
        return limit if (limit := int(Path(file).read_text())) < _UNLIMITED else None
    return None
