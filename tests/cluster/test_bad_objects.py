"""Odd objects that a real API server stores, beside which `control` and the reports go on."""

import json
import re

import pytest

from aliquot.control.manifests import flow_control
from aliquot.control.manifests.rbac import CONTROL
from aliquot.model.names import ASSIGNMENT_ANNOTATION, DEFAULT_NAMESPACE, INVENTORY_ANNOTATION
from tests.cluster.sandbox.paper import PaperCluster, paper_node
from tests.support.builders import container, inventory, namespace, pod, quota, uuid
from tests.support.commands import eventually
from tests.support.odd_objects import with_deep_managed_fields

SOUND = inventory(24000)


@pytest.fixture(scope="module")
def cluster(plane):
    """`control` is not restarted here, so a test fails if it ends."""
    it = PaperCluster(plane)
    nodes = [paper_node(name, SOUND) for name in ("n1", "n2")]
    for node in nodes:
        node["metadata"]["labels"] = {"name": node["metadata"]["name"]}
    it.create([*nodes, namespace("other")])
    it.kubectl("create", "serviceaccount", "default", "-n", "other")
    with it.control(), it.our_scheduler():
        yield it


@pytest.fixture(autouse=True)
def _tidy(cluster):
    yield
    cluster.clear("namespaces/other/pods", "namespaces/other/resourcequotas")


def on(node):
    return {"nodeSelector": {"name": node}}


def shown(cluster, name, path, where="default"):
    return cluster.kubectl("get", "pod", name, "-n", where, f"-ojsonpath={{{path}}}").stdout


def node_of(cluster, name, where="default"):
    return eventually(lambda: shown(cluster, name, ".spec.nodeName", where))


def why_it_waits(cluster, name, where="default"):
    return eventually(lambda: shown(cluster, name, ".status.conditions[0].message", where))


def notes_of(cluster, *command, manifest=None):
    """They are the same beside the text and in the JSON."""
    text, as_json = (
        cluster.kubectl("aliquot", *command, "-o", form, input=json.dumps(manifest), check=False)
        for form in ("text", "json")
    )
    assert text.returncode in (0, 1), text.stderr
    notes = json.loads(as_json.stdout)["skipped"]
    assert text.stderr.splitlines() == [f"aliquot: note: {note}" for note in notes]
    return [note.partition(":")[0] for note in notes]


def test_odd_quantities_in_a_quota_hold_as_kubernetes_means_them(cluster):
    limits = {"memory": "1e1002", "compute": "1" * 5001, "gpus": "1e4294967296"}
    cluster.create([quota(in_namespace="other", **limits)])
    there = {"namespace": "other"}
    cluster.create([*(pod(name, memory="1Gi", metadata=there) for name in "ab"), pod(memory="1Gi")])
    assert node_of(cluster, "tenant") and node_of(cluster, "a", "other")
    assert "allows 1 of requests.aliquot.dev/gpus" in why_it_waits(cluster, "b", "other")
    assert notes_of(cluster, "inspect", "--quota") == []


def test_a_garbled_inventory_withholds_its_node_alone_until_it_is_mended(cluster):
    def annotate(offer):
        card = {"uuid": uuid(0), "index": 0, "model": "A30", "memoryMiB": 24000, "offer": offer}
        text = json.dumps({"version": 1, "gpus": [card]})
        cluster.kubectl("annotate", "--overwrite", "node/n2", f"{INVENTORY_ANNOTATION}={text}")

    annotate({"replicas": 0})
    assert notes_of(cluster, "inspect") == notes_of(cluster, "inspect", "--offers") == ["node n2"]
    cluster.create([pod("there", nvidia=1, spec=on("n2")), pod("anywhere", nvidia=1)])
    assert node_of(cluster, "anywhere") == "n1"
    assert INVENTORY_ANNOTATION in why_it_waits(cluster, "there")
    annotate({})
    assert node_of(cluster, "there") == "n2"


def test_odd_pods_are_named_and_stop_neither_placement_nor_a_report(cluster):
    odd = container(memory="1Gi")
    odd["resources"]["requests"] = {"cpu": "1e1002"}
    nowhere = pod("damaged", memory="1Gi", spec=on("nowhere"))
    cluster.create([pod("odd", odd, spec=on("n1")), nowhere, pod("waits", memory="99Gi")])
    pods = "--raw=/api/v1/namespaces/default/pods"
    deep = with_deep_managed_fields(pod("deep", spec={"nodeName": "n1"}))
    assert cluster.kubectl("create", pods, "-f-", input=deep).stdout.count('"f:a"') > 1000
    metadata = {"name": "damaged", "annotations": {ASSIGNMENT_ANNOTATION: '{"version":1,"sli'}}
    binding = {"kind": "Binding", "metadata": metadata, "target": {"name": "n2"}}
    as_control = f"--as=system:serviceaccount:{DEFAULT_NAMESPACE}:{CONTROL}"
    cluster.kubectl(
        "create", f"{pods}/damaged/binding", "-f-", as_control, input=json.dumps(binding)
    )
    assert node_of(cluster, "odd") == "n1"

    named = ["pod default/damaged", "pod default/odd"]
    for command in (("inspect",), ("inspect", "--quota"), ("why", "waits"), ("plan", "-")):
        assert notes_of(cluster, *command, manifest=pod(memory="1Gi")) == named
    checks = json.loads(cluster.kubectl("aliquot", "doctor", "-ojson", check=False).stdout)[
        "checks"
    ]
    (check,) = (check for check in checks if check["id"] == "objects")
    assert check["status"] == "warn" and all(name in check["detail"] for name in named)

    cluster.create([pod("beside", memory="1Gi", spec=on("n2")), pod(memory="1Gi")])
    assert node_of(cluster, "tenant") == "n1"
    assert "Assignment" in why_it_waits(cluster, "beside")
    cluster.kubectl("delete", "pod/damaged", "--force")
    assert node_of(cluster, "beside") == "n2"


def test_the_lease_is_renewed_at_the_priority_of_elections(cluster):
    def dispatched():
        labels = f'flow_schema="{flow_control.NAME}",priority_level="leader-election"'
        metrics = cluster.kubectl("get", "--raw=/metrics").stdout
        return re.findall(rf"flowcontrol_dispatched_requests_total{{{labels}}} (\d+)", metrics)

    before = eventually(dispatched)
    eventually(lambda: dispatched() != before)
