"""Resizing, growing and reclaiming, from the command to the allocation."""

import json

from aliquot.kube.objects import live_pod
from aliquot.model import names
from tests.support.builders import container, pod
from tests.support.commands import eventually
from tests.support.probe import MIB, OUT_OF_MEMORY
from tests.support.ways import launch_for, load_spin

GPUS = {"n1": ["--driver=615", "NVIDIA A30:24258"]}


def annotated(name, key, value, **limits):
    return pod(name, metadata={"annotations": {key: value}}, **limits)


def resize(cluster, *flags):
    return cluster.kubectl("aliquot", "resize", "tenant", *flags, check=False)


def booked_mib(cluster, name="tenant"):
    return live_pod(cluster.get(f"pod/{name}")).assignment.slices[0].memory_mib


def shown(cluster, name="tenant"):
    (node,) = json.loads(cluster.kubectl("aliquot", "top", "-o", "json").stdout)["nodes"]
    return next(each for each in node["gpus"][0]["tenants"] if each["name"] == name)


def drivers_limit_mib(cluster):
    unlimited = cluster.unlimited_probe("tenant").start()
    total = unlimited.must("cuMemGetInfo_v2", "&", "&")[1]
    unlimited.finish()
    return total // MIB


def test_a_running_process_gets_more_and_gives_it_back_without_being_ended(cluster):
    cluster.apply(pod(memory="2Gi", compute=20))
    cluster.wait_running(1)
    probe = cluster.probe("tenant").start()
    eventually(lambda: shown(cluster)["driverLimit"])
    assert probe.allocate(6000 * MIB) == OUT_OF_MEMORY

    result = resize(cluster, "--memory=8Gi", "--compute=50")
    assert "has 8192 MiB and 50% compute" in result.stdout, result
    held = probe.must("cuMemAlloc_v2", "&", 6000 * MIB)
    assert (cluster.total_mib("tenant"), drivers_limit_mib(cluster)) == ([8192], 8192)
    eventually(lambda: shown(cluster)["bookedComputePercent"] == 50)

    assert "stays booked until it frees some" in resize(cluster, "--memory=1Gi").stdout
    assert (probe.allocate(2 * MIB), cluster.total_mib("tenant")) == (OUT_OF_MEMORY, [1024])
    eventually(lambda: 6000 < booked_mib(cluster) < 6500)
    probe.must("cuMemFree_v2", held)
    eventually(lambda: booked_mib(cluster) == shown(cluster)["bookedMiB"] == 1024)
    eventually(lambda: drivers_limit_mib(cluster) == 1024)
    assert (probe.allocate(100 * MIB), probe.finish()) == (0, "")


def test_a_resize_needs_the_right_and_only_aliquot_writes_its_answers(cluster):
    cluster.apply(pod(memory="2Gi"))
    cluster.wait_running(1)
    cluster.kubectl("create", "serviceaccount", "owner")
    cluster.kubectl("create", "role", "owner", "--verb=get,patch", "--resource=pods")
    cluster.kubectl(
        "create", "rolebinding", "owner", "--role=owner", "--serviceaccount=default:owner"
    )
    as_owner = cluster.kubeconfig_of("owner", "default")
    eventually(lambda: "pods/resize" in resize(cluster, "--memory=4Gi", as_owner).stderr)
    binding = ("--clusterrole=aliquot-resizer", "--serviceaccount=default:owner")
    cluster.kubectl("create", "rolebinding", "resizer", *binding)
    eventually(lambda: resize(cluster, "--memory=4Gi", as_owner).returncode == 0)

    def refusal(change):
        return cluster.kubectl("annotate", "pod/tenant", "--overwrite", change, check=False).stderr

    for key in (names.RESIZED_ANNOTATION, names.IN_FORCE_ANNOTATION):
        assert "only aliquot may change" in refusal(f'{key}={{"version":1}}')
        assert "only aliquot may change" in refusal(f"{key}-")
    assert "cannot change" in refusal(f"{names.GROW_TO_ANNOTATION}=8Gi")
    assert "cannot change cards" in refusal(f"{names.RESIZE_ANNOTATION}=80Gi")
    assert "plenty" in refusal(f"{names.RESIZE_ANNOTATION}=plenty")
    born_large = annotated("new", names.RESIZE_ANNOTATION, "8Gi", memory="1Gi")
    assert "only a running pod can be resized" in cluster.apply(born_large, check=False).stderr
    assert (cluster.total_mib("tenant"), booked_mib(cluster)) == ([4096], 4096)


def test_a_size_outlasts_the_container_the_agent_and_control(cluster):
    until_told = {"command": ["sh", "-c", "until [ -e /dev/end ]; do sleep 0.1; done"]}
    cluster.apply(pod("tenant", container(extra=until_told, memory="2Gi")))
    cluster.wait_running(1)
    assert resize(cluster, "--memory=6Gi").returncode == 0
    for server in (cluster.agents["n1"], cluster.control):
        server.stop()
        server.start()
    cluster.execute("tenant", "touch", "/dev/end", check=False)

    def has_restarted():
        (status,) = cluster.get("pod/tenant")["status"]["containerStatuses"]
        return status["restartCount"] and "running" in status["state"]

    eventually(has_restarted)
    assert cluster.total_mib("tenant") == [6144]
    assert resize(cluster, "--reset").returncode == 0
    assert cluster.total_mib("tenant") == [2048]


def test_a_slice_grows_in_the_same_process_once_its_card_has_room(cluster):
    growing = annotated("tenant", names.GROW_TO_ANNOTATION, "8Gi", memory="1Gi")
    cluster.apply([growing, pod("neighbour", memory="20Gi")])
    cluster.wait_running(2)
    probe = cluster.probe("tenant").start()
    # On a busy machine the answer can come after the call has given up.
    eventually(lambda: probe.allocate(2000 * MIB) == 0)
    assert 2000 < booked_mib(cluster) < 2500 and cluster.total_mib("tenant") == [
        booked_mib(cluster)
    ]
    assert probe.allocate(4000 * MIB) == OUT_OF_MEMORY
    cluster.kubectl("delete", "pod/neighbour", "--now")
    eventually(lambda: probe.allocate(4000 * MIB) == 0)
    assert (probe.allocate(4000 * MIB), probe.finish()) == (OUT_OF_MEMORY, "")


def test_an_idle_pod_is_warned_and_gives_way_only_to_one_that_waits(cluster):
    def is_idle():
        return live_pod(cluster.get("pod/tenant")).is_reclaimable

    cluster.apply(annotated("tenant", names.RECLAIM_AFTER_ANNOTATION, "5s", memory="20Gi"))
    cluster.wait_running(1)
    probe = cluster.probe("tenant").start()
    function = load_spin(probe, "/kernel.ptx")
    eventually(is_idle)
    eventually(lambda: "it may be evicted for a pod that waits" in cluster.why("tenant"))
    assert "aliquot_container_idle_seconds{" in cluster.metrics("n1")

    eventually(lambda: launch_for(probe, function, 50) == 0 and not is_idle())
    probe.finish()
    eventually(lambda: is_idle() and shown(cluster)["idleSeconds"] >= 5)
    cluster.apply(pod("waits", memory="20Gi"))
    eventually(lambda: cluster.get("pod/waits")["status"]["phase"] == "Running")
    assert [each["metadata"]["name"] for each in cluster.wait_running(1)] == ["waits"]
