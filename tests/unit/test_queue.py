"""Which waiting pods are woken, and when."""

import pytest

from aliquot.control.scheduler.nominations import RETRY_SECONDS
from aliquot.kube.objects import LiveNamespace, LiveNode, live_pod
from aliquot.model.budget import Budget
from aliquot.model.quota import parse_quota
from aliquot.placement.queue.scheduling_queue import FAILED_WAKE_SECONDS, MOST_WOKEN, RETURN_SECONDS
from tests.support.builders import inventory, pod, quota
from tests.support.control import Control, stored
from tests.support.steps import steps


@pytest.fixture
def control():
    """Two nodes of one card, and a tenant that fills each."""
    control = Control({"a": inventory(24000), "b": inventory(24000)})
    for node in control.nodes:
        control.run(f"on-{node}", node, 0, 24000)
    return control


def wait(control, count, nodes=None, memory="20Gi", prefix="p", **facts):
    for number in range(count):
        waiting = stored(pod(f"{prefix}{number}", memory=memory), **facts)
        assert control.schedule(waiting, nodes) is None


def returns(control, name, nodes=None):
    return control.schedule(control.pods[name], nodes)


def test_each_freed_place_wakes_the_next_pod_and_no_other(control):
    wait(control, 300)
    assert control.woken() == []
    control.end("on-a")
    for name in ("p0", "p1", "p2"):
        assert (control.woken(), control.woken(after=1)) == ([name], [])
        assert returns(control, name) == "a"
        assert control.woken() == []
        control.end(name)


def test_room_that_opens_beside_the_kept_room_wakes_only_one_pod(control):
    wait(control, 3, ["a"])
    assert control.woken() == [] and list(control.cache.kept.draining) == ["p0"]
    control.cache.see_node("a", LiveNode("a", "", inventory(48000)))
    assert (control.woken(), control.woken(after=1)) == (["p0"], [])
    assert returns(control, "p0", ["a"]) == "a" and control.woken() == []


def test_the_oldest_keeps_its_turn_while_no_scheduler_runs(control):
    wait(control, 3)
    for name, raw in control.pods.items():
        raw["status"] = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
        raw["metadata"]["creationTimestamp"] = f"2026-01-01T00:00:0{name[1]}Z"
        control.see(name, live_pod(raw))
        assert returns(control, name) is None
    control.end("on-a")
    assert (control.woken(), control.woken(after=RETURN_SECONDS)) == (["p0"], ["p1"])
    control.cache.see_full_list(control.now)  # as when a scheduler has won the Lease
    assert [returns(control, name) for name in ("p2", "p1", "p0")] == [None, None, "a"]


@pytest.mark.parametrize("has_woken", [False, True])
def test_pods_that_the_scheduler_retries_by_itself_wait_for_their_turn(control, has_woken):
    wait(control, 5)
    control.end("on-a")
    woken = control.woken() if has_woken else []
    assert [returns(control, name) for name in ("p4", "p2", "p1")] == [None] * 3
    assert woken + control.woken() == ["p0"] and returns(control, "p0") == "a"
    assert control.woken() == []
    control.end("on-b")
    assert returns(control, "p1") == "b"


def test_a_pod_that_gave_way_is_woken_if_those_ahead_cannot_use_the_room(control):
    wait(control, 1, memory="30Gi", prefix="large")
    wait(control, 1)
    control.end("on-a")
    assert returns(control, "p0") is None
    assert control.woken() == ["p0"] and returns(control, "p0") == "a"


def test_a_pod_that_may_preempt_gives_way_too_and_evicts_only_once_the_room_is_taken(control):
    control.budgets = [Budget("other", "keep", allowed=0)]
    wait(control, 2, priority=9)
    control.end("on-b")
    control.budgets = []
    assert returns(control, "p1") is None and control.evicted == []
    assert returns(control, "p0") == "b"
    assert control.woken(after=1) == ["p1"]
    assert returns(control, "p1") is None and control.evicted == ["on-a"]


def test_a_refusal_reads_the_same_in_whichever_order_the_nodes_come(control):
    waiting = stored(pod(memory="1Gi"))
    assert control.ask(waiting, ["a", "b"]) == control.ask(waiting, ["b", "a"])


def test_a_place_wakes_as_many_as_it_holds_and_passes_over_those_too_large(control):
    wait(control, 5, memory="30Gi", prefix="large")
    wait(control, 5, memory="10Gi", prefix="half")
    wait(control, 5, memory="3Gi", prefix="small")
    control.end("on-a")
    assert control.woken() == ["half0", "half1", "small0"]


def test_the_order_is_by_priority_and_then_by_age(control):
    for name, priority, second in (("young", -1, 9), ("old", -1, 1), ("important", 0, 30)):
        wait(
            control, 1, prefix=name, priority=priority, created_at=f"2026-01-01T00:00:{second:02}Z"
        )
    control.end("on-a")
    for name in ("important0", "old0", "young0"):
        assert control.woken() == [name]
        control.end(name)


def test_only_a_node_that_the_scheduler_offered_counts(control):
    wait(control, 100, ["a"], prefix="pinned")
    wait(control, 1, prefix="anywhere")
    control.end("on-b")
    assert control.woken() == ["anywhere0"]
    control.end("anywhere0")
    control.add_node("c", inventory(24000))
    assert control.woken() == []
    control.end("on-a")
    assert control.woken() == ["pinned0"]


def test_the_offer_is_remembered_while_other_nodes_come_and_go(control):
    control.add_node("first", inventory(1000))
    wait(control, 1, ["first"], prefix="lost")
    wait(control, 1, ["b"], prefix="pinned")
    control.cache.see_node("first", None)
    for number in range(20):
        control.add_node(f"brief{number}", inventory(1000))
        wait(control, 1, [f"brief{number}"])
        control.cache.see_node(f"brief{number}", None)
    control.end("on-a")
    assert control.woken() == []
    control.end("on-b")
    assert control.woken() == ["pinned0"]


@pytest.mark.parametrize("why", ["is deleted", "is overdue", "goes elsewhere", "is kept off"])
def test_the_place_goes_to_the_next_if_the_woken_pod(control, why):
    wait(control, 3)
    control.end("on-a")
    assert control.woken() == ["p0"]
    if why == "is deleted":
        control.end("p0")
    elif why == "is overdue":
        control.now += RETURN_SECONDS
    elif why == "goes elsewhere":
        control.add_node("c", inventory(24000))
        assert returns(control, "p0", ["c"]) == "c"
    else:
        assert returns(control, "p0", ["b"]) is None
    assert control.woken() == ["p1"]


def test_a_pod_that_loses_its_place_to_a_more_important_newcomer_stays_first(control):
    wait(control, 3)
    control.end("on-a")
    assert control.woken() == ["p0"]
    assert control.schedule(stored(pod("newcomer", memory="20Gi"), priority=1)) == "a"
    assert returns(control, "p0") is None and control.woken() == []
    control.end("newcomer")
    assert control.woken() == ["p0"]


def test_pods_that_never_come_back_do_not_keep_the_last_one_waiting_for_long(control):
    wait(control, 64)
    control.end("on-a")
    rounds = [control.woken(after=RETURN_SECONDS) for _ in range(7)]
    assert list(map(len, rounds)) == [1, 1, 2, 4, 8, 16, 32]
    assert rounds[-1][-1] == "p63"


def test_a_pod_that_cannot_be_told_holds_up_nobody_and_is_tried_again(control):
    wait(control, 2)
    control.unpatchable = {"p0"}
    control.end("on-a")
    assert (control.woken(), control.woken()) == ([], [])  # One failure costs it nothing.
    assert (control.woken(after=FAILED_WAKE_SECONDS), control.woken()) == ([], ["p1"])
    control.unpatchable = set()
    control.end("p1")
    assert (control.woken(), control.woken(after=FAILED_WAKE_SECONDS)) == ([], ["p0"])


def test_freed_quota_wakes_as_many_as_it_covers_on_any_node():
    control = Control({name: inventory(24000) for name in "abc"})
    control.cache.see_quota("default/gpus", parse_quota(quota(memory="20Gi")))
    control.run("own", "a", 0, 20480, in_namespace="default")
    wait(control, 10, ["b", "c"])
    control.end("own")
    assert control.woken() == ["p0"]
    control.cache.see_quota("default/gpus", parse_quota(quota(memory="99Gi")))
    assert control.woken() == ["p1"]


def test_a_pod_that_waited_for_room_and_then_for_quota_is_woken(control):
    control.cache.see_quota("default/gpus", parse_quota(quota(memory="1Gi")))
    wait(control, 1)
    control.end("on-a")
    assert control.woken() == []
    control.cache.see_quota("default/gpus", None)
    assert control.woken() == ["p0"]


@pytest.mark.parametrize("relabelled", ["default", "other"])
def test_a_change_of_trust_domain_wakes_those_it_lets_in(relabelled):
    control = Control({"a": inventory(24000)})
    control.run("tenant", "a", 0, 1000)
    control.cache.see_namespace(relabelled, LiveNamespace(relabelled, "red"))
    waiting = live_pod(stored(pod("p", memory="1Gi")))
    now = control.cache.placer.domains.brought_up_to_date(waiting.info)
    assert isinstance(control.cache.offer(waiting._replace(request=now.request), ["a"]), str)
    control.cache.see_namespace(relabelled, LiveNamespace(relabelled, ""))
    assert control.woken() == ["p"]


def test_room_for_very_many_wakes_them_as_the_scheduler_gets_through_them(control):
    wait(control, MOST_WOKEN + 2, memory="128Mi")
    control.cache.see_node("a", LiveNode("a", "", inventory(90000)))
    assert len(control.woken()) == MOST_WOKEN
    returns(control, "p0")
    assert control.woken() == [f"p{MOST_WOKEN}"]


def test_a_freed_place_costs_the_same_in_a_large_cluster_as_in_a_small_one():
    def cost(nodes):
        control = Control({f"n{n}": inventory(1000) for n in range(nodes)})
        for number in range(nodes):
            control.run(f"tenant{number}", f"n{number}", 0, 128 + number)
        for number in range(10):
            wait(control, 1, memory=f"{2000 + number}Mi", prefix=f"p{number}-")
        control.woken()
        control.end("tenant0")
        return steps(control.woken)

    assert cost(100) < 1.2 * cost(10)


def test_of_alike_pods_that_a_budget_holds_up_one_tries_at_a_time(control):
    control.budgets = [Budget("other", "keep", allowed=0)]
    wait(control, 30, priority=9)
    for _ in range(2):
        assert control.woken(after=RETRY_SECONDS) == ["p0"]
        assert "disruption budgets" in control.ask(control.pods["p0"])
    control.budgets = []
    for name, after in (("p0", RETRY_SECONDS), ("p1", 0)):
        assert control.woken(after) == [name]
        assert "room is kept" in control.ask(control.pods[name])
    assert control.evicted == ["on-a", "on-b"]


def test_a_queue_that_outranks_only_pods_elsewhere_is_not_retried_for_each_bind(control):
    control.end("on-a")
    assert control.ask(stored(pod("being-bound", memory="20Gi"), priority=9)) == ["a"]
    for number in range(5):
        wait(control, 1, ["a"], memory=f"{10 + number}Gi", prefix=f"p{number}-", priority=9)
    control.cache.commit("being-bound", "a")
    assert control.woken(after=RETRY_SECONDS) == []
