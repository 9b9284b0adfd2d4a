"""`aliquot operator` on a real API server, against stand-ins for the Operator and the nodes."""

import json
import signal

import pytest
import yaml

from aliquot.model import names
from tests.cluster.operator import machine
from tests.cluster.operator.api import BUDGETS, CONFIG_MAPS, NODES, PODS, POLICY, POOLS, TENANTS
from tests.cluster.operator.controller import DEPLOY, MPS, STATE
from tests.cluster.operator.objects import NEW, OLD, REPOSITORY
from tests.support.commands import assert_one_message, eventually

GPU = "nvidia.com/gpu"
PROFILE = "nvidia.com/device-plugin.config"
ASSIGNMENT = '{"version":1,"slices":[{"container":"main","uuid":"GPU-0","memoryMiB":1024}]}'
OURS = {"annotations": {names.ASSIGNMENT_ANNOTATION: ASSIGNMENT}}
OWNED = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "1"}]}
UPGRADE = ("upgrade-driver", "a", "--version")


def drivers(world):
    return [each.driver for each in world.machines.values()]


def test_status_shows_the_policy_the_operands_and_each_node(world):
    report = world.report("status")
    assert report["clusterPolicy"]["state"] == "ready"
    assert {"name": "driver-a", "ready": True, "pods": 2, "desired": 2} in report["operands"]
    assert [(pool["version"], pool["nodes"]) for pool in report["pools"]] == [
        (OLD, ["a-1", "a-2"]),
        (OLD, ["b-1"]),
    ]
    node = report["nodes"][0]
    assert (node["driverVersion"], node["sharing"], node["plugin"]) == (OLD, "none", "nvidia")
    assert node["expected"] == node["advertised"] == {GPU: 2}
    assert node["labels"]["nvidia.com/gpu.product"] == "NVIDIA-L4"

    world.api.patch(f"{POOLS}/b", {"spec": {"version": machine.LOSES_A_CARD}})
    eventually(lambda: world.advertised("b-1") == {GPU: "1"})
    result = world.operator("status", "-l", "pool=b")
    assert result.returncode == 1 and "a-1" not in result.stdout
    assert "b-1: it advertises 1 nvidia.com/gpu, and 2 are expected" in result.stdout


def test_a_dry_run_shows_the_difference_and_changes_nothing(world):
    before = world.written()
    for arguments, line in [
        (("sharing", "a-1", "--mps", "3"), "+ spec.devicePlugin.config.name: aliquot-sharing"),
        ((*UPGRADE, NEW), f"- spec.version: {OLD}\n+ spec.version: {NEW}"),
        (("adopt", "a-1"), f"+ metadata.labels[{DEPLOY}device-plugin]: false"),
    ]:
        result = world.operator(*arguments, "--dry-run")
        assert result.returncode == 0 and line in result.stdout, result.stdout + result.stderr
        assert result.stdout.endswith("nothing was changed.\n")
    assert world.written() == before


def test_sharing_changes_only_the_chosen_nodes_and_is_restored(world):
    before = world.written()
    world.report("sharing", "-l", "pool=a", "--time-slicing", "4")
    assert [world.advertised(name)[GPU] for name in world.machines] == ["8", "8", "2"]
    assert world.report("sharing", "a-1", "--time-slicing", "4")["changes"] == []

    world.report("sharing", "a-1", "--mps", "4")
    assert world.api.labels("a-1")["nvidia.com/gpu.sharing-strategy"] == "mps"
    world.add_tenant("client", "a-1", GPU)
    assert_one_message(world.operator("sharing", "a-1", "--restore"), "default/client", "drain")
    assert_one_message(world.operator("adopt", "a-1"), "MPS daemon would stop")
    world.api.delete(TENANTS)

    world.report("sharing", "a-1", "a-2", "--restore")
    assert world.written() == before


def test_a_failure_after_an_interruption_puts_the_users_own_config_back(world):
    resources = [{"name": GPU, "replicas": 2}]
    own = {
        "version": "v1",
        "flags": {"failOnInitError": False},
        "sharing": {"timeSlicing": {"renameByDefault": True, "resources": resources}},
    }
    data = {"own": yaml.safe_dump(own)}
    world.api.create(CONFIG_MAPS, {"metadata": {"name": "theirs"}, "data": data})
    world.api.patch(POLICY, {"spec": {"devicePlugin": {"config": {"name": "theirs"}}}})
    world.api.label("a-1", {PROFILE: "own"})
    eventually(lambda: world.advertised("a-1") == {f"{GPU}.shared": "4"})
    before = world.written()

    world.machines["a-1"].has_broken_mps = True
    status, words = world.interrupt("sharing", "a-1", "--mps", "2", at=MPS, by=signal.SIGINT)
    assert status == 130 and "goes on from here" in words
    text = world.api.get(f"{CONFIG_MAPS}/theirs")["data"][world.api.labels("a-1")[PROFILE]]
    assert yaml.safe_load(text) == own | {"sharing": {"mps": own["sharing"]["timeSlicing"]}}

    report = world.report("sharing", "a-1", "--mps", "2", "--timeout", "6", status=1)
    assert report["outcome"] == "rolled-back" and f"{MPS} is not ready" in report["reason"]
    assert world.written() == before


def test_an_interrupted_upgrade_goes_on_through_every_state_on_both_plugins(world):
    world.report("adopt", "a-2")
    world.add_tenant("theirs", "a-1", GPU, **OWNED)
    world.add_tenant("ours", "a-2", names.SEAT, **OURS, **OWNED)
    world.add_tenant("no-gpu", "a-2", "cpu", **OWNED)
    world.controller.holds_at = "pod-restart-required"
    world.interrupt(*UPGRADE, NEW, at="a-2: pod-restart-required")
    record = world.api.get(f"{POOLS}/a")["metadata"]["annotations"]["aliquot.dev/driver-upgrade"]
    assert json.loads(record) == {"version": 1, "old": OLD, "new": NEW}
    assert_one_message(world.operator(*UPGRADE, "590.1"), f"from {OLD} to {NEW} is unfinished")
    assert_one_message(world.operator("release", "a-2"), "changing its driver")

    world.controller.holds_at = None
    report = world.report(*UPGRADE, NEW)
    assert [(c["id"], c["status"]) for c in report["checks"]] == [
        ("smoke/a-1", "pass"),
        ("smoke/a-2", "pass"),
    ]
    assert drivers(world) == [NEW, NEW, OLD] and list(world.api.named(TENANTS)) == ["no-gpu"]
    assert world.controller.states["a-2"][-3:] == [
        "validation-required",
        "uncordon-required",
        "upgrade-done",
    ]
    assert "annotations" not in world.api.get(f"{POOLS}/a")["metadata"]


@pytest.mark.parametrize(
    ("version", "reason"),
    [
        (machine.CRASHES, "is in the state upgrade-failed"),
        (machine.NOT_FOUND, f"cannot pull {REPOSITORY}/driver:{machine.NOT_FOUND}"),
        (machine.MISCOUNTS, "smoke/a-1 failed: 7 of 1024 sums are wrong"),
        (NEW, "a-1 is in the state upgrade-failed"),
    ],
    ids=["crash", "no image", "smoke test", "eviction"],
)
def test_a_failed_upgrade_is_rolled_back(world, version, reason):
    if version == NEW:
        world.add_tenant("without-controller", "a-1", GPU)
    before = world.written()
    report = world.report(*UPGRADE, version, status=1)
    assert report["outcome"] == "rolled-back" and reason in report["reason"]
    assert world.written() == before and drivers(world) == [OLD] * 3


def test_a_wrong_count_is_rolled_back_and_an_interrupted_rollback_goes_on(world):
    before = world.written()
    upgrade = (*UPGRADE, machine.LOSES_A_CARD)
    world.interrupt(*upgrade, at="it advertises 1")
    world.controller.holds_at = "cordon-required"
    world.interrupt(*upgrade, "--timeout", "1", at="cordon-required")
    world.controller.holds_at = None
    report = world.report(*upgrade, status=1)
    assert report["outcome"] == "rolled-back" and "and 2 are expected" in report["reason"]
    assert world.written() == before


def test_an_upgrade_that_cannot_be_safe_is_refused(world):
    api, image = world.api, f"{REPOSITORY}/driver:{NEW}"
    assert_one_message(world.operator("upgrade-driver", "c", "--version", NEW), "no NVIDIADriver c")
    result = world.operator(*UPGRADE, NEW, "-n", "typo")
    assert result.returncode == 2 and "no namespace typo" in result.stderr

    api.patch(f"{NODES}/a-2/status", {"status": {"nodeInfo": {"kernelVersion": "6.8.0-aws-fips"}}})
    result = world.operator(*UPGRADE, NEW, "--fips-image", f"{REPOSITORY}/driver:{OLD}")
    assert result.returncode == 2 and "a-2 is in FIPS mode" in result.stderr
    assert world.report(*UPGRADE, NEW, "--fips-image", image, "--dry-run")["outcome"] == "planned"

    api.patch(POLICY, {"spec": {"driver": {"useNvidiaDriverCRD": False}}})
    assert_one_message(world.operator(*UPGRADE, NEW), "no NVIDIADriver pools", "every node")
    assert api.get(f"{POOLS}/a")["spec"]["version"] == OLD and api.labels("a-1")[STATE]


def test_adopt_leaves_nvidias_plugin_on_until_the_agent_serves(world):
    world.add_tenant("theirs", "a-1", GPU)
    world.machines["a-1"].has_broken_agent = True
    report = world.report("adopt", "a-1", "--timeout", "6", status=1)
    assert "agent has not reported" in report["reason"] and world.advertised("a-1") == {GPU: "2"}

    world.machines["a-1"].has_broken_agent = False
    notes = world.report("adopt", "a-1")["notes"]
    assert "count as booked: default/theirs" in notes[0] and "dcgm-exporter" in notes[1]
    assert list(world.advertised("a-1")) == [names.SEAT] and "theirs" in world.api.named(TENANTS)
    (node,) = world.report("status", "a-1")["nodes"]
    assert (node["plugin"], node["advertised"]) == ("aliquot", {GPU: 2})
    assert_one_message(world.operator("sharing", "a-1", "--mps", "2"), "does not serve a-1")


def test_release_starts_nvidias_plugin_only_after_our_last_pod(world):
    before = world.written()
    world.report("adopt", "a-1")
    world.add_tenant("ours", "a-1", names.SEAT, **OURS, labels={"kept": "yes"})
    adopted = world.written()
    assert "waits" in world.report("release", "a-1", "--dry-run")["notes"][0]
    assert world.written() == adopted

    world.interrupt("release", "a-1", at="default/ours still has its GPU")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"kept": "yes"}}}
    world.api.create(BUDGETS, {"metadata": {"name": "kept"}, "spec": budget})
    report = world.report("release", "a-1", "--evict", "--timeout", "1", status=1)
    assert "a disruption budget keeps it" in report["reason"]
    assert list(world.advertised("a-1")) == [names.SEAT]

    world.api.delete(BUDGETS)
    world.report("release", "a-1", "--evict")
    assert world.advertised("a-1") == {GPU: "2"} and world.written() == before
    assert world.report("release", "a-1")["changes"] == []


def test_a_missing_permission_changes_nothing(world, plane):
    before, kubectl = world.written(), plane.kubectl
    resources = "nodes,pods,configmaps,daemonsets.apps,clusterpolicies,nvidiadrivers"
    kubectl("create", "clusterrole", "look", "--verb=list,create", f"--resource={resources}")
    kubectl(
        "create",
        "clusterrolebinding",
        "look",
        "--clusterrole=look",
        "--group=system:serviceaccounts",
    )
    token = kubectl("create", "token", "default").stdout.strip()
    flag = f"--kubeconfig={plane.write_kubeconfig('looker', token)}"
    eventually(lambda: world.operator("status", flag).returncode == 0)
    result = world.operator("sharing", "a-1", "--mps", "2", flag)
    assert result.returncode == 2 and "cannot patch" in result.stderr
    assert world.written() == before


def test_without_the_operator_only_adopt_and_release_work(world):
    with world.turn:
        world.api.delete(POLICY)
        world.api.delete(PODS)
        world.api.label("b-1", {f"{DEPLOY}device-plugin": None})
    eventually(lambda: not world.advertised("b-1"))
    before = world.written()
    assert_one_message(world.operator("status"), "no ClusterPolicy")
    assert_one_message(world.operator("adopt", "b-2"), "no node b-2", "b-1")
    assert_one_message(world.operator("adopt", "-l", "pool=c"), "no node matches pool=c")
    world.report("adopt", "b-1")
    assert list(world.advertised("b-1")) == [names.SEAT]
    world.report("release", "b-1")
    assert world.written() == before
