"""Any part can be killed, and any pod evicted."""

import signal
import time

import pytest

from aliquot.model.names import ASSIGNMENT_ANNOTATION
from tests.support.amounts import totals_in
from tests.support.builders import container, pod, quota, workload
from tests.support.commands import eventually
from tests.support.probe import MIB, OUT_OF_MEMORY

GPUS = {"a30-1": ["NVIDIA A30:24258"]}


def restarts(pod):
    return sum(status["restartCount"] for status in pod["status"]["containerStatuses"])


@pytest.mark.parametrize("victim", ["control", "agent"])
def test_after_kill_9_the_books_equal_the_live_pods_and_tenants_never_notice(cluster, victim):
    server = cluster.control if victim == "control" else cluster.agents["a30-1"]
    cluster.apply([pod("stays", memory="8Gi"), pod("leaves", memory="12Gi")])
    cluster.wait_running(2)
    tenant = cluster.probe("stays").start()
    assert tenant.allocate(4096 * MIB) == 0
    free = tenant.free_bytes()

    server.stop(signal.SIGKILL)
    cluster.kubectl("delete", "pod/leaves")
    assert tenant.allocate(free + 1) == OUT_OF_MEMORY
    assert cluster.total_mib("stays") == [8192]
    server.start()
    cluster.wait_until_serving()
    eventually(cluster.assert_books_equal_live_pods)

    cluster.apply(pod("fits", memory=f"{24258 - 8192}Mi"))
    assert [restarts(pod) for pod in cluster.wait_running(2)] == [0, 0]
    cluster.apply(pod("too-late", memory="128Mi"))
    eventually(lambda: "the most that is free on one card is 0 MiB" in cluster.events("too-late"))
    newcomer = cluster.probe("stays")
    assert newcomer.nvml_mib() == [8192, free // MIB, 8192 - free // MIB]
    assert tenant.allocate(free) == 0
    assert tenant.finish() == newcomer.finish() == ""


def test_while_the_webhook_is_down_only_new_gpu_requests_wait(cluster):
    cluster.apply([workload("Deployment", pod("app", nvidia=0.1)), pod("bare", nvidia=0.1)])
    cluster.apply(pod("waiting", memory="21Gi"))
    cluster.wait_running(2)
    cluster.control.stop(signal.SIGKILL)

    cluster.apply([pod("plain"), pod("zero", nvidia=0), workload("Job", pod("batch", cpu="10m"))])
    cluster.wait_running(5)
    exempt = pod("exempt", nvidia=1, metadata={"namespace": "kube-system"})
    assert "aliquot" not in cluster.apply(exempt, "--dry-run=server", "-ojson").stdout
    refusal = cluster.apply(pod("new", nvidia=1), check=False)
    assert refusal.returncode and "failed calling webhook" in refusal.stderr
    cluster.kubectl("label", "pod/bare", "deploy/app", "team=blue")
    cluster.kubectl("scale", "deploy/app", "--replicas=1")
    cluster.kubectl("delete", "pod/bare")

    cluster.control.start()
    eventually(lambda: cluster.get("pod/waiting")["status"]["phase"] == "Running")


def test_a_deployment_scaled_while_the_webhook_is_down_starts_unaided(cluster):
    cluster.apply(workload("Deployment", pod("app", nvidia=0.1), replicas=0))
    eventually(lambda: cluster.get("replicasets")["items"])
    assert cluster.control.stop(signal.SIGTERM) == 0
    cluster.kubectl("scale", "deploy/app", "--replicas=2")
    eventually(lambda: "failed calling webhook" in cluster.kubectl("get", "events").stdout)
    cluster.control.start()
    cluster.wait_running(2)


def test_no_pod_is_sent_to_a_node_whose_agent_has_stopped(cluster):
    agent = cluster.agents["a30-1"]
    assert agent.stop(signal.SIGTERM) == 0
    assert cluster.inspect()["nodes"][0]["withheld"] == "its agent has stopped"
    cluster.apply(pod("patient", memory="1Gi"))
    eventually(lambda: cluster.events("patient"))
    assert "nodeName" not in cluster.get("pod/patient")["spec"]
    agent.start()
    cluster.wait_running(1)


def test_pods_outlive_a_restart_of_the_kubelet(cluster):
    first = [container("first", {"command": ["true"]}, memory="2Gi")]
    cluster.apply(pod("old", memory="1Gi", spec={"initContainers": first}))
    cluster.wait_running(1)
    kubelet = cluster.nodes["a30-1"].kubelet
    kubelet.stop(signal.SIGKILL)
    kubelet.start()
    cluster.apply(pod("new", memory="3Gi"))
    assert [restarts(pod) for pod in cluster.wait_running(2)] == [0, 0]
    assert totals_in(cluster.get("pod/old")) == {"slices": 1, "memory": 2048}
    assert (cluster.total_mib("old"), cluster.total_mib("new")) == ([1024], [3072])


def test_the_servers_find_their_way_back_to_a_restarted_api_server(cluster):
    cluster.apply(pod("before", memory="20Gi"))
    cluster.wait_running(1)
    api_server = cluster.plane.api_server
    api_server.service.stop(signal.SIGKILL)
    api_server.service.start()
    api_server.wait_until_ready()
    cluster.kubectl("delete", "pod/before")
    eventually(lambda: cluster.apply(pod("after", memory="20Gi")))
    cluster.wait_running(1)
    eventually(cluster.assert_books_equal_live_pods)


def priority_class(name, value, **settings):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return head | {"metadata": {"name": name}, "value": value, **settings}


def urgent(name, spec=None, memory="8Gi", **settings):
    spec = {"priorityClassName": "urgent", **(spec or {})}
    return pod(name, spec=spec, memory=memory, **settings)


def test_an_urgent_pod_evicts_only_when_and_whom_it_must(cluster):
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "keep"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "protected"}}},
    }
    classes = [priority_class("urgent", 100), priority_class("middle", 10)]
    cluster.apply([*classes, priority_class("polite", 100, preemptionPolicy="Never"), budget])
    cluster.create_namespace("poor")
    cluster.apply(quota(in_namespace="poor", memory="1Gi"))
    cluster.apply(
        [
            pod("protected", memory="7Gi", metadata={"labels": {"app": "protected"}}),
            pod("middle", memory="8Gi", cpu="100m", spec={"priorityClassName": "middle"}),
            pod("victim", memory="8Gi", cpu="600m"),
        ]
    )
    cluster.wait_running(3)
    cores = int(cluster.get("node/a30-1")["status"]["capacity"]["cpu"])
    hopeless = {
        "is free on one card": urgent("over-quota", metadata={"namespace": "poor"}),
        "selector": urgent("elsewhere", {"nodeSelector": {"rack": "none"}}),
        "Insufficient cpu": urgent("greedy", cpu=cores + 1),
        # The scheduler would evict `victim` for its CPU, which frees too little of the card.
        "no candidate node": urgent("both", memory="20Gi", cpu=f"{cores * 1000 - 300}m"),
        "the most that is free": urgent("polite", {"priorityClassName": "polite"}),
        "disruption budgets": urgent("large", memory="20Gi"),
    }

    def assert_waits(manifest, reason):
        name, where = manifest["metadata"]["name"], manifest["metadata"].get("namespace", "default")

        def check():
            assert reason in str(cluster.get("pod", name, "-n", where)["status"])
            return True

        eventually(check)

    cluster.apply(list(hopeless.values()))
    for reason, manifest in hopeless.items():
        assert_waits(manifest, reason)
    assert "\n  disruption budgets protect the pods that could make room\n" in cluster.why("large")
    cluster.kubectl("delete", "pods", "polite", "both", "large")
    cluster.kubectl("taint", "node", "a30-1", "repair=now:NoSchedule")
    cluster.apply([urgent("urgent"), pod("small", memory="4Gi")])
    assert_waits(urgent("urgent"), "untolerated taint")
    cluster.wait_running(3)

    cluster.kubectl("taint", "node", "a30-1", "repair-")
    eventually(lambda: "for a pod of priority 100" in cluster.events("victim"))
    assert "it was preempted: Evicted from node" in cluster.why("victim")
    running = {pod["metadata"]["name"] for pod in cluster.wait_running(3)}
    assert running == {"protected", "middle", "urgent"}
    assert "nodeName" not in cluster.get("pod/small")["spec"]

    # Where the GPU does fit, the scheduler still preempts for CPU.
    cluster.kubectl("delete", "pdb/keep", "pod/small")
    cluster.apply(urgent("busy", memory="512Mi", cpu=f"{cores * 1000 - 50}m"))
    eventually(lambda: "Preempted by" in cluster.events("middle"))


def test_a_standby_takes_over_and_evicts_what_a_stale_bind_overbooks(cluster):
    with cluster.second_replica() as standby:
        cluster.apply([pod("first", memory="16Gi"), pod("stale", memory="16Gi")])
        (first,) = cluster.wait_running(1)
        (stale,) = {"first", "stale"} - {first["metadata"]["name"]}
        assert "placed a pod" not in standby.logged()

        cluster.scheduler.stop(signal.SIGKILL)
        cluster.control.stop(signal.SIGKILL)
        killed_at = time.monotonic()
        try:
            cluster.apply(pod("next", memory="4Gi"))
            eventually(lambda: "nodeName" in cluster.get("pod/next")["spec"])
            print(f"placed again {time.monotonic() - killed_at:.1f} s after the kill")
        finally:
            cluster.control.start()
            cluster.scheduler.start()
        log = standby.logged()
        assert log.index("listed the cluster afresh") < log.index("placed a pod")

        taken = first["metadata"]["annotations"][ASSIGNMENT_ANNOTATION]
        cluster.bind_behind_the_books(stale, "a30-1", taken)
        eventually(lambda: "Evicted before it started" in cluster.events(stale))
        assert "Started container" not in cluster.events(stale)
        assert [restarts(pod) for pod in cluster.wait_running(2)] == [0, 0]
