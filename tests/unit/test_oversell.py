"""Which pods may be parked, and how far their cards are booked."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.admission.admit import admit
from aliquot.admission.kinds import POD
from aliquot.admission.policy import Namespace
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.names import GROW_TO_ANNOTATION, PARK_AFTER_ANNOTATION
from aliquot.placement.state.ledger import NodeInfo
from tests.support.builders import (
    admitted,
    inventory,
    parkable,
    place,
    pod,
    quota,
    request,
    workload,
)
from tests.support.control import Control, stored
from tests.support.planning import Planning, gpu_node, outcome

CARD_MIB = 24576


def test_only_a_pod_or_its_namespace_opts_in_and_the_namespace_sets_the_most():
    def seconds(manifest, **settings):
        where = Namespace("team", settings)
        return admit(POD, manifest, where, Config()).request.containers[0].park_after_seconds

    silent, hour = parkable(), {PARK_AFTER_ANNOTATION: "1h"}
    del silent["metadata"]["annotations"]
    assert [seconds(silent), seconds(silent, **hour), seconds(parkable(), **hour)] == [
        None,
        3600,
        300,
    ]
    with pytest.raises(RefusedError, match="allows at most 1h"):
        seconds(parkable(after="2h"), **hour)
    with pytest.raises(RefusedError, match="not a length of time"):
        seconds(parkable(after="soon"))


@pytest.mark.parametrize(
    ("own", "of_the_pod", "place_of_fault"),
    [
        ({"requests": "8Gi"}, {}, None),
        ({"limits": "9Gi"}, {}, None),
        ({}, {"requests": "9Gi"}, None),
        ({}, {}, "containers[0].resources.requests.memory"),
        ({"requests": "7Gi"}, {}, "containers[0].resources.requests.memory"),
        ({"requests": "1Gi", "limits": "9Gi"}, {}, "containers[0].resources.requests.memory"),
        ({"limits": "7Gi"}, {"requests": "9Gi"}, "containers[0].resources.limits.memory"),
        ({}, {"limits": "7Gi"}, "spec.resources.limits.memory"),
    ],
)
def test_its_host_memory_must_cover_its_slice(own, of_the_pod, place_of_fault):
    manifest = parkable(host=None)
    for part, amount in own.items():
        manifest["spec"]["containers"][0]["resources"][part]["memory"] = amount
    manifest["spec"]["resources"] = {part: {"memory": n} for part, n in of_the_pod.items()}
    if place_of_fault is None:
        assert admitted(manifest).request.parks
        return
    with pytest.raises(RefusedError, match="ask for 8192Mi of memory more") as refusal:
        admitted(manifest)
    assert place_of_fault in str(refusal.value)


def test_it_must_cover_the_most_that_the_slice_can_be(tmp_path):
    growing = parkable(host="10Gi")
    growing["metadata"]["annotations"][GROW_TO_ANNOTATION] = "16Gi"
    half = parkable("half", host="10Gi", thousandths=500)
    del half["spec"]["containers"][0]["resources"]["limits"]["aliquot.dev/gpu-memory"]
    alike = [parkable("enough", host="9Gi"), parkable("little", host="1Gi")]
    planned = Planning(tmp_path, [gpu_node(mib=CARD_MIB)])(growing, half, *alike)
    assert [each["status"] for each in planned] == ["refused", "refused", "placed", "refused"]
    assert "16384Mi" in planned[0]["reason"] and "12288Mi" in planned[1]["reason"]
    (warning,) = admitted(workload("Deployment", parkable(host=None))).warnings
    assert "unless a LimitRange" in warning


@pytest.mark.parametrize(
    ("change", "why"), [({"gpus": 2}, "several GPUs"), ({"memory": None, "gpus": 1}, "whole GPU")]
)
def test_what_can_never_be_parked_is_told_so_and_needs_no_host_memory(change, why):
    manifest = parkable(host=None, **change)
    resources = manifest["spec"]["containers"][0]["resources"]
    resources["limits"] = {key: n for key, n in resources["limits"].items() if n}
    admission = admitted(manifest)
    assert not admission.request.parks and why in admission.warnings[0]


@given(
    st.lists(st.tuples(st.integers(1, 24), st.booleans(), st.booleans()), max_size=30),
    st.sampled_from([1, 1.5, 4]),
)
def test_a_pod_fits_exactly_when_the_rule_says_so(arrivals, oversell):
    node, here = NodeInfo("n1", inventory(CARD_MIB).oversold(oversell)), {}
    for number, (gib, parks, oldest_leaves) in enumerate(arrivals):
        if oldest_leaves and here:
            node.release(key := next(iter(here)))
            del here[key]
        sizes = [*here.values(), (gib * 1024, parks)]
        fixed = sum(mib for mib, may_park in sizes if not may_park)
        others = [mib for mib, may_park in sizes if may_park]
        fits = fixed + max(others, default=0) <= CARD_MIB >= (fixed + sum(others)) / oversell
        wanted = (
            admitted(parkable(memory=f"{gib}Gi")).request if parks else request(memory=f"{gib}Gi")
        )
        given_now = place(NodeInfo.holding(node.layout, node.pods.values()), wanted)
        assert bool(given_now) == fits
        if given_now:
            node.book(key := str(number), given_now)
            here[key] = sizes[-1]
        assert node.load(node.gpus[0]).fits(node.gpus[0])
        assert node.signature == NodeInfo.holding(node.layout, node.pods.values()).signature


def test_real_room_goes_first_and_then_the_card_that_is_oversold_the_least(tmp_path):
    nodes = [gpu_node("n1", CARD_MIB, count=2), gpu_node("n2", CARD_MIB)]
    notebooks = [parkable(f"p{n:02}", "12Gi") for n in range(13)]
    planned = Planning(tmp_path, nodes, oversell=2)(*notebooks)
    cards = [(each["node"], each["slices"][0]["gpu"]) for each in planned[:12]]
    assert all(cards[:n].count(card) == n // 3 for card in cards for n in (6, 9, 12))
    assert "with the card oversold up to 2 times" in planned[12]["reason"]
    assert sum(bool(each["slices"]) for each in Planning(tmp_path, nodes)(*notebooks)) == 6


def test_quota_counts_them_in_full(tmp_path):
    planning = Planning(tmp_path, [gpu_node(mib=CARD_MIB)], oversell=4)
    planned = planning(quota(memory="32Gi"), *(parkable(f"p{n}") for n in range(5)))
    assert [outcome(each) for each in planned] == [("n1", (0, 8192))] * 4 + ["pending"]


def crowded(count):
    control = Control({"n1": inventory(CARD_MIB).oversold(4)}, oversell=4)
    assert all(control.schedule(stored(parkable(f"p{n}"))) for n in range(count))
    return control


@pytest.mark.parametrize(("memory", "victims"), [("16Gi", 2), ("20Gi", 12)])
def test_an_urgent_pod_evicts_as_many_as_the_rule_needs(memory, victims):
    control = crowded(12)
    assert control.schedule(urgent := stored(pod("urgent", memory=memory), priority=10)) is None
    assert len(control.evicted) == victims
    for name in control.evicted:
        control.end(name)
    assert control.schedule(urgent) == "n1"


def test_room_that_is_kept_is_not_oversold_again():
    control = crowded(4)
    assert control.schedule(stored(pod("whole", gpus=1), created_at="1")) is None
    assert "kept for a pod ahead" in control.ask(stored(parkable("late"), created_at="2"))
