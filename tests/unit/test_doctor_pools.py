"""What `doctor` says of the nodes of an autoscaled pool."""

from datetime import UTC, datetime

import pytest

from aliquot.model.config import Config
from aliquot.model.pools import STARTUP_TAINT
from aliquot.model.validation import convert
from aliquot.tools.doctor.facts import Facts, NodeFacts
from aliquot.tools.doctor.report import diagnose
from tests.cluster.sandbox.paper import paper_node
from tests.support.builders import inventory

POOL = {"name": "a30", "labels": {"pool": "a30"}, "model": "NVIDIA A30", "memoryMiB": 24258}
LABELS = {"pool": "a30", "aliquot.dev/node": "true", "k8s.amazonaws.com/accelerator": "a30"}


def taints(*keys):
    return [{"key": key, "effect": "NoSchedule"} for key in keys]


def check(without="", tainted=("aliquot.dev/pool",), more_pools=(), scope="labelled", **changes):
    node = paper_node("n1", inventory(24258)) | {"spec": {"taints": taints(*tainted)}}
    node["metadata"]["labels"] = {key: text for key, text in LABELS.items() if key != without}
    config = convert({"scope": scope, "pools": [POOL | changes, *more_pools]}, Config)
    now, autoscalers = datetime.now(UTC), ["Deployment a/b"] * (without != "pool")
    facts = Facts(now, "v1.34.1", "own", [NodeFacts(node)], config, autoscalers=autoscalers)
    return next(each for each in diagnose(facts).checks if each.id == "autoscaler")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"without": "k8s.amazonaws.com/accelerator", "taints": taints(STARTUP_TAINT)},
        {"tainted": ["team", "ToBeDeletedByClusterAutoscaler"], "taints": taints("team")},
        {"tainted": ["nvidia.com/gpu"], "scope": "all"},
    ],
)
def test_a_sound_pool_passes(settings):
    found = check(**settings)
    assert (found.status, found.fix) == ("pass", "") and "pool a30: 1" in found.detail


@pytest.mark.parametrize(
    ("settings", "status", "text"),
    [
        ({"without": "pool"}, "not-tested", "by the labels pool=a30"),
        ({"without": "aliquot.dev/node"}, "fail", "the label aliquot.dev/node=true"),
        ({"without": "k8s.amazonaws.com/accelerator"}, "fail", STARTUP_TAINT),
        ({"tainted": []}, "fail", "the taint aliquot.dev/pool:NoSchedule"),
        ({"tainted": ["node.kubernetes.io/not-ready"]}, "fail", "it has no taint"),
        ({"tainted": ["nvidia.com/gpu"]}, "warn", "most GPU pods tolerate"),
        ({"tainted": ["team"]}, "warn", "do not tolerate its taint team"),
        (
            {"more_pools": [POOL | {"name": "twin", "labels": {"aliquot.dev/node": "true"}}]},
            "fail",
            "both pool a30 and pool twin",
        ),
        ({"gpusPerNode": 2, "memoryMiB": 40000}, "warn", "write gpusPerNode: 1, memoryMiB: 24258"),
        ({"model": "L4", "replicas": 4}, "warn", "write model: A30, replicas: 1"),
    ],
)
def test_each_fault_of_a_pool_is_found_and_has_a_fix(settings, status, text):
    found = check(**settings)
    assert found.status == status and found.fix and text in f"{found.detail}\n{found.fix}"
