"""What a container gets."""

import random

import pytest

from aliquot.model.grant import HEADROOM_MIB
from tests.support.a30 import CONTEXT_MIB
from tests.support.builders import SIDECAR, container, pod, workload
from tests.support.commands import EXAMPLES, eventually
from tests.support.probe import MIB, OUT_OF_MEMORY

GPUS = {"a30-1": ["NVIDIA A30:24258"]}

FRACTION = (EXAMPLES / "fraction.yaml").read_text()
LOCKED_DOWN = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.mark.parametrize("how", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_a_fraction_runs_and_can_be_applied_again_and_edited(cluster, how):
    assert "is stored as 1000100" in cluster.apply(FRACTION, *how).stderr
    (first,) = cluster.wait_running(1)
    assert "0MiB /  2304MiB" in cluster.execute("deploy/captioner", "nvidia-smi").stdout

    cluster.apply(FRACTION, *how)
    assert cluster.get("deploy/captioner")["metadata"]["generation"] == 1
    assert cluster.wait_running(1)[0]["metadata"]["uid"] == first["metadata"]["uid"]

    cluster.apply(FRACTION.replace("gpu: 0.1", "gpu: 0.2"), *how)
    cluster.kubectl("rollout", "status", "deploy/captioner")
    assert cluster.total_mib(cluster.wait_running(1)[0]["metadata"]["name"]) == [4736]


def test_a_locked_down_container_is_held_whatever_its_environment(cluster):
    extra = {"securityContext": LOCKED_DOWN, "env": [{"name": "LD_PRELOAD", "value": "libm.so.6"}]}
    cluster.apply(pod("locked", container(extra=extra, nvidia=0.1)))
    cluster.wait_running(1)
    status = cluster.execute("locked", "cat", "/proc/self/status").stdout
    assert "Uid:\t1000" in status and "CapEff:\t0000000000000000" in status
    for wrapper in ([], ["env", "-i"]):
        shown = cluster.execute("locked", *wrapper, "/usr/bin/nvidia-smi")
        assert "0MiB /  2304MiB" in shown.stdout and shown.stderr == ""
    assert "NVIDIA_VISIBLE_DEVICES=void" in cluster.execute("locked", "env").stdout

    first, second = cluster.probe("locked").start(), cluster.probe("locked", "env", "-i").start()
    assert first.allocate(1000 * MIB) == 0
    left = (2304 - 2 * CONTEXT_MIB - HEADROOM_MIB - 1000) * MIB
    assert second.allocate(left + 1) == OUT_OF_MEMORY
    assert second.allocate(left) == 0
    assert "2304MiB /  2304MiB" in cluster.execute("locked", "nvidia-smi").stdout
    assert first.finish() == second.finish() == ""


def test_ten_pods_get_their_own_limits_and_an_eleventh_waits_for_room(cluster):
    sizes = {f"size-{mib}": mib for mib in range(512, 4000, 384)}
    assert len(sizes) == 10
    crashing = container(extra={"command": ["sh", "-c", "exit 1"]}, memory="128Mi")
    cluster.apply(pod("crashing", crashing, metadata={"labels": {"crashes": "yes"}}))
    shuffled = random.Random(0).sample(list(sizes.items()), len(sizes))
    cluster.apply([pod(name, memory=f"{mib}Mi") for name, mib in shuffled])
    eventually(lambda: "Back-off restarting" in cluster.events("crashing"))
    cluster.wait_running(10, labels="!crashes")
    assert {name: cluster.total_mib(name)[0] for name in sizes} == sizes

    cluster.apply(pod("late", memory="4Gi"))
    free = 24258 - 128 - sum(sizes.values())
    message = f"wants 4096 MiB; the most that is free on one card is {free} MiB"
    eventually(lambda: message in cluster.events("late"))
    assert cluster.get("pod/late")["status"]["phase"] == "Pending"
    assert cluster.inspect()["waiting"][0]["name"] == "late"

    cluster.kubectl("delete", "pod/size-3968")
    cluster.wait_running(10, labels="!crashes")
    assert cluster.total_mib("late") == [4096]


def test_of_fifty_pods_at_once_none_waits_for_the_five_that_are_deleted(cluster):
    names = [f"pod-{number}" for number in range(50)]
    kubelet = cluster.nodes["a30-1"].kubelet
    with kubelet.paused():  # so that all are bound, and none has started
        cluster.apply([pod(name, memory="480Mi", spec={"hostNetwork": True}) for name in names])
        eventually(lambda: all("nodeName" in p["spec"] for p in cluster.get("pods")["items"]))
        cluster.kubectl("delete", "pods", *names[0:30:10], "--wait=false")
        cluster.kubectl("delete", "pods", *names[30::10], "--force")
    started = {pod["metadata"]["name"] for pod in cluster.wait_running(45)}
    assert started == set(names) - set(names[::10])
    # A refusal by the agent would have cost its pod a back-off.
    assert "aliquot: " not in cluster.kubectl("get", "events").stdout


def test_a_full_card_serves_every_slice_to_its_limit(cluster):
    sizes = {"one": 8000, "two": 8000, "three": 8258}
    cluster.apply([pod(name, memory=f"{mib}Mi") for name, mib in sizes.items()])
    cluster.wait_running(3)
    probes = [cluster.probe(name).start() for name in sizes]
    for probe, mib in zip(probes, sizes.values(), strict=True):
        assert probe.allocate((mib - CONTEXT_MIB - HEADROOM_MIB) * MIB) == 0
    # The node's own view, through no limiter.
    node = cluster.nodes["a30-1"].place
    query = ("nvidia-smi", "--query-compute-apps=used_memory", "--format=csv,noheader,nounits")
    used = node.run("env", "LD_LIBRARY_PATH=/var/lib/driver/usr/lib64", *query).stdout.split()
    assert sorted(map(int, used)) == [mib - HEADROOM_MIB for mib in sizes.values()]
    for probe in probes:
        probe.finish()


def test_limits_follow_container_names(cluster):
    show = {"command": ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader"]}
    first = [container("warm-up", show, memory="20Gi"), container("proxy", SIDECAR, memory="1Gi")]
    rest = [container("a"), container("b", memory="2Gi"), container("c"), container("d", aliyun=3)]
    cluster.apply(pod("mixed", *rest, spec={"initContainers": first}))
    cluster.wait_running(1)
    assert cluster.kubectl("logs", "mixed", "-c", "warm-up").stdout == "20480 MiB\n"
    seen = {name: cluster.total_mib("mixed", "-c", name) for name in ("proxy", "b", "d")}
    assert seen == {"proxy": [1024], "b": [2048], "d": [3072]}
    assert cluster.execute("mixed", "nvidia-smi", flags=["-c", "a"], check=False).returncode != 0
    assert cluster.inspect()["nodes"][0]["gpus"][0]["bookedMiB"] == 20480


def test_a_whole_card_gets_nothing_preloaded_and_is_free_once_its_job_ends(cluster):
    script = "nvidia-smi --query-gpu=memory.total --format=csv,noheader; ls /etc/ld.so.preload; :"
    job = pod("whole", container(extra={"command": ["sh", "-c", script]}, nvidia=1))
    cluster.apply(workload("Job", job))
    cluster.kubectl("wait", "--for=condition=Complete", "job/whole", "--timeout=60s")
    output = cluster.kubectl("logs", "job/whole").stdout
    assert "24258 MiB" in output and "No such file" in output
    cluster.apply(pod("next", gpus=1))
    cluster.wait_running(1)


def test_memory_is_not_let_again_while_its_pod_is_ending(cluster):
    until_told = ["sh", "-c", "until [ -e /run/told/done ]; do sleep 0.5; done"]
    mount = {"volumeMounts": [{"name": "told", "mountPath": "/run/told"}]}
    volume = {"name": "told", "hostPath": {"path": "/run/told", "type": "DirectoryOrCreate"}}
    stubborn = container(extra={"command": until_told, **mount}, memory="20Gi")
    spec = {"terminationGracePeriodSeconds": 600, "volumes": [volume]}
    cluster.apply(pod("slow", stubborn, spec=spec))
    cluster.wait_running(1)
    cluster.kubectl("delete", "pod/slow", "--wait=false")
    cluster.apply(pod("next", memory="20Gi"))
    eventually(lambda: "the most that is free on one card is 3778 MiB" in cluster.events("next"))

    # The API now forgets it, and only the agent knows that it still runs.
    eventually(lambda: "Stopping container" in cluster.events("slow"))
    cluster.kubectl("delete", "pod/slow", "--force")
    eventually(lambda: "starts once earlier ones have ended" in cluster.events("next"))
    cluster.nodes["a30-1"].place.path("/run/told/done").touch()
    assert cluster.wait_running(1)[0]["metadata"]["name"] == "next"
