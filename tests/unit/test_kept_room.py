"""Room is kept for the head of the queue, and for nobody else who could use the same nodes."""

import asyncio

import pytest

from aliquot.control.scheduler.keeping import COLLECT_SECONDS
from aliquot.kube.objects import LiveNode, live_pod
from aliquot.model.budget import Budget
from aliquot.model.calendar import time_text
from aliquot.model.host import Host
from aliquot.model.lifetime import Lifetime
from aliquot.model.node import CORDON
from aliquot.model.quota import parse_quota
from aliquot.placement.queue.draining import FEWEST_ENDED, LATECOMER_SECONDS, LONG_SECONDS
from tests.support.builders import inventory, pod, quota, uuid
from tests.support.control import Control, stored
from tests.support.turns import History

LACKS_CPU = {"type": "PodScheduled", "status": "False", "message": "2 Insufficient cpu."}


@pytest.fixture
def control():
    return Control({"n": inventory(24000, 24000)})


def ask(control, name, priority=0, nodes=None, **limits):
    return control.ask(stored(pod(name, **limits), priority), nodes)


def kept_cards(control):
    kept = asyncio.run(control.call("/kept", None))
    return {name: [piece["uuid"] for piece in given["slices"]] for name, given in kept.items()}


def change(control, name, **facts):
    control.see(name, control.nominations.pods[name]._replace(**facts))


def test_the_head_starts_by_the_time_that_the_pods_on_its_kept_cards_have_ended(request):
    histories = [History(seed).run() for seed in range(request.config.getoption("histories"))]
    assert sum(each.promises_kept for each in histories) >= 2 * len(histories)
    assert sum(each.gangs_started for each in histories) >= len(histories) / 4


def test_a_whole_card_drains_while_younger_pods_go_elsewhere(control):
    for name, card in (("a", 0), ("b", 0), ("c", 1)):
        control.run(name, "n", card, 6000)
    told = ask(control, "whole", gpus=1)
    assert "it is number 1 in the queue" in told
    assert "room is kept for it on GPU 1 of node n, until 1 pod has ended" in told
    assert control.schedule(stored(pod("fits", memory="11Gi"))) == "n"
    told = ask(control, "late", memory="6Gi")
    assert "kept for a pod ahead of it" in told and "number 2 in the queue" in told
    control.end("c")
    assert isinstance(ask(control, "later", memory="6Gi"), str)
    assert control.woken() == ["whole"] and control.schedule(control.pods["whole"]) == "n"


def test_only_what_it_needs_is_kept():
    control = Control({"n": inventory(24000)})
    control.run("tenant", "n", 0, 12000)
    ask(control, "large", memory="16000Mi")
    assert isinstance(ask(control, "too-much", memory="8001Mi"), str)
    assert control.schedule(stored(pod("the-rest", memory="8000Mi"))) == "n"
    control.end("tenant")
    assert control.woken() == ["large"]


@pytest.mark.parametrize(
    "sooner",
    [
        {"lifetime": Lifetime(placed_at=9000)},
        {"lifetime": Lifetime(placed_at=0, most_seconds=10_060)},
        {"lifetime": Lifetime(placed_at=0, is_service=True), "ends_by": 10_030},
    ],
    ids=["younger", "near its deadline", "being deleted"],
)
@pytest.mark.parametrize("card", [0, 1])
def test_the_card_that_should_be_free_soonest_is_chosen(control, sooner, card):
    control.now = 10_000
    for each in (0, 1):
        control.run(f"on-{each}", "n", each, 6000)
        change(control, f"on-{each}", **(sooner if each == card else {"lifetime": Lifetime(5000)}))
    ask(control, "whole", gpus=1)
    assert kept_cards(control) == {"whole": [uuid(card)]}


@pytest.mark.parametrize(
    ("starts_after", "runs_for", "is_kept"),
    [
        (60, 60, True),
        (60, 2 * LONG_SECONDS, False),
        (LATECOMER_SECONDS + 1, 2 * LONG_SECONDS, True),
    ],
)
def test_no_card_idles_beside_a_long_runner(control, starts_after, runs_for, is_kept):
    for _ in range(FEWEST_ENDED):
        control.run("brief", "n", 0, 1000)
        change(control, "brief", lifetime=Lifetime(placed_at=0))
        control.end("brief")
    control.run("notebook", "n", 0, 1000)
    change(control, "notebook", lifetime=Lifetime(placed_at=0))
    control.run("job", "n", 1, 1000)
    control.now = 2 * LONG_SECONDS
    control.ask(stored(pod("pair", gpus=2), created_at=time_text(control.now)))
    assert kept_cards(control) == {}
    change(control, "job", lifetime=Lifetime(placed_at=control.now + starts_after))
    control.now += starts_after + runs_for
    control.end("notebook")
    control.ask(control.pods["pair"])  # The scheduler asks again every few minutes.
    control.woken(after=1)
    assert kept_cards(control) == ({"pair": [uuid(0), uuid(1)]} if is_kept else {})


def test_a_pod_that_could_never_fit_or_is_over_quota_keeps_nothing(control):
    control.cache.see_quota("default/gpus", parse_quota(quota(memory="30Gi")))
    control.run("own", "n", 0, 10000, in_namespace="default")
    control.run("other", "n", 1, 10000)
    ask(control, "never", gpus=3), ask(control, "over", gpus=1)
    assert (control.woken(), kept_cards(control)) == ([], {})
    ask(control, "next", memory="16Gi")
    assert list(kept_cards(control)) == ["next"]
    control.cache.see_quota("default/gpus", None)
    control.woken(after=1)
    assert list(kept_cards(control)) == ["over"]


def test_a_more_important_pod_may_use_the_room_and_takes_over_the_head(control):
    for card in (0, 1):
        control.run(f"on-{card}", "n", card, 6000, priority=9)
    ask(control, "pair", gpus=2)
    assert control.schedule(stored(pod("urgent", memory="1Gi"), priority=9)) == "n"
    ask(control, "urgent-whole", 9, gpus=1)
    assert list(kept_cards(control)) == ["urgent-whole"]


def test_each_pool_has_a_head_of_its_own():
    control = Control({name: inventory(24000) for name in "abc"})
    for node in "abc":
        control.run(f"on-{node}", node, 0, 6000)
    for name, nodes in (("first", "ab"), ("second", "b"), ("elsewhere", "c")):
        ask(control, name, nodes=list(nodes), gpus=1)
    assert list(kept_cards(control)) == ["first", "elsewhere"]


def test_the_room_moves_off_a_cordoned_node_and_is_kept_again_after_a_restart():
    control = Control({name: inventory(24000) for name in "ab"})
    for node in "ab":
        assert control.schedule(stored(pod(f"on-{node}", memory="6Gi")), [node]) == node
    assert "of node a" in ask(control, "whole", gpus=1)
    control.cache.see_node("a", LiveNode("a", "", inventory(24000), taints=(CORDON,)))
    control.woken()
    assert control.cache.kept.draining["whole"].room.nodes == ["b"]
    control.pods["whole"]["status"] = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
    control.restart()
    control.cache.see_full_list(control.now)
    assert "kept for a pod ahead" in ask(control, "small", nodes=["a"], memory="1Gi")


def test_a_pod_that_the_scheduler_stops_for_lack_of_cpu_has_cards_and_cpu_kept():
    control = Control({"n": inventory(24000, 24000, 24000)})
    control.cache.see_node("n", LiveNode("n", "", inventory(24000, 24000, 24000), Host(8000, 9999)))
    assert control.schedule(stored(pod("tenant", memory="1Gi", cpu=4))) == "n"
    large = stored(pod("large", gpus=1, cpu=6)) | {"status": {"conditions": [LACKS_CPU]}}
    control.see("large", live_pod(large))
    control.woken()
    assert "kept for a pod ahead" in ask(control, "hungry", memory="1Gi", cpu=3)
    assert control.schedule(stored(pod("modest", memory="1Gi", cpu=2))) == "n"
    control.end("tenant")
    assert control.woken() == [] and list(kept_cards(control)) == ["large"]
    assert control.woken(after=COLLECT_SECONDS) == ["hungry"]  # Something else must stop it.


def test_a_pod_behind_the_head_cannot_preempt_its_way_into_the_room():
    control = Control({"n": inventory(24000)})
    control.run("lesser", "n", 0, 12000, priority=-1)
    control.ask(stored(pod("polite", gpus=1, spec={"preemptionPolicy": "Never"})))
    assert "that room would be kept for a pod ahead of it" in ask(control, "late", memory="16Gi")
    control.budgets = [Budget("other", "keep", allowed=0)]
    assert "disruption budgets protect" in ask(control, "late", memory="16Gi")
    assert control.evicted == [] and list(kept_cards(control)) == ["polite"]
