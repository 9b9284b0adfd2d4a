"""The released version, built from the git history."""

import subprocess
import sys

import pytest

from tests.support import downloads
from tests.support.commands import ROOT
from tests.support.once import filled_once

COMMIT = "a54fa5023445a746a4308ca5d314d94f6c0dc618"
# Its servers import these, and today's do not.
OLDER_DEPENDENCIES = ("jsonpatch", "jsonpointer")
_BUILD_ITS_LIMITER = """
from native.build import Path, build_library, portable_compiler
build_library(portable_compiler(), Path("src/aliquot/_native/libaliquot.so"))
"""


def released_checkout():
    folder = downloads.CACHE / f"release-{COMMIT[:12]}"

    def fill():
        parts = ("src", "native", "charts")
        archive = subprocess.run(
            ["git", "-C", ROOT, "archive", COMMIT, *parts], capture_output=True
        )
        if archive.returncode:
            said = archive.stderr.decode().splitlines()[0]
            pytest.skip(f"the upgrade tests, which need `git fetch origin {COMMIT}` ({said})")
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-c", _BUILD_ITS_LIMITER], cwd=folder, check=True)

    return filled_once(folder, fill)
