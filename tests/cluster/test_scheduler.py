"""Placement through the real kube-scheduler, among more nodes than this machine could run."""

import json
from collections import Counter

import pytest

from aliquot.kube.objects import live_pod
from aliquot.tools.replay.replay import replay
from tests.cluster.sandbox.paper import PaperCluster, paper_node
from tests.support.builders import inventory, pod
from tests.support.planning import Planning, gpu_node
from tests.support.traces import small_trace


@pytest.fixture(scope="module")
def cluster(plane):
    return PaperCluster(plane)


def test_the_real_scheduler_packs_as_replay_does(cluster, tmp_path):
    nodes, pods = small_trace(tmp_path)
    expected, best_fit = (replay(nodes, pods, p)["allocatedPercent"] for p in ("pack", "best-fit"))
    assert expected - best_fit > 0.5
    assert cluster.replay(nodes, pods) == pytest.approx(expected, abs=0.5)


def test_a_pod_finds_the_one_free_card_among_300_nodes_and_a_preference_counts(cluster):
    nodes = [paper_node(f"n{n}", inventory(16000 if n == 277 else 1000)) for n in range(300)]
    nodes[150]["metadata"]["labels"] = {"rack": "near"}
    near = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["near"]}]}
    prefers = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": near}]
    }
    cluster.create(nodes)
    with cluster.control(), cluster.our_scheduler():
        cluster.create(
            [
                *(pod(name, memory="15Gi") for name in ("finds", "too-late")),
                pod("prefers", memory="500Mi", spec={"affinity": {"nodeAffinity": prefers}}),
            ]
        )
        placed = cluster.nodes_by_pod()
    cluster.clear("nodes")
    assert placed == {"finds": "n277", "too-late": None, "prefers": "n150"}


def test_alike_pods_share_a_node_unless_they_prefer_to_be_apart(cluster):
    nodes = [paper_node(name, inventory(16000)) for name in "abc"]
    for node in nodes:
        node["metadata"]["labels"] = {"rack": node["metadata"]["name"]}
    labels = {"app": "web"}
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": labels}}
    apart = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]
    }
    cluster.create(nodes)
    counts = []
    with cluster.control(), cluster.our_scheduler():
        for spec in ({}, {"affinity": {"podAntiAffinity": apart}}):
            alike = {"memory": "1Gi", "spec": spec, "metadata": {"labels": labels}}
            cluster.create([pod(f"web-{number}", **alike) for number in range(6)])
            counts.append(list(Counter(cluster.nodes_by_pod().values()).values()))
            cluster.clear()
    cluster.clear("nodes")
    assert counts == [[6], [2, 2, 2]]


def test_cpu_is_counted_as_the_real_scheduler_counts_it(cluster, tmp_path):
    node = paper_node("n1", inventory(16000))
    node["status"]["allocatable"]["cpu"] = node["status"]["capacity"]["cpu"] = "8"
    boxed = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "boxed"}}
    boxed |= {"handler": "runc", "overhead": {"podFixed": {"cpu": "500m"}}}
    pods = [
        pod("own-request", gpumem=500, spec={"resources": {"requests": {"cpu": 16}}}),
        pod("own-limit", gpumem=500, spec={"resources": {"limits": {"cpu": 16}}}),
        pod("overhead", gpumem=500, cpu=8, spec={"runtimeClassName": "boxed"}),
        pod("fits", gpumem=500, cpu=1, spec={"resources": {"limits": {"cpu": 16}}}),
    ]
    cluster.create([node])
    cluster.plane.kubectl("create", "-f-", input=json.dumps(boxed))
    with cluster.control(), cluster.our_scheduler():
        cluster.create(pods)
        placed = cluster.nodes_by_pod()
        counted = {p["metadata"]["name"]: live_pod(p).host[0] for p in cluster.plane.items("pods")}
        cluster.clear()
    cluster.clear("nodes")
    planned = Planning(tmp_path, [gpu_node() | {"cpu": 8}])(boxed, *pods)
    assert placed == {each["name"]: each["node"] for each in planned}
    assert [name for name in placed if placed[name]] == ["fits"]
    assert counted == {"own-request": 16000, "own-limit": 16000, "overhead": 8500, "fits": 1000}
