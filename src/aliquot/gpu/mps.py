"""NVIDIA's MPS control daemon for one card, and the card's compute mode. Every call blocks."""

import os
import shutil
import subprocess
from pathlib import Path

import pynvml

from aliquot.gpu.nvml import LIBRARY, find_library, session
from aliquot.model.errors import UnavailableError
from aliquot.model.names import MPS_CONTROL

PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
EXCLUSIVE_PROCESS = 3

_PROGRAM_FOLDERS = ("usr/bin", "bin", "usr/sbin")
_TIMEOUT_SECONDS = 10.0
_LONGEST_SOCKET_PATH = 107


class MpsDaemon:
    """It outlives whoever started it, and is found again by its folder."""

    def __init__(self, folder: Path, uuid: str, driver_root: Path | None = None) -> None:
        self.pipes = folder / "pipe"
        self._logs = folder / "log"
        self._uuid = uuid
        self._driver_root = driver_root

    def start(self, memory_mib: int, thread_percent: int) -> bool:
        """The limits are for each client process. Returns whether it serves several users."""
        if len(os.fsencode(self.pipes / "control_privileged")) > _LONGEST_SOCKET_PATH:
            raise UnavailableError(f"{self.pipes} is too long for a socket; use a shorter folder")
        for folder in (self.pipes, self._logs):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)
        # Older drivers refuse that flag.
        serves_several = self._run("-d", "-multiuser-server").returncode == 0
        if not serves_several and self._run("-d").returncode:
            raise UnavailableError(f"{MPS_CONTROL} does not start; see {self._logs}")
        self.ask(f"set_default_device_pinned_mem_limit 0 {memory_mib}M")
        self.ask(f"set_default_active_thread_percentage {thread_percent}")
        if self.thread_percent() != thread_percent:
            self.stop()
            raise UnavailableError(f"{MPS_CONTROL} does not take its limits; see {self._logs}")
        return serves_several

    def thread_percent(self) -> int | None:
        """None if it does not answer, which makes this its health check."""
        try:
            return round(float(self.ask("get_default_active_thread_percentage")))
        except (UnavailableError, ValueError):
            return None

    def stop(self) -> None:
        if self.thread_percent() is not None:
            self.ask(f"quit -t {_TIMEOUT_SECONDS / 2:.0f}")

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

    def _run(
        self, *flags: str, text: str = "", timeout: float = _TIMEOUT_SECONDS
    ) -> subprocess.CompletedProcess[str]:
        """A daemon would keep a pipe open, so it gets none."""
        try:
            return subprocess.run(
                [self._program(), *flags],
                input=text,
                text=True,
                stdout=subprocess.DEVNULL if flags else subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=self._environment(),
                timeout=timeout,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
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
            "CUDA_MPS_LOG_DIRECTORY": str(self._logs),
            "CUDA_VISIBLE_DEVICES": self._uuid,
            "PATH": self._search_path(),
        }
        if self._driver_root and self._driver_root != Path("/"):
            own["LD_LIBRARY_PATH"] = find_library(str(self._driver_root)).removesuffix(LIBRARY)
        return dict(os.environ) | own


def compute_mode(uuid: str, driver_root: Path) -> int:
    with session(str(driver_root)):
        return int(pynvml.nvmlDeviceGetComputeMode(pynvml.nvmlDeviceGetHandleByUUID(uuid)))


def set_compute_mode(uuid: str, mode: int, driver_root: Path) -> None:
    with session(str(driver_root)):
        try:
            pynvml.nvmlDeviceSetComputeMode(pynvml.nvmlDeviceGetHandleByUUID(uuid), mode)
        except pynvml.NVMLError as error:
            raise UnavailableError(f"the card's compute mode cannot be set: {error}") from error
