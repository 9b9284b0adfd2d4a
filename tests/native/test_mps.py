"""The supervisor with the stand-in, and our use of NVIDIA's own control program with no GPU."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from aliquot.agent.mps.folder import MpsFolder
from aliquot.gpu.environment import PIPE_VARIABLE
from aliquot.gpu.mps import MpsDaemon
from aliquot.model.errors import UnavailableError
from aliquot.model.mps import Daemons, Limits, Wishes
from tests.support import downloads
from tests.support.commands import ROOT, eventually
from tests.support.probe import MIB, OUT_OF_MEMORY

# NVML is loaded once for each process, and each round is also a new supervisor.
ROUND = """
import pathlib, sys
from aliquot.agent.mps.folder import MpsFolder
from aliquot.agent.mps.supervisor import Supervisor
from aliquot.gpu.mps import compute_mode
from tests.support.folders import PlainFolders
run, root = map(pathlib.Path, sys.argv[1:3])
Supervisor(MpsFolder(run, root), PlainFolders()).run_round()
print(compute_mode(sys.argv[3], root))
"""
# As `aliquot mps`, less the mounts, which need root.
SUPERVISOR = """
import pathlib, sys
from aliquot.agent.mps.folder import MpsFolder
from aliquot.agent.mps.supervisor import Supervisor
from aliquot.serving.lifetime import serve
from tests.support.folders import PlainFolders
serve(Supervisor(MpsFolder(*map(pathlib.Path, sys.argv[1:])), PlainFolders()).run)
"""
DEFAULT, EXCLUSIVE = 0, 3


@pytest.fixture
def short_folder():
    """A socket's path has a limit."""
    path = Path(tempfile.mkdtemp())
    yield path
    shutil.rmtree(path)


def test_nvidias_daemon_starts_takes_its_limits_and_stops(short_folder, monkeypatch):
    monkeypatch.setenv("PATH", str(downloads.mps_control() / "usr/bin"))
    daemon = MpsDaemon(short_folder, "GPU-00000000-0000-0000-0000-000000000000")
    assert daemon.thread_percent() is None
    try:
        assert daemon.start(4000, 25) is False  # Release 535 has no -multiuser-server.
        assert daemon.thread_percent() == 25
        assert daemon.ask("get_default_device_pinned_mem_limit 0").split() != []
        assert not daemon.terminate_client(1, 5)
    finally:
        daemon.stop()
    assert daemon.thread_percent() is None


def test_nvidias_daemon_is_replaced_when_it_hangs_and_its_log_is_bounded(short_folder, monkeypatch):
    monkeypatch.setenv("PATH", str(downloads.mps_control() / "usr/bin"))
    daemon = MpsDaemon(short_folder, "GPU-00000000-0000-0000-0000-000000000000")
    try:
        daemon.start(4000, 25)
        with open(log := daemon.logs / "control.log", "ab") as file:
            file.write(b"x" * 2 * MIB)
        daemon.trim_logs()
        assert daemon.thread_percent() == 25 and 0 < log.stat().st_blocks < 100
        (hung,) = daemon.processes()
        os.kill(hung, signal.SIGSTOP)
        with monkeypatch.context() as impatient:
            impatient.setattr(MpsDaemon.ask, "__defaults__", (0.5,))
            with pytest.raises(UnavailableError, match=r"does not answer in 0.5 s$"):
                daemon.ask("get_server_list")
            daemon.stop()
        eventually(lambda: hung not in daemon.processes())
        daemon.start(4000, 50)
    finally:
        daemon.stop()


def test_nvidias_daemon_starts_under_a_driver_root_with_another_glibc(short_folder):
    root = short_folder / "root"
    shutil.copytree(downloads.mps_control() / "usr", root / "usr", symlinks=True)
    (root / "usr/lib64").mkdir()
    for name in ("libc.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"):
        shutil.copy(downloads.old_glibc() / name, root / "usr/lib64")
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        (root / "usr/lib64" / name).touch()
    program, whole_folder = root / "usr/bin/nvidia-cuda-mps-control", root / "usr/lib64"
    assert subprocess.run([program, "-h"], env={"LD_LIBRARY_PATH": whole_folder}).returncode
    daemon = MpsDaemon(short_folder, "GPU-00000000-0000-0000-0000-000000000000", root)
    try:
        daemon.start(4000, 25)
        assert daemon.thread_percent() == 25
    finally:
        daemon.stop()
    linked = {path.name for path in short_folder.glob("lib-*/*")}
    assert linked == {"libnvidia-ml.so.1", "libcuda.so.1"}


def test_a_daemon_that_does_not_start_is_quoted(short_folder, monkeypatch):
    monkeypatch.setenv("PATH", str(short_folder))
    (program := short_folder / "nvidia-cuda-mps-control").touch(0o755)
    program.write_text("#!/bin/sh\necho undefined symbol >&2; exit 127")
    with pytest.raises(UnavailableError, match=r"does not start \(undefined symbol\)"):
        MpsDaemon(short_folder, "GPU-0").start(4000, 25)


def test_a_missing_program_is_named(short_folder, monkeypatch):
    monkeypatch.setenv("PATH", str(short_folder))
    with pytest.raises(UnavailableError, match="nvidia-cuda-mps-control was not found"):
        MpsDaemon(short_folder, "GPU-0").start(4000, 25)


@pytest.mark.parametrize("native", ["shipped"], indirect=True)
@pytest.mark.slow
def test_a_change_waits_for_tenants_and_the_compute_mode_comes_back(machine, short_folder):
    (uuid,), root = machine.uuids, Path(machine.environment["LD_LIBRARY_PATH"]).parent.parent
    folder = MpsFolder(short_folder, root)
    client = machine.environment | {PIPE_VARIABLE: str(folder.daemon(uuid).pipes)}

    def mode_after_wishing(memory_mib):
        limits = Limits(memory_mib=memory_mib, thread_percent=25)
        folder.write(Wishes(cards={uuid: limits} if memory_mib else {}))
        command = [sys.executable, "-c", ROUND, short_folder, root, uuid]
        return json.loads(subprocess.check_output(command, cwd=ROOT))

    try:
        earlier = machine.probe().start()
        assert mode_after_wishing(4000) == DEFAULT
        assert f"waits for process {earlier.process.pid}" in folder.read(Daemons).problems[uuid]
        earlier.kill()
        assert mode_after_wishing(4000) == EXCLUSIVE
        tenants = [machine.probe(client).start() for _ in range(2)]
        assert [tenants[0].allocate(3000 * MIB) for _ in range(2)] == [0, OUT_OF_MEMORY]
        (short_folder / "mps/daemons.json").write_text('{"version": 1, "ca')
        assert mode_after_wishing(4000) == EXCLUSIVE
        assert folder.read(Daemons).limits_on(uuid).memory_mib == 4000
        assert mode_after_wishing(0) == EXCLUSIVE
        assert tenants[1].allocate(3000 * MIB) == 0
        for tenant in tenants:
            tenant.kill()
        folder.daemon(uuid).stop()
        assert mode_after_wishing(4000) == EXCLUSIVE
        assert folder.daemon(uuid).thread_percent() == 25
        assert mode_after_wishing(0) == DEFAULT
        assert (folder.read(Daemons), folder.daemon(uuid).thread_percent()) == (Daemons(), None)
        assert not folder.daemon(uuid).logs.exists()
    finally:
        folder.daemon(uuid).stop()


@pytest.mark.parametrize("native", ["shipped"], indirect=True)
def test_a_supervisor_without_daemons_lets_go_of_the_driver(machine, short_folder):
    (uuid,), root = machine.uuids, Path(machine.environment["LD_LIBRARY_PATH"]).parent.parent
    folder = MpsFolder(short_folder, root)
    supervisor = subprocess.Popen([sys.executable, "-c", SUPERVISOR, short_folder, root], cwd=ROOT)
    maps = Path(f"/proc/{supervisor.pid}/maps")
    try:
        for _ in range(2):
            folder.write(Wishes(cards={uuid: Limits(memory_mib=4000, thread_percent=25)}))
            eventually(lambda: folder.read(Daemons).limits_on(uuid))
            assert "libnvidia-ml" in maps.read_text()
            folder.write(Wishes())
            eventually(lambda: "libnvidia-ml" not in maps.read_text())
    finally:
        supervisor.kill()
        supervisor.wait()
        folder.daemon(uuid).stop()
