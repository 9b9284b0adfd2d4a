"""`aliquot run` on a file system that is full, or becomes so. It is a private tmpfs."""

import subprocess
import sys

import pytest

from tests.support.commands import ALIQUOT

FILL = 'dd if=/dev/zero of="$TMPDIR/filler" bs=4k 2>/dev/null'
WORKERS = """
import subprocess, sys
work = '''
import ctypes, sys
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
print(cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), flush=True)
sys.stdin.read()
'''
pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
workers = [subprocess.Popen([sys.executable, "-c", work], text=True, **pipes) for _ in range(8)]
print(*(each.stdout.readline().strip() or "dead" for each in workers))
"""
UNSHARE = ["unshare", "--map-root-user", "--mount"]


def run(folder, before, inside):
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("tests that need a mount namespace of their own")
    script = f"""
        export TMPDIR="$1"; mount -t tmpfs -o size=4m tmpfs "$TMPDIR"; {before}
        "$2" run --memory 8Gi --compute 50 -- sh -c '{inside}; exec "$@"' sh "$3" -c "$4"
    """
    command = [*UNSHARE, "sh", "-c", script, "sh", folder, ALIQUOT, sys.executable, WORKERS]
    simulated = [ALIQUOT, "sim", "--gpu=A30", "--", *command]
    return subprocess.run(simulated, capture_output=True, text=True, timeout=120)


def test_workers_start_in_a_slice_whose_folder_has_filled_up(tmp_path):
    result = run(tmp_path, ":", FILL)
    assert (result.stdout, result.stderr) == ("0 0 0 0 0 0 0 0\n", "")


def test_a_full_folder_is_named(tmp_path):
    result = run(tmp_path, f"{FILL} count=1000", ":")
    assert result.returncode == 2 and f"aliquot: {tmp_path}" in result.stderr
    assert "No space left on device; set TMPDIR" in result.stderr
