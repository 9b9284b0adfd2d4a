"""MIG instances are made for pods, and go with them."""

import json
import sys

import pytest

from aliquot.kube.objects import live_node, live_pod
from aliquot.model.names import MIG_LABEL
from tests.cluster.sandbox.node import DRIVER
from tests.support.builders import namespace, pod
from tests.support.commands import eventually

GPUS = {"n1": ["NVIDIA A100-SXM4-40GB", "--mig=empty"]}
LIST = """
import json, sys
from aliquot.gpu.mig import dividing
from aliquot.gpu.nvml import read_driver
with dividing(read_driver(sys.argv[1]).cards[0].uuid, sys.argv[1]) as card:
    exec(sys.argv[2])
    print(json.dumps(sorted((i.start, i.profile, len(i.compute_ids)) for i in card.instances())))
"""


def instances(cluster, first="pass"):
    """What the driver has: each one's start, its profile, and how many compute instances."""
    done = cluster.nodes["n1"].place.run(sys.executable, "-c", LIST, DRIVER, first)
    return list(map(tuple, json.loads(done.stdout)))


def asking(name, profile):
    return pod(name, **{f"nvidia.com/mig-{profile}": 1})


def inventory(cluster):
    return live_node(cluster.get("node/n1")).inventory


@pytest.fixture
def handed_over(cluster):
    cluster.kubectl("label", "--overwrite", "node/n1", f"{MIG_LABEL}=true")
    eventually(lambda: not inventory(cluster).gpus[0].withheld)
    yield cluster
    cluster.inject("n1", "recover")
    cluster.clear()
    eventually(lambda: instances(cluster) == [])


def test_nothing_is_made_on_a_card_that_was_not_handed_over(cluster):
    (card,) = inventory(cluster).gpus
    assert MIG_LABEL in card.withheld and not card.on_demand


def test_four_instances_fill_a_card_and_a_whole_one_follows(handed_over):
    cluster = handed_over
    by_size = pod(
        "by-size", memory="8Gi", metadata={"annotations": {"nvidia.com/vgpu-mode": "mig"}}
    )
    for count, each in enumerate((asking("large", "3g.20gb"), asking("medium", "2g.10gb")), 1):
        cluster.apply(each)
        cluster.wait_running(count)
    cluster.apply([asking("small", "1g.5gb"), asking("tiny", "1g.5gb")])
    cluster.wait_running(4)
    assert [each[1:] for each in instances(cluster)] == [
        (profile, 1) for profile in ("2g.10gb", "1g.5gb", "1g.5gb", "3g.20gb")
    ]
    tenant = cluster.probe("medium").start()
    assert (tenant.allocate(9000 << 20), tenant.allocate(1000 << 20)) == (0, 2)
    assert "MIG 2g.10gb" in cluster.execute("medium", "nvidia-smi", "-L").stdout
    assert "3g.20gb" not in cluster.execute("medium", "nvidia-smi", "-L").stdout

    def use_is_shown():
        (card,) = cluster.inspect()["nodes"][0]["gpus"]
        (shown,) = next(each for each in card["pods"] if each["name"] == "medium")["slices"]
        assert shown["mig"] == {"profile": "2g.10gb", "instance": 0} and shown["layers"] == ["mig"]
        return shown["usedMiB"] >= 9000 and not card["unsoldMiB"]

    eventually(use_is_shown)
    tenant.finish()
    cluster.apply(asking("whole", "7g.40gb"))
    eventually(lambda: "no card has a free place for a 7g.40gb" in cluster.events("whole"))
    cluster.kubectl("delete", "pod", "large", "medium", "small", "tiny", "--now")
    cluster.wait_running(1)
    assert instances(cluster) == [(0, "7g.40gb", 1)]
    cluster.kubectl("delete", "pod", "whole", "--now")
    cluster.apply(by_size)
    cluster.wait_running(1)
    assert instances(cluster) == [(6, "1g.10gb", 1)]


def test_an_agent_that_is_killed_between_the_two_calls_finishes_the_instance(handed_over):
    cluster = handed_over
    cluster.inject("n1", "compute-instance-hangs")
    cluster.apply(asking("tenant", "3g.20gb"))
    eventually(lambda: instances(cluster) == [(4, "3g.20gb", 0)])
    cluster.agents["n1"].stop()
    cluster.inject("n1", "recover")
    assert instances(cluster) == [(4, "3g.20gb", 0)]
    cluster.agents["n1"].start()
    cluster.wait_running(1)
    assert instances(cluster) == [(4, "3g.20gb", 1)]


def test_an_instance_that_is_in_use_stays_booked_and_is_reported(handed_over):
    cluster = handed_over
    cluster.apply(asking("first", "4g.20gb"))
    cluster.wait_running(1)
    cluster.inject("n1", "instance-in-use")
    cluster.kubectl("delete", "pod", "first", "--now")
    eventually(lambda: "4g.20gb at slot 0 of GPU 0 cannot be destroyed" in cluster.events("n1"))
    assert "cannot be destroyed" in cluster.kubectl("aliquot", "inspect").stdout
    assert cluster.inspect()["nodes"][0]["gpus"][0]["bookedMiB"] == 40192 // 2
    cluster.apply(asking("second", "4g.20gb"))
    eventually(lambda: "an ended pod's instance is still there" in cluster.events("second"))
    cluster.inject("n1", "recover")
    cluster.wait_running(1)
    assert not inventory(cluster).notes


def test_a_foreign_instance_is_left_alone_and_a_new_domain_gets_a_scrub(handed_over):
    cluster = handed_over
    make = "card.create_compute_instance(card.create_gpu_instance('3g.20gb', 4, 4))"
    instances(cluster, make)
    cluster.agents["n1"].kill()
    eventually(lambda: inventory(cluster).gpus[0].on_demand.foreign == (4, 5, 6, 7))
    cluster.wait_until_serving()
    cluster.create_namespace("clinic")
    cluster.apply(namespace("clinic", trust_domain="patients"))
    cluster.apply(asking("first", "2g.10gb"))
    cluster.wait_running(1)
    cluster.apply(asking("beside", "2g.10gb"), "-n", "clinic")
    (beside,) = cluster.wait_running(1, "clinic")
    assert live_pod(beside).assignment.slices[0].place.start == 2
    cluster.kubectl("delete", "pod", "beside", "-n", "clinic", "--now")
    cluster.apply(asking("after", "2g.10gb"))
    cluster.wait_running(2)
    assert "GPU 0:2 of node n1 was scrubbed" in cluster.events("after")
    scrubs = (n for n in cluster.metrics("n1").splitlines() if n.startswith("aliquot_gpu_scrubs_t"))
    assert any(float(line.split()[-1]) for line in scrubs)
    cluster.clear()
    eventually(lambda: instances(cluster) == [(4, "3g.20gb", 1)])
    destroy = "(i,) = card.instances(); card.destroy_compute_instances(i.id)"
    instances(cluster, f"{destroy}; card.destroy_gpu_instance(i.id)")
