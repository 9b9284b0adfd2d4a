"""The amounts that a pod carries for Kubernetes' own tools."""

import pytest

from aliquot.admission.admit import admit_pod_update
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.keys import TOTAL_MEMORY, TOTALS
from aliquot.model.names import SEAT, SLICE_LABEL
from aliquot.model.quota import PodInfo, parse_quota
from aliquot.placement.state.quota import Quotas
from aliquot.placement.state.shared_quota import refuse_count, refuse_pod
from tests.support.amounts import A30, EVERY_FORM, MIG, REPLICAS, admitted_on, totals_in
from tests.support.builders import admitted, annotated, container, pod, quota, request, workload
from tests.support.planning import Planning, gpu_node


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


def test_a_quota_on_totals_also_counts_what_pods_have_grown_by():
    quotas, raw = Quotas(Config()), quota(**{f"requests.{TOTAL_MEMORY}": "10Gi"})
    quotas.set(parse_quota(raw | {"status": {"used": {f"requests.{TOTAL_MEMORY}": "4Gi"}}}))
    tenant = PodInfo("uid", "default", request(memory="4Gi"))

    def grown_to(mib):
        piece = Slice(container="main", uuid="GPU-0", memory_mib=mib, assigned_mib=4096)
        return Assignment(slices=(piece,))

    quotas.book(tenant, grown_to(8192))
    assert quotas.why_over(tenant, grown_to(10240), is_resize=True) is None
    assert "8192 MiB is in use" in quotas.why_over(tenant, grown_to(10241), is_resize=True)
    refuse_pod(quotas.standings(), admitted(pod(memory="2Gi")).object, Config())
    with pytest.raises(RefusedError, match="exceeded quota"):
        refuse_pod(quotas.standings(), admitted(pod(memory="2049Mi")).object, Config())


def test_kubernetes_may_count_another_plugins_pods_only_into_the_room_that_ours_leave():
    def counting(used):
        return parse_quota(
            quota(nvidia=4) | {"status": {"used": {"requests.nvidia.com/gpu": used}}}
        )

    quotas = Quotas(Config())
    quotas.set(counting(0))
    piece = Slice(container="main", uuid="GPU-0", memory_mib=1000)
    quotas.book(PodInfo("uid", "default", request(nvidia=0.5)), Assignment(slices=(piece,)))
    for new, old in ((3, 0), (4, 4), (4, 5)):
        refuse_count(quotas.standings(), counting(new), counting(old), Config())
    with pytest.raises(RefusedError, match="exceeded quota on requests"):
        refuse_count(quotas.standings(), counting(4), counting(3), Config())


@pytest.mark.parametrize(
    ("key", "hard", "scopes", "statuses"),
    [
        ("requests.aliquot.dev/total-memory", "8Gi", [], "placed placed refused placed"),
        ("requests.aliquot.dev/total-slices", 1, [], "placed refused refused refused"),
        ("requests.aliquot.dev/total-thousandths", 99, [], "placed placed placed refused"),
        ("requests.aliquot.dev/total-slices", 0, ["Terminating"], "placed placed placed placed"),
        ("limits.aliquot.dev/total-slices", 0, [], "placed placed placed placed"),
    ],
)
def test_plan_refuses_what_a_quota_on_a_total_would(tmp_path, key, hard, scopes, statuses):
    first, *later = (pod(name, memory="4Gi") for name in "abc")
    limit = quota(spec={"scopes": scopes}, **{key: hard})
    planned = Planning(tmp_path, [gpu_node()])(first, limit, *later, pod("d", nvidia=0.1))
    assert [each["status"] for each in planned] == statuses.split()
    assert all(key in each["reason"] for each in planned if each["status"] == "refused")
