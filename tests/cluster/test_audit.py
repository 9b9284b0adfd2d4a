"""`aliquot audit --node`, in an image that has only Python."""

import json

import pytest

from aliquot.kube.nodes import KubeNode
from aliquot.tools.smoke.asking import asking_on
from tests.support.builders import quota
from tests.support.commands import eventually

GPUS = {"n1": ["NVIDIA A30:24258"]}
PYTHON = "example.com/python:1"


@pytest.fixture(scope="module")
def cluster(installed):
    installed.load_python_image(PYTHON)
    return installed


def audit(cluster, *flags):
    command = ("aliquot", "audit", "--node=n1", f"--image={PYTHON}", "-ojson", *flags)
    result = cluster.kubectl(*command, check=False)
    assert result.stdout, result.stderr
    assert "aliquot-audit" not in cluster.kubectl("get", "pods,cm", "-A", "-oname").stdout
    report = json.loads(result.stdout)
    return result.returncode, report, {check["id"]: check for check in report["checks"]}


def test_a_slice_and_a_whole_card_are_audited_also_under_a_quota(cluster):
    cluster.apply(quota(cpu=1, **{"limits.cpu": 2, "limits.memory": "2Gi"}))
    eventually(lambda: cluster.get("quota/gpus")["status"].get("used"))
    status, report, checks = audit(cluster)
    assert (status, report["node"], report["simulated"]) == (0, "n1", True)
    assert [check["status"] for check in checks.values()] == [
        *["pass"] * 5,
        *("not-tested", "warn", "warn"),
    ]
    assert report["coveredPercent"] > 98
    assert "Layers: limiter" in checks["memory-limit"]["detail"]
    assert "1 card, and none besides what aliquot gave it" in checks["visibility"]["detail"]
    assert "behind the scheduler's back" in checks["visibility"]["detail"]


def test_another_plugins_replica_on_a_driver_that_does_not_scrub(cluster):
    cluster.start_other_plugin("n1", "nvidia.com/gpu", replicas=4)
    cluster.kubectl("label", "node/n1", "--overwrite", "nvidia.com/gpu.replicas=4")
    eventually(lambda: not asking_on(KubeNode(cluster.get("node", "n1"))).is_ours)
    cluster.inject("n1", "no-scrub")
    status, report, checks = audit(cluster, "--namespace=kube-system")
    assert (status, report["gpu"]["mode"]) == (1, "time-sliced")
    statuses = [checks[name]["status"] for name in ("residue", "scrub-setting", "memory-limit")]
    assert statuses == ["fail", "fail", "warn"]
    assert "NVIDIA_VISIBLE_DEVICES=all reached no card" in checks["visibility"]["detail"]
