"""The hook that puts an image's own ld.so.preload after the limiter's line."""

import json
import os
import subprocess

import pytest

from aliquot.enforce.limiter.libraries import PRELOAD_HOOK, library_path

OURS, THEIRS = b"/.aliquot/libaliquot.so\n", b"/usr/lib/libjemalloc.so.2 # fast\n/opt/trace.so"
# A pod's own text, and other keys of the same names, come before the one that counts.
DECOYS = {
    "process": {"env": ['A=\\"},"root":{"path":"/"}', "B=" + "x" * 9000], "root": {"path": "/"}},
    "hooks": [{"path": "/"}, "root"],
    "path": "/",
}


@pytest.fixture
def image(tmp_path):
    (tmp_path / "ours").write_bytes(OURS + b"/of/an/earlier/image.so" * 9)
    (root := tmp_path / "a&b/rootfs").joinpath("etc").mkdir(parents=True)
    return root


def start(image, root="rootfs"):
    """The hook's result, and the list that the container then has."""
    bundle, ours = image.parent, image.parent.parent / "ours"
    (bundle / "config.json").write_text(json.dumps(DECOYS | {"root": {"a": 1, "path": root}}))
    state = json.dumps({"annotations": {"bundle": "/"}, "pid": 1, "bundle": str(bundle)}, indent=1)
    as_root = ["unshare", "--map-root-user"] * (os.geteuid() != 0)
    command = [*as_root, library_path(PRELOAD_HOOK), ours]
    state = state.replace("&", "\\u0026")
    return subprocess.run(command, input=state, capture_output=True, text=True), ours.read_bytes()


@pytest.mark.parametrize("is_absolute", [False, True], ids=["containerd", "CRI-O"])
def test_the_images_list_follows_the_limiter_once(image, is_absolute):
    (image / "etc/ld.so.preload").write_bytes(THEIRS)
    for _ in range(2):
        result, merged = start(image, str(image) if is_absolute else "rootfs")
        assert (result.returncode, merged) == (0, OURS + THEIRS)


def test_a_link_leads_into_the_image_and_never_to_the_host(image, tmp_path):
    (outside := tmp_path / "list").write_bytes(b"the host's")
    (image / "etc/ld.so.preload").symlink_to(outside)
    assert start(image)[1] == OURS
    (inside := image / outside.relative_to("/")).parent.mkdir(parents=True)
    inside.write_bytes(THEIRS)
    assert start(image)[1] == OURS + THEIRS


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: None])
def test_without_a_list_only_the_limiter_is_left(image, make):
    make(image / "etc/ld.so.preload")
    result, merged = start(image)
    assert (result.returncode, merged) == (0, OURS)


def test_a_list_past_the_limit_is_refused(image):
    (image / "etc/ld.so.preload").write_bytes(b" " * (64 * 1024 + 1))
    result, merged = start(image)
    assert (result.returncode, merged) == (1, OURS) and "over 64 KiB" in result.stderr
