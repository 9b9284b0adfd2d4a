import asyncio
import json

import pytest
import yaml

from aliquot.kube.client import ApiError
from aliquot.model.codec import encode
from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.model.operator import is_replacing_driver
from aliquot.model.sharing import PluginConfig, parse_plugin_config
from aliquot.tools.files.plugin_config import profiles_of_config_map
from aliquot.tools.operator import profiles
from aliquot.tools.operator.adopt import losses_under
from aliquot.tools.operator.change import Change, StalledError
from aliquot.tools.operator.fips import require_listed_image
from aliquot.tools.operator.health import health_of
from aliquot.tools.operator.node_profiles import Profiled
from aliquot.tools.operator.nodes import Node
from aliquot.tools.operator.pools import Pool
from aliquot.tools.operator.profiles import Sharing
from aliquot.tools.operator.survey import Operand, OperandPod, Survey
from aliquot.tools.operator.text import difference_text

GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb"
TWO_CARDS = {f"{GPU}.count": "2"}
FOUR, FOUR_TEXT = Sharing(False, 4).profile(PluginConfig(), [GPU, MIG])
EIGHT, _ = Sharing(False, 8).profile(PluginConfig(), [GPU])
POOL = Pool("a", "570", {"spec": {"repository": "example.com/nvidia", "image": "driver"}})
IMAGE = "example.com/nvidia/driver:580"


def node(labels, allocatable=None, **info):
    status = {"allocatable": allocatable or {}, "nodeInfo": info}
    return Node({"metadata": {"name": "n", "labels": labels}, "status": status})


def survey(config=None, operands=(), pods=(), **spec):
    policy = {"metadata": {"name": "p"}, "spec": {"devicePlugin": {"config": config}} | spec}
    named = profiles_of_config_map("ConfigMap c", {FOUR: FOUR_TEXT})
    return Survey(policy, "gpu-operator", list(operands), {"n": list(pods)}, named)


@pytest.mark.parametrize(
    ("config", "labels", "expected"),
    [
        ({"name": "c"}, TWO_CARDS, {GPU: 2}),  # The Operator does not fall back on the only one.
        ({"name": "c", "default": FOUR}, TWO_CARDS, {GPU: 8}),
        ({}, TWO_CARDS | {"nvidia.com/device-plugin.config": FOUR}, {GPU: 2}),
        ({"name": "c", "default": FOUR}, TWO_CARDS | {f"{MIG}.count": "7"}, {MIG: 28}),
        ({}, TWO_CARDS | {"nvidia.com/gpu.deploy.device-plugin": "false"}, {}),
    ],
)
def test_the_expected_count_follows_the_operators_choice_of_profile(config, labels, expected):
    assert health_of(survey(config), node(labels)).expected == expected


def test_the_right_count_by_the_wrong_method_is_a_problem():
    under_mps = node(TWO_CARDS | {f"{GPU}.sharing-strategy": "mps"}, {GPU: "8"})
    health = health_of(survey({"name": "c", "default": FOUR}), under_mps)
    assert health.problems == ["its sharing is mps, not time-slicing"]


def test_without_feature_discovery_any_count_will_do():
    without = survey(gfd={"enabled": False})
    assert health_of(without, node({}, {GPU: "1k"})).problems == []
    assert health_of(without, node({})).problems == ["it advertises no GPU"]
    assert health_of(survey(), node({}, {GPU: "1"})).problems == [f"it has no label {GPU}.count"]


def test_an_operand_that_is_down_elsewhere_is_no_problem_here():
    operands, here = [Operand("dcgm", None, {}, 1, 2, False, None)], node(TWO_CARDS, {GPU: "2"})
    ready = OperandPod("dcgm", "n", True, None, {})
    assert health_of(survey(None, operands, [ready]), here).problems == []
    assert health_of(survey(None, operands), here).problems == ["dcgm is not ready"]


def test_a_profile_made_from_itself_keeps_its_name():
    again = Sharing(False, 4).profile(parse_plugin_config(yaml.safe_load(FOUR_TEXT)), [GPU, MIG])
    assert again == (FOUR, FOUR_TEXT)
    assert profiles.is_ours(FOUR) and not profiles.is_ours("aliquot-time-slicing-4")


def test_a_failure_returns_to_the_last_success_and_a_restore_to_the_users_own():
    four = Profiled("own").trying(FOUR).settled()
    eight = four.trying(EIGHT)
    record = {"version": 1, "original": "own", "fallback": FOUR}
    assert json.loads(encode(eight.earlier)) == record
    assert eight.fallen_back() == four == four.trying(FOUR).fallen_back()
    assert Profiled("own").trying(FOUR).trying(EIGHT).fallen_back() == Profiled("own")
    assert eight.restored() == eight.settled().restored() == Profiled("own")
    assert four._replace(profile="set-by-hand").restored() == Profiled("set-by-hand")


def test_a_config_map_is_not_named_if_that_would_stop_another_nodes_plugin():
    with pytest.raises(UnavailableError, match="default profile any"):
        profiles.require_no_dormant_choice(survey({"default": "any"}), [])
    with pytest.raises(UnavailableError, match="n has the label"):
        profiles.require_no_dormant_choice(
            survey(), [node({"nvidia.com/device-plugin.config": "x"})]
        )


class MachineConfigs:
    def __init__(self, *items):
        self._items = list(items)

    async def list(self, selection, keep):
        return self._items, ""


RHEL = {
    "feature.node.kubernetes.io/system-os_release.ID": "rhel",
    "feature.node.kubernetes.io/system-os_release.VERSION_ID": "9.6",
}


@pytest.mark.parametrize(
    ("client", "in_fips_mode"),
    [
        (MachineConfigs(), node(RHEL | {"kubernetes.azure.com/fips_enabled": "true"})),
        (MachineConfigs(), node(RHEL | {"aliquot.dev/fips": "true"})),
        (MachineConfigs(), node(RHEL, osImage="Bottlerocket OS 1.40 (aws-k8s-1.33-nvidia-fips)")),
        (MachineConfigs({"spec": {"fips": True}}), node(RHEL)),
    ],
)
def test_a_node_in_fips_mode_takes_only_a_listed_image(client, in_fips_mode):
    def upgrade(*listed):
        asyncio.run(require_listed_image(client, POOL, [in_fips_mode], "580", listed))

    upgrade(IMAGE)
    upgrade(f"{IMAGE}-rhel9")
    with pytest.raises(BadInputError, match="n is in FIPS mode"):
        upgrade(f"{IMAGE}-ubuntu24.04", f"{IMAGE}.1", "example.com/nvidia/driver")


def test_other_nodes_take_any_image():
    plain = node({"aliquot.dev/fips": "false"}, kernelVersion="6.8.0-60-generic")
    client = MachineConfigs({"spec": {"fips": False}})
    assert asyncio.run(require_listed_image(client, POOL, [plain], "580", ())) is None


def test_a_version_is_not_taken_for_one_that_it_begins():
    assert POOL.is_image_of("580", f"{IMAGE}-6.8.0-60-generic-ubuntu24.04")
    assert not POOL.is_image_of("580", f"{IMAGE}.95.05-ubuntu24.04")
    assert POOL.is_image_of("sha256:ab", "example.com/nvidia/driver@sha256:ab")


@pytest.mark.parametrize(
    ("label", "value", "expected"),
    [
        ("gpu-driver-upgrade-state", "pod-deletion-required", False),  # Tenants are still there.
        ("gpu-driver-upgrade-state", "pod-restart-required", True),
        ("gpu-driver-upgrade-state", "validation-required", False),  # That needs our seats.
        ("gpu.deploy.client", "paused-for-driver-upgrade", True),
        ("gpu.deploy.operator-validator", "paused-for-driver-upgrade", True),
    ],
)
def test_when_the_agent_keeps_off_the_driver(label, value, expected):
    assert is_replacing_driver({f"nvidia.com/{label}": value}) == expected


def wait(answers, patience_seconds):
    told, answers = [], iter(answers)

    async def pending():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    asyncio.run(Change(None, False, patience_seconds, print, told.append).wait(pending))
    return told


def test_a_wait_tells_each_line_once_and_outlasts_an_outage_but_not_a_refusal():
    told = wait([["a"], ["a"], ApiError(0, "no answer"), []], 600)
    assert told == ["waiting: a", "waiting: no answer"]
    with pytest.raises(ApiError):
        wait([ApiError(403, "forbidden")], 600)
    with pytest.raises(StalledError, match="a; b; c; d; e; and 2 more"):
        wait([list("abcdefg")], 0)


def test_a_difference_cannot_move_the_cursor():
    difference = {"object": "Node n", "field": "data.x", "old": "\x1b[2J", "new": "a\nb\n"}
    lines = ["Node n", "- data.x: \\x1b[2J", "+ data.x: |", "+   a", "+   b"]
    assert difference_text([difference]) == lines


@pytest.mark.parametrize(("value", "warned"), [("true", 1), ("1", 1), ("false", 0), (None, 0)])
def test_adopt_warns_of_a_validator_that_would_ask_for_a_seat(value, warned):
    plugin = {"env": [{"name": "WITH_WORKLOAD", "value": value}]}
    policy = {"spec": {"dcgmExporter": {"enabled": False}, "validator": {"plugin": plugin}}}
    assert ["WITH_WORKLOAD" in loss for loss in losses_under(policy)] == [True] * warned


@pytest.mark.parametrize("policy", [None, {"spec": {}}])
def test_adopt_names_the_metrics_that_take_dcgm_exporters_place(policy):
    (loss,) = losses_under(policy)
    assert "dcgm-exporter" in loss and "aliquot_container_memory_used_bytes" in loss
