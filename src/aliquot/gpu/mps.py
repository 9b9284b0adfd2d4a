"""NVIDIA's MPS control daemon for one card, and the card's compute mode. Every call blocks."""

import os
import shutil
import signal
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import pynvml

from aliquot.gpu.environment import CARDS_VARIABLE, PIPE_VARIABLE
from aliquot.gpu.nvml import find_library, link_libraries, session
from aliquot.host import proc
from aliquot.model.errors import UnavailableError
from aliquot.model.names import MPS_CONTROL

EXCLUSIVE_PROCESS = 3

_PROGRAM_FOLDERS = ("usr/bin", "bin", "usr/sbin")
_LOG_VARIABLE = "CUDA_MPS_LOG_DIRECTORY"
_MOST_LOG_BYTES = 1 << 20
_TIMEOUT_SECONDS = 10.0
_LONGEST_SOCKET_PATH = 107


class MpsDaemon:
    """It outlives whoever started it, and is found again by its folder."""

    def __init__(self, folder: Path, uuid: str, driver_root: Path | None = None) -> None:
        self.pipes = folder / "pipe"
        self.logs = folder / "log"
        self._said = self.logs / "start.log"
        self.uuid = uuid
        self._driver_root = driver_root

    def start(self, memory_mib: int, thread_percent: int) -> bool:
        """The limits are for each client process. Returns whether it serves several users."""
        if len(os.fsencode(self.pipes / "control_privileged")) > _LONGEST_SOCKET_PATH:
            raise UnavailableError(f"{self.pipes} is too long for a socket; use a shorter folder")
        for folder in (self.pipes, self.logs):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)
        # Older drivers refuse that flag.
        serves_several = self._launch("-multiuser-server") == 0
        if not serves_several and (status := self._launch()):
            said = self._said.read_text(errors="replace").strip().rpartition("\n")[2]
            why = said or f"status {status}"
            raise UnavailableError(f"{MPS_CONTROL} does not start ({why}); see {self.logs}")
        self.ask(f"set_default_device_pinned_mem_limit 0 {memory_mib}M")
        self.ask(f"set_default_active_thread_percentage {thread_percent}")
        if self.thread_percent() != thread_percent:
            self.stop()
            raise UnavailableError(f"{MPS_CONTROL} does not take its limits; see {self.logs}")
        return serves_several

    def thread_percent(self) -> int | None:
        """None if it does not answer, which makes this its health check."""
        try:
            return round(float(self.ask("get_default_active_thread_percentage")))
        except (UnavailableError, ValueError):
            return None

    def stop(self) -> None:
        """One that hangs is killed, since the next would wait behind it."""
        if self.thread_percent() is not None:
            self.ask(f"quit -t {_TIMEOUT_SECONDS / 2:.0f}")
            return
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def processes(self) -> list[int]:
        """The daemon and its server. A client is not told where the logs are."""
        mark = os.fsencode(f"{_LOG_VARIABLE}={self.logs}")
        environments = proc.scan(lambda pid: proc.read(pid, "environ"))
        return [pid for pid, variables in environments if mark in variables.split(b"\0")]

    def trim_logs(self) -> None:
        """It logs every health check, and the logs lie in the node's memory."""
        for file in self.logs.glob("*.log"):
            if file.stat().st_blocks * 512 > _MOST_LOG_BYTES:
                os.truncate(file, 0)

    def terminate_client(self, pid: int, timeout: float) -> bool:
        """Ends its GPU work. Only after that is it safe for the other clients to signal it."""
        servers = self.ask("get_server_list", timeout).split()
        answers = (self.ask(f"terminate_client {server} {pid}", timeout) for server in servers)
        return any(answer.split()[-1:] == ["0"] for answer in answers)

    def ask(self, command: str, timeout: float = _TIMEOUT_SECONDS) -> str:
        result = self._run(text=f"{command}\n", timeout=timeout)
        if result.returncode:
            raise UnavailableError(f"no MPS daemon answers in {self.pipes}")
        return result.stdout

    def _launch(self, *flags: str) -> int:
        """A daemon would keep a pipe open, so it gets a file."""
        with open(self._said, "wb") as said:
            return self._run("-d", *flags, output=said).returncode

    def _run(
        self,
        *flags: str,
        text: str = "",
        timeout: float = _TIMEOUT_SECONDS,
        output: BinaryIO | None = None,
    ) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [self._program(), *flags],
                input=text,
                text=True,
                stdout=output or subprocess.PIPE,
                stderr=output or subprocess.DEVNULL,
                env=self._environment(),
                timeout=timeout,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired as error:
            raise UnavailableError(f"{MPS_CONTROL} does not answer in {timeout:g} s") from error
        except OSError as error:
            raise UnavailableError(f"{MPS_CONTROL} fails: {error}") from error

    def _search_path(self) -> str:
        own = [str(self._driver_root / f) for f in _PROGRAM_FOLDERS] if self._driver_root else []
        return os.pathsep.join([*own, os.environ.get("PATH", os.defpath)])

    def _program(self) -> str:
        if path := shutil.which(MPS_CONTROL, path=self._search_path()):
            return path
        raise UnavailableError(f"{MPS_CONTROL} was not found; it comes with the driver's utilities")

    def _environment(self) -> dict[str, str]:
        """The daemon finds its server on PATH, and the server needs the driver's libraries."""
        own = {
            PIPE_VARIABLE: str(self.pipes),
            _LOG_VARIABLE: str(self.logs),
            CARDS_VARIABLE: self.uuid,
            "PATH": self._search_path(),
        }
        if self._driver_root and self._driver_root != Path("/") and self.pipes.exists():
            own["LD_LIBRARY_PATH"] = self._libraries(str(self._driver_root))
        return dict(os.environ) | own

    def _libraries(self, root: str) -> str:
        """The agent and the supervisor may see the driver in different places."""
        folder = self.pipes.with_name(f"lib-{zlib.crc32(os.fsencode(find_library(root))):08x}")
        folder.mkdir(exist_ok=True)
        link_libraries(root, str(folder))
        return str(folder)


def compute_mode(uuid: str, driver_root: Path) -> int:
    with session(str(driver_root)):
        return int(pynvml.nvmlDeviceGetComputeMode(pynvml.nvmlDeviceGetHandleByUUID(uuid)))


def set_compute_mode(uuid: str, mode: int, driver_root: Path) -> None:
    with session(str(driver_root)):
        try:
            pynvml.nvmlDeviceSetComputeMode(pynvml.nvmlDeviceGetHandleByUUID(uuid), mode)
        except pynvml.NVMLError as error:
            raise UnavailableError(f"the card's compute mode cannot be set: {error}") from error
