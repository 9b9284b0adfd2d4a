"""The package works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from aliquot.enforce.limiter.libraries import PRELOAD_HOOK
from tests.support import downloads
from tests.support.commands import ROOT


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The working tree without what was built in it."""
    copy = tmp_path_factory.mktemp("sources") / "aliquot"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "_native", "__pycache__"))
    return copy


@pytest.fixture(scope="module")
def wheel(sources):
    """Built by way of the source distribution, so that is tested too."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", sources.parent, sources)
    return next(sources.parent.glob("*-py3-none-manylinux_2_17_*.whl"))


def assert_demo_works_from(requirement, folder):
    venv = folder / "a folder with spaces"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement)
    assert "stopped at its limit" in run(venv / "bin/aliquot", "demo", cwd=folder).stdout
    for plugin in ("kubectl-aliquot", "kubectl-inspect-cgpu"):
        assert "usage: kubectl" in run(venv / "bin" / plugin, "--help").stdout


def test_from_a_wheel(wheel, tmp_path):
    assert_demo_works_from(wheel, tmp_path)


def test_from_a_git_url(sources, tmp_path):
    if not shutil.which("git"):
        pytest.skip("installing from a git URL, which needs git")
    repository = shutil.copytree(sources, tmp_path / "repository")
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *step)
    assert_demo_works_from(f"git+{repository.as_uri()}", tmp_path)


def test_the_wheels_limiter_loads_under_glibc_2_17(wheel, tmp_path):
    glibc = downloads.old_glibc()
    limiter = zipfile.ZipFile(wheel).extract("aliquot/_native/libaliquot.so", tmp_path)
    variables = {"LD_PRELOAD": limiter, "LD_BIND_NOW": "1", "LD_DEBUG": "bindings"}
    command = (glibc / "ld-2.17.so", "--library-path", glibc, glibc.parent / "usr/bin/getconf")
    result = run(*command, "GNU_LIBC_VERSION", env={"PATH": os.defpath} | variables)
    assert "glibc 2.17" in result.stdout and f"binding file {limiter} " in result.stderr


def test_the_wheel_has_the_kubelets_messages(wheel):
    assert b"v1beta1" in zipfile.ZipFile(wheel).read("aliquot/agent/kubelet/api.binpb")


def test_the_wheel_has_the_hook_that_the_agent_needs(wheel):
    assert zipfile.ZipFile(wheel).read(f"aliquot/_native/{PRELOAD_HOOK}").startswith(b"\x7fELF")
