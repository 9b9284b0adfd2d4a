"""Keeps the base CDI spec complete and current.

nvidia-ctk only warns of a file that it does not find, and a driver's device nodes appear over many
seconds, in no fixed order. A container without one runs `nvidia-smi`, and fails in `cuInit`.
"""

import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.agent.devices.cdi import BaseSpec, Edits, read_base_spec
from aliquot.agent.devices.driver_root import DriverRoot, below
from aliquot.agent.devices.toolkit import DEBIAN_PROGRAMS, MODES, Order
from aliquot.gpu.nvml import Card, Driver, find_library
from aliquot.model.errors import AliquotError, UnavailableError

RETRY_SECONDS = 2.0
SLOW_RETRY_SECONDS = 30.0
CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm")

_NODES = ("dev/nvidia*", "dev/nvidia-caps/*", "dev/dri/*", "dev/infiniband/rdma_cm")
_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "bin", DEBIAN_PROGRAMS)
_SOCKETS = ("run/nvidia-persistenced/socket", "run/nvidia-fabricmanager/socket")
_INCOMPLETE = "the base CDI spec is incomplete"
_NOT_LISTED = "the base CDI spec has no device with its UUID"
_NO_SPEC = BaseSpec("", [])


class Source(NamedTuple):
    generate: Callable[[Order], BaseSpec]
    ready_made: Callable[[DriverRoot], Path | None] = lambda _: None
    plugin_flags: Callable[[], Mapping[str, object]] = dict


class Served(NamedTuple):
    spec: BaseSpec  # with only the devices that are complete
    gaps: dict[str, str]  # why, for each other UUID


class SpecKeeper:
    """Every call blocks."""

    def __init__(
        self, source: Source, root: DriverRoot, earlier: BaseSpec | None, made_for: Driver
    ) -> None:
        self._spec = earlier or _NO_SPEC
        self._source = source
        self._root = root
        self._file = source.ready_made(root)
        self._made_for = _shape(made_for)
        self._seen: object = None
        self.failure = ""  # The spec before it serves on, for as long as it is complete.
        self._failed_at = 0.0

    def look(self, driver: Driver) -> Served:
        """Makes the spec anew if anything that it depends on has changed."""
        absent = self._absent_nodes(driver)
        flags = self._source.plugin_flags()
        seen = _shape(driver), set(driver.unreadable), flags, self._files()
        served = self._judge(driver, absent)
        pause = RETRY_SECONDS if served.gaps else SLOW_RETRY_SECONDS
        if seen == self._seen and not (self.failure and time.monotonic() > self._failed_at + pause):
            return served
        self._seen, self.failure = seen, ""
        try:
            if spec := self._make(driver, absent, flags):
                self._spec, self._made_for = spec, _shape(driver)
        except (AliquotError, OSError) as error:
            self.failure, self._failed_at = str(error), time.monotonic()
        return self._judge(driver, absent)

    def made_for(self, driver: Driver) -> BaseSpec | None:
        return self._spec if self._spec.devices and self._made_for == _shape(driver) else None

    def _make(
        self, driver: Driver, absent: Mapping[str, list[str]], flags: Mapping[str, object]
    ) -> BaseSpec | None:
        """One card without its node, or one that is lost, would make the toolkit fail for all."""
        if self._file:
            self._spec = _NO_SPEC  # A wrong path must show now, and not after the next reboot.
            return read_base_spec(self._file)
        parts = list(_parts(driver))
        ready = [u for u, card in parts if not (absent[u] or card.number in driver.unreadable)]
        # Unless it is named, the toolkit passes over a card in MIG mode.
        is_choosy = driver.unreadable or any(card.is_on_demand for card in driver.cards)
        only = ready if is_choosy or len(ready) < len(parts) else ()
        order = Order(self._root, self._device_root(), only, flags)
        return self._source.generate(order) if ready else None

    def _device_root(self) -> Path:
        def count(root: Path) -> int:
            return sum(below(root, node).exists() for node in CONTROL_NODES)

        return max(self._root.device_roots, key=count)

    def _absent_nodes(self, driver: Driver) -> dict[str, list[str]]:
        """A ready-made spec names its own."""
        root = self._device_root()
        return {
            uuid: [n for n in _nodes_of(card) if not (self._file or below(root, n).exists())]
            for uuid, card in _parts(driver)
        }

    def _files(self) -> list[object]:
        """A folder's time changes with each file that comes, goes or is replaced in it."""
        root, patterns = self._root.path, (*_NODES, *(mode.nodes for mode in MODES))
        nodes = {p for r in self._root.device_roots for each in patterns for p in r.glob(each)}
        others = [below(root, name) for name in (*_PROGRAM_FOLDERS, *_SOCKETS)]
        with suppress(UnavailableError):
            others.append(Path(find_library(str(root))).parent)
        others += filter(None, [self._file])
        return [*map(_identity, (*sorted(nodes), *others)), self._gone(self._spec.container_edits)]

    def _judge(self, driver: Driver, absent: Mapping[str, list[str]]) -> Served:
        spec = self.made_for(driver) or _NO_SPEC
        by_name = {device.name: device.container_edits for device in spec.devices}
        common = self._gone(spec.container_edits)
        gaps = {}
        for uuid, card in _parts(driver):
            own = by_name.get(uuid)
            if absent[uuid]:
                gaps[uuid] = _incomplete("the node has no", absent[uuid])
            elif own is None:
                gaps[uuid] = self._explained("") or _NOT_LISTED
            elif gone := common + self._gone(own):
                gaps[uuid] = self._explained(_incomplete("the node has no", gone))
            elif lacking := _lacking(spec.container_edits, own, card, uuid, bool(self._file)):
                gaps[uuid] = self._explained(_incomplete("it lacks", lacking))
        return Served(spec.with_only(absent.keys() - gaps.keys()), gaps)

    def _explained(self, gap: str) -> str:
        if not self.failure:
            return gap
        return f"{gap}; {self.failure}" if gap else f"{_INCOMPLETE}: {self.failure}"

    def _gone(self, edits: Edits) -> list[str]:
        entries = (*(edits.get("deviceNodes") or ()), *(edits.get("mounts") or ()))
        paths = ((entry.get("hostPath") or entry.get("path", ""), entry) for entry in entries)
        return [path for path, entry in paths if _is_gone(self._root.from_host(path), entry)]


def _parts(driver: Driver) -> Iterator[tuple[str, Card]]:
    """What can be given out, with the card that it is on."""
    for card in driver.cards:
        if card.is_on_demand or not card.in_mig_mode:
            yield card.uuid, card
        for part in card.instances:
            yield part.uuid, card


def _shape(driver: Driver) -> object:
    return driver.version, [(c.uuid, c.instances, c.is_on_demand) for c in driver.cards]


def _nodes_of(card: Card) -> tuple[str, ...]:
    return CONTROL_NODES if card.minor is None else (*CONTROL_NODES, f"/dev/nvidia{card.minor}")


def _lacking(common: Edits, own: Edits, card: Card, uuid: str, is_ready_made: bool) -> list[str]:
    nodes = [node.get("path", "") for e in (common, own) for node in e.get("deviceNodes") or ()]
    if is_ready_made and not nodes:  # Its author gives containers the driver in some other way.
        return []
    lacking = [node for node in _nodes_of(card) if node not in nodes]
    if uuid != card.uuid and sum(node.startswith("/dev/nvidia-caps/") for node in nodes) < 2:
        lacking.append("the instance's two nodes in /dev/nvidia-caps")
    mounts = (mount.get("containerPath", "") for mount in common.get("mounts") or ())
    if not (is_ready_made or any(fnmatch(path, "*/libcuda.so*") for path in mounts)):
        lacking.append("libcuda.so")
    return lacking


def _incomplete(how: str, names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f"{_INCOMPLETE}: {how} {', '.join(names[:3])}{more}"


def _identity(path: Path) -> object:
    """A device node's time says only when it was last used."""
    try:
        status = path.stat()
    except OSError:
        return None
    if stat.S_ISCHR(status.st_mode):
        return path, status.st_rdev, status.st_mode, status.st_gid
    return path, status.st_ino, status.st_mtime_ns


def _is_gone(path: Path | None, entry: Mapping[str, Any]) -> bool:
    """A module that is loaded again may get another major number. And an absolute link leads
    elsewhere for us than for the host, so nothing is known of what lies behind one."""
    if path is None:
        return False
    try:
        status = path.lstat()
    except OSError:
        return not any(up.is_symlink() and up.readlink().is_absolute() for up in path.parents)
    major = entry.get("major")
    return bool(major and stat.S_ISCHR(status.st_mode) and major != os.major(status.st_rdev))
