"""The search for cards: it misses no fit, and turns a pod down cheaply."""

import asyncio
import random
from itertools import combinations, islice, product

import pytest
from msgspec import structs

from aliquot.kube.objects import LiveNode, live_pod
from aliquot.model.assignment import Assignment
from aliquot.model.cards import slice_of
from aliquot.model.config import Config
from aliquot.model.inventory import Inventory, Offer
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.placement.filter import nodes as node_filter
from aliquot.placement.filter.fit import fit
from aliquot.placement.state.layout import MOST_KINDS
from aliquot.placement.state.load import pod_load
from tests.support.builders import container, inventory, node, place, pod, request
from tests.support.control import Control, h100s, stored
from tests.support.steps import steps

NODES = 300


def sized(*sizes_mib):
    return [container(f"c{n}", memory=f"{mib}Mi") for n, mib in enumerate(sizes_mib)]


def has_room(node_info, slices):
    loads = pod_load(slices)
    return all(
        node_info.load(g).beside(loads[g.uuid]).fits(g) for g in node_info.gpus if g.uuid in loads
    )


def test_the_search_agrees_with_trying_every_way():
    outcomes = set()
    for seed in range(600):
        draw = random.Random(seed)
        node_info = node(*draw.choices([8000, 10000, 10000], k=draw.randint(2, 3)))
        config = Config(placement=draw.choice(["binpack", "spread"]), mix_isolation_modes=True)
        for _ in range(draw.randrange(3)):
            place(node_info, request(memory=f"{draw.randint(1, 4)}000Mi"), placement="spread")
        roles = draw.choices(["init", "sidecar"], k=draw.randrange(3))
        roles += ["main"] * draw.randint(1, 4)
        asks = (
            Ask(
                gpus=draw.choice([1, 1, 1, 2]),
                memory_mib=1000 * draw.randint(1, 7),
                compute_percent=draw.choice([None, 30, 60]),
            )
            for _ in roles
        )
        wanted = tuple(
            ContainerRequest(name=str(n), role=role, form="native", ask=ask)
            for n, (role, ask) in enumerate(zip(roles, asks, strict=True))
        )
        gpus = node_info.gpus
        choices = [list(combinations([slice_of(c, g) for g in gpus], c.ask.gpus)) for c in wanted]
        is_possible = any(has_room(node_info, sum(way, ())) for way in product(*choices))
        given = fit(Request(containers=wanted), node_info, config)
        assert bool(given) == is_possible, seed
        assert not given or has_room(node_info, given.slices), seed
        # The agent asks the same function about cards that are already chosen.
        for way in islice(product(*choices), 20):
            chosen = Assignment(slices=sum(way, ()))
            assert bool(fit(chosen, node_info)) == has_room(node_info, chosen.slices), seed
        outcomes.add(is_possible)
    assert outcomes == {True, False}


def cluster_of(loads):
    control, draw = Control({f"n{n}": h100s(n) for n in range(NODES)}), random.Random(0)
    for name, card in product(control.nodes if loads else (), range(8)):
        control.run(f"{name}-{card}", name, card, draw.randint(*loads))
    return control


HOPELESS = {
    "nine halves": sized(*[41 << 10] * 9),
    "nine whole cards": [container(f"c{n}", nvidia=1) for n in range(9)],
    "a hundred small": sized(*[7 << 10] * 100),
    "two sizes": sized(*[50 << 10] * 8, *[35 << 10] * 4),
    "all sizes differ": sized(*range(5200, 5328)),
    "the last too large": sized(*[128] * 127, 99 << 10),
    "too much compute": [container(f"c{n}", memory="1Gi", compute=51) for n in range(9)],
}


@pytest.mark.parametrize("priority", [0, 9], ids=["plain", "urgent"])
@pytest.mark.parametrize("loads", [None, (128, 4000)], ids=["alike nodes", "unalike nodes"])
def test_a_pod_that_fits_nowhere_costs_at_most_three_ordinary_refusals(loads, priority):
    def cost(control, name, containers):
        waiting, answers = stored(pod(name, *containers), priority), []
        spent = steps(lambda: answers.append(control.ask(waiting)))
        assert "want" in answers[0] and "cut short" not in answers[0] and len(answers[0]) < 400
        return spent

    control = cluster_of(loads)
    # What is read of each node once is not any one pod's cost.
    cost(control, "first", sized(97 << 10, 98 << 10))
    ordinary = cost(control, "ordinary", sized(99 << 10))
    if loads and not priority:  # An urgent one would evict from two cards.
        assert cost(control, "two cards", [container(gpus=2)]) <= 3 * ordinary
    for name, containers in HOPELESS.items():
        # Reading a pod takes steps in proportion to it, however few nodes there are.
        reading = 700 * len(containers) if len(containers) > 16 and not loads else 0
        assert cost(control, name, containers) <= 3 * ordinary + reading, name
    assert control.evicted == []


def test_a_small_pod_is_offered_every_node_and_a_large_one_only_some():
    spread = {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}
    control = cluster_of((128, 4000))
    small, large = (
        control.ask(stored(pod(f"p{n}", *sized(*[200] * n), spec=spread))) for n in (8, 128)
    )
    assert len(small) == NODES and 10 < len(large) < 30


@pytest.fixture
def searched(monkeypatch):
    """The nodes that are judged."""
    names = []

    def noting(wanted, node_info, *arguments, **settings):
        names.append(node_info.name)
        return fit(wanted, node_info, *arguments, **settings)

    monkeypatch.setattr(node_filter, "fit", noting)
    return names


def test_alike_nodes_are_judged_once_and_each_gives_its_own_cards(searched):
    control = Control({f"n{n}": h100s(n) for n in range(NODES)}, placement="spread")
    control.run("tenant", "n7", 0, 1000)
    spread = {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}
    assert len(control.ask(stored(pod("p", *sized(50000, 50000), spec=spread)))) == NODES
    assert len(searched) == 2
    assert control.cache.commit("p", "n42").uuids == {"GPU-42-0", "GPU-42-1"}
    assert len(searched) == 2


@pytest.mark.parametrize("key", ["use-gpuuuid", "nouse-gpuuuid"])
def test_a_list_of_uuids_tells_alike_nodes_apart(key):
    control = Control({f"n{n}": h100s(n, cards=1) for n in range(3)}, placement="binpack")
    listed = "GPU-2-0" if key == "use-gpuuuid" else "GPU-0-0,GPU-1-0"
    choosy = pod(memory="1Gi", metadata={"annotations": {f"nvidia.com/{key}": listed}})
    assert control.schedule(stored(choosy)) == "n2"


def test_alike_cards_are_not_exchanged_for_each_other():
    def cost(cards):
        node_info, wanted = node(*[10000] * cards), request(memory="1Gi", gpus=cards // 2)
        return steps(lambda: fit(wanted, node_info, Config(), is_affordable=lambda given: False))

    assert cost(16) < 4 * cost(8)


def test_alike_nodes_are_compared_once_for_victims():
    def cost(nodes):
        control = Control({f"n{n}": h100s(n) for n in range(nodes)})
        for name, card, half in product(control.nodes, range(8), "ab"):
            control.run(f"{name}-{card}{half}", name, card, 40000)
        fits, real = [], control.cache.placer.fit
        control.cache.placer.fit = lambda *arguments: fits.append(1) or real(*arguments)
        assert "room is kept" in control.ask(stored(pod(memory="70Gi"), priority=9))
        assert control.evicted == ["n0-0a", "n0-0b"]
        return len(fits)

    assert cost(20) == cost(1) < 16


def test_nodes_share_one_allowance_of_steps_and_a_search_that_is_cut_short_says_so():
    """Even sizes waste 1 MiB of each odd card, which is too much, and which no bound can tell."""
    sizes = [2000 + 62 * n for n in range(15)]
    sizes.append(40002 - sum(sizes))
    waiting = stored(pod("p", *sized(*sizes)))

    def cluster(nodes):
        cards = ([10001 - 2 * n, 10001, 10001, 10001 + 2 * n] for n in range(nodes))
        return Control({f"n{n}": inventory(*mib) for n, mib in enumerate(cards)})

    def cost(control):
        answers = []
        spent = steps(lambda: answers.append(control.ask(waiting)))
        assert "cut short" in answers[0]
        return spent

    alone = cluster(1)
    first = cost(alone)
    assert cost(alone) < first / 20
    many = cluster(20)
    assert steps(lambda: many.cache.offer(live_pod(waiting), many.nodes)) < 1.5 * first
    # Keeping room takes two more decisions: which nodes are large enough, and which to drain.
    assert cost(cluster(20)) < 3 * 1.5 * first
    control = cluster(3)
    control.add_node("one card", inventory(40002))
    assert control.ask(waiting) == ["one card"]


@pytest.mark.parametrize("priority", [0, 9], ids=["plain", "urgent"])
def test_no_node_is_cleared_for_a_pod_that_a_full_search_cannot_fit_on_it_empty(priority):
    sizes = [2000 + 62 * n for n in range(15)]
    waiting = stored(pod("p", *sized(*sizes, 40002 - sum(sizes))), priority)

    def cost(nodes):
        control = Control({f"n{n}": inventory(*[10001] * 4) for n in range(nodes)})
        for number, name in enumerate(control.nodes):
            control.run(f"on-{name}", name, 0, 128 + number)
        return steps(lambda: control.ask(waiting))

    assert cost(NODES) < 1.75 * cost(1)  # Each node is still looked at once.


def test_a_card_that_is_overbooked_many_times_harms_no_other():
    control = Control({"odd": inventory(10000), "usual": inventory(10000)})
    given = place(node(10000), request(memory="1Gi", compute=100))
    control.cache.ledger.book("forged", "odd", structs.replace(given, slices=given.slices * 400))
    assert control.schedule(stored(pod(memory="1Gi"))) == "usual"


def odd_inventories():
    card = inventory(10000).gpus[0]

    def cards(count, **changes):
        return tuple(structs.replace(card, uuid=str(n), **changes) for n in range(count))

    kinds = (structs.replace(gpu, model=gpu.uuid) for gpu in cards(512))
    return {
        "very many cards": Inventory(gpus=cards(512, offer=Offer(replicas=1000))),
        "very many kinds": Inventory(gpus=tuple(kinds)),
        "a tiny card": Inventory(gpus=cards(1, memory_mib=1, offer=Offer(replicas=1000))),
        "all reserved": Inventory(gpus=cards(1, reserved_mib=10000)),
        "all unsold": Inventory(gpus=cards(1, model="odd", unsold_mib=10**30)),
    }


@pytest.mark.parametrize("is_deleted", [True, False], ids=["deleted", "mended"])
@pytest.mark.parametrize("oddity", odd_inventories())
def test_an_odd_inventory_harms_no_other_node_and_leaves_nothing_behind(oddity, is_deleted):
    control = Control({"usual": inventory(10000, 10000), "odd": odd_inventories()[oddity]})
    control.ask(stored(pod("anywhere", nvidia=2)))
    control.end("anywhere")
    assert control.schedule(stored(pod("before", nvidia=1)), ["usual"]) == "usual"
    assert len(control.cache.placer.packer.table.kinds) <= MOST_KINDS
    control.cache.see_node("odd", None if is_deleted else LiveNode("odd", "", inventory(10000)))
    assert control.schedule(stored(pod("after", nvidia=1)), ["usual"]) == "usual"
    table = control.cache.placer.packer.table
    assert (len(table.kinds), len(table.cards), len(control.cache.placer.fleet())) == (1, 2, 1)
    assert asyncio.run(control.review(pod(memory="1Gi")))["allowed"]
