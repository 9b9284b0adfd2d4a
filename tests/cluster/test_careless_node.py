"""One tenant harms neither its node nor its neighbours."""

import json

from aliquot.model.grant import HEADROOM_MIB
from tests.support.a30 import CONTEXT_MIB
from tests.support.builders import SIDECAR, container, pod
from tests.support.commands import eventually
from tests.support.probe import MIB

GPUS = {"n1": ["NVIDIA A30:24258"] * 2}
FILES = ("usage", "time", "notice0")


def our_mounts(cluster):
    return cluster.nodes["n1"].place.run("cat", "/proc/self/mounts").stdout.count("aliquot /run/")


def test_a_tenant_can_grow_none_of_its_files_and_leaves_no_mount_behind(cluster):
    cluster.apply([pod(name, memory="1Gi", compute=30) for name in ("writer", "neighbour")])
    cluster.wait_running(2)

    def shell(script):
        return cluster.execute("writer", "sh", "-c", f"cd /.aliquot; {script}", check=False)

    sizes = shell(f"stat -c '%s %b' {' '.join(FILES)}").stdout
    for name in FILES:
        for way in (f">> {name}", f"of={name} conv=notrunc seek=9999"):
            assert "No space left" in shell(f"dd if=/dev/zero bs=4k count=1 {way}").stderr
    assert shell(f"stat -c '%s %b' {' '.join(FILES)}").stdout == sizes

    # The room that one file gives up is all that another can take.
    shell(": > usage; : > notice0; for f in time notice0; do cat /dev/zero >> $f; done")
    blocks = shell(f"stat -c %b {' '.join(FILES)}").stdout.split()
    assert sum(map(int, blocks)) <= sum(map(int, sizes.split()[1::2]))
    cluster.apply(pod("later", memory="1Gi", compute=30))
    cluster.wait_running(3)
    shell("kill 1")
    eventually(lambda: shell(f"stat -c '%s %b' {' '.join(FILES)}").stdout == sizes)
    for name in ("neighbour", "later", "writer"):
        probe = eventually(lambda name=name: cluster.probe(name).start())
        assert (probe.allocate(100 * MIB), probe.finish()) == (0, "")
    assert our_mounts(cluster) == 4
    cluster.clear()
    eventually(lambda: our_mounts(cluster) == 0)


def test_running_tenants_and_the_agent_outlast_a_full_run_folder(cluster):
    node, agent = cluster.nodes["n1"].place, cluster.agents["n1"]
    cluster.apply(pod("pair", memory="4Gi", gpus=2, compute=30))
    cluster.wait_running(1)
    workers, greedy = [cluster.probe("pair") for _ in range(5)], cluster.unlimited_probe("pair")
    assert all(each.call("getpid") for each in (*workers, greedy))
    before = agent.restarts
    used_mib = int(node.run("df", "-m", "--output=used", "/run").stdout.split()[-1])
    node.run("mount", "-o", f"remount,size={used_mib + 1}m", "/run")
    try:
        node.run("sh", "-c", "cat /dev/zero > /run/filler || true")
        assert [each.start(n % 2).allocate(MIB) for n, each in enumerate(workers)] == [0] * 5
        eventually(lambda: workers[1].nvml_mib(1)[2] == 2 * (CONTEXT_MIB + 2) + HEADROOM_MIB)
    finally:
        node.run("sh", "-c", "rm /run/filler; mount -o remount,size=1g /run")
    assert [each.finish() for each in workers] == [""] * 5
    assert greedy.start().allocate(8000 * MIB) == 0 and greedy.process.wait(timeout=60) == 137
    assert agent.restarts == before


def test_a_start_prepares_one_container_and_a_damaged_record_stops_nobody(cluster):
    agent, steps = cluster.agents["n1"], 6
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    inits = [container(f"i{n}", {"command": query}, memory=f"{600 + n}Mi") for n in range(steps)]
    before = agent.logged().count("prepared a container")
    cluster.apply(pod("steps", memory="1Gi", spec={"initContainers": inits}))
    (first,) = cluster.wait_running(1)
    assert steps < agent.logged().count("prepared a container") - before <= 2 * steps + 1
    seen = [int(cluster.kubectl("logs", "steps", f"-ci{n}").stdout) for n in range(steps)]
    assert seen == list(range(600, 600 + steps))

    uid, restarts = first["metadata"]["uid"], agent.restarts
    record = cluster.nodes["n1"].place.path(f"/run/aliquot/pods/{uid}/assignment.json")
    sound = record.read_bytes()
    record.write_bytes(sound[:20])
    agent.kill()
    eventually(lambda: record.read_bytes() == sound)
    cluster.wait_until_serving()
    cluster.apply(pod("second", memory="1Gi"))
    cluster.wait_running(2)
    assert agent.restarts == restarts + 1 and f"{uid}/assignment.json" in agent.logged()


def test_odd_pods_get_and_keep_their_slices(cluster):
    heavy = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
    cluster.apply(heavy | {"metadata": {"name": "heavy"}, "overhead": {"podFixed": {"cpu": "10m"}}})
    whole = {"limits": {"cpu": "200m", "memory": "200Mi"}, "requests": {"cpu": "20m"}}
    policy = {"resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]}
    resized = container(extra=policy, memory="1Gi")
    resized["resources"]["limits"] |= {"memory": "100Mi"}
    beside = {"initContainers": [container("side", SIDECAR, memory="2Gi")]}
    pods = [
        pod("pod-level", memory="1Gi", spec={"resources": whole}),
        pod("overhead", memory="1Gi", spec={"runtimeClassName": "heavy"}),
        pod("sidecar", memory="1Gi", spec=beside | {"shareProcessNamespace": True}),
        pod("resized", resized),
    ]
    cluster.apply(pods)
    cluster.wait_running(4)

    def resize(limits):
        change = {"spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]}}
        patch = "patch", "pod/resized", "--subresource=resize", "-p", json.dumps(change)
        return cluster.kubectl(*patch, check=False).returncode

    def has_restarted():
        (status,) = cluster.get("pod/resized")["status"]["containerStatuses"]
        return status["restartCount"] and status["ready"]

    assert resize({"memory": "150Mi"}) == 0 and eventually(has_restarted)
    assert resize({"aliquot.dev/gpu-memory": "8Gi"}) != 0
    assert cluster.total_mib("sidecar", "-c", "side") == [2048]
    for name in (each["metadata"]["name"] for each in pods):
        assert cluster.total_mib(name) == [1024]
        probe = cluster.unlimited_probe(name).start()
        assert probe.allocate(1500 * MIB) == 0 and probe.process.wait(timeout=60) == 137
    eventually(cluster.assert_books_equal_live_pods)
