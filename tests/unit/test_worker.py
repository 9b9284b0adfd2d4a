"""The child process in which our own code meets the driver."""

import asyncio
import os
import signal
import subprocess
import sys
import zipfile
from collections import Counter
from io import BytesIO

import pytest

from aliquot.gpu.nvml import try_to_start
from aliquot.host.polling import call_once
from aliquot.host.worker import Worker, WorkerEndedError
from aliquot.model.errors import UnavailableError
from aliquot.tools.pods.bundle import bundle


@pytest.fixture
def worker():
    with Worker("it", 60) as started:
        yield started
    assert started.has_ended()


def test_it_keeps_an_instance_between_calls_and_what_it_prints_is_no_answer(worker):
    worker.send(Counter, "abb")
    worker.send(os.system, "echo a banner; printf 'half a line'")
    worker.send(Counter.most_common, 1)
    assert [worker.receive() for _ in range(3)] == [None, 0, [("b", 2)]]
    worker.send(iter, "ab")
    assert [worker.receive(), worker.receive()] == ["a", "b"]
    assert worker.ask(os.path.normpath, "a" * 200_000) == "a" * 200_000


@pytest.mark.parametrize(
    ("call", "why"),
    [
        ((try_to_start, "/nowhere"), "^no NVIDIA driver was found: .* under /nowhere$"),
        ((os.stat, "/nowhere"), r"^\[Errno 2\] No such file or directory: '/nowhere'$"),
        ((os._exit, 3), "^it ended with status 3$"),
        ((signal.raise_signal, 9), "^it was ended by signal 9$"),
    ],
)
def test_one_that_ends_says_why_at_every_later_call(worker, call, why):
    for _ in range(2):
        with pytest.raises(WorkerEndedError, match=why):
            worker.ask(*call)


def test_one_that_hangs_is_given_up_on_and_ended():
    with Worker("it", 0.05) as first, pytest.raises(UnavailableError, match=r"it hung for 0\.05 s"):
        first.ask(signal.pause)
    second = Worker("it", 0.05, if_hung="no answer")
    with pytest.raises(UnavailableError, match=r"^no answer$"):
        asyncio.run(call_once(second, signal.pause))
    assert first.has_ended() and second.has_ended()


def test_a_single_call_returns_only_after_its_process_has_gone(worker):
    assert not os.path.exists(f"/proc/{asyncio.run(call_once(worker, os.getpid))}")


def test_it_imports_nothing_from_the_current_folder(tmp_path, monkeypatch):
    for name in ("types", "json", "aliquot"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    with Worker("it", 60) as worker:
        assert worker.ask(os.getcwd) == str(tmp_path)


def test_every_probe_and_its_worker_load_from_the_bundle_with_no_package_installed(tmp_path):
    zipfile.ZipFile(BytesIO(bundle(with_limiter=False))).extractall(tmp_path)
    files = [path.relative_to(tmp_path) for path in tmp_path.glob("aliquot/probes/*/*.py")]
    modules = [".".join(path.with_suffix("").parts) for path in files]
    assert "aliquot.probes.smoke.measure" in modules
    script = f"import aliquot.cli.run, aliquot.host.worker_main, {', '.join(modules)}"
    subprocess.check_call([sys.executable, "-ES", "-c", script], cwd=tmp_path)
