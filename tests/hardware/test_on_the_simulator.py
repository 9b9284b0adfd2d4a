"""Keeps `make test-hardware` from rotting between visits to a GPU."""

import shlex
import shutil
import subprocess
import sys

import pynvml
import pytest

from aliquot.local.sim import Condition, create_driver_root, using_driver
from aliquot.local.sim_cards import parse_card
from aliquot.local.sim_faults import Fault
from native import build
from tests.hardware import audit_cases
from tests.hardware.framework_cases import SLICE_MIB, judge
from tests.support.commands import ROOT, aliquot
from tests.support.ways import WAYS


def run_cases(tmp_path, *arguments, python=sys.executable, **variables):
    command = (
        python,
        "-m",
        "tests.hardware",
        "--report",
        tmp_path / "report.md",
        *arguments,
    )
    variables |= {"CC": shlex.join(build.portable_compiler())}
    result = aliquot("sim", "--gpu=NVIDIA H100", "--", *command, env=variables, cwd=ROOT)
    return result, (tmp_path / "report.md").read_text()


def test_the_cases_that_need_only_the_driver_pass(tmp_path):
    slow = ("share:", "tenant", "burst", "neighbour", "the command")
    result, report = run_cases(tmp_path, "--skip", *slow)
    assert result.returncode == 0, result.stdout + result.stderr
    assert report.startswith("# aliquot on NVIDIA H100 (simulated)\n\nDriver 580.95.05")
    assert report.count("| pass |") + report.count("| differs |") == len(WAYS) + 28
    assert "| PyTorch, six workers in a tight slice | not run | 0 | torch is not" in report
    assert "| parking: the driver alone | pass |" in report and "may hang" not in report
    assert result.stdout.index("six workers") < result.stdout.index("lazy loading")


def test_it_says_what_to_change_in_the_simulator_and_runs_shares_as_users_do(tmp_path):
    cases = "--cases", "simulator: context", "a light tenant"
    result, report = run_cases(tmp_path, *cases, ALIQUOT_SIM_CONTEXT_MIB="600")
    change = "Change native/simulator/cuda/contexts.c: MiB of a context should be 600, not 534"
    assert change in result.stdout and "| MiB of a context | 534 | 600 |" in report
    assert "| p95 " in report


def test_the_cases_that_could_hang_a_host_need_their_flag(tmp_path):
    result, report = run_cases(tmp_path, "--may-hang-this-machine", "--cases", "may hang")
    assert result.returncode == 0 and report.count("| pass |") == 2, result.stdout + result.stderr


def test_what_does_not_fit_the_budget_is_not_run(tmp_path):
    result, report = run_cases(tmp_path, "--budget=0.001", "--cases=totals")
    assert result.returncode == 0 and "| totals | not run | 0 | out of time |" in report


def test_it_needs_no_package_but_nvidia_ml_py(tmp_path):
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    shutil.copy(pynvml.__file__, tmp_path)
    cases, path = ("--cases", "audit", "guard"), f"{ROOT / 'src'}:{tmp_path}"
    python = tmp_path / "bare/bin/python"
    result, report = run_cases(tmp_path, *cases, python=python, PYTHONPATH=path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert report.count("| pass |") >= 4 and "msgspec must be installed" in report


def test_the_audits_command_is_run_where_its_packages_are(tmp_path):
    create_driver_root(tmp_path, [parse_card("A30")], "test", Condition(faults=[Fault("no-scrub")]))
    with pytest.raises(AssertionError, match="bytes of the marker"):
        audit_cases.command(using_driver(tmp_path, {}))


GOOD = {"total_mib": SLICE_MIB, "overflow": "out of memory", "results": [1.0]}


@pytest.mark.parametrize(
    ("change", "peak"),
    [
        ({"total_mib": 81559}, 1),
        ({"overflow": "no error"}, 1),
        ({"results": [1.1]}, 1),
        ({}, SLICE_MIB + 1),
    ],
)
def test_each_check_of_a_framework_can_fail(change, peak):
    assert judge(GOOD, GOOD, SLICE_MIB)[0] == "pass"
    with pytest.raises(AssertionError):
        judge(GOOD, GOOD | change, peak)
