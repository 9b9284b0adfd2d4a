import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.admission.admit import admit_pod_update
from aliquot.admission.kinds import KINDS
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.names import REQUEST_ANNOTATION, SEAT
from aliquot.model.podspec import field_at
from aliquot.model.request import Ask
from tests.support.builders import OPT_OUT, admitted, container, namespace, pod, request, workload


@pytest.mark.parametrize(
    ("limits", "ask"),
    [
        ({"memory": "4Gi"}, Ask(memory_mib=4096)),
        (
            {"memory": "1Gi", "compute": 30, "gpus": 2},
            Ask(gpus=2, memory_mib=1024, compute_percent=30),
        ),
        ({"gpus": "2"}, Ask(gpus=2)),
        ({"nvidia": 0.1}, Ask(memory_thousandths=100)),
        ({"nvidia": "100m"}, Ask(memory_thousandths=100)),
        ({"nvidia": "1000100"}, Ask(memory_thousandths=100)),
        ({"nvidia": 2}, Ask(gpus=2)),
        ({"nvidia": 1, "gpus": 1}, Ask()),
        ({"nvidia": 0, "aliyun": 3}, Ask(memory_mib=3072)),
        ({"aliyun": 3, "aliyun_compute": 30}, Ask(memory_mib=3072, compute_percent=30)),
    ],
)
def test_forms(limits, ask):
    assert request(**limits).containers[0].ask == ask


def test_aliyuns_memory_is_a_total_in_the_clusters_unit():
    two = {"labels": {"aliyun.com/gpu-count": "2"}}
    assert request(aliyun=8, metadata=two).containers[0].ask == Ask(gpus=2, memory_mib=4096)
    in_mib = admitted(pod(aliyun=16276), aliyun_memory_unit="MiB")
    assert in_mib.request.containers[0].ask == Ask(memory_mib=16276)
    with pytest.raises(RefusedError, match="does not divide evenly"):
        request(aliyun=7, metadata=two)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (pod(nvidia=1.5), r"limits\[nvidia.com/gpu\]: 1.5 is neither"),
        (pod(nvidia=-1), "is negative"),
        (pod(nvidia=17), "whole number up to 16"),
        (pod(memory="127Mi"), "under the smallest slice"),
        (pod(memory="1e30"), "more than any GPU has"),
        (pod(compute=30), "needs memory"),
        (pod(memory="1Gi", compute=101), "up to 100"),
        (pod(memory="1Gi", compute=0), "never run"),
        (pod(memory="1Gi", gpus=0), "needs a GPU"),
        (pod(aliyun=0.5), "whole number with no unit"),
        (pod(aliyun="3Gi"), "whole number with no unit"),
        (pod(aliyun=16276), "aliyunMemoryUnit: MiB"),
        (pod(nvidia=1, memory="1Gi"), "keep one"),
        (pod(nvidia=1, **{"nvidia.com/gpumem": 3000}), "does not serve this key"),
        (
            pod(nvidia=1, metadata={"annotations": {"nvidia.com/use-gputype": "T4"}}),
            "cannot choose",
        ),
        (pod(**{SEAT: 1}), "only aliquot may set"),
        (pod(nvidia=1, spec={"nodeName": "n1"}), "skips the scheduler"),
        (pod(nvidia=0.5, spec={"schedulerName": "other"}), "adoptSchedulers"),
        (pod(nvidia=0.5, metadata={"annotations": {"pod-group-name": "g"}}), "gang"),
        (pod("p", container(nvidia=1), container(nvidia=1)), "used twice"),
        (pod("p", container(extra=OPT_OUT, aliyun=3)), "allow-unenforced=true"),
        (pod("p", container(extra={"resources": {"requests": {"nvidia.com/gpu": 1}}})), "limits"),
    ],
)
def test_refusals(manifest, message):
    with pytest.raises(RefusedError, match=message):
        admitted(manifest)


@pytest.mark.parametrize(
    ("manifest", "settings"),
    [
        (pod(cpu=1), {}),
        (pod(nvidia=0), {}),
        (pod(nvidia=1, spec={"schedulerName": "other"}), {}),
        (pod(nvidia=0.5), {"scope": "labelled"}),
        (pod(memory="1Gi"), {"exempt_namespaces": ("default",)}),
    ],
)
def test_what_is_not_ours_is_untouched(manifest, settings):
    admission = admitted(copy.deepcopy(manifest), **settings)
    assert (admission.object, admission.request) == (manifest, None)
    assert admission.ignored_because


def test_labels_open_what_the_config_closes():
    with pytest.raises(RefusedError, match=r"label namespace default aliquot\.dev/access=granted"):
        admitted(pod(nvidia=1), access="labelled")
    welcome = namespace("a", access="granted", managed="true")
    assert admitted(pod(nvidia=1), welcome, access="labelled", scope="labelled").request


def test_a_pod_keeps_no_gpu_key_but_its_seats():
    manifest = pod("p", container("a", cpu=1, nvidia=0.5), container("b", nvidia=0))
    spec = admitted(manifest).object["spec"]
    assert [c["resources"] for c in spec["containers"]] == [
        {"limits": {"cpu": 1, SEAT: "1"}, "requests": {SEAT: "1"}},
        {"limits": {}},
    ]
    assert spec["schedulerName"] == "aliquot"
    assert spec["tolerations"] == [
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
    ]


def test_containers_that_share_a_yaml_anchor_each_get_their_slice():
    shared = {"resources": {"limits": {"nvidia.com/gpu": 0.5}}}
    manifest = workload("Job", pod("p", container("a", shared), container("b", shared)))
    assert len(admitted(manifest).request.containers) == 2
    assert shared["resources"]["limits"] == {"nvidia.com/gpu": 0.5}


@pytest.mark.parametrize("kind", [name for name in KINDS if name != "Pod"])
@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ({"nvidia": 0.1}, {"nvidia": "1000100"}),
        ({"memory": "0.3Gi"}, {"memory": "308Mi"}),
        ({"aliyun": 3},) * 2,
    ],
)
def test_a_template_changes_only_where_kubernetes_would_refuse_it(kind, written, stored):
    result = admitted(workload(kind, pod(**written))).object
    assert result == workload(kind, pod(**stored))
    made = {"kind": "Pod", **field_at(result, KINDS[kind].pod_path)}
    assert admitted(made).request == request(**written)


def test_a_forged_request_obeys_the_same_rules():
    trusted = namespace("a", allow_unenforced="true")
    rewritten = admitted(pod("p", container(extra=OPT_OUT, aliyun=3)), trusted).object
    del rewritten["spec"]["containers"][0]["env"]
    with pytest.raises(RefusedError, match="allow-unenforced"):
        admitted(rewritten)
    annotations = rewritten["metadata"]["annotations"]
    annotations[REQUEST_ANNOTATION] = annotations[REQUEST_ANNOTATION].replace("3072", "-3072")
    with pytest.raises(RefusedError, match="only aliquot"):
        admitted(rewritten, trusted)


def test_a_container_that_another_webhook_adds_is_served_on_the_second_look():
    rewritten = admitted(pod(nvidia=0.5)).object
    rewritten["spec"]["containers"].insert(0, container("injected", memory="1Gi"))
    assert [c.name for c in admitted(rewritten).request.containers] == ["injected", "main"]


def test_pods_from_before_aliquot_can_be_updated():
    assert admit_pod_update(pod(nvidia=1), pod(nvidia=1), Config()).object == pod(nvidia=1)


LIMITS = st.sampled_from(
    [
        {},
        {"nvidia": 0},
        {"nvidia": 0.25},
        {"gpus": 2},
        {"aliyun": 2},
        {"memory": "1.1Gi", "compute": 5},
    ]
)


@given(
    st.sampled_from(list(KINDS)),
    st.lists(LIMITS, min_size=1, max_size=3),
    st.lists(LIMITS, max_size=2),
)
def test_rewriting_twice_equals_rewriting_once(kind, mains, inits):
    first = [container(f"i{n}", **limits) for n, limits in enumerate(inits)]
    rest = [container(f"c{n}", **limits) for n, limits in enumerate(mains)]
    manifest = pod("p", *rest, spec={"initContainers": first})
    once = admitted(manifest if kind == "Pod" else workload(kind, manifest))
    twice = admitted(once.object)
    assert (twice.object, twice.request) == (once.object, once.request)
