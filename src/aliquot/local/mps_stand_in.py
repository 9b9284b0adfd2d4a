"""The simulator's `nvidia-cuda-mps-control`, after NVIDIA's manual. It imports nothing of ours.

The daemon is its own server. Clients find its limits in a file (`native/simulator/cuda/mps.c`).
"""

import fcntl
import os
import re
import socket
import sys
from pathlib import Path

PIPES = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"))
LOGS = Path(os.environ.get("CUDA_MPS_LOG_DIRECTORY", "/var/log/nvidia-mps"))
_INVALID_VALUE = "1"


class Daemon:
    def __init__(self) -> None:
        PIPES.mkdir(parents=True, exist_ok=True)
        self._settings = os.open(PIPES / "settings", os.O_RDWR | os.O_CREAT, 0o644)
        try:
            fcntl.flock(self._settings, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit("An instance of this daemon is already running")
        self._percent, self._memory_mib = 100, 0
        self._publish()
        os.chdir(PIPES)
        Path("control").unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("control")
        self._listener.listen()

    def serve(self) -> None:
        while True:
            with self._listener.accept()[0] as connection, connection.makefile("rw") as stream:
                for line in stream:
                    self._log(line.strip())
                    if line.split()[:1] == ["quit"]:
                        os.close(self._settings)
                        return
                    stream.write(self._answer(line.split()))
                    stream.flush()

    def _answer(self, words: list[str]) -> str:
        match words:
            case ["set_default_active_thread_percentage", percent] if percent.isdigit():
                self._percent = int(percent)
                self._publish()
                return f"{self._percent:.1f}\n"
            case ["get_default_active_thread_percentage"]:
                return f"{self._percent:.1f}\n"
            case ["set_default_device_pinned_mem_limit", "0", size] if re.fullmatch(
                r"\d+[MG]", size
            ):
                self._memory_mib = int(size[:-1]) * (1024 if size.endswith("G") else 1)
                self._publish()
                return ""
            case ["get_server_list"]:
                return f"{os.getpid()}\n"
            case ["terminate_client", server, client]:
                is_known = server == str(os.getpid()) and Path("/proc", client).exists()
                return f"{0 if is_known else _INVALID_VALUE}\n"
        return f'Unknown command "{" ".join(words)}"\n'

    def _publish(self) -> None:
        card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        os.pwrite(
            self._settings, f"{card} {self._memory_mib} {self._percent}".ljust(80).encode(), 0
        )

    def _log(self, command: str) -> None:
        if LOGS.is_dir():
            with (LOGS / "control.log").open("a") as log:
                print(f"Cmd:{command}", file=log)


def send_standard_input() -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            os.chdir(PIPES)
            connection.connect("control")
        except OSError:
            sys.exit("Cannot find MPS control daemon process")
        connection.sendall(sys.stdin.buffer.read())
        connection.shutdown(socket.SHUT_WR)
        sys.stdout.buffer.write(connection.makefile("rb").read())


def main(flags: list[str]) -> None:
    if not flags:
        send_standard_input()
    elif set(flags) - {"-multiuser-server"} != {"-d"}:
        sys.exit("This stand-in for NVIDIA's program takes only -d and -multiuser-server")
    else:
        daemon = Daemon()
        if os.fork() == 0:
            os.setsid()
            daemon.serve()


if __name__ == "__main__":
    main(sys.argv[1:])
