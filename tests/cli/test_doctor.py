"""`aliquot doctor` without a cluster: its flags, and the smoke pod's program."""

import sys

import pytest

from aliquot.probes.pod_log import REPORT, entries
from tests.support.commands import ALIQUOT, aliquot, assert_one_message

SMOKE = (sys.executable, "-m", "aliquot.probes.smoke.measure", 1024)


def smoke(*wrapper):
    (report,) = entries(aliquot("sim", "--gpu=A30:24258", "--", *wrapper, *SMOKE).stdout, REPORT)
    return report


def test_the_smoke_program_adds_and_meets_its_limit():
    report = smoke(ALIQUOT, "run", "--memory=1Gi", "--")
    assert (report["wrong"], report["totalMiB"], report["simulated"]) == (0, 1024, True)
    assert 512 < report["refusedAtMiB"] < 1024


def test_without_a_limit_it_leaves_the_neighbours_memory_alone():
    report = smoke()
    assert (report["wrong"], report["totalMiB"], report["refusedAtMiB"]) == (0, 24258, None)


def test_it_notices_sums_that_were_left_out():
    too_few_blocks = "import aliquot.probes.smoke.measure as it; it.BLOCK_THREADS *= 2; "
    program = too_few_blocks + "print(it.smoke(0, str)['wrong'])"
    result = aliquot("sim", "--gpu=A30", "--", sys.executable, "-c", program)
    assert int(result.stdout) == 100_000 - 196 * 256


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "no cluster"),
        (("--leaving", "--smoke"), "leave out --smoke"),
        (("--image=python",), "add --smoke"),
        (("--node=a,,b",), "a name is empty"),
        (("--bundle=/nonexistent/a.tar.gz",), "cannot write"),
        (("--bundle",), "aliquot-support.tar.gz exists"),
    ],
)
def test_bad_input_is_one_line(flags, message, tmp_path):
    (tmp_path / "aliquot-support.tar.gz").write_text("an earlier one")
    assert_one_message(aliquot("doctor", *flags, cwd=tmp_path), message)


def test_a_successor_is_named_only_for_leaving():
    assert_one_message(aliquot("doctor", "--to=hami"), "add --leaving")
