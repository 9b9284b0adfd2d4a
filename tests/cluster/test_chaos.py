"""Failures of whole nodes, and of many parts at once. `make bench ARGS=chaos` is the long run."""

from aliquot.local.sim import CDI_SPEC, DEVICES
from aliquot.model.grant import uuid_bytes, uuid_text
from tests.cluster.chaos import run
from tests.cluster.sandbox.node import DRIVER
from tests.cluster.sandbox.reboot import switched_off
from tests.support.builders import pod, workload
from tests.support.commands import eventually

GPUS, CONFIG, VALUES = run.GPUS, run.CONFIG, run.VALUES
REBOOTED = "a30-2"  # `control` runs on the other


def cards_of(cluster, name):
    (node,) = (node for node in cluster.inspect()["nodes"] if node["name"] == name)
    return [gpu["uuid"] for gpu in node["gpus"]]


def replace_card(node, old):
    """Returns the new one's UUID."""
    new = uuid_text(uuid_bytes(old)[::-1])
    driver = node.place.path(DRIVER)
    for file in (driver / CDI_SPEC, *(driver / DEVICES).glob("gpu*")):
        text = file.read_text().replace(old, new)
        file.write_text(text.replace(uuid_bytes(old).hex(), uuid_bytes(new).hex()))
    return new


def test_after_a_reboot_with_a_new_card_workloads_come_back_and_a_bare_pod_is_told_why_not(cluster):
    node, (kept, old) = cluster.nodes[REBOOTED], cards_of(cluster, REBOOTED)
    there = {"nodeSelector": {"kubernetes.io/hostname": REBOOTED}}
    bare = pod("bare", memory="20Gi", spec=there)
    cluster.apply([bare, workload("Deployment", pod("app", memory="16Gi", spec=there))])
    before = [each["metadata"]["name"] for each in cluster.wait_running(2)]

    with switched_off(node):
        new = replace_card(node, old)
    # The kubelet may take a minute to start, and then report one pod 10 s later than another.
    eventually(
        lambda: {cluster.get(f"pod/{n}")["status"]["phase"] for n in before} == {"Failed"}, 120
    )
    assert "agent was away, as after a reboot" in cluster.why("bare")
    cluster.kubectl("delete", "pod/bare")
    cluster.apply(bare)
    names = [each["metadata"]["name"] for each in cluster.wait_running(2)]
    query = ("nvidia-smi", "--query-gpu=memory.total,uuid", "--format=csv,noheader,nounits")
    sizes, seen = zip(*(cluster.execute(n, *query).stdout.split() for n in names), strict=True)
    assert sizes == ("16384,", "20480,") and set(seen) == {kept, new}
    eventually(cluster.assert_books_equal_live_pods)


def test_through_every_fault_no_card_is_overbooked_and_every_pod_that_fits_runs(cluster):
    chaos = run.Chaos(cluster, seed=1)
    chaos.storm(pods=40)
    chaos.settle()
    assert len(chaos.faults) == 20 and len(chaos.watch.pods_seen) >= 10
    assert chaos.watch.gangs_seen and chaos.churn.kept_for
