"""Manifests that were written for HAMi, KAI and Run:ai."""

import asyncio

import pytest

from aliquot.model.codec import decode, encode
from aliquot.model.errors import RefusedError
from aliquot.model.request import Choice, Request
from tests.support.builders import admitted, container, pod, quota, time_slicing, workload
from tests.support.control import Control
from tests.support.planning import Planning, gpu_node, outcome

OWN = "nvidia.com/container."
POLICY = "hami.io/gpu-scheduler-policy"


def marked(annotations, *containers, **settings):
    return pod("p", *containers, metadata={"annotations": annotations}, **settings)


def asks(annotations):
    manifest = marked(annotations, container("main"), container("worker"))
    return {each.name: str(each.ask) for each in admitted(manifest).request.containers}


@pytest.mark.parametrize("scheduler", ["hami-scheduler", "runai-scheduler", "kai-scheduler"])
@pytest.mark.parametrize("limits", [{"nvidia": 1}, {"nvidia": 1, "gpumem": 9000}, {}])
def test_their_schedulers_pods_are_taken_over(scheduler, limits):
    annotations = {} if limits else {"gpu-fraction": "0.5"}
    admission = admitted(marked(annotations, spec={"schedulerName": scheduler}, **limits))
    assert admission.object["spec"]["schedulerName"] == "aliquot"
    assert admission.warnings == (f"the scheduler {scheduler} is replaced by aliquot",)


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({f"{OWN}worker.gpu-memory.request": "6Gi"}, {"worker": "6144 MiB"}),
        ({f"{OWN}worker.gpu-memory.limit": "4G"}, {"worker": "3815 MiB"}),
        ({f"{OWN}main.gpu-memory.limit": "8Gi", "gpu-memory": "2000"}, {"main": "2000 MiB"}),
        ({f"{OWN}main.gpu-memory.request": "1Gi", "gpu-memory": "1024"}, {"main": "1024 MiB"}),
        (
            {f"{OWN}worker.gpu-memory.request": "1Gi", "gpu-fraction-num-devices": "2"},
            {"worker": "1024 MiB on each of 2 GPUs"},
        ),
        (
            {f"{OWN}main.gpu-compute.request": "0.7", "gpu-fraction": "0.25"},
            {"main": "0.25 of a GPU and 70% compute"},
        ),
        (
            {f"{OWN}main.gpu-compute.max-allowed": "0.291", f"{OWN}main.gpu-memory.limit": "1Gi"},
            {"main": "1024 MiB and 30% compute"},
        ),
        (
            {f"{OWN}main.gpu-memory.request": "1Gi", f"{OWN}worker.gpu-memory.request": "2Gi"},
            {"main": "1024 MiB", "worker": "2048 MiB"},
        ),
    ],
)
def test_an_annotation_may_name_its_container(annotations, expected):
    assert asks(annotations) == expected


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ({f"{OWN}wroker.gpu-memory.request": "1Gi"}, "no container wroker; did you mean worker"),
        ({f"{OWN}worker.gpu-memory.request": "4096"}, "without a unit is bytes; write 4096Mi"),
        ({f"{OWN}worker.gpu-compute.request": "0.5"}, "a compute share needs memory"),
        ({f"{OWN}main.gpu-memory.request": "1Gi", "gpu-fraction": "0.5"}, "keep one"),
        ({f"{OWN}main.gpu-compute.request": "50", "gpu-memory": "900"}, "between 0 and 1"),
    ],
)
def test_a_mistake_in_such_an_annotation_is_refused(annotations, message):
    with pytest.raises(RefusedError, match=message):
        asks(annotations)


def test_such_a_pod_is_rewritten_once():
    once = admitted(marked({f"{OWN}main.gpu-memory.request": "1Gi"})).object
    assert admitted(once, first_look=False).object == once


@pytest.mark.parametrize(
    ("key", "fix"),
    [
        ("nvidia.com/gpu.memory", "did you mean gpu-memory?"),
        ("run.ai/gpu_fraction", "did you mean gpu-fraction?"),
        ("GPUMemory", "did you mean gpu-memory?"),
        ("hami.io/use-gpu-type", "did you mean nvidia.com/use-gputype?"),
        ("nvidia.com/gpu-scheduler-policy", f"did you mean {POLICY}?"),
        ("nvidia.com/gpumem", "put it under a container's resources.limits"),
        ("aliquot.dev/gpu-memory", "put it under a container's resources.limits"),
        ("gpus", "for a slice, ask for aliquot.dev/gpu-memory"),
        (f"{OWN}main.gpu-compute.mode", "aliquot reads only"),
        ("kai.scheduler/container.main.gpu-memory.portion.limit", "aliquot reads only"),
        ("aliquot.dev/growto", "did you mean aliquot.dev/grow-to?"),
        ("reclaim_after", "did you mean aliquot.dev/reclaim-after?"),
        ("example.com/gpu-team", None),
        ("prometheus.io/scrape", None),
    ],
)
@pytest.mark.parametrize("limits", [{}, {"memory": "1Gi"}])
def test_an_annotation_that_is_meant_for_a_gpu_and_does_nothing_is_warned_of(key, fix, limits):
    warnings = admitted(marked({key: "1"}, **limits)).warnings
    assert [f"{key} has no effect; {fix}" in each for each in warnings] == [True] * bool(fix)


@pytest.mark.parametrize("setting", [{"grow-to": "8Gi"}, {"reclaim-after": "2h"}])
def test_an_elastic_setting_belongs_on_the_template(setting):
    annotations = {f"aliquot.dev/{key}": value for key, value in setting.items()}
    assert not admitted(marked(annotations, memory="1Gi")).warnings
    misplaced = workload("Deployment", pod(memory="1Gi"))
    misplaced["metadata"]["annotations"] = annotations
    (warning,) = admitted(misplaced).warnings
    assert "put it under spec.template.metadata.annotations" in warning


@pytest.mark.parametrize(("limit", "is_idle"), [("1024Mi", False), ("2Gi", True), ("?", True)])
def test_a_limit_above_the_request_is_warned_of(limit, is_idle):
    sizes = {f"{OWN}main.gpu-memory.request": "1Gi", f"{OWN}main.gpu-memory.limit": limit}
    warnings = admitted(marked(sizes)).warnings
    assert ["held to its request, 1024 MiB" in each for each in warnings] == [True] * is_idle


def test_a_request_on_the_workload_and_not_on_its_template_is_warned_of():
    manifest = workload("Deployment", pod())
    manifest["metadata"]["annotations"] = {"gpu-fraction": "0.5"}
    (warning,) = admitted(manifest).warnings
    assert "put it under spec.template.metadata.annotations" in warning


@pytest.mark.parametrize(
    ("key", "warning"),
    [
        ("nvidia.com/gpumem", "limits nothing; write requests.nvidia.com/gpumem"),
        ("requests.nvidia.com/gpu-mem", "did you mean requests.nvidia.com/gpumem?"),
        ("requests.nvida.com/gpu", "did you mean requests.nvidia.com/gpu?"),
        ("requests.gpu", "did you mean requests.aliquot.dev/gpu-memory?"),
        ("requests.aliquot.dev/memory", "did you mean requests.aliquot.dev/gpu-memory?"),
        ("requests.aliquot.dev/gpu-memory", "without a unit is bytes"),
        ("limits.nvidia.com/gpumem", None),
        ("requests.amd.com/gpu", None),
        ("gpu-disks.storageclass.storage.k8s.io/requests.storage", None),
        ("requests.cpu", None),
    ],
)
def test_a_quota_key_that_holds_nobody_is_warned_of(tmp_path, key, warning):
    manifest = quota(**{key: 4000})
    answer = asyncio.run(Control().review(manifest))
    assert answer["allowed"]
    assert [warning in each for each in answer["warnings"]] == [True] * bool(warning)
    planned = Planning(tmp_path, [gpu_node()])
    planned(manifest)
    assert not warning or planned.notes == [f"f:1: {answer['warnings'][0]}"]


@pytest.mark.parametrize(
    ("value", "policy"),
    [
        ("topology-aware", None),
        ("numa", None),
        ("topology-aware, spread", "spread"),
        ("numa,binpack,spread", "binpack"),
    ],
)
def test_hamis_policies_are_served(value, policy):
    admission = admitted(marked({POLICY: value}, nvidia=2, gpumem=4000))
    assert (admission.request.choice.card_policy, admission.warnings) == (policy, ())


def test_topology_aware_gets_linked_cards(tmp_path):
    cards = [{"model": "T4", "memoryMiB": 16000, "count": n, "link": "nvlink"} for n in (1, 2)]
    planned = Planning(tmp_path, [{"name": "n1", "gpus": cards}])
    (found,) = planned(marked({POLICY: "topology-aware"}, nvidia=2, gpumem=4000))
    assert outcome(found) == ("n1", (1, 4000), (2, 4000))


@pytest.mark.parametrize("limits", [{"gpumem": 4000}, {"nvidia": 1}])
def test_mutex_gets_a_card_with_no_other_tenant(tmp_path, limits):
    planned = Planning(tmp_path, [gpu_node(count=2, plugin=time_slicing(4))])
    alone = marked({POLICY: "mutex,binpack"}, **limits)
    found = planned(pod("first", gpumem=1000), alone, alone)
    assert list(map(outcome, found)) == [("n1", (0, 1000)), ("n1", (1, 16000)), "pending"]


@pytest.mark.parametrize(("modes", "is_mig"), [("mig", True), ("hami-core,mig", False)])
def test_a_list_of_modes_allows_a_slice(modes, is_mig):
    manifest = marked({"nvidia.com/vgpu-mode": modes}, gpumem=4000)
    assert admitted(manifest).request.choice.mig == is_mig


MODELS = [
    *("NVIDIA H20", "NVIDIA H200", "NVIDIA H200 NVL", "NVIDIA GH200 480GB", "NVIDIA L4"),
    *("NVIDIA L40S", "NVIDIA A10", "NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe", "Tesla T4"),
    *("NVIDIA GeForce RTX 3090", "NVIDIA GeForce RTX 3090 Ti"),
]


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("NVIDIA H20", [0]),
        ("h20", [0]),
        ("H200", [1]),
        ("NVIDIA-H200-NVL", [2]),
        ("L4", [4]),
        ("L40", []),
        ("A10", [6]),
        ("A100", [7, 8]),
        ("80G", [3, 7, 8]),
        ("T4", [9]),
        ("RTX 3090", [10]),
        ("3090", [10, 11]),
    ],
)
def test_a_name_that_is_a_whole_model_chooses_that_model(tmp_path, name, chosen):
    planned = Planning(tmp_path, [gpu_node(str(n), model=m) for n, m in enumerate(MODELS)])
    for key, expected in (("use", set(chosen)), ("nouse", set(range(12)) - set(chosen))):
        template = marked({f"nvidia.com/{key}-gputype": name}, nvidia=1)
        pods = planned(workload("Deployment", template, replicas=12))
        assert {int(each["node"]) for each in pods if each["node"]} == expected
        said = " ".join(pods[0]["warnings"])
        assert ("write its whole name" in said) == (len(chosen) > 1)
        assert ("no card matches use-gputype" in said) == (not expected)


def test_a_whole_model_stays_whole_in_the_stored_request(tmp_path):
    planned = Planning(tmp_path, [gpu_node(model="NVIDIA H200")])
    planned(marked({"nvidia.com/use-gputype": "H200"}, nvidia=1))
    stored = decode(encode(planned.pods[0].request), Request).choice
    assert not stored.names("H200", "NVIDIA H200 NVL")
    assert Choice(models=("H200",)).names("H200", "NVIDIA H200 NVL")
