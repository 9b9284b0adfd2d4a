"""The simulator runs no PTX, so NVIDIA's assembler is the only judge that needs no GPU."""

import re
import subprocess

import pytest

from tests.support import downloads
from tests.support.commands import ROOT

PACKAGE = ROOT / "src/aliquot"


def assemble(path, architecture, output):
    command = [downloads.ptxas(), "-v", f"-arch={architecture}", "-o", output, path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize("architecture", ["sm_70", "sm_80", "sm_90"])
def test_every_kernel_assembles(architecture, tmp_path):
    paths = sorted(PACKAGE.glob("**/*.ptx"))
    assert paths
    for path in paths:
        assert "Compiling entry function" in assemble(path, architecture, tmp_path / "cubin")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_assembler_does_not_optimise_the_audits_stores_away(architecture, tmp_path):
    said = assemble(PACKAGE / "probes/audit/on_chip.ptx", architecture, tmp_path / "cubin")
    used = dict(re.findall(r"properties for swap_(\w+)\n(.*\n.*)", said))
    assert int(re.search(r"Used (\d+) registers", used["registers"])[1]) > 32
    assert "32768 bytes smem" in used["shared"]
    assert "128 bytes stack frame" in used["local"]
