"""LimitRanges on GPU keys. tests/cluster/test_amounts.py has the API server's part."""

from copy import deepcopy

import pytest

from aliquot.admission.admit import admit, admit_pod_update
from aliquot.admission.kinds import POD
from aliquot.admission.limit_ranges import take_bounds
from aliquot.admission.policy import Namespace
from aliquot.model import keys
from aliquot.model.config import Config, Pool
from aliquot.model.errors import RefusedError
from aliquot.model.limit_range import gpu_rules
from aliquot.model.names import GROW_TO_ANNOTATION
from aliquot.tools.plan.pod_defaults import with_gpu_defaults
from tests.support.amounts import A30, limit_range
from tests.support.builders import annotated, container, pod, workload
from tests.support.planning import Planning, gpu_node

HERE = Namespace("default", {})
MAX_8GI = limit_range(max={"memory": "8Gi"})
TWO = container("a", memory="5Gi"), container("b", gpumem=4000)


def stored(raw, **config):
    take_bounds(raw := deepcopy(raw), HERE, Config(**config))
    return raw


def admitted(limits, manifest, cards=(A30,), **config):
    where = HERE._replace(ranges=tuple(gpu_rules(stored(limits))))
    return admit(POD, manifest, where, Config(**config), lambda: cards)


@pytest.mark.parametrize(
    ("limits", "allowed", "refused", "message"),
    [
        (MAX_8GI, pod(memory="8Gi", gpus=2), pod(memory="8193Mi"), "at most 8Gi .* 8193 MiB"),
        (MAX_8GI, pod(gpumem=8192), pod(aliyun=9), "9216 MiB; ask for less"),
        (MAX_8GI, pod(nvidia=0.25), pod(nvidia=0.5), "11904 MiB"),
        (MAX_8GI, pod("p", *TWO), pod(gpus=1), "24000 MiB"),
        (limit_range("Pod", max={"memory": "8Gi"}), pod(memory="8Gi"), pod("p", *TWO), "a pod"),
        (limit_range(min={"memory": "2Gi"}), pod(aliyun=2), pod(gpumem=2000), "ask for more"),
        (limit_range(max={"gpumem": "4k"}), pod(memory="4000Mi"), pod(memory="4Gi"), "gpumem"),
        (limit_range(max={"gpumem": "4Gi"}), pod(gpumem=4096), pod(gpumem=4097), "gpumem"),
        (limit_range(max={"nvidia": "1"}), pod(nvidia=0.5), pod(gpus=2), "can take 2"),
        (limit_range(max={"aliyun": "4"}), pod(aliyun=4), pod(memory="3Gi", gpus=2), "6144 MiB"),
        (limit_range(max={"thousandths": "500"}), pod(gpumem=12000), pod(nvidia=0.6), "600"),
        (limit_range(max={"shared": "1"}), pod(gpus=2), pod(shared=2), "gpu.shared"),
        (
            limit_range(max={"compute": "50"}),
            pod(memory="1Gi", compute=50),
            pod(memory="1Gi"),
            "without a compute share",
        ),
        (
            MAX_8GI,
            pod(memory="1Gi", metadata=annotated(**{GROW_TO_ANNOTATION: "8Gi"})),
            pod(memory="1Gi", metadata=annotated(**{GROW_TO_ANNOTATION: "9Gi"})),
            "grow-to.*at most 8Gi",
        ),
    ],
)
def test_a_bound_holds_every_form(limits, allowed, refused, message):
    assert admitted(limits, allowed).request
    with pytest.raises(RefusedError, match=message):
        admitted(limits, refused)


@pytest.mark.parametrize(
    ("default", "own", "changed"),
    [
        ({"compute": "20"}, {"memory": "1Gi"}, {"memory": "2Gi"}),
        ({"memory": "1Gi"}, {"compute": 30}, {"compute": 40}),
        ({"gpumem": "3k"}, {"nvidia": 1}, {"nvidia": 2}),
        ({"thousandths": "250"}, {"gpus": 2}, {"gpus": 2, "thousandths": 500}),
        ({"memory": "1Gi"}, {"gpumem": 3000}, {"gpumem": 4000}),
    ],
)
def test_a_pod_that_got_a_default_can_be_applied_again(default, own, changed):
    limits = limit_range(default=default)
    (key,) = limits["spec"]["limits"][0]["default"]
    name = pod()["spec"]["containers"][0]["name"]
    account = f"LimitRanger plugin set: {key} limit for container {name}"
    manifest = pod(**own, metadata=annotated(**{"kubernetes.io/limit-ranger": account}))
    where = HERE._replace(ranges=tuple(gpu_rules(limits)))
    made = admitted(limits, with_gpu_defaults(manifest, where)).object

    def applied(amounts):
        merged = deepcopy(made)
        for section in merged["spec"]["containers"][0]["resources"].values():
            section |= container(**amounts)["resources"]["limits"]
        return admit_pod_update(merged, made, Config()).object

    assert applied(own) == made
    with pytest.raises(RefusedError, match="cannot change"):
        applied(changed)


def test_a_fraction_of_an_unknown_card_is_not_let_past_a_maximum():
    with pytest.raises(RefusedError, match=f"no card is there .* ask for {keys.MEMORY}"):
        admitted(MAX_8GI, pod(nvidia=0.1), cards=())


def test_a_pool_without_nodes_says_how_large_its_cards_will_be():
    pools = (Pool(name="a30", labels={"pool": "a30"}, model="A30", memory_mib=24000),)
    assert admitted(MAX_8GI, pod(nvidia=0.25), cards=(), pools=pools).request
    with pytest.raises(RefusedError, match="11904 MiB"):
        admitted(MAX_8GI, pod(nvidia=0.5), cards=(), pools=pools)


def test_only_the_bounds_that_aliquot_serves_leave_kubernetes():
    limits = limit_range(
        max={"memory": "8Gi", "nvidia": "2", "cpu": "1"}, default={"memory": "1Gi"}
    )
    theirs, ours = (result := stored(limits, nvidia_gpu="ignore"))["spec"]["limits"]
    assert ours == {"type": "aliquot.dev/Container", "max": {keys.MEMORY: "8Gi"}}
    assert (theirs["max"], theirs["default"]) == (
        {keys.NVIDIA_GPU: "2", "cpu": "1"},
        {keys.MEMORY: "1Gi"},
    )
    assert stored(result, nvidia_gpu="ignore") == result


def test_plan_applies_bounds_and_defaults(tmp_path):
    limits = limit_range(max={"memory": "8Gi", "compute": "50"}, default={"compute": "20"})
    large = workload("Deployment", pod("large", memory="9Gi"))
    small, large = Planning(tmp_path, [gpu_node()])(
        limits, workload("Job", pod(memory="1Gi")), large
    )
    assert small["slices"][0]["computePercent"] == 20
    assert large["status"] == "refused" and "at most 8Gi" in large["reason"]
