import pytest

from aliquot.control.scheduler.cache import Cache
from aliquot.kube.objects import LiveNode
from aliquot.model.config import Config
from aliquot.model.pod import LivePod
from aliquot.model.quota import parse_quota
from tests.support.builders import (
    SIDECAR,
    annotated,
    container,
    inventory,
    pod,
    quota,
    request,
    time_slicing,
    workload,
)
from tests.support.planning import Planning, gpu_node, outcome

NODES = [
    gpu_node("plain", count=16),
    gpu_node("sliced", count=4, plugin=time_slicing(4, renameByDefault=True)),
]


@pytest.fixture
def planned(tmp_path):
    return Planning(tmp_path, NODES)


def placed_of_eight(planned, limit, manifest):
    pods = planned(limit, workload("Deployment", manifest, replicas=8))
    for waiting in (each for each in pods if each["status"] != "placed"):
        assert waiting["reason"].startswith("quota gpus of namespace default allows")
    return sum(pod["status"] == "placed" for pod in pods)


INITS = {"initContainers": [container(f"i{n}", memory="8000Mi") for n in range(3)]}


@pytest.mark.parametrize("key", ["requests.aliquot.dev/gpu-memory", "limits.nvidia.com/gpumem"])
@pytest.mark.parametrize(
    ("manifest", "count"),
    [
        (pod(nvidia=2, gpumem=2048), 3),
        (pod(gpumem_percent=50), 2),
        (pod(nvidia=1), 1),
        (pod(nvidia=0.25), 4),
        (pod(aliyun=5), 3),
        (pod(metadata=annotated(gpu_fraction="0.5")), 2),
        (pod(memory="1000Mi", spec=INITS), 2),
        (pod(memory="3000Mi", spec={"initContainers": [container("s", SIDECAR, aliyun=1)]}), 3),
    ],
)
def test_memory_is_charged_as_booked_whatever_the_form(planned, key, manifest, count):
    assert placed_of_eight(planned, quota(**{key: "16000Mi"}), manifest) == count


@pytest.mark.parametrize(
    ("hard", "manifest", "count"),
    [
        ({"memory": "16000Mi"}, pod(shared=1), 4),
        ({"compute": 250}, pod(nvidia=2, gpumem=1000, gpucores=30), 4),
        ({"compute": 250}, pod(nvidia=1), 2),
        ({"compute": 0}, pod(memory="1Gi"), 8),
        ({"gpus": 5}, pod(memory="1Gi", gpus=2), 2),
        ({"nvidia": 3}, pod(nvidia=1), 3),
        ({"nvidia": 3}, pod(nvidia=1, gpumem=1000), 3),
        ({"nvidia": 1}, pod(nvidia=0.2), 5),
        ({"nvidia": 3}, pod(gpus=1), 3),
        ({"nvidia": 1}, pod(memory="4000Mi"), 4),
        ({"nvidia": 0, "memory": "8000Mi"}, pod(memory="4000Mi"), 2),
        ({"nvidia": 0, "vgpus": 4}, pod(vgpus=2, vgpu_memory=1000), 2),
        ({"nvidia": 0}, pod(shared=1), 8),
        ({"gpumem": 8000}, pod(shared=1), 2),
        ({"gpumem": 0, "shared": 3}, pod(shared=1), 3),
        ({"shared": 5}, pod(shared=2), 2),
        ({"gpumem": 5000}, pod(gpumem=2000), 2),
        ({"aliyun": 7}, pod(aliyun=3), 2),
        ({"huawei": 24}, pod(huawei=8), 3),
    ],
)
def test_each_key_holds_in_its_own_unit(planned, hard, manifest, count):
    assert placed_of_eight(planned, quota(**hard), manifest) == count


def selecting(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return {"scopeSelector": {"matchExpressions": [expression]}}


@pytest.mark.parametrize(
    ("scopes", "spec", "is_covered"),
    [
        ({"scopes": ["Terminating"]}, {}, False),
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 5}, True),
        ({"scopes": ["BestEffort", "NotTerminating"]}, {}, True),
        ({"scopes": ["BestEffort"]}, {"initContainers": [container("i", cpu=1)]}, False),
        (selecting("In", "low"), {"priorityClassName": "low"}, True),
        (selecting("In", "low"), {}, False),
        (selecting("NotIn", "high"), {}, True),
        (selecting("Exists"), {}, False),
    ],
)
def test_scopes(planned, scopes, spec, is_covered):
    found = placed_of_eight(planned, quota(spec=scopes, memory="1Gi"), pod(memory="1Gi", spec=spec))
    assert found == (1 if is_covered else 8)


def test_a_quota_applies_to_its_namespace_from_where_it_stands(planned):
    early, late, other = (pod(name, memory="2Gi") for name in "abc")
    other["metadata"]["namespace"] = "other"
    pods = planned(early, quota(memory="3Gi"), late, other)
    assert [pod["status"] for pod in pods] == ["placed", "pending", "placed"]
    assert pods[1]["reason"].endswith(
        "allows 3072 MiB of requests.aliquot.dev/gpu-memory; 2048 MiB is in use, "
        "and this pod takes 2048 MiB"
    )


@pytest.mark.parametrize("tightest", range(3))
def test_every_quota_of_a_namespace_is_charged(planned, tightest):
    quotas = [quota(f"q{n}", memory="9Gi" if n == tightest else "20Gi") for n in range(3)]
    pods = planned(*quotas, workload("Deployment", pod(nvidia=2, gpumem=2048), replicas=3))
    assert [pod["status"] for pod in pods] == ["placed", "placed", "pending"]
    assert pods[2]["reason"].startswith(f"quota q{tightest} ")


def test_a_fraction_goes_to_the_card_that_the_quota_can_afford(tmp_path):
    cards = [{"model": "x", "memoryMiB": mib} for mib in (16384, 81920)]
    planned = Planning(tmp_path, [{"name": "n1", "gpus": cards}], placement="spread")
    assert outcome(planned(quota(memory="8Gi"), pod(nvidia=0.5))[0]) == ("n1", (0, 8192))


@pytest.mark.parametrize(
    ("hard", "note"),
    [
        ({"requests.cpu": 1}, "models only a quota's GPU keys"),
        ({"spec": {"scopes": ["NotTerminated"]}}, "did you mean NotTerminating"),
        ({"memory": 4096}, "without a unit is bytes"),
        ({"nvidia.com/gpu": 1}, "write requests.nvidia.com/gpu"),
        ({"requests.aliquot.dev/gpu-mem": 1}, "did you mean requests.aliquot.dev/gpu-memory"),
    ],
)
def test_a_quota_that_cannot_be_meant_gets_a_note(planned, hard, note):
    planned(quota(**hard))
    assert note in planned.notes[0]


def test_a_burst_stays_within_the_quota_and_raising_it_wakes_who_waits():
    cache = Cache(Config(), lambda: 0.0)
    cache.see_node("n1", LiveNode("n1", "", inventory(*[16000] * 8)))

    def limit_to(gpus, used_by_others=0):
        raw = quota(nvidia=gpus) | {"status": {"used": {"requests.nvidia.com/gpu": used_by_others}}}
        cache.see_quota("default/gpus", parse_quota(raw))

    limit_to(3, used_by_others=1)
    pods = [LivePod(n, "default", n, "", False, request(nvidia=1), False, None) for n in "abc"]
    assert [cache.offer(pod, ["n1"]) == ["n1"] for pod in pods] == [True, True, False]
    assert cache.take_pods_to_wake() == []
    limit_to(1)
    assert "allows 1 of requests.nvidia.com/gpu" in cache.commit("a", "n1")
    cache.see_quota("default/gpus", None)
    assert cache.take_pods_to_wake() == [pods[2]]
