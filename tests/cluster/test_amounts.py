"""What Kubernetes itself makes of our pods' amounts, on nodes that exist only as objects."""

import json

import pytest

from aliquot.model.keys import TOTAL_MEMORY, TOTALS
from aliquot.model.names import SLICE_LABEL
from aliquot.model.quantity import MIB, parse_quantity
from tests.cluster.sandbox.paper import PaperCluster, paper_node
from tests.support.amounts import EVERY_FORM, totals_in
from tests.support.builders import inventory, pod, quota
from tests.support.commands import eventually


@pytest.fixture(scope="module")
def running(plane):
    paper = PaperCluster(plane)
    paper.create([paper_node("n1", inventory(*[24000] * 16))])
    plane.place.start(
        *("quotas", "kube-controller-manager", "--controllers=resourcequota-controller"),
        *(f"--kubeconfig={plane.folder}/admin.kubeconfig", "--leader-elect=false"),
        "--secure-port=0",
    )
    with paper.control(), paper.our_scheduler():
        yield paper


@pytest.fixture
def cluster(running):
    yield running
    running.clear("namespaces/default/resourcequotas", "namespaces/default/limitranges")


def apply(cluster, manifest, *flags):
    """The object as it is stored, or the refusal."""
    text = json.dumps(manifest)
    result = cluster.kubectl("apply", "-f-", "-ojson", *flags, input=text, check=False)
    return result.stderr if result.returncode else json.loads(result.stdout)


def hold_to(cluster, limit):
    cluster.create([limit])
    eventually(lambda: used(cluster))


def used(cluster):
    return cluster.plane.items("resourcequotas", "default")[0]["status"].get("used")


def test_a_stock_quota_shows_and_holds_the_totals_of_every_form(cluster):
    expected = {
        f"requests.{key}": sum(t.get(key.rpartition("-")[2], 0) for _, t in EVERY_FORM.values())
        * (MIB if key == TOTAL_MEMORY else 1)
        for key in TOTALS
    }
    hold_to(cluster, quota(**expected))
    cluster.create([manifest for manifest, _ in EVERY_FORM.values()])
    assert set(cluster.nodes_by_pod().values()) == {"n1"}
    stored = {each["metadata"]["name"]: totals_in(each) for each in cluster.plane.items("pods")}
    assert stored == {name: totals for name, (_, totals) in EVERY_FORM.items()}
    assert {key: parse_quantity(amount) for key, amount in used(cluster).items()} == expected
    assert "exceeded quota" in apply(cluster, pod(gpumem=128))


def test_totals_and_the_label_are_ours_alone(cluster):
    assert "only aliquot may set this" in apply(cluster, pod(memory="8Gi", **{TOTAL_MEMORY: 1}))
    labelled = {"labels": {SLICE_LABEL: "true"}}
    assert "only aliquot may set the label" in apply(cluster, pod(metadata=labelled))
    assert apply(cluster, pod(nvidia=0.1))["metadata"]["labels"] == labelled["labels"]
    assert totals_in(apply(cluster, pod(nvidia=0.1))) == {"slices": 1, "thousandths": 100}
    removal = cluster.kubectl("label", "pod/tenant", f"{SLICE_LABEL}-", check=False)
    assert "cannot change" in removal.stderr
