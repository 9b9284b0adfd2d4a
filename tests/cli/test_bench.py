"""`aliquot bench` on the simulator. No test asserts a timing."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from aliquot.probes.pod_log import REPORT, entries
from aliquot.tools.pods.bundle import bundle
from tests.support.commands import ALIQUOT, aliquot, assert_one_message, eventually

pytestmark = pytest.mark.slow
SIM = ("sim", "--gpu", "NVIDIA A30:24258", "--")
QUICK = ("--tenants=2", "--seconds=0.2", "--warm-up=0", "--repeats=1")
BENCH = (*SIM, ALIQUOT, "bench", *QUICK)


def report_of(*arguments, status=0):
    result = aliquot(*BENCH, "-ojson", *arguments)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def processes_with(text):
    """By their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [int(path.parent.name)] * (text.encode() in path.read_bytes())
    return found


def test_every_mode_is_timed_and_only_time_slicing_lets_a_neighbour_fail(tmp_path):
    files = (f"--json={tmp_path}/r.json", f"--html={tmp_path}/r.html")
    result = aliquot(*BENCH, "--repeats=2", "--tolerate=1000x", *files)
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["notRun"] == [] and len(report["results"]) == 3 * 4
    for each in report["results"]:
        assert each["simulated"] and len(each["copies"]) == each["tenants"]
        for copy in each["copies"]:
            latency = copy["latencyMs"]
            assert 0 < latency["p50"] <= latency["p95"] <= latency["p99"]
            assert len(copy["throughputByRepeat"]) == 2
    failed = {trial["mode"]: trial["failed"] for trial in report["memory"]}
    assert failed == {"time-slicing": "neighbour", "slices": "greedy", "mps": "greedy"}
    assert "[4/4] mps, 2 tenants: latency, repeat 2 of 2" in result.stderr
    for text in (result.stdout, (tmp_path / "r.html").read_text()):
        assert "compute, judged by throughput (simulated)" in text
        assert "latency: 2 may share a card" in text


def test_a_command_is_timed_by_its_steps_and_leaves_no_daemon(tmp_path):
    script = f"MARK={tmp_path} setsid sleep 600 & while sleep 0.01; do echo noise; echo step; done"
    report = report_of("--modes=slices", "--step=^step", "--", "sh", "-c", script)
    assert [(each["workload"], each["mode"]) for each in report["results"]] == [
        ("command", "alone"),
        ("command", "slices"),
    ]
    assert processes_with(f"MARK={tmp_path}") == []


def test_a_command_that_fails_only_when_it_shares_is_listed_with_its_last_words():
    script = 'case "$LD_PRELOAD" in *aliquot*) echo out of memory >&2; exit 3; esac'
    report = report_of("--modes=slices", "--", "sh", "-c", script, status=1)
    assert [each["reason"] for each in report["notRun"]] == ["sh exited with 3: out of memory"]
    assert report["policy"]["rules"][0]["mode"] == "whole"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("--", "no-such-program"), "cannot run no-such-program"),
        (("--step=x", "--", "true"), "fewer than two lines that match --step"),
        (("--timeout=1", "--", "sleep", "600"), "name its steps with --step"),
    ],
)
def test_a_command_that_cannot_be_timed_alone_ends_the_run(arguments, expected):
    result = aliquot(*BENCH, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert expected in result.stderr.splitlines()[-1]


def test_a_card_in_use_is_refused_and_if_allowed_is_never_filled():
    script = f"""
import subprocess
from aliquot.gpu.launcher import Launcher
Launcher(b"")
bench = {[ALIQUOT, "bench", *QUICK, "--workloads=compute", "--modes=time-slicing"]}
assert subprocess.call(bench) == 2
subprocess.check_call([*bench, "--allow-busy", "-ojson"])
"""
    result = aliquot(*SIM, sys.executable, "-c", script)
    assert "GPU 0 is in use (by PID" in result.stderr
    report = json.loads(result.stdout)
    assert report["memory"] == [] and "other users" in report["notRun"][0]["reason"]
    assert "was in use" in report["notes"][0]


@pytest.mark.parametrize(("mode", "number"), [("mps", signal.SIGINT), ("slices", signal.SIGTERM)])
def test_an_interrupted_run_leaves_nothing(mode, number, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")  # short, for MPS's socket
    flags = (f"--modes={mode}", "--workloads=compute", "--repeats=3")
    with subprocess.Popen(
        [ALIQUOT, *BENCH, *flags],
        env=os.environ | {"TMPDIR": str(folder)},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert any(f"{mode}, 2 tenants: compute" in line for line in process.stderr)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    eventually(lambda: not processes_with(f"TMPDIR={folder}\0"), seconds=5)
    assert list(folder.iterdir()) == []


def test_the_bundle_fits_a_config_map_and_needs_only_the_standard_library(tmp_path):
    assert (tmp_path / "a.zip").write_bytes(bundle()) < 1 << 20
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    settings = {
        "tenants": [2],
        "workloads": ["compute"],
        "seconds": 0.2,
        "warm_up": 0,
        "repeats": 1,
    }
    program = (tmp_path / "bare/bin/python", tmp_path / "a.zip", "aliquot.probes.bench.measure")
    result = aliquot(*SIM, *program, json.dumps(settings))
    (report,) = entries(result.stdout, REPORT)
    assert report["notRun"] == [] and len(report["results"]) == 4


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("--tenants=2,1",), "--tenants: '1'"),
        (("--modes=mig",), "choose from time-slicing,slices,mps"),
        (("--tolerate=nan",), "--tolerate"),
        (("--html=/nonexistent/page.html",), "cannot write"),
        (("--image=x",), "add --node"),
        (("--step=(", "--", "true"), "no regular expression"),
        (("--workloads=compute", "--", "true"), "leave out either"),
        (("--node=n1",), "no cluster"),
    ],
)
def test_bad_input_is_one_line(arguments, expected):
    assert_one_message(aliquot("bench", *arguments), expected)
