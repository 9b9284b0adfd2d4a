"""Anti-affinity, cordons and stranded cards, through the real API server and kube-scheduler."""

import json

import pytest

from aliquot.kube.objects import live_pod
from aliquot.model.cordon import CORDON_ANNOTATIONS
from aliquot.model.host import Host
from aliquot.model.names import NODE_LABEL
from tests.cluster.sandbox.paper import PaperCluster, paper_node
from tests.support.affinity import avoiding, labelled
from tests.support.builders import inventory, pod, uuid
from tests.support.commands import eventually

OURS, HAMIS = CORDON_ANNOTATIONS
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}
AT_ONCE = {"terminationGracePeriodSeconds": 0}  # No kubelet would end it.


@pytest.fixture(scope="module")
def running(plane):
    cluster = PaperCluster(plane)
    with cluster.control(), cluster.our_scheduler():
        yield cluster


@pytest.fixture
def cluster(running):
    """One node, of three cards and 8 CPUs."""
    node = paper_node("n1", inventory(16000, 16000, 16000), Host(8000, 64000))
    node["metadata"]["labels"] = {NODE_LABEL: "true"}
    running.create([node])
    yield running
    running.clear("nodes")


def aliquot(cluster, *arguments, status=0):
    done = cluster.plane.place.run("aliquot", *arguments, check=False)
    assert done.returncode == status, done
    return done.stdout + done.stderr


def report(cluster, *arguments):
    return json.loads(cluster.plane.place.run("aliquot", *arguments, "-ojson", check=False).stdout)


def cards(cluster):
    """By pod, once the scheduler has decided. One that waits has None."""
    cluster.nodes_by_pod()
    indexes = {uuid(index): index for index in range(3)}
    pods = map(live_pod, cluster.plane.items("pods"))
    return {p.name: p.assignment and indexes[p.assignment.slices[0].uuid] for p in pods}


def wait_for(cluster, **expected):
    eventually(lambda: expected.items() <= cards(cluster).items())


def replica(name, spec=None, **limits):
    made = labelled("web", name, spec=AT_ONCE | (spec or {}), **limits)
    made["metadata"]["ownerReferences"] = [OWNER | {"controller": True}]
    return made


def test_a_pod_waits_for_a_card_without_anti_affine_pods(cluster):
    cluster.create([replica(name, avoiding("web"), memory="1Gi") for name in "abcd"])
    assert cards(cluster) == {"a": 0, "b": 1, "c": 2, "d": None}
    why = aliquot(cluster, "why", "d", status=1)
    assert "anti-affinity on aliquot.dev/gpu" in why and why.count("default/") == 4
    cluster.kubectl("delete", "pod", "b")
    wait_for(cluster, d=1)

    cluster.create([labelled("web", "e", memory="1Gi")])  # It has no term, but theirs hold.
    assert cards(cluster)["e"] is None
    cluster.kubectl("label", "pod", "e", "app-")
    wait_for(cluster, e=0)


def test_replicas_take_distinct_cards_of_those_in_use(cluster):
    cluster.create([pod(name, memory="9Gi") for name in "xy"])
    cluster.create([replica(name, memory="1Gi") for name in "abc"])
    assert cards(cluster) == {"x": 0, "y": 1, "a": 0, "b": 1, "c": 0}


def test_a_cordon_keeps_pods_off_a_card_until_it_is_lifted(cluster):
    cluster.kubectl("annotate", "node", "n1", f"{HAMIS}={uuid(0)}")
    assert "is cordoned" in aliquot(cluster, "cordon", "n1", "--gpu", "1")
    assert "it has 0, 1, 2" in aliquot(cluster, "cordon", "n1", "--gpu", "3", status=2)
    (node,) = report(cluster, "inspect")["nodes"]
    assert [gpu["cordoned"] for gpu in node["gpus"]] == [True, True, False]
    cluster.create([pod(name, gpus=1) for name in "ab"])
    assert cards(cluster) == {"a": 2, "b": None}
    assert "(GPUs 0, 1 are cordoned)" in aliquot(cluster, "why", "b", status=1)
    aliquot(cluster, "uncordon", "n1", "--gpu", uuid(0))
    wait_for(cluster, b=0)
    annotations = cluster.plane.read("/api/v1/nodes/n1")["metadata"]["annotations"]
    assert (annotations[OURS], annotations.get(HAMIS)) == (uuid(1), None)


def test_drain_keeps_to_its_card_to_budgets_and_to_pods_that_come_back(cluster):
    bare, elsewhere = pod("bare", memory="4Gi", spec=AT_ONCE), pod("elsewhere", gpus=1)
    cluster.create([replica("a", memory="4Gi"), replica("b", memory="4Gi"), bare, elsewhere])
    assert cards(cluster) == {"a": 0, "b": 0, "bare": 0, "elsewhere": 1}
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    cluster.kubectl("patch", "pod", "b", "--subresource=status", "-p", json.dumps(ready))
    cluster.kubectl("create", "pdb", "web", "--selector=app=web", "--min-available=1")

    def drain(*flags):
        drained = report(cluster, "drain", "n1", "--gpu=0", "--timeout=1", *flags)
        return drained["drained"], {each["name"]: each["state"] for each in drained["pods"]}

    assert drain("--dry-run") == (False, {"a": "would-evict", "b": "protected", "bare": "kept"})
    assert OURS not in cluster.plane.read("/api/v1/nodes/n1")["metadata"]["annotations"]
    assert not drain()[0] and cards(cluster).keys() == {"b", "bare", "elsewhere"}
    cluster.kubectl("delete", "pdb", "web")
    assert drain("--force", "--timeout=60") == (True, {"b": "gone", "bare": "gone"})
    cluster.create([replica("c", memory="4Gi")])
    assert cards(cluster) == {"elsewhere": 1, "c": 2}


def test_doctor_counts_the_cards_that_a_pod_without_gpus_strands(cluster):
    cluster.create([pod("gpu", gpus=1, cpu=2)])
    assert cards(cluster) == {"gpu": 0}
    cluster.create([pod("batch", cpu=5, spec={"nodeName": "n1"})])
    (check,) = (each for each in report(cluster, "doctor")["checks"] if each["id"] == "stranded")
    assert check["status"] == "warn" and "strand 2 of 3 cards" in check["detail"]
    cluster.kubectl(*check["fix"].partition("$ kubectl ")[2].split())
    cluster.kubectl("delete", "pod", "batch", "--force")
    cluster.create([pod("next", gpus=1, cpu=2)])  # GPU pods tolerate that taint.
    wait_for(cluster, next=1)
