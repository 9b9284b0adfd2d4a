"""Tenants that the released version started, through `helm upgrade` to this checkout."""

import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

import aliquot
from tests.cluster.sandbox import product_image, release
from tests.cluster.sandbox.cluster import empty_cluster
from tests.support.builders import pod
from tests.support.commands import ROOT, eventually
from tests.support.probe import MIB, OUT_OF_MEMORY
from tests.support.ways import launch_for, load_spin

RELEASED = "a54fa50"
SHARE = {"memory": "2Gi", "compute": 10}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASED])
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    build = [sys.executable, "native/build.py", "src/aliquot/_native"]
    subprocess.run(build, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def cluster(released, tmp_path_factory):
    """Upgraded, with the pods `old` and `restarts` from before, and a process at work in `old`."""
    with empty_cluster(tmp_path_factory.mktemp("cluster"), {"n1": ["NVIDIA A30:24258"]}) as it:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(product_image, "_PACKAGE", released / "src/aliquot")
            patch.setattr(release, "CHART", released / "charts/aliquot")
            it.nodes["n1"].load_image(it.images.build("released", _older_dependencies(it)))
            it.install({"image": {"tag": "released"}})
        it.apply([pod(name, **SHARE) for name in ("old", "restarts")])
        it.wait_running(2)
        it.worker = it.probe("old").start()
        assert it.worker.allocate(1000 * MIB) == 0
        it.upgrade(image={"tag": aliquot.__version__})
        it.apply(pod("new", **SHARE))
        it.wait_running(3)
        yield it


def _older_dependencies(cluster):
    files = (Path(find_spec(name).origin) for name in ("jsonpatch", "jsonpointer"))
    return {cluster.images._site / file.name: file for file in files}


def shell(cluster, name, script):
    result = cluster.execute(name, "sh", "-c", f"cd /.aliquot; {script}", check=False)
    return result.stdout + result.stderr


def notices_seen_by(cluster, name):
    return set(shell(cluster, name, "for f in board0/*; do head -c 64 $f | md5sum; done").split())


def test_a_running_process_stays_held(cluster):
    worker = cluster.worker
    assert (worker.allocate(1000 * MIB), worker.allocate(MIB)) == (OUT_OF_MEMORY, 0)
    spin, start = load_spin(worker, "/kernel.ptx"), time.monotonic()
    for _ in range(10):
        assert launch_for(worker, spin, 20) == 0
        worker.must("cuCtxSynchronize")
    assert time.monotonic() - start > 1  # A tenth of the card cannot do it sooner.
    assert worker.finish() == ""
    greedy = cluster.unlimited_probe("old").start()
    assert greedy.allocate(4000 * MIB) == 0 and greedy.process.wait(timeout=60) == 137


def test_old_and_new_containers_read_each_others_notices_and_write_only_their_own(cluster):
    probe = cluster.probe("new").start()
    assert launch_for(probe, load_spin(probe, "/kernel.ptx"), 20) == 0 and probe.finish() == ""
    names = ("old", "restarts", "new")
    own = {shell(cluster, name, "head -c 64 notice0 | md5sum").split()[0] for name in names}
    for name in names:
        assert len(own) == 3 and notices_seen_by(cluster, name) - {"-"} == own
        writing = shell(cluster, name, "for f in board0/*; do echo >> $f; done")
        assert writing.count("Read-only") == 3


def test_no_file_of_a_new_start_can_grow(cluster):
    shell(cluster, "restarts", "kill 1")
    eventually(lambda: cluster.get("pod/restarts")["status"]["containerStatuses"][0]["lastState"])
    for name in ("new", "restarts"):
        script = "for f in usage time notice0; do dd if=/dev/zero bs=4k count=1 >> $f; done"
        eventually(lambda: shell(cluster, name, script).count("No space") == 3)  # noqa: B023
    assert notices_seen_by(cluster, "old") == notices_seen_by(cluster, "new")


def test_what_an_old_container_adds_to_its_files_is_taken_away(cluster):
    shell(cluster, "old", "for f in usage time notice0; do head -c 50000000 /dev/zero >> $f; done")
    sizes = "stat -c %s usage time notice0"
    eventually(lambda: shell(cluster, "old", sizes) == shell(cluster, "new", sizes))


def test_nothing_is_left_once_the_pods_have_gone(cluster):
    node = cluster.nodes["n1"].place
    cluster.kubectl("delete", "pod/old", "--now")
    eventually(lambda: shell(cluster, "new", "ls board0 | wc -l") == "2\n")
    cluster.clear()
    assert "aliquot /run/" not in node.run("cat", "/proc/self/mounts").stdout
    assert "/boards/" not in node.run("cat", "/proc/self/mounts").stdout
