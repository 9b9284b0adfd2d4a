import copy

import pytest

from aliquot.admission.admit import admit_pod_update
from aliquot.admission.kinds import KINDS
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.keys import TOTAL_SLICES, TOTAL_THOUSANDTHS
from aliquot.model.names import SEAT
from aliquot.model.podspec import field_at
from aliquot.model.request import Ask
from tests.support.builders import (
    OPT_OUT,
    admitted,
    annotated,
    container,
    env,
    namespace,
    pod,
    request,
    workload,
)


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
        ({"thousandths": 100, "gpus": 2}, Ask(gpus=2, memory_thousandths=100)),
        ({"thousandths": "1k"}, Ask()),
        ({"thousandths": 1000, "compute": 30}, Ask(memory_millionths=1000000, compute_percent=30)),
        ({"nvidia": "100m"}, Ask(memory_thousandths=100)),
        ({"nvidia": "1000100"}, Ask(memory_thousandths=100)),
        ({"nvidia": 2}, Ask(gpus=2, offer="nvidia.com/gpu")),
        ({"shared": 3}, Ask(gpus=3, offer="nvidia.com/gpu.shared")),
        ({"nvidia.com/mig-3g.20gb.shared": 1}, Ask(offer="nvidia.com/mig-3g.20gb.shared")),
        ({"gpumem": "3k"}, Ask(memory_mib=3000)),
        ({"gpumem": "16Gi", "nvidia": 2}, Ask(gpus=2, memory_mib=16384)),
        ({"gpumem": 3000, "gpumem_percent": 50, "nvidia": 0}, Ask(memory_mib=3000)),
        ({"gpumem": 0, "gpucores": 0, "nvidia": 1}, Ask(offer="nvidia.com/gpu")),
        ({"gpumem_percent": 50, "gpucores": 30}, Ask(memory_millionths=500000, compute_percent=30)),
        ({"gpucores": 30}, Ask(memory_millionths=1000000, compute_percent=30)),
        ({"nvidia": 2, "gpumem_percent": 100, "gpucores": 100}, Ask(gpus=2)),
        ({"vgpus": 2}, Ask(gpus=2)),
        (
            {"vgpus": 2, "vgpu_memory": 2000, "vgpu_cores": 10},
            Ask(gpus=2, memory_mib=2000, compute_percent=10),
        ),
        ({"huawei": 8}, Ask(memory_mib=1024, takes_card="when-full")),
        ({"memory": "2Gi", "gpumem": 2048, "aliyun": 2, "huawei": 16}, Ask(memory_mib=2048)),
        ({"nvidia": 1, "gpus": 1}, Ask()),
        ({"nvidia": 0, "aliyun": 3}, Ask(memory_mib=3072)),
        ({"aliyun": 3, "aliyun_compute": 30}, Ask(memory_mib=3072, compute_percent=30)),
    ],
)
def test_forms(limits, ask):
    assert request(**limits).containers[0].ask == ask


def test_huaweis_keys_are_totals():
    two = {"labels": {"volcano.sh/gpu-num": "2"}}
    ask = request(huawei=16, huawei_compute=50, metadata=two).containers[0].ask
    assert (ask.gpus, ask.memory_mib, ask.compute_percent) == (2, 1024, 25)


def test_kais_annotations_speak_for_the_first_container_or_the_named_one():
    def asks(**annotations):
        spec = {"initContainers": [container("first")], "schedulerName": "kai-scheduler"}
        found = request(
            container("a"), container("b"), spec=spec, metadata=annotated(**annotations)
        )
        return {wanted.name: str(wanted.ask) for wanted in found.containers}

    assert asks(gpu_memory="2000") == {"a": "2000 MiB"}
    assert asks(
        gpu_fraction="0.25", gpu_fraction_num_devices="2", gpu_fraction_container_name="first"
    ) == {"first": "0.25 of a GPU on each of 2 GPUs"}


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
        (pod(gpus=17), "whole number up to 16"),
        (pod(memory="127Mi"), "under the smallest slice"),
        (pod(memory="1e30"), "more than any GPU has"),
        (pod(compute=30), "needs memory"),
        (pod(memory="1Gi", compute=101), "up to 100"),
        (pod(memory="1Gi", compute=0), "never run"),
        (pod(memory="1Gi", gpus=0), "needs a GPU"),
        (pod(thousandths=0), "write 1 to 1000"),
        (pod(thousandths=0.1), "whole number up to 1000"),
        (pod(thousandths=100, memory="1Gi"), "keep one"),
        (pod(aliyun=0.5), "whole number with no unit"),
        (pod(aliyun="3Gi"), "whole number with no unit"),
        (pod(aliyun=16276), "aliyunMemoryUnit: MiB"),
        (pod(nvidia=1, memory="1Gi"), "keep one"),
        (pod(shared=1, gpumem=3000), "keep one"),
        (pod(shared=1, nvidia=1), "keep one"),
        (pod(nvidia=1, metadata=annotated(gpu_fraction="0.5")), "keep one"),
        (pod(nvidia=0.5, gpumem=3000), "keep one"),
        (pod(nvidia=1, **{"nvidia.com/gpu-mem": 3000}), "did you mean nvidia.com/gpumem"),
        (pod(gpumem="4G"), "write 4Gi"),
        (pod(nvidia=1, **{"amd.com/gpu": 1}), r"amd.com/gpu\]: aliquot does not serve"),
        (pod(gpumem=-1), "is negative"),
        (pod(gpumem=0.5), "not a count of MiB"),
        (pod(gpumem="1e12"), "more than any GPU has"),
        (pod(gpumem=16), "under the smallest slice"),
        (pod(gpumem_percent=101), "up to 100"),
        (pod(shared=0.5), "write a whole number"),
        (pod(huawei_compute=10), "needs memory"),
        (pod(huawei=8, huawei_compute=12), "multiple of 5"),
        (pod(huawei=9, metadata={"labels": {"volcano.sh/gpu-num": "2"}}), "divide evenly"),
        (pod(metadata=annotated(gpu_fraction="1")), "not between 0 and 1"),
        (pod(metadata=annotated(gpu_fraction="0.0")), "not between 0 and 1"),
        (pod(metadata=annotated(gpu_memory="2Gi")), "not a count of MiB"),
        (pod(metadata=annotated(gpu_memory="2000", gpu_fraction="0.5")), "keep one"),
        (pod(metadata=annotated(gpu_fraction_num_devices="2")), "needs a size"),
        (
            pod(metadata=annotated(gpu_memory="2000", gpu_fraction_container_name="mian")),
            "did you mean main",
        ),
        (pod(nvidia=1, metadata=annotated(**{"nvidia.com/vgpu-mode": "mps"})), "serve 'mps'"),
        (pod(gpumem=3000, spec={"schedulerName": "other"}), "nvidia.com/gpumem.*adoptSchedulers"),
        (pod("p", container(extra=env(CUDA_DISABLE_CONTROL="true"), gpumem=900)), "allow-unenf"),
        (pod(**{SEAT: 1}), "only aliquot may set"),
        (pod(nvidia=1, spec={"nodeName": "n1"}), "skips the scheduler"),
        (pod(nvidia=0.5, spec={"schedulerName": "other"}), "adoptSchedulers"),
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
        (pod(shared=1, metadata=annotated(pod_group_name="g")), {"adopt_schedulers": ()}),
        (pod(nvidia=1, gpumem=3000), {"nvidia_gpu": "ignore"}),
        (pod("p", container(extra=env(NVIDIA_VISIBLE_DEVICES="0"))), {"scope": "labelled"}),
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


def test_a_pod_keeps_no_gpu_key_but_its_seats_and_totals():
    manifest = pod("p", container("a", cpu=1, nvidia=0.5), container("b", nvidia=0))
    spec = admitted(manifest).object["spec"]
    ours = {SEAT: "1", TOTAL_SLICES: "1", TOTAL_THOUSANDTHS: "500"}
    assert [c["resources"] for c in spec["containers"]] == [
        {"limits": {"cpu": 1, **ours}, "requests": ours},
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


@pytest.mark.parametrize("kind", ["Pod", "Job"])
def test_a_copy_of_our_own_rewrite_is_a_forgery(kind):
    copy = admitted(pod(memory="1Gi")).object
    for forged in (copy, pod(metadata=copy["metadata"]), pod("p", *copy["spec"]["containers"])):
        with pytest.raises(RefusedError, match="only aliquot may set"):
            admitted(forged if kind == "Pod" else workload(kind, forged))


def test_a_container_that_another_webhook_adds_is_served_on_the_second_look():
    rewritten = admitted(pod(nvidia=0.5)).object
    rewritten["spec"]["containers"].insert(0, container("injected", memory="1Gi"))
    assert [c.name for c in admitted(rewritten, first_look=False).request.containers] == [
        "injected",
        "main",
    ]


def test_pods_from_before_aliquot_can_be_updated():
    assert admit_pod_update(pod(nvidia=1), pod(nvidia=1), Config()).object == pod(nvidia=1)


@pytest.mark.parametrize("switch", ["isolate", "schedule-only", "ignore"])
def test_a_bare_pod_keeps_its_mode_when_it_is_applied_again(switch):
    manifest = pod("p", container(extra=env(NVIDIA_VISIBLE_DEVICES="all"), nvidia=0.5))
    old = admitted(manifest, nvidia_gpu="schedule-only").object
    again = admit_pod_update(manifest, old, Config(nvidia_gpu=switch, tolerations=()))
    assert again.object == old
