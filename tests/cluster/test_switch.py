"""Beside another device plugin: `nvidiaGpu`, `operator adopt` and `release`, and a new driver."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aliquot.model.operator import DEPLOY_PLUGIN, UPGRADE_STATE
from tests.cluster.sandbox.node import DRIVER
from tests.support.builders import container, env, pod
from tests.support.commands import eventually

GPUS = {"t4-1": ["Tesla T4:16000"] * 3}


def withheld(cluster):
    return [gpu["withheld"] for gpu in cluster.inspect()["nodes"][0]["gpus"]]


def test_old_pods_keep_their_mode_and_why_names_those_in_the_way(cluster):
    cluster.apply([pod("enforced", nvidia=0.25), pod("whole", nvidia=1)])
    cluster.wait_running(2)
    cluster.configure({"nvidiaGpu": "schedule-only"})
    cluster.apply([pod("enforced", nvidia=0.25), pod("trusted", nvidia=0.25)])
    eventually(lambda: "never share a node" in cluster.events("trusted"))
    assert "held by default/enforced\n" in cluster.why("trusted")
    assert cluster.total_mib("enforced") == [3968]
    cluster.kubectl("delete", "pod/enforced")
    cluster.wait_running(2)
    assert cluster.total_mib("trusted") == cluster.total_mib("whole") == [16000]

    cluster.configure({})
    cluster.apply(pod("late", nvidia=0.25))
    eventually(lambda: "held by default/trusted\n" in cluster.why("late"))
    assert "with 3968 MiB (schedule-only)" in cluster.why("trusted")
    assert all(
        s["restartCount"] == 0
        for p in cluster.wait_running(2)
        for s in p["status"]["containerStatuses"]
    )


def test_a_card_of_another_plugin_is_not_sold_until_its_last_pod_has_gone(cluster):
    cluster.configure({"nvidiaGpu": "ignore"})
    plugin = cluster.start_other_plugin("t4-1", "nvidia.com/gpu", replicas=1)
    eventually(
        lambda: withheld(cluster) == ["another plugin offers it as nvidia.com/gpu", None, None]
    )
    cluster.apply([pod("theirs", nvidia=1), pod("ours", gpus=2)])
    cluster.wait_running(2)
    assert cluster.get("pod/theirs")["spec"]["schedulerName"] == "default-scheduler"
    seen = "".join(cluster.execute(name, "nvidia-smi", "-L").stdout for name in ("theirs", "ours"))
    assert len({line.split("UUID")[1] for line in seen.splitlines()}) == 3

    plugin.stop(signal.SIGKILL)
    cluster.configure({})
    cluster.apply(pod("next", nvidia=1))
    eventually(lambda: "still runs" in withheld(cluster)[0])
    assert "held by default/ours, default/theirs\n" in cluster.why("next")
    cluster.kubectl("delete", "pod/theirs")
    eventually(lambda: cluster.get("pod/next")["status"]["phase"] == "Running")


def test_where_a_plugins_ids_only_count_the_card_that_it_gave_is_withheld(cluster):
    plugin = cluster.start_other_plugin("t4-1", "volcano.sh/vgpu-number", replicas=4)
    exempt = ("-n", "kube-system")
    cluster.apply(pod("theirs", vgpus=1), *exempt)
    cluster.kubectl("wait", "--for=condition=Ready", "pod/theirs", *exempt)
    plugin.stop(signal.SIGKILL)
    eventually(lambda: [bool(why) for why in withheld(cluster)] == [False, False, True])
    seen = cluster.kubectl("exec", "theirs", *exempt, "--", "nvidia-smi", "-L").stdout
    assert cluster.inspect()["nodes"][0]["gpus"][2]["uuid"] in seen
    cluster.kubectl("delete", "pod/theirs", *exempt)
    eventually(lambda: withheld(cluster) == [None] * 3)


def test_a_card_of_nvidias_dra_driver_is_not_sold(cluster):
    uuid = cluster.inspect()["nodes"][0]["gpus"][1]["uuid"]
    spec = {
        "driver": "gpu.nvidia.com",
        "nodeName": "t4-1",
        "pool": {"name": "t4-1", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "gpu-1", "attributes": {"uuid": {"string": uuid}}}],
    }
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "s"}}
    cluster.apply(head | {"spec": spec})
    eventually(lambda: withheld(cluster) == [None, "NVIDIA's DRA driver offers it", None])
    cluster.kubectl("delete", "resourceslice/s")
    eventually(lambda: withheld(cluster) == [None] * 3)


def test_the_ways_around_stay_closed_without_the_webhook(cluster):
    cluster.kubectl("delete", "mutatingwebhookconfiguration/aliquot")
    mount = {"volumeMounts": [{"name": "v", "mountPath": "/var/run/nvidia-container-devices/all"}]}
    cases = [
        pod("p", container(extra=env(NVIDIA_VISIBLE_DEVICES="all"))),
        pod("p", container(extra=env(NVIDIA_GPU_MEMORY_LIMIT="1"))),
        pod("p", container(extra=mount), spec={"volumes": [{"name": "v", "emptyDir": {}}]}),
        *(
            pod(metadata={"annotations": {key: "nvidia.com/gpu=all"}})
            for key in ("cdi.k8s.io/a", "nvidia.cdi.k8s.io/pod", "nvidia.cdi.k8s.io")
        ),
    ]
    for manifest in cases:
        eventually(
            lambda m=manifest: "ValidatingAdmissionPolicy" in cluster.apply(m, check=False).stderr
        )
        cluster.apply(manifest, "--dry-run=server", "-n", "kube-system")
    cluster.apply(pod("p", container(extra=env(NVIDIA_VISIBLE_DEVICES="void"))), "--dry-run=server")
    cluster.configure({})


def operator(cluster, *arguments):
    return json.loads(
        cluster.kubectl("aliquot", "operator", *arguments, "-ojson", check=False).stdout
    )


def labels(cluster):
    return cluster.get("node/t4-1")["metadata"]["labels"]


def test_a_node_goes_to_another_plugin_and_back_and_no_card_is_booked_twice(cluster):
    cluster.apply(pod("ours", memory="1Gi"))
    cluster.wait_running(1)
    assert operator(cluster, "release", "t4-1", "--timeout=1")["outcome"] == "unfinished"
    eventually(lambda: cluster.inspect()["nodes"][0]["withheld"])
    cluster.apply(pod("next", gpus=3))
    eventually(lambda: "being released" in cluster.why("next"))
    assert cluster.total_mib("ours") == [1024]
    assert operator(cluster, "release", "t4-1", "--evict")["outcome"] == "done"
    assert cluster.inspect()["nodes"] == cluster.release.pods("agent") == []
    assert not [key for key in labels(cluster) if key.startswith(("aliquot.dev/", "nvidia.com/"))]

    plugin = cluster.start_other_plugin("t4-1", "nvidia.com/gpu", replicas=4)
    cluster.apply(pod("theirs", nvidia=1), "-n", "kube-system")
    cluster.wait_running(1, "kube-system")
    with ThreadPoolExecutor() as threads:
        adoption = threads.submit(operator, cluster, "adopt", "t4-1")
        eventually(lambda: labels(cluster).get(DEPLOY_PLUGIN) == "false")
        plugin.stop(signal.SIGKILL)
        assert adoption.result()["outcome"] == "done"
    cards = cluster.inspect()["nodes"][0]["gpus"]
    assert [card["bookedMiB"] for card in cards] == [16000, 0, 0]
    eventually(lambda: "held by kube-system/theirs" in cluster.why("next"))
    assert cluster.total_mib("theirs", "-n", "kube-system") == [16000]
    cluster.kubectl("delete", "pod/theirs", "-n", "kube-system")
    cluster.wait_running(1)


def test_the_agent_lets_go_of_a_driver_that_is_replaced_and_finds_the_next(cluster):
    place, root, newer = cluster.nodes["t4-1"].place, "/run/nvidia/driver", f"{DRIVER}-615"
    place.run("aliquot", "sim", "--gpu=Tesla T4:16000", "--driver=615", f"--install={newer}")
    place.run("mount", "--bind", f"{newer}/dev", f"{newer}/dev")
    place.run("mount", "--mkdir", "--rbind", DRIVER, root)
    cluster.upgrade(agent={"driverRoot": root})
    maps = Path(f"/proc/{cluster.agents['t4-1'].pid}/maps")
    assert "libnvidia-ml" in maps.read_text()

    cluster.kubectl("label", "node/t4-1", f"{UPGRADE_STATE}=pod-restart-required")
    eventually(lambda: "keeping off it" in cluster.agents["t4-1"].logged())
    assert "libnvidia-ml" not in maps.read_text() and cluster.inspect()["nodes"][0]["withheld"]
    place.run("umount", "--lazy", "--recursive", root)
    place.run("mount", "--rbind", newer, root)

    cluster.kubectl("label", "node/t4-1", "--overwrite", f"{UPGRADE_STATE}=validation-required")
    cluster.wait_until_serving()
    assert labels(cluster)["nvidia.com/cuda.driver-version.full"].startswith("615")
    cluster.apply(pod("after", memory="1Gi"))
    cluster.wait_running(1)
    assert cluster.total_mib("after") == [1024] and cluster.agents["t4-1"].restarts == 0
