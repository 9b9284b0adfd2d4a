"""Where a node has its driver and its device nodes, and how the agent finds that out."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.gpu.nvml import GIVE_UP_SECONDS, HANGS, LIBRARY, find_library, try_to_start
from aliquot.host.files import make_folder, write_atomically
from aliquot.host.polling import call_once
from aliquot.host.worker import Worker
from aliquot.model.errors import UnavailableError

log = logging.getLogger(__name__)

# The host's own comes first, as for the GPU Operator's validator. Then its container's, and GKE's.
USUAL_ROOTS = tuple(map(Path, ("/", "/run/nvidia/driver", "/home/kubernetes/bin/nvidia")))

_RECORD = "driver-root"


def below(root: Path, path: str | Path) -> Path:
    return root / str(path).lstrip("/")


class DriverRoot(NamedTuple):
    path: Path  # as the agent sees it
    on_host: Path
    host: Path  # where the agent sees the host's `/`, or at least its /dev

    @classmethod
    def at(cls, on_host: Path, host: Path) -> "DriverRoot":
        return cls(below(host, on_host), on_host, host)

    @property
    def device_roots(self) -> tuple[Path, Path]:
        """The Operator's driver root has its own device nodes. GKE's has none."""
        return self.path, self.host

    def to_host(self, seen: str) -> str:
        for ours, theirs in ((self.path, self.on_host), (self.host, Path("/"))):
            if Path(seen).is_relative_to(ours):
                return str(theirs / Path(seen).relative_to(ours))
        return seen

    def from_host(self, path: str) -> Path | None:
        """None for a part of the host that may not be mounted here."""
        if Path(path).is_relative_to(self.on_host):
            return self.path / Path(path).relative_to(self.on_host)
        return below(self.host, path) if Path(path).is_relative_to("/dev") else None


class DriverSearch:
    def __init__(self, host: Path, given: DriverRoot | None = None) -> None:
        self._host = host
        self._given = given
        self._roots = [given] if given else [DriverRoot.at(root, host) for root in USUAL_ROOTS]
        self._worker: Worker | None = None

    def libraries(self) -> dict[DriverRoot, tuple[int, ...]]:
        """What tells each root's NVML from one that replaces it."""
        return dict(self._libraries())

    async def first(self) -> DriverRoot:
        return self._given or await self.working()

    async def working(self) -> DriverRoot:
        """A process can load only one NVML, and a host may hold the remains of a driver that does
        not match the kernel's. So a worker tries each."""
        problems = []
        for root in self.libraries():
            if not (problem := await self._problem_with(root)):
                return root
            problems.append(f"{root.on_host}: {problem}")
        places = ", ".join(str(root.on_host) for root in self._roots)
        nowhere = f"no NVIDIA driver was found: the node has no {LIBRARY} under {places}"
        raise UnavailableError("; ".join(problems) or nowhere)

    def _libraries(self) -> Iterator[tuple[DriverRoot, tuple[int, ...]]]:
        for root in self._roots:
            with suppress(UnavailableError, OSError):
                status = os.stat(find_library(str(root.path)))
                yield root, (status.st_ino, status.st_size, status.st_mtime_ns)

    async def _problem_with(self, root: DriverRoot) -> str:
        """Inside a driver that hangs, a worker outlives its killing. No other joins it."""
        if self._worker and not self._worker.has_ended():
            return HANGS
        self._worker = Worker("NVML", GIVE_UP_SECONDS, if_hung=HANGS)
        try:
            await call_once(self._worker, try_to_start, str(root.path))
        except UnavailableError as error:
            return str(error)
        return ""


def record(root: DriverRoot, run_folder: Path) -> None:
    """For `aliquot mps`, which must not open the driver just to find it."""
    try:
        make_folder(run_folder)
        write_atomically(run_folder / _RECORD, os.fsencode(root.on_host), sync=False)
    except OSError as error:
        log.warning("cannot tell `aliquot mps` where the driver is: %s", error)


def recorded(run_folder: Path, host: Path) -> Path:
    """As this process sees it. Until an agent has found one, it is the host's."""
    with suppress(OSError):
        return below(host, os.fsdecode((run_folder / _RECORD).read_bytes()))
    return host
