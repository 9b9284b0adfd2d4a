"""`aliquot run` with its files on overlayfs, as in a container's /tmp. Mounting one needs root."""

import os
import subprocess
import sys

import pytest

from native import build
from tests.support.probe import MIB, OUT_OF_MEMORY, Probe, compile_probe

SCRIPT = """
cd "$1" && mkdir place && mount -t tmpfs none place && cd place && mkdir lower upper work merged &&
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged &&
TMPDIR=$PWD/merged exec "$2" sim --gpu A30 -- "$2" run --memory 2Gi --guard observe -- "$3"
"""


def test_the_limit_holds_where_a_mapping_does_not_keep_a_lock(tmp_path):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("the test on overlayfs, which needs root and unshare")
    program = compile_probe(tmp_path / "probe", build.portable_compiler())
    aliquot = os.path.join(os.path.dirname(sys.executable), "aliquot")
    probe = Probe(["unshare", "--mount", "sh", "-c", SCRIPT, "sh", tmp_path, aliquot, program])
    probe.start()
    assert [probe.allocate(1000 * MIB) for _ in range(4)] == [0, *[OUT_OF_MEMORY] * 3]
    assert probe.finish() == ""
