"""The amounts that a pod carries for Kubernetes' own tools."""

import pytest

from aliquot.admission.admit import admit_pod_update
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.keys import TOTALS
from aliquot.model.names import SEAT, SLICE_LABEL
from tests.support.amounts import A30, EVERY_FORM, MIG, REPLICAS, admitted_on, totals_in
from tests.support.builders import admitted, annotated, container, pod, workload


@pytest.mark.parametrize("form", EVERY_FORM)
def test_every_form_yields_its_totals_also_on_a_second_look(form):
    manifest, totals = EVERY_FORM[form]
    made = admitted_on([A30], manifest).object
    assert totals_in(made) == totals
    assert admitted_on([A30], made).object == made
    assert admit_pod_update(manifest, made, Config()).object == made


@pytest.mark.parametrize(
    ("cards", "manifest", "totals"),
    [
        ([REPLICAS], pod(nvidia=2), {"slices": 2, "memory": 12000}),
        ([REPLICAS, A30], pod(nvidia=2), {"slices": 2, "thousandths": 2000}),
        ([], pod(shared=1), {"slices": 1, "thousandths": 1000}),
        ([A30, MIG], pod(**{MIG.offer.resource: 1}), {"slices": 1, "memory": 12000}),
        (
            [A30, MIG],
            pod(gpumem=1000, metadata=annotated(**{"nvidia.com/vgpu-mode": "mig"})),
            {"slices": 1, "memory": 12000},
        ),
    ],
)
def test_where_the_node_decides_the_size_the_totals_are_the_most_that_it_can_be(
    cards, manifest, totals
):
    assert totals_in(admitted_on(cards, manifest).object) == totals


@pytest.mark.parametrize("key", TOTALS)
def test_a_tenant_cannot_write_totals(key):
    for forged in (pod(memory="8Gi", **{key: 1}), workload("Job", pod(**{key: 0}))):
        with pytest.raises(RefusedError, match="only aliquot may set this"):
            admitted(forged)


def test_a_pod_from_before_totals_gains_none_when_it_is_applied_again():
    old = admitted(pod(nvidia=0.5)).object
    seat = {"limits": {SEAT: "1"}, "requests": {SEAT: "1"}}
    old["spec"]["containers"] = [container(extra={"resources": seat})]
    del old["metadata"]["labels"]
    assert admit_pod_update(pod(nvidia=0.5), old, Config()).object == old


@pytest.mark.parametrize(("owner", "labels"), [("Job", {SLICE_LABEL: "true"}), ("DaemonSet", {})])
def test_every_gpu_pod_is_labelled_but_a_daemon_sets(owner, labels):
    marks = {"ownerReferences": [{"kind": owner}], "labels": {SLICE_LABEL: "no"}}
    assert admitted(pod(memory="1Gi", metadata=marks)).object["metadata"]["labels"] == labels
