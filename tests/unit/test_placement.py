from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.model.config import Config
from aliquot.placement.filter.fit import fit
from aliquot.placement.filter.reasons import explain
from aliquot.placement.state.ledger import Ledger, NodeInfo
from tests.support.builders import SIDECAR, container, inventory, node, place, rank, request, uuid


def cards(assignment):
    return [int(piece.uuid[4:12], 16) for piece in assignment.slices]


@pytest.mark.parametrize(("fraction", "usable", "mib"), [(0.1, 24258, 2304), (0.5, 16384, 8192)])
def test_a_fraction_is_rounded_down_to_128_mib(fraction, usable, mib):
    assert place(node(usable), request(nvidia=fraction)).slices[0].memory_mib == mib


@pytest.mark.parametrize(
    ("policy", "chosen"),
    [("pack", [0, 0, 0, 1]), ("binpack", [0, 0, 0, 1]), ("spread", [0, 1, 0, 1])],
)
def test_policies_choose_cards_and_nodes(policy, chosen):
    wanted, node_info = request(memory="5000Mi"), node(16000, 16000)
    assert [cards(place(node_info, wanted, placement=policy))[0] for _ in chosen] == chosen
    nodes = [node(16000, name=str(number)) for number in range(2)]
    for step, expected in enumerate(chosen):
        best = rank(wanted, reversed(nodes), Config(placement=policy))[0]
        assert best.node == str(expected)
        nodes[expected].book(str(step), best.assignment)


def test_a_whole_card_is_never_shared():
    node_info = node(16000, 16000)
    assert cards(place(node_info, request(memory="128Mi"))) == [0]
    assert place(node_info, request(gpus=2)) is None
    assert cards(place(node_info, request(nvidia=1))) == [1]
    assert node_info.free_mib(node_info.gpus[1]) == 0


@pytest.mark.parametrize("placement", ["pack", "binpack", "spread"])
def test_slices_on_several_gpus_get_distinct_cards_or_wait(placement):
    node_info = node(16000, 16000, 2000)
    pair = place(node_info, request(memory="3000Mi", gpus=2), placement=placement)
    assert sorted(cards(pair)) == [0, 1]
    assert place(node_info, request(memory="3000Mi", gpus=3), placement=placement) is None


def test_init_containers_count_as_they_do_for_cpu():
    inits = [container(f"i{n}", memory="10000Mi") for n in range(3)]
    node_info = node(16000, 16000)
    assignment = place(
        node_info, request(memory="4000Mi", spec={"initContainers": inits}), placement="spread"
    )
    assert cards(assignment) == [0] * 4
    assert [node_info.load(gpu).memory_mib for gpu in node_info.gpus] == [10000, 0]

    inits.insert(1, container("side", SIDECAR, memory="1000Mi"))
    node_info = node(16000)
    place(node_info, request(memory="4000Mi", spec={"initContainers": inits}))
    assert node_info.load(node_info.gpus[0]).memory_mib == 11000


def test_containers_fit_where_the_first_guess_does_not():
    sizes = [5000, 4000, 3000, 3000, 3000, 2000]
    wanted = request(*(container(f"c{n}", memory=f"{mib}Mi") for n, mib in enumerate(sizes)))
    assert place(node(10000, 10000), wanted)


def test_a_hopeless_pod_is_given_up_on():
    wanted = request(*(container(f"c{n}", memory="6000Mi") for n in range(17)))
    assert place(node(*[10000] * 16), wanted) is None


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"memory": "9000Mi"}, "wants 9000 MiB; the most that is free on one card is 8000 MiB"),
        ({"nvidia": 1}, "wants 1 nvidia.com/gpu; that is 16000 MiB, and the most that is free"),
        ({"nvidia": 2}, "there is only 1 to choose from, on node n1"),
        ({"nvidia": 0.001}, "under the smallest slice"),
        ({"memory": "1Gi", "compute": 50}, "the most compute that is free is 40%"),
        ({"memory": "1Gi"}, "mixIsolationModes"),
    ],
)
def test_reasons_describe_the_node_that_came_nearest(limits, reason):
    node_info = node(16000)
    place(node_info, request(memory="8000Mi", compute=60))
    nodes = [NodeInfo("bare"), node(90000, name="closed", withheld="away"), node_info]
    assert rank(request(**limits), nodes, Config()) == []
    assert reason in explain(request(**limits), nodes, Config()).text


def test_modes_mix_when_allowed():
    node_info = node(16000)
    place(node_info, request(memory="1Gi", compute=60))
    assert place(node_info, request(memory="1Gi"), mix_isolation_modes=True)


def test_a_pod_that_cannot_be_read_closes_its_node_until_it_goes():
    ledger = Ledger()
    ledger.book("unknown", "n1", None)
    ledger.set_inventory("n1", inventory(16000))
    assert not fit(request(memory="1Gi"), ledger.node("n1"), Config())
    ledger.release("unknown")
    assert fit(request(memory="1Gi"), ledger.node("n1"), Config())


ASKS = st.one_of(
    st.fixed_dictionaries({"nvidia": st.sampled_from([0.1, 0.5, 1, 2])}),
    st.fixed_dictionaries(
        {"memory": st.integers(128, 9000).map("{}Mi".format)},
        optional={"gpus": st.integers(1, 2), "compute": st.integers(1, 100)},
    ),
)


@given(
    st.lists(st.lists(ASKS, min_size=1, max_size=3), max_size=15),
    st.sampled_from(["binpack", "spread"]),
)
def test_no_card_is_ever_overbooked(pods, policy):
    sizes = {uuid(n): mib for n, mib in enumerate((8000, 16000, 16000))}
    node_info, memory, compute = node(*sizes.values()), Counter(), Counter()
    for asks in pods:
        wanted = request(*(container(f"c{n}", **limits) for n, limits in enumerate(asks)))
        assignment = place(node_info, wanted, placement=policy)
        if assignment is None:
            assert "want" in explain(wanted, [node_info], Config()).text
            continue
        for asked in wanted.containers:
            assert len({piece.uuid for piece in assignment.of(asked.name)}) == asked.ask.gpus
        for piece in assignment.slices:
            memory[piece.uuid] += piece.memory_mib
            compute[piece.uuid] += piece.compute_percent or 0
    assert all(memory[card] <= sizes[card] and compute[card] <= 100 for card in sizes)
