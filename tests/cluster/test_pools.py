"""Placeholders on a real API server, over nodes that exist only as objects.

No autoscaler runs here. The stock scheduler stands in for its judgement, on copies of the pods.
"""

import json
import signal

import pytest

from aliquot.model.host import Host
from aliquot.model.keys import NVIDIA_GPU
from aliquot.model.names import DEFAULT_NAMESPACE, NODE_LABEL, SCHEDULER, SEAT
from aliquot.model.pools import HOSTNAME, PLACEHOLDER_LABEL, STARTUP_TAINT
from tests.cluster.sandbox.paper import PaperCluster, paper_node
from tests.support.builders import inventory, namespace, pod, quota
from tests.support.commands import eventually

POOL = {"name": "a30", "labels": {"pool": "a30"}, "model": "A30", "memoryMiB": 24576}
POOL |= {"gpusPerNode": 2, "maxNodes": 5}
TAINT = {"key": "aliquot.dev/pool", "effect": "NoSchedule"}


def pool_node(name, *taints):
    node = paper_node(name, inventory(24576, 24576), Host(16_000, 1 << 16))
    node["metadata"]["labels"] = {HOSTNAME: name, NODE_LABEL: "true", **POOL["labels"]}
    return node | {"spec": {"taints": [TAINT, *taints]}}


@pytest.fixture(scope="module")
def servers(plane):
    cluster = PaperCluster(plane)
    config = plane.folder / "config.json"
    config.write_text(json.dumps({"pools": [POOL]}))
    with cluster.control(f"--config={config}") as cluster.process:
        yield cluster


@pytest.fixture
def cluster(servers):
    yield servers
    servers.clear("nodes", f"namespaces/{DEFAULT_NAMESPACE}/pods")


@pytest.fixture
def scheduled(cluster):
    with cluster.our_scheduler():
        yield cluster


def placeholders(cluster):
    """By UID."""
    found = cluster.plane.items("pods", DEFAULT_NAMESPACE, PLACEHOLDER_LABEL)
    return {each["metadata"]["uid"]: each for each in found}


def settled(cluster, count):
    def marked():
        found = placeholders(cluster)
        reasons = [[c["reason"] for c in p["status"].get("conditions", ())] for p in found.values()]
        assert reasons == [["Unschedulable"]] * count
        return [found]

    return eventually(marked)[0]


def told(cluster, name):
    events = cluster.plane.items("events", fields=f"involvedObject.name={name},source=aliquot")
    return "\n".join(event["message"] for event in events)


def why(cluster, name):
    return cluster.plane.place.run("aliquot", "why", name, check=False).stdout


def verdict_on(cluster, name, where="default"):
    """The pod's node, or why the scheduler gives it none."""
    found = cluster.plane.read(f"/api/v1/namespaces/{where}/pods/{name}")
    refusals = (each.get("message", "") for each in found["status"].get("conditions", ()))
    return found["spec"].get("nodeName") or next(refusals, "")


def test_a_pod_that_fits_only_a_nodes_sum_gets_a_placeholder_that_fits_only_a_new_node(cluster):
    cluster.create([pool_node("used"), *(pod(f"old-{n}", memory="14Gi") for n in range(2))])
    with cluster.our_scheduler():
        assert set(cluster.nodes_by_pod().values()) == {"used"}
        cluster.create([pod("large", memory="16Gi", cpu=2)])
        (placeholder,) = settled(cluster, 1).values()
    assert placeholder["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "2"
    assert cluster.plane.read("/api/v1/nodes/used")["status"]["allocatable"][NVIDIA_GPU] == "2"

    # As a cloud describes the nodes of an empty pool: no agent, and no key of ours.
    pattern = pool_node("pattern")
    del pattern["metadata"]["annotations"], pattern["status"]["capacity"][SEAT]
    pattern["status"]["capacity"][NVIDIA_GPU] = "2"
    spec = placeholder["spec"] | {"schedulerName": "default-scheduler"}
    cluster.create([pod("copy", spec=spec, metadata={"namespace": DEFAULT_NAMESPACE})])
    with cluster.bare_scheduler(SCHEDULER):
        eventually(lambda: "anti-affinity" in verdict_on(cluster, "copy", DEFAULT_NAMESPACE))
        cluster.create([pattern])
        eventually(lambda: verdict_on(cluster, "copy", DEFAULT_NAMESPACE) == "pattern")
        cluster.create([pod("large-too", memory="16Gi")])
        refusal = eventually(lambda: verdict_on(cluster, "large-too"))
    assert "0/2 nodes are available" in refusal and "2 Insufficient aliquot.dev/total" in refusal


def test_an_empty_pool_gets_just_enough_nodes_and_no_placeholder_outlives_its_reason(scheduled):
    cluster = scheduled
    account = {"apiVersion": "v1", "kind": "ServiceAccount"}
    account["metadata"] = {"name": "default", "namespace": "poor"}
    cluster.create([namespace("poor"), account, quota(in_namespace="poor", memory="4Gi")])
    cluster.create(
        [
            pod("gated", gpus=1, spec={"schedulingGates": [{"name": "example.com/queue"}]}),
            pod("over-quota", gpus=1, metadata={"namespace": "poor"}),
            pod("oversized", memory="25Gi"),
            *(pod(f"p{number}", memory="5Gi") for number in range(10)),
        ]
    )
    eventually(lambda: "has been asked for" in told(cluster, "p9"))
    first = settled(cluster, 3)
    eventually(lambda: "it would exceed a quota" in told(cluster, "over-quota"))
    eventually(lambda: "even an empty node could not take it" in told(cluster, "oversized"))
    assert "a node of pool a30 has been asked for" in why(cluster, "p9")
    assert "no node is asked for while it is gated" in why(cluster, "gated")

    cluster.process.stop(signal.SIGKILL)
    cluster.kubectl("delete", "--raw=/api/v1/namespaces/default/events")
    cluster.process.start()
    eventually(lambda: "has been asked for" in told(cluster, "p9"))
    assert placeholders(cluster).keys() == first.keys()

    before = cluster.plane.read("/api/v1/pods")["metadata"]["resourceVersion"]
    cluster.create([pool_node("new-1", {"key": STARTUP_TAINT, "effect": "NoSchedule"})])
    eventually(lambda: len(cluster.plane.items("pods", fields="spec.nodeName=new-1")) == 8)
    left = set(first)
    for kind, changed in changes_since(cluster, before):
        if changed["spec"].get("nodeName"):
            break
        left -= {changed["metadata"]["uid"]} if kind == "DELETED" else set()
    assert not left, "these outlived the first bind"

    settled(cluster, 1)
    cluster.kubectl("delete", "pods", "--field-selector=spec.nodeName=")
    settled(cluster, 0)


def changes_since(cluster, version):
    path = f"/api/v1/pods?watch=true&resourceVersion={version}&timeoutSeconds=1"
    events = map(json.loads, cluster.kubectl("get", f"--raw={path}").stdout.splitlines())
    return [(event["type"], event["object"]) for event in events]


def test_control_can_make_no_other_pod_and_remove_no_other_taint(cluster):
    cluster.create([pool_node("n1")])
    as_control = f"--as=system:serviceaccount:{DEFAULT_NAMESPACE}:aliquot-control"
    agents = pod(spec={"serviceAccountName": "aliquot-agent"})
    creation = ("create", "-f-", "-n", DEFAULT_NAMESPACE, as_control)
    refusal = cluster.kubectl(*creation, input=json.dumps(agents), check=False).stderr
    assert "are placeholders" in refusal
    for change in (("taint", "node", "n1", f"{TAINT['key']}-"), ("cordon", "n1")):
        refusal = cluster.kubectl(*change, as_control, check=False)
        assert "aliquot's control may change only" in refusal.stderr + refusal.stdout
