"""A DRA claim is one more form of request."""

import json

import pytest

from aliquot.admission.admit import admit, admit_pod_update
from aliquot.admission.kinds import KINDS, POD
from aliquot.admission.policy import Namespace
from aliquot.agent.context import OwnNode
from aliquot.agent.dra.tickets import resource_slices
from aliquot.model.claims import Claims, why_off
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.tools.files.cluster_file import read_cluster
from tests.support.builders import (
    admitted,
    claim_template,
    claiming,
    container,
    inventory,
    pod,
    quota,
    workload,
)
from tests.support.control import Control
from tests.support.planning import Planning, gpu_node, outcome

CARD = "device.attributes['gpu.aliquot.dev']"
UNMANAGED = Config(scope="labelled")


def judged(manifest, *templates, config=UNMANAGED, fleet=tuple, **known):
    specs = {each["metadata"]["name"]: each["spec"]["spec"] for each in templates}
    where = Namespace("default", {}, claims=Claims(specs, **known))
    return admit(KINDS[manifest["kind"]], manifest, where, config, fleet)


def changed(template, **fields):
    template["spec"]["spec"]["devices"]["requests"][0]["exactly"] |= fields
    return template


def with_devices(**parts):
    template = claim_template(memory="1Gi")
    template["spec"]["spec"]["devices"] |= parts
    return template


@pytest.mark.parametrize(
    ("claimed", "native"),
    [
        ({"memory": "4Gi"}, {"memory": "4Gi"}),
        (
            {"memory": "1Gi", "compute": "30", "count": 2},
            {"memory": "1Gi", "compute": 30, "gpus": 2},
        ),
        ({"count": 3}, {"gpus": 3}),
    ],
)
def test_it_gives_what_aliquots_own_keys_give_also_when_seen_again(claimed, native):
    template = claim_template(**claimed)
    first, plain = judged(claiming(), template), admitted(pod(**native))
    assert first.request.containers[0].ask == plain.request.containers[0].ask
    resources = first.object["spec"]["containers"][0]["resources"]
    assert resources == plain.object["spec"]["containers"][0]["resources"] | {
        "claims": [{"name": "gpu"}]
    }
    assert (first.object["spec"]["schedulerName"], first.warnings) == ("aliquot", ())
    assert judged(first.object, template).object == first.object
    assert admit_pod_update(first.object, first.object, UNMANAGED).object == first.object


@pytest.mark.parametrize(
    ("template", "why"),
    [
        (claim_template(memory="4096"), "capacity.requests.memory: 4096 without a unit"),
        (claim_template(memroy="4Gi"), "did you mean memory"),
        (claim_template(compute=30), "a compute share needs memory"),
        (claim_template(memory="1Gi", compute=0), "0% would never run"),
        (claim_template(count=17), "up to 16"),
        (claim_template(count=0), "0 asks for nothing"),
        (changed(claim_template(), capcity={}), "did you mean capacity"),
        (changed(claim_template(), allocationMode="All"), "allocationMode"),
        (changed(claim_template(), adminAccess=True), "adminAccess"),
        (claim_template("gpu", f"{CARD}.productName == 'A30'"), "productName"),
        (claim_template("gpu", f"{CARD}.model"), "neither true nor false"),
        (claim_template("gpu", "1 +"), "Syntax error"),
        (claim_template("gpu", "true || device.capacity"), "cannot be selected by"),
        (claim_template("gpu", *["true"] * 9), "at most 8"),
        (with_devices(constraints=[{"matchAttribute": "a/b"}]), r"constraints\[0\]"),
        (with_devices(config=[{"opaque": {"driver": "gpu.aliquot.dev"}}]), r"config\[0\]"),
        (
            with_devices(requests=[{"firstAvailable": [{"deviceClassName": "gpu.aliquot.dev"}]}]),
            "only a request with `exactly`",
        ),
    ],
)
def test_what_it_cannot_mean_is_refused_with_its_place(template, why):
    with pytest.raises(RefusedError, match=rf"resourceClaims\[0\]: in .* gpu, spec.spec.*{why}"):
        judged(claiming(), template)


def test_a_claim_belongs_to_one_container_of_one_pod():
    template, unused, twice, shared = claim_template(memory="1Gi"), *(claiming() for _ in "abc")
    del unused["spec"]["containers"][0]["resources"]["claims"]
    twice["spec"]["containers"].append(
        container("b") | {"resources": {"claims": [{"name": "gpu"}]}}
    )
    shared["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "ours"}]
    for manifest, why in (
        (unused, "no container uses it"),
        (twice, "main and b both use it"),
        (shared, "can be shared"),
        (claiming(memory="2Gi"), "also asks for 1024 MiB with its claim"),
    ):
        with pytest.raises(RefusedError, match=why):
            judged(manifest, template, shared={"ours": template["spec"]["spec"]})


def test_another_drivers_claim_is_left_alone_and_so_is_a_bare_pod_without_its_template():
    nic, fleet = claim_template("nic", device_class="nic.example.com"), lambda: inventory(8000).gpus
    assert judged(theirs := claiming("a", "nic"), nic, why_off="it is old").object == theirs
    assert judged(claiming("a", "nic", "gpu"), nic, claim_template(memory="1Gi")).request
    assert judged(bare := claiming(), absent={"gpu"}, fleet=fleet).object == bare
    owned = claiming(metadata={"ownerReferences": [{"controller": True}]})
    assert judged(owned, absent={"gpu"}).object == owned  # No node has aliquot's cards.
    with pytest.raises(RefusedError, match="no ResourceClaimTemplate gpu yet"):
        judged(owned, absent={"gpu"}, fleet=fleet)


def test_a_queued_job_is_stored_in_keys_that_kueue_counts_and_keeps_its_selectors():
    template, config = claim_template("gpu", "true", memory="4Gi"), Config(kueue=True)
    job = workload("Job", claiming())
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
    stored = judged(job, template, config=config).object["spec"]["template"]
    assert stored["spec"]["containers"][0]["resources"]["limits"] == {
        "aliquot.dev/gpu-memory": "4096Mi"
    }
    (wanted,) = judged(stored | {"kind": POD.name}, template, config=config).request.containers
    assert (wanted.form, wanted.ask.selectors) == ("claim", ("true",))


def test_selectors_choose_cards_also_for_preemption():
    control = Control({"n": inventory(8000, 24000)})
    control.run("small", "n", 0, 8000), control.run("large", "n", 1, 24000)
    template = claim_template("gpu", f"{CARD}.memoryMiB > 20000", memory="1Gi")
    made = judged(claiming(), template).object
    made["metadata"] |= {"uid": "tenant", "namespace": "default", "resourceVersion": "1"}
    made["spec"]["priority"] = 9
    assert not control.schedule(made) and control.evicted == ["large"]


def test_plan_reads_templates_wherever_they_stand(tmp_path):
    plan = Planning(tmp_path, [gpu_node("t4"), gpu_node("a30", model="NVIDIA A30")])
    pods = plan(
        quota(memory="9Gi"),
        workload("Deployment", claiming("web"), replicas=3),
        claiming("other", "none"),
        claim_template("gpu", f"{CARD}.model.lowerAscii().matches('a30|a100')", memory="4Gi"),
        claim_template("none", f"{CARD}.model == 'H100'", memory="1Gi"),
    )
    assert list(map(outcome, pods)) == [("a30", (0, 4096))] * 2 + ["pending"] * 2
    assert "no card matches the selectors of its claim" in pods[-1]["reason"]
    assert not plan.not_planned


@pytest.mark.parametrize(
    ("version", "keeps_capacity", "dra_alpha", "why"),
    [
        ("v1.33.4-eks-1", False, True, "has no capacity requests"),
        ("v1.35.0", False, True, "drops a claim's capacity in silence"),
        ("v1.34.3", True, False, "scheduler lacks the gate"),
        ("v1.36.0", False, False, "take a card; turn on its feature gate"),
        ("v1.34.3", True, True, ""),
        ("v1.36.0", True, False, ""),
    ],
)
def test_claims_are_served_only_where_capacity_is_honoured(version, keeps_capacity, dra_alpha, why):
    found = why_off(version, keeps_capacity, dra_alpha)
    assert why in found and bool(why) == bool(found)


def test_plan_refuses_a_claim_on_a_described_cluster_that_would_drop_its_size(tmp_path):
    plan = Planning(tmp_path, [gpu_node()])
    (tmp_path / "old.json").write_text(json.dumps({"kubernetes": "1.35", "nodes": [gpu_node()]}))
    plan.cluster = read_cluster(str(tmp_path / "old.json"))
    (refused,) = plan(claim_template(memory="1Gi"), claiming())
    assert refused["status"] == "refused" and "Kubernetes 1.35 drops" in refused["reason"]


def test_a_slice_has_as_many_alike_tickets_as_a_claim_may_have_devices():
    node = OwnNode({"metadata": {"name": "n" * 253, "uid": "u"}})
    slices = resource_slices(node, inventory(8000, 8000, 24000))
    assert len(slices) == 2 and max(map(len, slices)) <= 253
    for each in slices.values():
        devices = [json.dumps(device | {"name": ""}) for device in each["spec"]["devices"]]
        assert (len(devices), len(set(devices))) == (32, 1)
