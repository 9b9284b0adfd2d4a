"""The figures, the policy and the page of `aliquot bench`, and its pod."""

import json
import re

import pytest

from aliquot.kube.nodes import KubeNode
from aliquot.model.errors import UnavailableError
from aliquot.probes.bench import figures
from aliquot.probes.bench.figures import Sample
from aliquot.tools.bench.page import bench_page
from aliquot.tools.bench.policy import draft_policy
from aliquot.tools.bench.text import bench_text
from aliquot.tools.pods.pod import Job, check_start, pod_manifest
from aliquot.tools.pods.settings import PodSettings
from aliquot.tools.pods.whole_card import whole_card_limits
from tests.support.builders import container, pod
from tests.support.commands import aliquot

HELD = {"time-slicing": "neighbour", "slices": "greedy", "mps": "greedy"}


def report(slowdowns, tolerated=2.5, failed=HELD, command=()):
    """`slowdowns` is by mode and number of tenants."""
    alone, results, memory = figures.summary([[Sample(100, [0.01])]]), [], []
    for (mode, tenants), slowdown in ({("alone", 1): 1} | slowdowns).items():
        case = {"mode": mode, "tenants": tenants}
        summary = figures.summary([[Sample(100 / slowdown, [0.01 * slowdown])] * tenants])
        compared = figures.comparison("compute", summary, alone)
        results.append({"workload": "compute"} | case | summary | compared)
        if mode in failed:
            sizes = {"shareMiB": 100, "greedyMiB": None, "neighboursFailed": 0}
            memory.append(case | sizes | {"failed": failed[mode]})
    settings = {"seconds": 2, "warmUpSeconds": 1, "repeats": 1, "burst": False}
    made = {
        "simulated": True,
        "node": None,
        "gpu": {"model": "A30", "usableMiB": 24258, "driver": "580"},
        "settings": settings | {"command": command},
        "workloads": [{"name": "compute", "judgedBy": "throughput"}],
        "results": results,
        "memory": memory,
        "notRun": [],
        "notes": [],
    }
    return made | {"policy": draft_policy(made, tolerated)}


def node(allocatable, **labels):
    named = {f"nvidia.com/gpu.{key.replace('_', '-')}": value for key, value in labels.items()}
    return {"metadata": {"name": "n1", "labels": named}, "status": {"allocatable": allocatable}}


def test_figures_pool_the_repeats_and_judge_by_the_worst_copy():
    steps = [n / 1000 for n in range(1, 101)]
    shared = figures.summary(
        [[Sample(27, steps[:50]), Sample(10, [0.2])], [Sample(33, steps[50:]), Sample(10, [0.3])]]
    )
    assert shared["copies"][0]["latencyMs"] == {"p50": 50, "p95": 95, "p99": 99}
    assert (shared["throughput"], shared["spreadPercent"], shared["fairness"]) == (40, 15, 0.8)
    alone = figures.summary([[Sample(50, [0.1])]])
    assert figures.comparison("compute", shared, alone) == {"totalPercent": 80, "slowdown": 5}
    assert figures.comparison("latency", shared, alone)["slowdown"] == 3
    assert "differ by up to 15%" in next(figures.doubts([alone, shared]))
    idle = alone | {"workload": "command", "totalPercent": 240}
    assert "up to 240% of what one does alone" in list(figures.doubts([idle]))[-1]


@pytest.mark.parametrize(
    ("slowdowns", "tolerated", "failed", "expected"),
    [
        ({("slices", 2): 2.1, ("slices", 4): 4.2}, 2.5, HELD, ("slices", 2)),
        ({("slices", 2): 2.1, ("slices", 4): 4.2}, 5, HELD, ("slices", 4)),
        ({("slices", 2): 2.1, ("slices", 4): 4.2}, 2, HELD, ("whole", 1)),
        ({("slices", 2): 2.1, ("mps", 2): 2.0}, 2.5, HELD, ("slices", 2)),
        ({("slices", 2): 2.1, ("mps", 2): 1.3}, 2.5, HELD, ("mps", 2)),
        ({("slices", 2): 2.1, ("mps", 2): 1.3}, 2.5, HELD | {"mps": "neighbour"}, ("slices", 2)),
        ({("slices", 2): 3, ("time-slicing", 2): 2}, 2.5, HELD, ("time-slicing", 2)),
        ({("slices", 2): 2, ("time-slicing", 2): 2}, 2.5, {"slices": "neighbour"}, ("whole", 1)),
        ({}, 2.5, HELD, ("whole", 1)),
    ],
)
def test_the_policy_follows_the_numbers(slowdowns, tolerated, failed, expected):
    (rule,) = report(slowdowns, tolerated, failed)["policy"]["rules"]
    assert (rule["mode"], rule["tenants"]) == expected


@pytest.mark.parametrize("mode", ["slices", "time-slicing", "mps", None])
def test_the_drafted_config_puts_just_that_many_tenants_on_the_card(mode, tmp_path):
    (rule,) = report({(mode, 4): 2} if mode else {})["policy"]["rules"]
    host = {"name": "n1", "gpus": [{"model": "A30", "memoryMiB": 24258}]}
    host |= {key: rule[key] for key in ("devicePluginConfig",) if rule[key]}
    (tmp_path / "c.json").write_text(json.dumps({"config": rule["config"] or {}, "nodes": [host]}))
    pods = [pod(f"p{n}", container(**rule["limits"])) for n in range(rule["tenants"] + 1)]
    manifests = "\n---\n".join(map(json.dumps, pods))
    result = aliquot("plan", "-", f"--cluster={tmp_path}/c.json", "-ojson", input=manifests)
    statuses = [each["status"] for each in json.loads(result.stdout)["pods"]]
    assert statuses == ["placed"] * rule["tenants"] + ["pending"]


def test_users_text_is_escaped_and_every_chart_says_simulated():
    text = "<script>\x1b\udcff"
    made = report({("slices", 2): 2}, command=["echo", text]) | {"node": text}
    made["notRun"] = [{"mode": "mps", "tenants": 2, "trial": "all", "reason": text}]
    page = bench_page(made)
    assert b"<script" not in page.encode() and not re.search(r"src=|href=|url\(|@import", page)
    titles = re.findall("<figcaption>(.*?)<", page)
    assert len(titles) == 4 and all("simulated" in title for title in titles)
    assert all(line.isprintable() for line in bench_text(made))
    assert "simulated" not in bench_page(made | {"simulated": False})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (node({"nvidia.com/gpu": "8"}), {"nvidia.com/gpu": 1}),
        (node({"nvidia.com/gpu": "8"}, replicas="4"), {"nvidia.com/gpu": 8}),
        (node({"nvidia.com/gpu": "0", "nvidia.com/gpu.shared": "4"}), {"nvidia.com/gpu.shared": 4}),
        (node({"nvidia.com/gpu.aliquot": "1k"}, replicas="4"), {"aliquot.dev/gpus": 1}),
        (node({"nvidia.com/gpu": "4"}, sharing_strategy="mps"), "MPS daemon"),
        (node({"nvidia.com/gpu": "7"}, product="A100-MIG-1g.5gb"), "MIG instances"),
        (node({"cpu": "4"}), "offers no nvidia.com/gpu"),
    ],
)
def test_what_makes_a_whole_card(given, expected):
    if isinstance(expected, dict):
        assert whole_card_limits(KubeNode(given)) == expected
    else:
        with pytest.raises(UnavailableError, match=expected):
            whole_card_limits(KubeNode(given))


def test_the_pod_keeps_a_commands_dollars_and_respects_a_cordon():
    taints = [
        {"key": k, "effect": "NoSchedule"} for k in ("gpu", "node.kubernetes.io/unschedulable")
    ]
    job = Job("bench", "echo $(HOME) $$", {}, PodSettings())
    spec = pod_manifest("name", KubeNode(node({}) | {"spec": {"taints": taints}}), job)["spec"]
    assert spec["containers"][0]["command"][-1] == "echo $$(HOME) $$$$"
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["gpu"]


@pytest.mark.parametrize(
    ("status", "waited", "expected"),
    [
        ({"phase": "Failed", "message": "request for 4 is too large"}, 0, "too large"),
        ({"conditions": [{"reason": "Unschedulable", "message": "Insufficient"}]}, 20, "no room"),
        (
            {"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]},
            0,
            "pull",
        ),
        ({}, 61, "raise --timeout"),
    ],
)
def test_a_pod_that_will_not_start_is_given_up(status, waited, expected):
    check_start({"conditions": [{"reason": "Unschedulable"}]}, 1, 60)
    with pytest.raises(UnavailableError, match=expected):
        check_start(status, waited, 60)
