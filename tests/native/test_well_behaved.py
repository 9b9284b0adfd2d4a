"""`make test ARGS="tests/native/test_well_behaved.py --programs 500 -s"` runs all of it."""

import json
import subprocess
import sys

import pytest

from tests.support import downloads
from tests.support.commands import ALIQUOT, ROOT
from tests.support.well_behaved import CARD_MIB


@pytest.mark.parametrize("native", ["shipped"], indirect=True)
def test_no_random_well_behaved_program_is_ended_or_costs_a_neighbour_memory(native, request):
    downloads.ptxas()
    count = request.config.getoption("--programs")
    command = [ALIQUOT, "sim", f"--gpu=NVIDIA H100:{CARD_MIB}", "--", sys.executable]
    command += ["-m", "tests.support.well_behaved", native.probe, "0", str(count)]
    outcome = json.loads(subprocess.check_output(command, cwd=ROOT, timeout=120 + 3 * count))
    print(outcome["counts"])
    assert (outcome["problems"], outcome["counts"]["programs"]) == ([], count)
    steps = ("context", "load", "launch", "graph", "allocation")
    wanted = [f"{step} {end}" for step in steps for end in ("done", "refused")]
    assert all(outcome["counts"].get(key) for key in [*wanted, "looks at a nearly full card"])
