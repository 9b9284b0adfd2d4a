"""What NVIDIA's names mean on each node, and the other ways to choose a card."""

from functools import partial

import pytest

from aliquot.model.config import Config
from aliquot.placement.filter.reasons import explain
from aliquot.placement.placer import Placer
from aliquot.queries.offers import offers_report
from aliquot.tools.inspect.allowances import offers_text
from tests.support.builders import (
    admitted,
    annotated,
    container,
    node,
    place,
    pod,
    request,
    time_slicing,
    workload,
)
from tests.support.planning import Planning, gpu_node, outcome

MIG_MODE = {"nvidia.com/vgpu-mode": "mig"}
MIXED = {"migStrategy": "mixed"}
a100 = partial(gpu_node, mib=40960, model="A100")


@pytest.fixture
def on(tmp_path):
    def outcomes(nodes, *manifests, **config):
        outcomes.pods = Planning(tmp_path, nodes, **config)(*manifests)
        outcomes.reason = outcomes.pods[-1]["reason"]
        return list(map(outcome, outcomes.pods))

    return outcomes


def test_each_replica_is_held_to_its_share_of_what_is_usable(on):
    nodes = [gpu_node(mib=15360, reservedMiB=388, plugin=time_slicing(3))]
    pods = on(nodes, workload("Deployment", pod(nvidia=1), replicas=4))
    assert pods == [("n1", (0, 4990))] * 3 + ["pending"]
    assert "0 of 3 are free" in on.reason
    assert on.pods[0]["slices"][0] | {"enforced": True, "whole": False} == on.pods[0]["slices"][0]


def test_a_name_means_what_each_node_says(on):
    nodes = [gpu_node("sliced", plugin=time_slicing(4, renameByDefault=True)), gpu_node("whole")]
    assert on(nodes, pod("a", shared=1), pod("b", nvidia=1), pod("c", nvidia=1)) == [
        ("sliced", (0, 4000)),
        ("whole", (0, 16000)),
        "pending",
    ]
    assert on(nodes[:1], pod(nvidia=1)) == ["pending"]
    assert "only nvidia.com/gpu.shared" in on.reason


@pytest.mark.parametrize(
    ("limits", "cards", "slices"),
    [
        ({"shared": 2}, 2, [(0, 8000)]),
        ({"shared": 6}, 2, [(0, 16000), (1, 8000)]),
        ({"nvidia": 2}, 2, [(0, 4000), (1, 4000)]),
        ({"nvidia": 3}, 2, [(0, 8000), (1, 4000)]),
        ({"nvidia": 2}, 1, [(0, 8000)]),
    ],
)
def test_n_replicas_get_n_shares(on, limits, cards, slices):
    plugin = time_slicing(4, renameByDefault="shared" in limits)
    assert on([gpu_node(count=cards, plugin=plugin)], pod(**limits)) == [("n1", *slices)]


def test_more_than_one_is_refused_only_where_every_node_says_so(on):
    strict = gpu_node("strict", plugin=time_slicing(4, failRequestsGreaterThanOne=True))
    lax = gpu_node("lax", plugin=time_slicing(2))
    assert on([strict], pod(nvidia=2)) == ["refused"]
    assert "failRequestsGreaterThanOne" in on.reason and "gpu-memory: 8000Mi" in on.reason
    assert on([strict, lax], pod("a", nvidia=2), pod("b", nvidia=2)) == [
        ("lax", (0, 16000)),
        "pending",
    ]


def test_mps_shares_compute_too_and_gives_one_slice(on):
    nodes = [gpu_node(plugin=time_slicing(10, method="mps", renameByDefault=True))]
    assert on(nodes, pod("a", shared=1), pod("b", shared=2)) == [("n1", (0, 1600)), "refused"]
    assert on.pods[0]["slices"][0]["computePercent"] == 10


def test_an_mps_card_serves_only_its_replicas_and_has_its_own_shared_memory(on):
    nodes = [gpu_node(plugin=time_slicing(4, method="mps", failRequestsGreaterThanOne=False))]
    own = pod("c", nvidia=1)
    own["spec"]["containers"][0]["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm/"}]
    assert on(nodes, pod("a", memory="1Gi"), pod("b", nvidia=2), own) == [
        "pending",
        "refused",
        "pending",
    ]
    assert "MPS, which serves only equal replicas" in on.pods[0]["reason"]
    assert "remove the pod's own mount" in on.pods[2]["reason"]


def test_sized_requests_use_what_replicas_leave(on):
    pods = pod("a", nvidia=1), pod("b", memory="9000Mi"), pod("c", nvidia=1), pod("d", gpumem=3000)
    assert on([gpu_node(plugin=time_slicing(4))], *pods) == [
        *(("n1", (0, 4000)), ("n1", (0, 9000)), "pending", ("n1", (0, 3000)))
    ]


@pytest.mark.parametrize(
    ("plugin", "key", "mib"),
    [
        ({"flags": {"migStrategy": "single"}}, "nvidia.com/gpu", 19968),
        ({"flags": MIXED}, "nvidia.com/mig-3g.20gb", 19968),
        (time_slicing(2, flags={"migStrategy": "single"}), "nvidia.com/gpu", 9984),
        (
            time_slicing(4, "mig-3g.20gb", flags=MIXED, renameByDefault=True),
            "nvidia.com/mig-3g.20gb.shared",
            4992,
        ),
    ],
)
def test_mig_instances_by_name(on, plugin, key, mib):
    nodes = [a100(mig=["3g.20gb", "3g.20gb"], plugin=plugin)]
    count = 2 * 19968 // mib
    pods = on(nodes, workload("Deployment", pod(**{key: 1}), replicas=count + 1))
    assert pods == [("n1", (0, mib))] * count + ["pending"]
    assert on.pods[0]["slices"][0]["mig"] == {"profile": "3g.20gb", "instance": 0}


@pytest.mark.parametrize(
    ("plugin", "manifest", "reason"),
    [
        ({"flags": MIXED}, pod(**{"nvidia.com/mig-1g.5gb": 1}), "none is made on demand"),
        ({}, pod(**{"nvidia.com/mig-3g.20gb": 1}), "migStrategy is none"),
        ({"flags": MIXED}, pod(memory="1Gi"), "only MIG instances"),
        ({}, pod(gpumem=30000, metadata=annotated(**MIG_MODE)), "19968 MiB, and none is made"),
    ],
)
def test_what_mig_cannot_give_is_named(on, plugin, manifest, reason):
    assert on([a100(mig=["3g.20gb"], plugin=plugin)], manifest) == ["pending"]
    assert reason in on.reason


def test_mig_mode_takes_the_smallest_instances_that_are_large_enough(on):
    nodes = [
        a100("large", mig=["7g.40gb"]),
        a100("mixed", mig=["3g.20gb", "1g.5gb", "2g.10gb"]),
        a100("plain"),
    ]
    pair, single = (pod(nvidia=n, gpumem=8000, metadata=annotated(**MIG_MODE)) for n in (2, 1))
    assert on(nodes, pair, single, single) == [
        ("mixed", (0, 9856), (0, 19968)),
        ("large", (0, 40192)),
        "pending",
    ]
    assert on(nodes, single) == [("mixed", (0, 9856))] and on.pods[0]["slices"][0]["whole"]


@pytest.mark.parametrize(
    ("limits", "whole"),
    [
        ({"huawei": 124}, False),
        ({"huawei": 125}, True),
        ({"huawei": 8, "huawei_compute": 100}, True),
    ],
)
def test_all_of_huaweis_memory_or_compute_takes_the_card(limits, whole):
    (piece,) = place(node(16100), request(**limits)).slices
    assert (piece.whole, piece.memory_mib == 16100) == (whole, whole)


@pytest.mark.parametrize(
    ("annotation", "value", "chosen"),
    [
        ("use-gputype", "v100, a100", "b"),
        ("use-gputype", "NVIDIA-A10G", "a"),
        ("nouse-gputype", "10", "pending"),
        ("use-gpuuuid", "GPU-b,GPU-x", "b"),
        ("nouse-gpuuuid", "GPU-a", "b"),
        ("use-gpuuuid", "GPU-x", "pending"),
    ],
)
def test_choice_by_model_and_uuid(on, annotation, value, chosen):
    nodes = [
        gpu_node("a", model="NVIDIA A10G", uuids=["GPU-a"]),
        gpu_node("b", model="NVIDIA A100-SXM4", uuids=["GPU-b"]),
    ]
    (result,) = on(
        nodes, pod(nvidia=1, metadata={"annotations": {f"nvidia.com/{annotation}": value}})
    )
    assert chosen in (result, result[0])
    assert chosen != "pending" or f"{annotation} {value}" in on.reason
    assert any("several models" in text for text in on.pods[0]["warnings"]) == (value == "10")


def test_numa_bind_keeps_a_containers_cards_together(on):
    cards = [{"model": "T4", "memoryMiB": 16000, "numaNode": n} for n in (0, 1, 1)]
    bound = pod(nvidia=2, metadata=annotated(**{"nvidia.com/numa-bind": "true"}))
    assert on([{"name": "n1", "gpus": cards}], bound) == [("n1", (1, 16000), (2, 16000))]
    assert on([{"name": "n1", "gpus": cards[:2]}], bound) == ["pending"]
    assert "within one NUMA node" in on.reason


@pytest.mark.parametrize(
    ("nodes", "cards", "places"),
    [("spread", "binpack", ["a0", "b0", "a0"]), ("binpack", "spread", ["a0", "a1", "a0"])],
)
def test_a_pod_may_choose_its_policies(on, nodes, cards, places):
    policies = {"hami.io/node-scheduler-policy": nodes, "hami.io/gpu-scheduler-policy": cards}
    web = workload("Deployment", pod(gpumem=1000, metadata=annotated(**policies)), replicas=3)
    found = on([gpu_node("a", count=2), gpu_node("b", count=2)], web)
    assert [f"{name}{gpu}" for name, (gpu, _) in found] == places


def test_nodes_have_nvidias_labels_unless_they_say_otherwise(on):
    sliced = gpu_node("a", model="Tesla T4", plugin=time_slicing(4))
    named = gpu_node("b", model="Tesla T4", labels={"nvidia.com/gpu.product": "mine"})
    for product, name in (("Tesla-T4-SHARED", "a"), ("mine", "b")):
        selector = {"nodeSelector": {"nvidia.com/gpu.product": product}}
        assert on([sliced, named], pod(memory="1Gi", spec=selector))[0][0] == name


def test_schedule_only_fractions_and_enforced_slices_never_share_a_node():
    old = request(nvidia=0.25)
    new = admitted(pod(nvidia=0.25), nvidia_gpu="schedule-only").request
    for first, second in ((old, new), (new, old)):
        node_info = node(16000, 16000, 16000)
        (piece,) = place(node_info, first).slices
        assert (piece.memory_mib, piece.needs_limiter) == (3968, first is old)
        assert place(node_info, second) is None
        assert "never share a node" in explain(second, [node_info], Config()).text
        assert place(node_info, request(nvidia=1)) and place(node_info, first)
        for name in ("pod-0", "pod-2"):
            node_info.release(name)
        assert place(node_info, second)


def test_one_pod_cannot_be_both(on):
    for limits, result in (({"memory": "1Gi"}, "refused"), ({"nvidia": 1}, "pending")):
        both = pod("p", container("a", nvidia=0.25), container("b", **limits))
        assert on([gpu_node(plugin=time_slicing(4))], both, nvidiaGpu="schedule-only") == [result]


def test_under_ignore_cards_of_nvidias_plugin_are_not_sold(on):
    nodes = [gpu_node("theirs", plugin=time_slicing(4)), gpu_node("ours")]
    mixed = pod("d", container("a", nvidia=1), container("b", memory="1Gi"))
    pods = pod("a", nvidia=1), pod("b", gpus=1), pod("c", memory="1Gi"), mixed
    assert on(nodes, *pods, nvidiaGpu="ignore") == [
        *("ignored", ("ours", (0, 16000)), "pending", "refused")
    ]


def test_offers_are_listed_with_what_is_free(tmp_path):
    sliced = time_slicing(4, "mig-3g.20gb", flags=MIXED, renameByDefault=True)
    nodes = [
        gpu_node("a", model="A|B", count=2, plugin=time_slicing(4)),
        a100("b", mig=["3g.20gb", "3g.20gb"], plugin=sliced),
    ]
    placer = Placer.of(Planning(tmp_path, nodes).cluster)
    place(placer.ledger.node("a"), request(memory="5000Mi"))
    report = offers_report(placer.ledger.nodes.values(), Config())
    assert offers_text(report, in_markdown=True)[:4] == [
        "| Model | Resource | Cards | Slices per card | MiB per slice | Free |",
        "|---|---|---|---|---|---|",
        "| A100 | nvidia.com/mig-3g.20gb.shared | 1 | 8 | 4992 | 8 of 8 |",
        r"| A\|B | nvidia.com/gpu | 2 | 4 | 4000 | 6 of 8 |",
    ]
