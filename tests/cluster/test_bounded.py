"""No pod holds up `control` for the others. The rules have unit tests; this is their wiring."""

import contextlib
import json
import re

import pytest

from aliquot.model.bounds import MOST_ANNOTATION_BYTES
from aliquot.model.names import INVENTORY_ANNOTATION, NO_NODE, RETRY_ANNOTATION
from tests.cluster.sandbox.paper import eight_cards, paper_node
from tests.support.builders import container, inventory, pod
from tests.support.commands import eventually

GPUS = {"real": ["NVIDIA A30:24258"]}
ON_REAL = {"nodeSelector": {"kubernetes.io/hostname": "real"}}
ON_PAPER = {"nodeSelector": {"paper": "yes"}}


@pytest.fixture(autouse=True)
def control_keeps_running(cluster):
    before = cluster.control.restarts
    yield
    assert cluster.control.restarts == before


def create(cluster, manifests, *flags, check=True):
    """Unlike `apply`, this keeps no copy of the manifest in an annotation."""
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    return cluster.kubectl("create", "--validate=false", "-f-", *flags, input=items, check=check)


@contextlib.contextmanager
def paper_nodes(cluster, inventories):
    nodes = [paper_node(f"paper-{n}", each) for n, each in enumerate(inventories)]
    for node in nodes:
        node["metadata"]["labels"] = {"paper": "yes"}
    create(cluster, nodes)
    try:
        yield
    finally:
        for path in ("namespaces/default/pods?gracePeriodSeconds=0", "nodes?labelSelector=paper"):
            cluster.kubectl("delete", f"--raw=/api/v1/{path}")


def annotate(cluster, target, annotations, check=True):
    patch = json.dumps({"metadata": {"annotations": annotations}})
    flags = "--patch-file=/dev/stdin", "--type=merge"
    return cluster.kubectl("patch", target, *flags, input=patch, check=check)


def place_an_ordinary_pod(cluster, name="ordinary"):
    create(cluster, [pod(name, memory="512Mi", spec=ON_REAL)])
    eventually(lambda: cluster.get(f"pod/{name}")["spec"].get("nodeName"))


def many(count, **limits):
    return [container(f"c{number}", **limits) for number in range(count)]


def test_pods_that_fit_none_of_100_nodes_are_told_why_and_others_are_placed(cluster):
    urgent = {"priorityClassName": "aliquot-urgent"}
    with paper_nodes(cluster, map(eight_cards, range(100))):
        place_an_ordinary_pod(cluster, "before")
        create(cluster, [pod("nine", *many(9, memory="41Gi"), spec=urgent)])
        create(cluster, [pod("hundred", *many(100, memory="7Gi"))])
        for name, reason in (("nine", "41984 MiB (9 times)"), ("hundred", "7168 MiB (100 times)")):
            eventually(lambda: f"{reason}, which do not fit" in cluster.events(name))  # noqa: B023
        place_an_ordinary_pod(cluster)
    assert "gave up" not in cluster.control.logged()


def test_a_pod_past_a_limit_is_refused_and_very_many_plain_containers_are_not(cluster):
    models = {"annotations": {"nvidia.com/use-gputype": ",".join("z" * 40000)}}
    for manifest, limit in (
        (pod("many", *many(8000, memory="1Gi")), "at most 128 containers"),
        (pod("choosy", memory="4Gi", metadata=models), "at most 64 models"),
    ):
        assert limit in create(cluster, [manifest], "--dry-run=server", check=False).stderr
    create(cluster, [pod("plain", container(memory="1Gi"), *many(1000))], "--dry-run=server")
    place_an_ordinary_pod(cluster)


def test_the_fullest_annotations_leave_a_pod_that_is_reported_and_can_be_preempted(cluster):
    def padded(size):
        metadata = {"annotations": {"notes": "x" * size}}
        gated = ON_REAL | {"schedulingGates": [{"name": "example.com/wait"}]}
        return pod("padded", memory="20Gi", spec=gated, metadata=metadata)

    size = MOST_ANNOTATION_BYTES - 300
    refusal = create(cluster, [padded(size)], check=False).stderr
    size -= int(re.search(r"shorten them by (\d+) bytes", refusal)[1])
    create(cluster, [padded(size)])
    grown = annotate(cluster, "pod/padded", {"more": "x"}, check=False)
    assert "shorten them by 5 bytes" in grown.stderr
    annotate(cluster, "pod/padded", {RETRY_ANNOTATION: "1798707672.123"})
    cluster.kubectl("patch", "pod/padded", "-p", '{"spec":{"schedulingGates":null}}')
    cluster.wait_running(1)
    cluster.apply(pod("urgent", memory="20Gi", spec={"priorityClassName": "aliquot-urgent"}))
    eventually(lambda: cluster.get("pod/urgent")["status"]["phase"] == "Running")


def test_placement_goes_on_beside_an_odd_inventory_and_after_it(cluster):
    card = {"uuid": "GPU-1", "index": 0, "model": "A30", "memoryMiB": 24258}
    odd = {
        "no-replicas": [card | {"offer": {"replicas": 0}}],
        "negative": [card | {"unsoldMiB": -99999}],
        "many-kinds": [card | {"uuid": f"GPU-{n}", "model": str(n)} for n in range(512)],
    }
    with paper_nodes(cluster, [inventory(24258)]):
        for name, gpus in odd.items():
            text = json.dumps({"version": 1, "gpus": gpus})
            annotate(cluster, "node/paper-0", {INVENTORY_ANNOTATION: text})
            create(cluster, [pod(f"whole-{name}", nvidia=2)])
            place_an_ordinary_pod(cluster, name)
    place_an_ordinary_pod(cluster)


def test_freed_places_go_to_the_pods_in_the_order_of_their_arrival(cluster):
    def bound():
        pods = cluster.plane.items("pods", "default")
        assert all(each["status"].get("conditions") for each in pods)
        return [each["metadata"]["name"] for each in pods if "nodeName" in each["spec"]]

    with paper_nodes(cluster, [inventory(24258)]):
        create(cluster, [pod(f"p{n}", memory="20Gi", spec=ON_PAPER) for n in range(40)])
        for number in range(6):
            assert eventually(bound) == [f"p{number}"]
            cluster.kubectl("delete", f"pod/p{number}", "--force")


def test_a_pod_that_lacked_cpu_is_placed_once_a_node_comes_with_enough(cluster):
    hungry = pod("hungry", memory="1Gi")
    hungry["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "100"}
    create(cluster, [hungry])
    eventually(lambda: "Insufficient cpu" in cluster.events("hungry"))
    with paper_nodes(cluster, [inventory(24258)]):
        eventually(lambda: cluster.get("pod/hungry")["spec"].get("nodeName") == "paper-0")
        eventually(lambda: NO_NODE not in cluster.kubectl("get", "pods", "-A", "-owide").stdout)


def test_one_freed_place_wakes_only_a_pod_that_can_use_it(cluster):
    def pods():
        return {p["metadata"]["name"]: p for p in cluster.plane.items("pods", "default")}

    def woken():
        return {n for n, p in pods().items() if RETRY_ANNOTATION in p["metadata"]["annotations"]}

    with paper_nodes(cluster, [inventory(24258)]):
        create(cluster, [pod("holder", memory="20Gi", spec=ON_PAPER)])
        eventually(lambda: pods()["holder"]["spec"].get("nodeName"))
        create(cluster, [pod(f"p{n}", memory="20Gi", spec=ON_PAPER) for n in range(30)])
        eventually(lambda: all(p["status"].get("conditions") for p in pods().values()))
        place_an_ordinary_pod(cluster, "brief")
        cluster.kubectl("delete", "pod/brief", "--now")
        larger = json.loads(
            cluster.get("node/paper-0")["metadata"]["annotations"][INVENTORY_ANNOTATION]
        )
        larger["gpus"][0]["memoryMiB"] *= 2
        annotate(cluster, "node/paper-0", {INVENTORY_ANNOTATION: json.dumps(larger)})
        eventually(lambda: sum("nodeName" in p["spec"] for p in pods().values()) == 2)
        place_an_ordinary_pod(cluster)
        assert len(woken()) <= 1
