"""`make cluster`, as a newcomer types it."""

import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.sandbox.api_server import skip_unless_possible
from tests.cluster.sandbox.isolation import CGROUPS
from tests.cluster.sandbox.shell import TO_TRY
from tests.cluster.sandbox.stand_ins import example_images
from tests.support.commands import ROOT
from tests.support.manual import README, commands

# The other tests are using these, so they must not be made again.
READY_MADE = (f"{sys.prefix}/.test", "src/aliquot/_native/libaliquot.so")
MAKE = ["make", "--no-print-directory", "-C", ROOT, f"VENV={sys.prefix}", "cluster"]
MAKE += [f"--old-file={name}" for name in READY_MADE]
LEFT_RUNNING = "sleep 86399"


@pytest.fixture
def environment(tmp_path):
    """Afterwards nothing may be left of the cluster."""
    skip_unless_possible()
    before = its_cgroups()
    yield os.environ | {"TMPDIR": str(tmp_path), "KUBECONFIG": "/nonexistent", "TERM": "dumb"}
    assert list(tmp_path.iterdir()) == []
    assert its_cgroups() <= before
    assert [line for line in command_lines() if LEFT_RUNNING in line or str(tmp_path) in line] == []


def its_cgroups():
    """Other tests' cgroups come and go meanwhile, which `os.walk` puts up with."""
    return {folder for folder, _, _ in os.walk(CGROUPS) if "-aliquot-cluster-" in folder}


def command_lines():
    for process in Path("/proc").glob("[0-9]*"):
        try:
            yield (process / "cmdline").read_text(errors="replace").replace("\0", " ")
        except OSError:
            continue


def test_a_command_runs_the_readmes_first_slice_and_its_failure_is_makes(environment):
    script = [
        "set -e",
        *commands(README, "kubectl"),
        "kubectl apply -f examples && kubectl rollout status statefulset/ranker",
        "kubectl wait --for=condition=Ready --timeout=90s pods --all",
        "for pod in $(kubectl get pods -o name); do",
        "  kubectl exec $pod -- sh -c 'nvidia-smi -L && python3 -c \"print(6 * 7)\"'",
        "done",
        f'helm list -A; echo "in $(pwd)"; {LEFT_RUNNING} & exit 7',
    ]
    command = [*MAKE, "CMD=" + "\n".join(script)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode and result.stderr.endswith("Error 7\n"), result.stderr
    assert "0MiB /  2304MiB" in result.stdout
    assert result.stdout.count("\n42\n") == len(example_images())
    assert "aliquot-system" in result.stdout and result.stdout.endswith(f"in {ROOT}\n")


class Terminal:
    def __init__(self, command, environment):
        self._end, theirs = pty.openpty()
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = subprocess.Popen(["setsid", "--ctty", *command], env=environment, **ends)
        os.close(theirs)

    def type(self, keys, until="(cluster) "):
        os.write(self._end, keys.encode())
        shown = b""
        while until.encode() not in shown:
            assert select.select([self._end], [], [], 300)[0], shown
            shown += os.read(self._end, 4096)
        return shown.decode()

    def close(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(120)
        os.close(self._end)


def test_the_three_things_to_try_work_in_the_shell_also_after_a_ctrl_c(environment):
    terminal = Terminal(MAKE, environment)
    try:
        welcome = terminal.type("")
        terminal.type("python3 -c 'import signal; print(6 * 7); signal.pause()'\n", until="42")
        terminal.type("\x03")
        shown = {}
        for line in (line for lines in TO_TRY.values() for line in lines):
            assert line in welcome
            shown[line] = terminal.type(f"{line} | cat\n")
        *_, smi, _, logs, booked, used = shown.values()
        assert "0MiB /  2304MiB" in smi
        assert "Allocated 3584 of the 20480 MiB that it wanted, and then CUDA was out" in logs
        assert booked.count("A30 (simulated)") == 4 and "gpu-2" in booked
        assert "default/greedy" in used
        terminal.type(f"{LEFT_RUNNING} &\n")
        terminal.type("false; exit\n", until="exit")
        assert terminal.process.wait(120) == 0
    finally:
        terminal.close()
