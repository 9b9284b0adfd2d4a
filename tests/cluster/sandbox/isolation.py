"""Private namespaces and cgroups for a test cluster. Nothing in them outlives their holder."""

import contextlib
import ctypes
import os
import signal
import subprocess
from pathlib import Path

from tests.support.commands import eventually

CGROUPS = Path("/sys/fs/cgroup")
# Ends when its standard input does, and so with the test run, however that ends.
HOLD = "echo held; cat >/dev/null; exit"


def own_namespaces(*more):
    """The command for a Place that has its own processes, all of which end when it is closed."""
    usual = ("--mount", "--pid", "--uts", "--ipc", "--fork", "--mount-proc", "--kill-child")
    return ["unshare", *usual, *more, "bash", "-c", HOLD]


def child_of(pid):
    return int(eventually(Path(f"/proc/{pid}/task/{pid}/children").read_text, seconds=10))


@contextlib.contextmanager
def in_network_of(place):
    """This thread, and the threads and processes that it starts, reach only that cluster."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as own, open(f"/proc/{place.pid}/ns/net") as theirs:
        assert setns(theirs.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(own.fileno(), 0) == 0


class Place:
    """Namespaces in which commands can be run."""

    def __init__(self, command, environment, log_folder, name):
        self.environment = environment
        self._log_folder = log_folder
        self._name = name
        self._holder = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert self._holder.stdout.readline() == "held\n", f"cannot make namespaces for {name}"
        self.pid = child_of(self._holder.pid)
        self._started = []

    def enter(self, *command):
        return ["nsenter", f"--target={self.pid}", "--all", "--", *map(str, command)]

    def run(self, *command, check=True, timeout=120, **options):
        result = subprocess.run(
            self.enter(*command),
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )
        assert not (check and result.returncode), f"{command}: {result.stderr}"
        return result

    def start(self, name, *command):
        log = self._log_folder / f"{self._name}-{name}.log"
        self._started.append(Service(self.enter(*command), self.environment, log))
        return self._started[-1]

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root") / str(inside).lstrip("/")

    def close(self):
        if self._holder.returncode is None:
            self._holder.communicate(timeout=60)
        for service in self._started:
            service.wait()


class Service:
    def __init__(self, command, environment, log):
        self.log = log
        self._command = command
        self._environment = environment
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self._nsenter = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def pid(self):
        return self._nsenter.pid

    @property
    def has_ended(self):
        return self._nsenter.poll() is not None

    def stop(self, signal_number=signal.SIGKILL, grace_seconds=60):
        """As a service manager does, it kills one that outstays its grace."""
        pid = child_of(self._nsenter.pid)
        os.kill(pid, signal_number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._nsenter.wait(grace_seconds)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        return self.wait()

    @contextlib.contextmanager
    def paused(self):
        pid = child_of(self._nsenter.pid)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)
            os.kill(self._nsenter.pid, signal.SIGCONT)  # It stops when its child does.

    def wait(self):
        return self._nsenter.wait(timeout=60)


class Cgroups:
    """Children of the caller's own, so that any limit on the caller still holds."""

    def __init__(self, name):
        self.folders = {}
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            mount = CGROUPS / (controllers.removeprefix("name=") or "unified")
            if (CGROUPS / "cgroup.controllers").exists():
                mount = None if controllers else CGROUPS
            if mount and mount.exists():
                self.folders[controllers] = _make_cgroup(mount / path.lstrip("/") / name)
        # On a busy machine, all pods together would otherwise get as much CPU as one process.
        for weight in (folder / "cpu.shares" for folder in self.folders.values()):
            if weight.exists():
                weight.write_text(str(4 * int(weight.read_text())))

    @property
    def v1_controllers(self):
        return [controllers for controllers in self.folders if controllers]

    def joining_script(self, name):
        folders = [_make_cgroup(folder / name) for folder in self.folders.values()]
        return "".join(f"echo $$ > '{folder}/cgroup.procs'; " for folder in folders)

    def remove(self):
        eventually(lambda: all(map(_remove_cgroup, self.folders.values())), seconds=30)


def _make_cgroup(folder):
    folder.mkdir()
    if (folder / "cpuset.cpus").exists() and (folder / "cgroup.clone_children").exists():
        (folder / "cgroup.clone_children").write_text("1")
        for setting in ("cpuset.cpus", "cpuset.mems"):
            (folder / setting).write_text((folder.parent / setting).read_text())
    return folder


def _remove_cgroup(folder):
    for child, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(child)
    return not folder.exists()
