"""What nodes tell an autoscaler."""

import asyncio
import copy

import pytest
from msgspec import structs

from aliquot.control.autoscalers import AutoscalerMarks
from aliquot.kube.client import ApiError
from aliquot.kube.nodes import KubeNode
from aliquot.model.codec import encode
from aliquot.model.config import Pool
from aliquot.model.inventory import Inventory
from aliquot.model.names import INVENTORY_ANNOTATION, NODE_LABEL, SEAT
from aliquot.model.pod import LivePod
from aliquot.model.pools import STARTUP_TAINT
from tests.support.builders import inventory

HELD = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
UNDISRUPTED = "karpenter.sh/do-not-disrupt"
DIRECTX = "microsoft.com/directx"
ON_GKE = {NODE_LABEL: "true", "cloud.google.com/gke-accelerator": "nvidia-l4"}
SLICE = LivePod("uid", "default", "tenant", "n1", False, None, True, None)
TWO_CARDS = inventory(24000, 24000)


def merge(target, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            merge(target[key], value)
        elif value is None:
            target.pop(key, None)
        else:
            target[key] = value


class World:
    """One node behind an API server, and a `control` that marks it."""

    def __init__(self, labels=ON_GKE, annotations=None, has=None, cards=TWO_CARDS, pools=()):
        self.labels = dict(labels)
        self.annotations = {INVENTORY_ANNOTATION: encode(cards), **(annotations or {})}
        self.has = {"cpu": "8", **(has or {})}
        marks = {"labels": self.labels, "annotations": self.annotations}
        self.node = {
            "metadata": {"name": "n1", "resourceVersion": "1", **marks},
            "status": {"capacity": self.has, "allocatable": dict(self.has)},
        }
        self.failures, self.patches = [], 0
        self.marks = AutoscalerMarks(self, pools)

    async def list(self, _, keep):
        return [keep(copy.deepcopy(self.node))], "1"

    async def patch(self, path, patch):
        assert path == "/api/v1/nodes/n1" + "/status" * ("status" in patch)
        if self.failures:
            raise self.failures.pop()
        if patch["metadata"]["resourceVersion"] != self.node["metadata"]["resourceVersion"]:
            raise ApiError(409, "it has changed")
        merge(self.node, patch)
        self.change({})
        self.patches += 1

    def change(self, patch):
        merge(self.node, patch)
        self.node["metadata"]["resourceVersion"] += "1"

    def settle(self, **pods):
        for uid, pod in pods.items():
            self.marks.see_pod(uid, pod)
        for _ in range(2):
            patches = self.patches
            asyncio.run(self.marks.nodes.sync())
            assert asyncio.run(self.marks.mark_due_nodes())
        assert self.patches == patches, "it does not come to rest"
        assert self.has == self.node["status"]["allocatable"]
        return self


def test_a_node_is_held_from_its_first_slice_to_its_last():
    world = World(labels={})
    untouched = copy.deepcopy(world.settle().annotations)
    assert world.patches == 0
    assert world.settle(a=SLICE, b=SLICE).annotations[HELD] == "true"
    assert world.settle(a=None, b=SLICE._replace(priority=1)).annotations[HELD] == "true"
    assert world.settle(b=None).annotations == untouched
    assert world.patches == 2


@pytest.mark.parametrize(
    "change",
    [
        {"finished": True},
        {"ends_by": 1.0},
        {"labels": (("pod-template-generation", "1"),)},
        {"node": "", "has_assignment": False},
        {"node": "n2"},
    ],
    ids=["ended", "being deleted", "a DaemonSet's", "waiting", "elsewhere"],
)
def test_these_pods_hold_no_node(change):
    assert HELD not in World().settle(a=SLICE._replace(**change)).annotations


def test_karpenter_is_told_only_on_its_own_nodes():
    assert UNDISRUPTED not in World().settle(a=SLICE).annotations
    world = World({"karpenter.sh/nodepool": "gpu"})
    assert world.settle(a=SLICE).annotations[UNDISRUPTED] == "true"
    assert UNDISRUPTED not in world.settle(a=None).annotations


@pytest.mark.parametrize("value", ["true", "false"])
def test_what_somebody_else_has_set_stays(value):
    world = World(annotations={HELD: value}, has={DIRECTX: "7"})
    for pod in (SLICE, None):
        assert (world.settle(a=pod).annotations[HELD], world.has[DIRECTX]) == (value, "7")
    assert world.patches == 0


def test_an_administrator_can_overrule_a_hold_but_not_lose_it_by_accident():
    world = World().settle(a=SLICE)
    world.change({"metadata": {"annotations": {HELD: None}}})
    assert world.settle().annotations[HELD] == "true"
    world.change({"metadata": {"annotations": {HELD: "false"}}})
    assert world.settle().settle(a=None).annotations[HELD] == "false"


def test_a_hold_that_was_set_since_we_looked_is_not_taken_for_ours():
    world = World().settle()
    world.change({"metadata": {"annotations": {HELD: "true"}}})
    world.marks.see_pod("a", SLICE)
    asyncio.run(world.marks.mark_due_nodes())
    assert world.settle().settle(a=None).annotations[HELD] == "true"


def test_the_next_control_lifts_what_this_one_has_set():
    world = World().settle(a=SLICE)
    world.marks = AutoscalerMarks(world)
    assert HELD not in world.settle().annotations


def test_a_patch_that_fails_is_made_again():
    world = World().settle()
    world.failures.append(ApiError(503, "away"))
    world.marks.see_pod("a", SLICE)
    assert not asyncio.run(world.marks.mark_due_nodes())
    assert asyncio.run(world.marks.mark_due_nodes())
    assert world.annotations[HELD] == "true"


@pytest.mark.parametrize(
    "label",
    [
        *("cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator", "accelerator"),
        *("kubernetes.azure.com/accelerator", "cluster-api/accelerator", "hcloud/gpu-node"),
        *("aliyun.accelerator/nvidia_name", "cloud.tencent.com/tke-accelerator"),
        *("k8s.scw.cloud/gpu", "magnum.openstack.org/gpu", "cloud.digitalocean.com/gpu-node"),
    ],
)
def test_a_node_with_its_clouds_gpu_label_shows_its_cards_but_no_nvidia_gpu(label):
    assert World({NODE_LABEL: "true", label: "x"}).settle().has == {"cpu": "8", DIRECTX: "2"}


@pytest.mark.parametrize(
    "settings",
    [
        {"labels": {NODE_LABEL: "true", "nvidia.com/gpu.present": "true"}},
        {"labels": ON_GKE | {NODE_LABEL: "false"}},
        {"has": {"nvidia.com/gpu": "2"}},
        {"cards": Inventory(gpus=(), withheld="no driver")},
        {"annotations": {INVENTORY_ANNOTATION: "garbled"}},
    ],
    ids=["in no cloud", "not ours", "NVIDIA's plugin serves it", "no driver", "garbled"],
)
def test_these_nodes_show_nothing(settings):
    assert World(**settings).settle().patches == 0


def test_a_node_stays_ready_while_its_agent_is_replaced_and_is_clean_once_released():
    world = World(has={"nvidia.com/gpu": "0"}).settle()
    stopped = encode(inventory(24000, 24000, withheld="its agent has stopped"))
    world.change({"metadata": {"annotations": {INVENTORY_ANNOTATION: stopped}}})
    assert world.settle().has[DIRECTX] == "2"
    # As a kubelet does that finds its folder empty.
    world.change({"status": {"capacity": {DIRECTX: "0"}, "allocatable": {DIRECTX: "0"}}})
    assert world.settle().has[DIRECTX] == "2"
    world.change({"metadata": {"labels": {NODE_LABEL: None}}})
    assert DIRECTX not in world.settle().has
    assert list(world.annotations) == [INVENTORY_ANNOTATION]


POOLS = (Pool(name="l4", labels={"pool": "l4"}, model="A30", memory_mib=24000, gpus_per_node=2),)
IN_POOL = ON_GKE | {"pool": "l4"}


def with_second_card(withheld):
    first, second = TWO_CARDS.gpus
    return Inventory(gpus=(first, structs.replace(second, withheld=withheld)))


def test_a_pools_node_shows_its_cards_as_an_autoscaler_knows_them_until_it_leaves_the_pool():
    world = World(IN_POOL, pools=POOLS).settle()
    assert world.has == {"cpu": "8", "nvidia.com/gpu": "2"}
    assert KubeNode(world.node).from_other_plugins == {}
    world.marks = AutoscalerMarks(world)
    assert world.settle().has == {"cpu": "8", DIRECTX: "2"}


def test_an_empty_node_of_a_pool_absorbs_placeholders_only_for_its_healthy_cards():
    world = World(IN_POOL, cards=with_second_card("it is lost"), pools=POOLS)
    assert world.settle().has["nvidia.com/gpu"] == "1"
    assert world.settle(a=SLICE).has["nvidia.com/gpu"] == "2"


def test_a_pools_node_gives_the_name_back_to_a_plugin_that_takes_its_cards():
    world = World(IN_POOL, pools=POOLS).settle()
    taken = encode(with_second_card("another plugin offers it as nvidia.com/gpu"))
    world.change({"metadata": {"annotations": {INVENTORY_ANNOTATION: taken}}})
    assert world.settle().has == {"cpu": "8"}


def test_the_startup_taint_goes_once_the_node_serves_and_shows_its_cards():
    starting = inventory(24000, 24000, withheld="its agent is not connected")
    world = World(IN_POOL, has={SEAT: "9"}, cards=starting, pools=POOLS)
    lasting = {"key": "team", "effect": "NoSchedule"}
    world.node["spec"] = {"taints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}, lasting]}
    assert len(world.settle().node["spec"]["taints"]) == 2
    world.change({"metadata": {"annotations": {INVENTORY_ANNOTATION: encode(TWO_CARDS)}}})
    assert world.settle().node["spec"]["taints"] == [lasting]
