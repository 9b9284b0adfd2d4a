"""Runs the installed commands."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
CHART = ROOT / "charts/aliquot"
MONITORING = CHART / "monitoring"
ALIQUOT = str(Path(sys.executable).with_name("aliquot"))


def aliquot(*arguments, env=None, timeout=120, **options):
    """No test may find the developer's own cluster or choice of GPU."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("KUBE", "CUDA_"))}
    return subprocess.run(
        [ALIQUOT, *map(str, arguments)],
        env=inherited | {"KUBECONFIG": "/nonexistent/kubeconfig"} | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


def assert_one_message(result, *expected):
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("aliquot: ") and result.stderr.count("\n") == 1, result.stderr
    for text in expected:
        assert text in result.stderr


def eventually(check, seconds=60):
    """Returns the first true result. Until the time is up, a failed assertion is a false one.

    It rests in proportion to the check's cost, so as not to starve what it is waiting for.
    """
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        try:
            result = check()
            assert result, f"still false after {seconds} s: {check}"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(min(max(0.1, 3 * (time.monotonic() - began)), 1.0))
