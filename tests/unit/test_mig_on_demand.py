"""Where MIG instances are placed, on cards that have been handed over."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.kube.objects import live_quota
from aliquot.model.codec import decode, encode
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.mig import usual_shapes
from aliquot.model.on_demand import OnDemand
from aliquot.placement.filter.fit import fit, overbooked_gpu
from aliquot.placement.state.ledger import NodeInfo
from aliquot.queries.offers import offers_report
from benchmarks.mig import mig_on_demand
from tests.support.builders import SIDECAR, container, inventory, place, pod, quota, request, uuid
from tests.support.control import Control, stored

MIG = {"annotations": {"nvidia.com/vgpu-mode": "mig"}}
SHAPES = usual_shapes("A100", 40960)
NAMES = [shape.name for shape in SHAPES]


def a100s(count=1, **slots):
    cards = (Gpu(uuid=uuid(n), index=n, model="A100", memory_mib=40960) for n in range(count))
    return Inventory(gpus=tuple(c.handed_over(OnDemand.of(SHAPES, 40960, **slots)) for c in cards))


def named(profile, count=1):
    return {f"nvidia.com/mig-{profile}": count}


def places(given):
    return [str(piece.place) for piece in given.slices]


def can_be_laid_out(profiles, taken=frozenset()):
    """By trying every start, and with none of the product's code."""
    shapes = [SHAPES[NAMES.index(name)] for name in profiles]
    for starts in itertools.product(*(shape.starts for shape in shapes)):
        slots = [s for at, e in zip(starts, shapes, strict=True) for s in range(at, at + e.size)]
        if len({*slots, *taken}) == len(slots) + len(taken):
            return True
    return False


@pytest.mark.parametrize(
    ("model", "mib", "names"),
    [
        ("NVIDIA H100 80GB HBM3", 81559, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb"),
        ("NVIDIA H200", 143771, "1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb"),
        ("NVIDIA A30", 24576, "1g.6gb 2g.12gb 4g.24gb"),
    ],
)
def test_a_described_card_has_nvidias_profiles(model, mib, names):
    assert [shape.name for shape in usual_shapes(model, mib)] == names.split()


def test_each_instance_leaves_the_most_large_ones_possible():
    node = NodeInfo("n", a100s(2))
    found = [place(node, request(**named(p))) for p in ("1g.5gb", "2g.10gb", "4g.20gb", "7g.40gb")]
    assert [(given.slices[0].uuid, *places(given)) for given in found] == [
        (uuid(0), "1g.5gb at slot 6"),
        (uuid(0), "2g.10gb at slot 4"),
        (uuid(0), "4g.20gb at slot 0"),
        (uuid(1), "7g.40gb at slot 0"),
    ]
    assert decode(encode(found[0]), type(found[0])) == found[0]
    assert decode(encode(node.inventory), Inventory) == node.inventory


def test_the_node_is_chosen_alike():
    control = Control({"a": a100s(), "b": a100s()})
    assert control.schedule(stored(pod("first", **named("3g.20gb"))), ["b"]) == "b"
    assert control.schedule(stored(pod("second", **named("1g.5gb")))) == "b"


@given(
    st.lists(st.sampled_from(NAMES), min_size=1, max_size=4), st.sets(st.integers(0, 7), max_size=2)
)
def test_a_pod_fits_a_card_just_if_its_instances_can_be_laid_out(profiles, stuck):
    wanted = request(*(container(f"c{n}", **named(name)) for n, name in enumerate(profiles)))
    given = fit(wanted, NodeInfo("n", a100s(stuck=stuck)))
    assert bool(given) == can_be_laid_out(profiles, stuck)
    if given:
        slots = [slot for piece in given.slices for slot in piece.place.slots]
        assert len({*slots, *stuck}) == len(slots) + len(stuck)
        assert [piece.place.profile for piece in given.slices] == profiles
    else:
        assert given.reason.message


@given(st.lists(st.tuples(st.sampled_from(NAMES), st.integers(0, 9)), max_size=30))
def test_no_slot_is_ever_booked_twice_and_no_free_place_is_refused(steps):
    node, running = NodeInfo("n", a100s()), {}
    for number, (profile, leaver) in enumerate(steps):
        taken = [slot for given in running.values() for slot in given.slices[0].place.slots]
        given = fit(request(**named(profile)), node)
        assert bool(given) == can_be_laid_out([profile], taken)
        if given:
            assert set(taken).isdisjoint(given.slices[0].place.slots)
            node.book(str(number), running.setdefault(str(number), given))
        for key in list(running)[leaver : leaver + 1]:
            node.release(key)
            del running[key]


@pytest.mark.parametrize(
    ("limits", "profile"),
    [({"memory": "4Gi"}, "1g.5gb"), ({"gpumem": 5000}, "1g.10gb"), ({"nvidia": 1}, "1g.5gb")],
)
def test_memory_gets_the_smallest_profile_and_only_in_mig_mode(limits, profile):
    node = NodeInfo("n", a100s())
    (piece,) = fit(request(metadata=MIG, **limits), node).slices
    assert (piece.place.profile, piece.needs_limiter) == (profile, False)
    assert not fit(request(**limits), node)


@pytest.mark.parametrize(("percent", "profile"), [(14, "1g.5gb"), (30, "3g.20gb"), (50, "4g.20gb")])
def test_a_compute_share_gets_a_profile_with_that_much_also_on_a_card_in_use(percent, profile):
    control = Control({"n": a100s()})
    assert control.schedule(stored(pod("first", **named("1g.5gb"))))
    assert control.schedule(stored(pod("a", memory="1Gi", compute=percent, metadata=MIG))) == "n"
    assert control.cache.placer.booked["a"].assignment.slices[0].place.profile == profile


def test_a_refusal_has_no_percent_sign_for_the_scheduler_to_garble():
    told = Control({"n": a100s()}).ask(stored(pod(memory="50Gi", compute=30, metadata=MIG)))
    assert "30 percent compute" in told and "%" not in told


def test_several_instances_share_a_card_and_an_init_container_passes_its_on():
    assert len(set(places(fit(request(**named("1g.5gb", 7)), NodeInfo("n", a100s(2)))))) == 7
    first = [container("init", **named("7g.40gb"))]
    wanted = request(spec={"initContainers": first}, **named("7g.40gb"))
    node = NodeInfo("n", a100s())
    assert places(place(node, wanted)) == ["7g.40gb at slot 0"] * 2
    assert node.load(node.gpus[0]).memory_mib == 40192
    sidecar = [container("side", SIDECAR, **named("4g.20gb"))]
    assert not fit(
        request(spec={"initContainers": sidecar}, **named("4g.20gb")), NodeInfo("n", a100s())
    )


@pytest.mark.parametrize(
    ("wanted", "slots", "why"),
    [
        (named("4g.20gb"), {"stuck": [0]}, "4g.20gb instance (an ended pod's instance is still"),
        (named("1g.5gb", 8), {}, "there are only 7 to choose from"),
        (named("1g.5gb", 17), {}, "at most 16 instances are made"),
        (named("3g.40gb"), {}, "none under that name, only nvidia.com/mig-1g.10gb and"),
        (named("7g.40gb"), {"foreign": [0]}, "there is none under that name"),
        ({"memory": "41Gi", "metadata": MIG}, {}, "that can be made, 7g.40gb, has 40192 MiB"),
    ],
)
def test_a_refusal_says_what_lacks(wanted, slots, why):
    assert why in fit(request(**wanted), NodeInfo("n", a100s(**slots))).reason.message


def test_the_agent_waits_for_a_stuck_instance_and_gives_up_a_place_that_is_anothers():
    given = fit(request(**named("4g.20gb")), NodeInfo("n", a100s()))
    assert not fit(given, NodeInfo("n", a100s(stuck=[3])))
    assert not fit(given, NodeInfo("n", inventory(40960)))
    assert not overbooked_gpu(given, [], a100s(stuck=[3]))
    assert overbooked_gpu(given, [], a100s(foreign=[3])) and overbooked_gpu(given, [given], a100s())


def test_trust_domains_share_a_card_since_each_has_its_own_instance():
    node = NodeInfo("n", a100s())
    for domain in ("a", "b"):
        given = fit(request(**named("3g.20gb")).in_domain(domain), node)
        assert fit(given, node)
        node.book(domain, given)


def test_an_urgent_pod_evicts_only_those_in_its_place():
    control = Control({"n": a100s()})
    for name, profile in (("a", "3g.20gb"), ("b", "2g.10gb"), ("c", "1g.5gb"), ("d", "1g.5gb")):
        assert control.schedule(stored(pod(name, **named(profile))))
    control.end("b")
    assert not control.schedule(urgent := stored(pod("urgent", **named("4g.20gb")), priority=9))
    assert sorted(control.evicted) == ["c", "d"]
    assert not control.schedule(stored(pod("late", **named("2g.10gb"))))
    for name in "cd":
        control.end(name)
    assert control.schedule(urgent) == "n"


def test_room_is_kept_for_a_large_instance_and_only_its_slots():
    control = Control({"n": a100s()})
    for name, profile in (("a", "3g.20gb"), ("b", "1g.5gb")):
        assert control.schedule(stored(pod(name, **named(profile))))
    control.end("a")
    large = stored(pod("large", **named("4g.20gb")), created_at="1")
    assert "room is kept for it on GPU 0 of node n, until 1 pod has" in control.ask(large)
    assert control.schedule(stored(pod("beside", **named("3g.20gb")), created_at="2")) == "n"
    late = stored(pod("late", **named("1g.5gb")), created_at="3")
    assert "kept for a pod ahead" in control.ask(late)
    control.end("b")
    assert control.schedule(large) == "n"


@pytest.mark.parametrize("hard", [{"memory": "10Gi"}, {"requests.nvidia.com/mig-1g.5gb": 2}])
def test_a_quota_counts_instances(hard):
    control = Control({"n": a100s()})
    made = quota(**hard)
    made["metadata"]["uid"] = "q"
    control.cache.see_quota("q", live_quota(made))
    nodes = [control.schedule(stored(pod(name, **named("1g.5gb")))) for name in "abc"]
    assert nodes == ["n", "n", None]


def test_each_profile_is_on_offer_as_far_as_it_has_free_places():
    node = NodeInfo("n", a100s())
    place(node, request(**named("3g.20gb")))
    rows = offers_report([node], Config())["offers"]
    assert {row["resource"][15:]: (row["free"], row["total"]) for row in rows} == {
        "1g.5gb": (4, 7),
        "1g.10gb": (2, 4),
        "2g.10gb": (2, 3),
        "3g.20gb": (1, 2),
        "4g.20gb": (1, 1),
        "7g.40gb": (0, 1),
    }


def test_a_part_of_the_benchmark_meets_its_targets():
    rows, is_met = mig_on_demand(seeds=1, requests=3000)
    assert is_met, rows
