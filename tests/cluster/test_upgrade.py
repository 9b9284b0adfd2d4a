"""What the released version started and stored, through `helm upgrade` to this checkout.

The tests go on from one another, and the last one removes every pod.
"""

import hashlib
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

import aliquot
from aliquot.enforce.limiter.libraries import LIMITER, library_path
from tests.cluster.sandbox import product_image, release
from tests.cluster.sandbox.cluster import empty_cluster
from tests.cluster.sandbox.released import OLDER_DEPENDENCIES, released_checkout
from tests.cluster.test_trust import MARKER, PROFILES, Tenant
from tests.support.amounts import totals_in
from tests.support.builders import namespace, pod, workload
from tests.support.commands import eventually
from tests.support.probe import MIB, OUT_OF_MEMORY
from tests.support.ways import launch_for, load_spin

# On n1, compute shares take one card, other slices a second, and another trust domain the third.
GPUS = {"n1": [*["NVIDIA A30:24258"] * 3, "--fault=no-scrub"], "mps": ["NVIDIA T4:16000"]}
ON_N1, ON_MPS = ({"nodeSelector": {"kubernetes.io/hostname": name}} for name in GPUS)
SHARE = {"memory": "2Gi", "compute": 10, "spec": ON_N1}
FRACTION = workload("Deployment", pod("app", nvidia=0.1, spec=ON_N1))
GATE = {"schedulingGates": [{"name": "tests/wait"}]}


@pytest.fixture(scope="module")
def released(plane):
    """A cluster with the released chart and image."""
    checkout = released_checkout()
    with empty_cluster(plane, GPUS) as cluster:
        cluster.kubectl("label", "node/mps", "nvidia.com/device-plugin.config=mps")
        files = (Path(find_spec(name).origin) for name in OLDER_DEPENDENCIES)
        older = {cluster.images._site / file.name: file for file in files}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(product_image, "_PACKAGE", checkout / "src/aliquot")
            patch.setattr(release, "CHART", checkout / "charts/aliquot")
            image = cluster.images.build("released", older)
            for node in cluster.nodes.values():
                node.load_image(image)
            values = {"image": {"tag": "released"}, "mps": {"enabled": True, **ON_MPS}}
            cluster.install(values, profiles=PROFILES)
        yield cluster


@pytest.fixture(scope="module")
def before(released):
    """Tenants of every kind. One card of n1 is left empty, with a marker of trust domain `a`."""
    cluster = released
    cluster.apply([pod(name, **SHARE) for name in ("old", "restarts")])
    cluster.apply([FRACTION, pod("client", nvidia=1, spec=ON_MPS)])
    cluster.apply(pod("gated", memory="3Gi", spec=ON_N1 | GATE))
    pods = cluster.wait_running(4)
    for name, domain in (("red", "a"), ("blue", "b")):
        cluster.create_namespace(name)
        cluster.apply(namespace(name, trust_domain=domain))
    earlier = Tenant(cluster, "earlier", "red", memory="2Gi", spec=ON_N1)
    earlier.finds_then_leaves(MARKER)
    earlier.kubectl("delete", "pod/earlier", "--now")
    worker, client = (cluster.probe(name).start() for name in ("old", "client"))
    assert worker.allocate(1000 * MIB) == client.allocate(2500 * MIB) == 0
    return SimpleNamespace(pods=pods, worker=worker, client=client)


@pytest.fixture(scope="module")
def cluster(released, before):
    released.upgrade(image={"tag": aliquot.__version__})
    released.apply(pod("new", **SHARE))
    released.wait_running(5)
    return released


def shell(cluster, name, script):
    result = cluster.execute(name, "sh", "-c", f"cd /.aliquot; {script}", check=False)
    return result.stdout + result.stderr


def statuses_seen_by(cluster, name):
    return set(shell(cluster, name, "for f in board0/*; do head -c 64 $f | md5sum; done").split())


def test_old_pods_run_on_with_their_annotations_and_stay_booked(cluster, before):
    for earlier in before.pods:
        now = cluster.get(f"pod/{earlier['metadata']['name']}")
        assert now["metadata"]["annotations"] == earlier["metadata"]["annotations"]
        assert now["status"]["containerStatuses"][0]["restartCount"] == 0
    eventually(cluster.assert_books_equal_live_pods)
    booked = [gpu["bookedMiB"] for node in cluster.inspect()["nodes"] for gpu in node["gpus"]]
    assert sorted(booked) == [0, 2304, 4000, 3 * 2048]


def test_an_old_pod_keeps_its_limiter_and_is_shown_as_held_by_it(cluster):
    def layers():
        pods = (p for gpu in cluster.inspect("n1")["nodes"][0]["gpus"] for p in gpu["pods"])
        return next(each["slices"][0]["layers"] for each in pods if each["name"] == "old")

    files = released_checkout() / "src/aliquot/_native" / LIMITER, Path(library_path(LIMITER))
    for name, file in zip(("old", "new"), files, strict=True):
        digest = hashlib.md5(file.read_bytes()).hexdigest()
        assert digest in shell(cluster, name, f"md5sum {LIMITER}")
    eventually(lambda: layers() == ["limiter", "guard"])


def test_a_running_process_stays_held(cluster, before):
    worker = before.worker
    assert (worker.allocate(1000 * MIB), worker.allocate(MIB)) == (OUT_OF_MEMORY, 0)
    spin, start = load_spin(worker, "/kernel.ptx"), time.monotonic()
    for _ in range(10):
        assert launch_for(worker, spin, 20) == 0
        worker.must("cuCtxSynchronize")
    assert time.monotonic() - start > 1  # A tenth of the card cannot do it sooner.
    assert worker.finish() == ""
    greedy = cluster.unlimited_probe("old").start()
    assert greedy.allocate(4000 * MIB) == 0 and greedy.process.wait(timeout=60) == 137


def test_a_stored_template_needs_no_rollout_and_makes_new_pods(cluster):
    cluster.apply(FRACTION)
    stored = cluster.get("deployment/app")
    limits = stored["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert (stored["metadata"]["generation"], limits) == (1, {"nvidia.com/gpu": "1000100"})
    cluster.kubectl("scale", "deployment/app", "--replicas=2")
    names = [each["metadata"]["name"] for each in cluster.wait_running(6)]
    assert [cluster.total_mib(name) for name in names if name.startswith("app-")] == [[2304]] * 2


def test_a_pod_without_totals_can_be_applied_again_and_its_successors_have_them(cluster):
    cluster.apply(pod("old", **SHARE))
    totals = [totals_in(cluster.get(f"pod/{name}")) for name in ("old", "new")]
    assert totals == [{}, {"slices": 1, "memory": 2048, "compute": 10}]


def test_a_pod_that_the_old_webhook_admitted_is_placed(cluster):
    cluster.kubectl("patch", "pod/gated", "-p", '{"spec":{"schedulingGates":null}}')
    eventually(lambda: cluster.get("pod/gated")["status"]["phase"] == "Running")
    assert cluster.total_mib("gated") == [3072]


def test_a_card_keeps_its_trust_domain_and_is_scrubbed_only_for_another(cluster):
    for where, expected in (("red", MARKER), ("blue", 0)):
        tenant = Tenant(cluster, "later", where, memory="2Gi", spec=ON_N1)
        assert tenant.finds_then_leaves(MARKER) == expected
        tenant.delete()


def test_the_old_mps_pod_keeps_its_client_and_serves_the_new_agents(cluster, before):
    (daemon,) = cluster.release.pods("mps")
    assert daemon["spec"]["containers"][0]["image"].endswith(":released")
    assert [before.client.allocate(mib * MIB) for mib in (2500, 1)] == [OUT_OF_MEMORY, 0]
    assert before.client.finish() == ""
    cluster.apply(pod("second-client", nvidia=1, spec=ON_MPS))
    eventually(lambda: cluster.get("pod/second-client")["status"]["phase"] == "Running")
    cluster.execute("second-client", "test", "-S", "/tmp/nvidia-mps/control")
    assert cluster.total_mib("second-client") == [4000]


def test_old_and_new_containers_read_each_others_statuses_and_write_only_their_own(cluster):
    probe = cluster.probe("new").start()
    assert launch_for(probe, load_spin(probe, "/kernel.ptx"), 20) == 0 and probe.finish() == ""
    names = ("old", "restarts", "new")
    own = {shell(cluster, name, "head -c 64 notice0 | md5sum").split()[0] for name in names}
    for name in names:
        assert len(own) == 3 and statuses_seen_by(cluster, name) - {"-"} == own
        writing = shell(cluster, name, "for f in board0/*; do echo >> $f; done")
        assert writing.count("Read-only") == 3


def test_no_file_of_a_new_start_can_grow(cluster):
    shell(cluster, "restarts", "kill 1")
    eventually(lambda: cluster.get("pod/restarts")["status"]["containerStatuses"][0]["lastState"])
    for name in ("new", "restarts"):
        script = "for f in usage time notice0; do dd if=/dev/zero bs=4k count=1 >> $f; done"
        eventually(lambda: shell(cluster, name, script).count("No space") == 3)  # noqa: B023
    assert statuses_seen_by(cluster, "old") == statuses_seen_by(cluster, "new")


def test_a_container_can_be_resized_only_once_it_has_started_with_the_new_limiter(cluster):
    def resize(name):
        return cluster.kubectl("aliquot", "resize", name, "--memory=3Gi", check=False)

    assert "the limiter of an earlier release" in resize("old").stderr
    assert resize("restarts").returncode == 0
    assert [cluster.total_mib(name) for name in ("old", "restarts")] == [[2048], [3072]]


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
