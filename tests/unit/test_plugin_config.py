import json
import re

import pytest
import yaml

from aliquot.agent.devices.sharing import Sharing, SharingSettings
from aliquot.agent.kubelet.other_plugins import named_gpus
from aliquot.agent.publish.publisher import settle_labels
from aliquot.model.errors import BadInputError
from aliquot.model.features import FEATURE_KEYS, feature_labels
from aliquot.model.inventory import with_conditions
from aliquot.model.sharing import PROFILE_LABEL
from aliquot.tools.files.plugin_config import read_profiles
from tests.support.builders import inventory, time_slicing, uuid
from tests.support.planning import Planning, gpu_node

FOUR, EIGHT = (yaml.safe_dump(time_slicing(count)) for count in (4, 8))


def config_map(**profiles):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": profiles}


def replicas(profiles, label=None):
    config = profiles.choose({PROFILE_LABEL: label} if label else {})
    return config.applied_to(inventory(16000)).gpus[0].offer.replicas


@pytest.fixture
def read(tmp_path):
    def read(content):
        text = content if isinstance(content, str) else yaml.safe_dump(content)
        (tmp_path / "c.yaml").write_text(text)
        return read_profiles(str(tmp_path / "c.yaml"))

    return read


@pytest.mark.parametrize(
    ("content", "label", "count"),
    [
        (FOUR, None, 4),
        (FOUR, "anything", 4),
        (config_map(any=FOUR), None, 4),
        (config_map(a=FOUR, b=EIGHT), "b", 8),
        (config_map(a=FOUR, b=EIGHT), None, 1),
        (config_map(a=FOUR, default=EIGHT), None, 8),
        (config_map(a=FOUR, b="broken: ["), "a", 4),
        (
            {
                "gfd": {},
                "resources": {},
                "config": {"map": {"a": FOUR, "b": EIGHT}, "default": "b"},
            },
            None,
            8,
        ),
        ({"devicePlugin": {"config": {"data": {"a": FOUR, "b": EIGHT}}}}, "a", 4),
    ],
)
def test_each_wrapping_and_the_choice_of_profile(read, tmp_path, content, label, count):
    assert replicas(read(content), label) == count
    labels = {PROFILE_LABEL: label} if label else {}
    for written in (content, "c.yaml"):
        (node,) = Planning(tmp_path, [gpu_node(plugin=written, labels=labels)]).cluster.nodes
        assert node.inventory.gpus[0].offer.replicas == count


def test_a_mounted_config_map(tmp_path):
    (tmp_path / "..data").mkdir()
    for name, text in (("a", FOUR), ("b", EIGHT)):
        (tmp_path / "..data" / name).write_text(text)
        (tmp_path / name).symlink_to(f"..data/{name}")
    assert replicas(read_profiles(str(tmp_path)), "b") == 8


def test_the_charts_mig_strategy_counts(read):
    assert (
        read({"migStrategy": "mixed", "config": {"map": {"a": FOUR}}}).choose({}).mig_strategy
        == "mixed"
    )
    assert read({"migStrategy": "single", "gfd": {}}).choose({}).mig_strategy == "single"


BOTH = {"sharing": time_slicing(2)["sharing"] | time_slicing(2, method="mps")["sharing"]}
NESTED = """\
kind: ConfigMap
data:
  any: |-
    version: v1
    sharing:
      timeslicing: {}
"""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NESTED, r"c.yaml:6: sharing.timeslicing: unknown key; did you mean timeSlicing\?"),
        ({"version": "v1", "timeSlicing": {}}, "timeSlicing: unknown key"),
        ({"version": "v2"}, "version: 'v2' is not allowed"),
        ({"flags": {"migStrategy": "mix"}}, r"did you mean mixed\?"),
        ({"flags": {"migstrategy": "mixed"}}, r"did you mean migStrategy\?"),
        ({"flags": {"sharing": {}}}, "beside flags"),
        (time_slicing(1), r"resources\[0\].replicas: must be a whole number >= 2"),
        (time_slicing(49, method="mps"), "at most 48"),
        (time_slicing(2, "nvidia.com/gpu.shared"), "no card has the name"),
        (BOTH, "keep one"),
        (config_map(), "has no profile"),
        (config_map(a=FOUR) | {"kind": "Secret"}, "kind: Secret is not ConfigMap; give"),
        (config_map(a=time_slicing(2)), r"begin a profile with \|-"),
        ({"config": {"name": "mine"}}, "in the ConfigMap mine"),
        ({"config": {"map": {"a": FOUR}, "default": "b"}}, "names the profile b"),
        ("", "0 documents"),
    ],
)
def test_mistakes_are_named(read, content, message):
    with pytest.raises(BadInputError, match=message):
        read(content).choose({})


def test_a_mistake_leaves_the_last_good_config_and_with_none_offers_nothing(read):
    sharing = Sharing(None, SharingSettings(None, None, None, None), None)
    sharing._profiles = read(config_map(a=FOUR))

    def described(label):
        sharing.follow({PROFILE_LABEL: label})
        offered = sharing.config.applied_to(inventory(16000))
        return with_conditions(offered, list(sharing.conditions().values()))

    assert "names the profile b" in described("b").withheld
    assert described("a").notes == ()
    later = described("b")
    assert (later.withheld, later.gpus[0].offer.replicas) == (None, 4)
    assert "last good config" in later.notes[0]


def test_feature_labels(tmp_path):
    mixed = time_slicing(2, "mig-3g.20gb", flags={"migStrategy": "mixed"})
    nodes = [
        gpu_node("a", 40960, "NVIDIA A100 (x)", plugin, mig=["3g.20gb"] * 2)
        for plugin in (mixed, {"flags": {"migStrategy": "single"}})
    ]
    mixed, single = (
        json.dumps(feature_labels(Planning(tmp_path, [node]).cluster.nodes[0].inventory))
        for node in nodes
    )
    for label in ('gpu.count": "1"', 'gpu.product": "NVIDIA-A100-x"', 'mig-3g.20gb.replicas": "2"'):
        assert label in mixed
    for label in ('gpu.count": "2"', 'gpu.memory": "19968"', '"NVIDIA-A100-x-MIG-3g.20gb"'):
        assert label in single
    assert all(re.search(FEATURE_KEYS, key) for key in json.loads(mixed) | json.loads(single))


def test_only_labels_that_nobody_else_has_set_are_ours():
    earlier = {"kept": "1", "changed": "1", "taken": "1", "dropped": "1"}
    present = earlier | {"taken": "theirs", "foreign": "theirs"}
    wanted = {"kept": "1", "changed": "2", "taken": "2", "foreign": "2", "new": "2"}
    assert settle_labels(wanted, earlier, present) == (
        {"kept": "1", "changed": "2", "new": "2"},
        {"changed": "2", "new": "2", "dropped": None},
    )
    assert settle_labels(wanted, earlier, present | {"nvidia.com/gfd.timestamp": "1"}) == ({}, {})


@pytest.mark.parametrize(
    ("ids", "cards"),
    [([], []), ([f"{uuid(1)}::3"], [1]), ([f"{uuid(0)}-_-7"], [0]), (["nvidia0"], [0, 1])],
)
def test_another_plugins_ids_name_cards_or_all_of_them(ids, cards):
    assert named_gpus(ids, inventory(1000, 1000)) == set(map(uuid, cards))
