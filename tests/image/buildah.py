"""Builds the Dockerfile with Debian's buildah, on stand-ins for its two base images."""

import io
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from tests.cluster.sandbox.images import busybox_files
from tests.cluster.sandbox.oci import layer_of, write_image
from tests.support import downloads
from tests.support.commands import ROOT

TOOLKIT_PROGRAMS = ("nvidia-ctk", "nvidia-cdi-hook")
# In mounts of its own: buildah keeps a cache in /var/lib whatever it is told, and starts itself
# again with no LD_LIBRARY_PATH.
_APART = """
mount -t tmpfs none /var/lib; mount -t tmpfs none /var/cache
/sbin/ldconfig -X -C /var/cache/libraries "$0"/lib/*-gnu "$0"/usr/lib/*-gnu
mount --bind /var/cache/libraries /etc/ld.so.cache
exec "$0/usr/bin/buildah" "$@"
"""


def build_image(folder, name):
    """Returns an archive of it."""
    work = folder / "buildah"
    work.mkdir()
    policy = work / "policy.json"
    policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
    variables = {"PATH": os.defpath, "TMPDIR": str(work)}
    storage = ("--storage-driver=vfs", f"--root={work}/root", f"--runroot={work}/run")
    archive = folder / "built.tar"
    command = [
        *("unshare", "--mount", "--net", "sh", "-ec", _APART, downloads.buildah()),
        *(*storage, "build", "--isolation=chroot"),
        f"--signature-policy={policy}",
        f"--build-arg=PYTHON_IMAGE=oci-archive:{_python_stand_in(work)}",
        f"--build-arg=TOOLKIT_IMAGE=oci-archive:{_toolkit_stand_in(work)}",
        f"--volume={downloads.wheels_for_the_image()}:/wheels:ro",
        *(f"--tag=docker-archive:{archive}:{name}", ROOT),
    ]
    try:
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
    finally:
        shutil.rmtree(work)
    assert result.returncode == 0, result.stdout + result.stderr
    return archive


def _python_stand_in(folder):
    """Debian 12 with Python 3.11. Its pip finds in /wheels what this machine's pip has fetched."""
    extras = busybox_files() | {
        "etc/pip.conf": b"[global]\nno-index = true\nfind-links = /wheels\n",
        "etc/passwd": b"root:x:0:0::/root:/bin/sh\n",
        "tmp": None,
    }
    buffer = io.BytesIO(layer_of(extras))
    with tarfile.open(fileobj=buffer, mode="a") as layer:
        layer.add(downloads.debians_python(), ".")
    archive, settings = folder / "python.tar", {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]}
    write_image(archive, "localhost/python:stand-in", buffer.getvalue(), settings)
    return archive


def _toolkit_stand_in(folder):
    """With NVIDIA's real programs, if NVIDIA_TOOLKIT names a folder that has them."""
    real = os.environ.get("NVIDIA_TOOLKIT")
    files = {
        f"artifacts/rpm/usr/bin/{name}": (
            Path(real, name) if real else b'#!/bin/sh\necho "version: a stand-in"\n'
        )
        for name in TOOLKIT_PROGRAMS
    }
    write_image(folder / "toolkit.tar", "localhost/toolkit:stand-in", layer_of(files), {})
    return folder / "toolkit.tar"
