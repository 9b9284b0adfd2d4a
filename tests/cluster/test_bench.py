"""`aliquot bench --node` and `aliquot links --node`, in an image that has only Python."""

import json
import signal

import pytest

from tests.support.builders import IMAGE, quota
from tests.support.commands import assert_one_message, eventually

GPUS = {"n1": ["NVIDIA A30:24258"] * 2}
CONFIG = {"nvidiaGpu": "ignore"}
PYTHON = "example.com/python:1"
BENCH = ("aliquot", "bench", "--node=n1", "--tenants=2", "--repeats=1", "--warm-up=0", "-ojson")


@pytest.fixture(scope="module")
def cluster(installed):
    installed.load_python_image(PYTHON)
    return installed


def leftovers(cluster):
    names = cluster.kubectl("get", "pods,cm", "-oname").stdout.split()
    return [name for name in names if "/aliquot-" in name]


@pytest.fixture
def quotas(cluster):
    """Between them they refuse a pod without requests, and one without a limit."""
    cluster.apply(
        [quota("a", cpu=1, **{"requests.memory": "1Gi"}), quota("b", **{"limits.cpu": 2})]
    )
    eventually(lambda: all(q["status"].get("used") for q in cluster.get("quota")["items"]))
    yield
    cluster.kubectl("delete", "quota", "a", "b")


def test_the_report_comes_back_from_a_whole_card(cluster, quotas):
    result = cluster.kubectl(*BENCH, f"--image={PYTHON}", "--workloads=compute", "--seconds=0.2")
    report = json.loads(result.stdout)
    assert "aliquot.dev/gpus: 1" in result.stderr and "pushing memory" in result.stderr
    assert (report["node"], report["simulated"], report["gpu"]["usableMiB"]) == ("n1", True, 24258)
    failed = {trial["mode"]: trial["failed"] for trial in report["memory"]}
    assert failed == {"time-slicing": "neighbour", "slices": "greedy"}
    assert "nvidia-cuda-mps-control was not found" in report["notRun"][0]["reason"]
    assert leftovers(cluster) == []


def test_links_measures_every_card_of_the_node(cluster, quotas):
    result = cluster.kubectl("aliquot", "links", "--node=n1", f"--image={PYTHON}", "-ojson")
    assert "held to cpu: 2000m" in result.stderr
    report = json.loads(result.stdout)
    assert "aliquot.dev/gpus: 2" in result.stderr
    assert (report["node"], report["simulated"]) == ("n1", True)
    others = {
        check["id"]: check["status"] for check in report["checks"] if check["status"] != "pass"
    }
    assert others == {"nvlink": "not-tested"}
    assert leftovers(cluster) == []


def test_an_image_without_python_is_explained(cluster):
    result = cluster.kubectl(*BENCH, f"--image={IMAGE}", check=False)
    assert result.returncode == 2 and "--image must name" in result.stderr.splitlines()[-1]
    assert leftovers(cluster) == []
    assert_one_message(cluster.kubectl(*BENCH, "--node=n2", check=False), "there is no node n2")


def test_it_takes_every_replica_from_another_plugin_and_ctrl_c_removes_the_pod(cluster):
    cluster.start_other_plugin("n1", "nvidia.com/gpu", replicas=4)
    cluster.kubectl("label", "node/n1", "--overwrite", "nvidia.com/gpu.replicas=4")
    bench = cluster.plane.place.start("bench", *BENCH, f"--image={PYTHON}", "--seconds=600")
    eventually(lambda: "alone: compute" in bench.log.read_text())
    (pod,) = cluster.get("pods")["items"]
    assert pod["spec"]["schedulerName"] == "default-scheduler"
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "4"}
    assert bench.stop(signal.SIGINT) == 128 + signal.SIGINT
    assert leftovers(cluster) == []
