import pytest

from aliquot.control.scheduler.cache import DOUBT_SECONDS, HOLD_SECONDS, Cache
from aliquot.kube.objects import LiveNode, OtherPod, live_node, live_pod, other_pod
from aliquot.model.config import Config
from aliquot.model.host import Host
from aliquot.model.inventory import Inventory
from aliquot.model.pod import LivePod
from tests.support.builders import inventory, request, uuid

NODES = ["n1", "n2"]


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def cache(clock):
    cache = Cache(Config(), clock)
    for name in NODES:
        cache.see_node(name, LiveNode(name, "", inventory(10000)))
    return cache


def waiting(name, mib=6000):
    return LivePod(name, "default", name, "", False, request(memory=f"{mib}Mi"), False, None)


def bind(cache, pod, node="n1"):
    cache.offer(pod, [node])
    assignment = cache.commit(pod.key, node)
    cache.bind_succeeded(pod.key)
    return pod._replace(node=node, has_assignment=True, assignment=assignment)


def booked(cache):
    return {uid: name for name, node in cache.ledger.nodes.items() for uid in node.pods}


def test_a_burst_does_not_pile_onto_one_card(cache):
    offers = [cache.offer(waiting(name), NODES) for name in "abc"]
    assert offers[:2] == [["n1"], ["n2"]]
    assert "the most that is free on one card is 4000 MiB" in offers[2]


def test_the_booking_moves_to_the_node_that_the_scheduler_chose(cache):
    cache.offer(waiting("a"), NODES)
    cache.commit("a", "n2")
    assert booked(cache) == {"a": "n2"}


def test_a_choice_that_no_longer_fits_is_refused(cache):
    for name in "ab":
        cache.offer(waiting(name), NODES)
    assert "the most that is free" in cache.commit("a", "n2")
    assert booked(cache) == {"b": "n2"}


@pytest.mark.parametrize("news", ["a smaller card", "another leader's pod"])
def test_a_hold_is_checked_again_after_news(cache, news):
    rival = bind(cache, waiting("rival"))
    cache.see_pod("rival", None)
    cache.offer(waiting("a"), ["n1"])
    if news == "a smaller card":
        cache.see_node("n1", LiveNode("n1", "", inventory(5000)))
    else:
        cache.see_pod("rival", rival)
    assert isinstance(cache.commit("a", "n1"), str) and "a" not in booked(cache)


def test_an_unused_hold_expires_and_wakes_whoever_it_blocked(cache, clock):
    for name in "ab":
        cache.offer(waiting(name), ["n1"])
    cache.offer(waiting("c"), ["n2"])
    assert cache.take_pods_to_wake() == []
    clock.now += HOLD_SECONDS
    assert [pod.key for pod in cache.take_pods_to_wake()] == ["b"]
    assert (booked(cache), cache.take_pods_to_wake()) == ({}, [])


def test_a_failed_bind_frees_its_room_but_one_in_doubt_keeps_it(cache, clock):
    for name, node in (("failed", "n1"), ("doubt", "n2")):
        cache.offer(waiting(name), [node])
        cache.commit(name, node)
    cache.bind_failed("failed")
    assert "may still take effect" in cache.offer(waiting("doubt"), NODES)
    assert booked(cache) == {"doubt": "n2"}
    assert cache.take_pods_to_wake() == []
    clock.now += DOUBT_SECONDS
    assert cache.take_pods_to_wake() == [waiting("doubt")]
    assert booked(cache) == {}


def test_after_a_failed_bind_a_pod_gets_the_cards_of_its_final_node(cache):
    cache.see_node("n2", LiveNode("n2", "", inventory(1000, 10000)))
    cache.offer(waiting("a"), ["n1"])
    cache.commit("a", "n1")
    cache.bind_failed("a")
    placed = bind(cache, waiting("a"), "n2")
    assert [piece.uuid for piece in placed.assignment.slices] == [uuid(1)]
    assert booked(cache) == {"a": "n2"}


def test_a_node_that_is_back_with_other_cards_takes_a_replacement_at_once(cache):
    cache.see_pod("old", bind(cache, waiting("old")))
    other_card = Inventory(gpus=inventory(10000, 10000).gpus[1:])
    cache.see_node("n1", LiveNode("n1", "", other_card))
    assert [piece.uuid for piece in bind(cache, waiting("new")).assignment.slices] == [uuid(1)]


def test_a_bound_pod_stays_booked_however_late_the_watch_is(cache, clock):
    bind(cache, waiting("a"))
    cache.see_pod("a", waiting("a"))
    cache.see_full_list(asked_at=-1)
    clock.now += 10_000
    cache.take_pods_to_wake()
    assert booked(cache) == {"a": "n1"}
    cache.see_full_list(asked_at=clock.now)
    assert booked(cache) == {}


def test_a_stale_call_from_the_scheduler_does_not_unbook_a_running_pod(cache):
    cache.see_pod("a", bind(cache, waiting("a")))
    cache.offer(waiting("a"), NODES)
    cache.commit("a", "n2")
    cache.bind_failed("a")
    assert booked(cache) == {"a": "n1"}


@pytest.mark.parametrize("finished", [True, False], ids=["finished", "deleted"])
def test_an_ended_pod_frees_its_room(cache, finished):
    running = bind(cache, waiting("a"))
    cache.see_pod("a", running)
    cache.see_pod("a", running._replace(finished=True) if finished else None)
    assert booked(cache) == {}


def raw_pod(name, in_namespace="default", **spec):
    metadata = {"uid": name, "name": name, "namespace": in_namespace}
    return {"metadata": metadata, "spec": {"containers": [{"name": "a"}], **spec}}


PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@pytest.mark.parametrize(
    ("spec", "offer"),
    [
        ({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1}]}}}, NODES),
        ({"affinity": {"podAntiAffinity": {PREFERRED: [{"podAffinityTerm": {}}]}}}, NODES),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, NODES),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, ["n1"]),
        ({"affinity": {"nodeAffinity": {}}}, ["n1"]),
    ],
)
def test_the_scheduler_gets_a_choice_if_the_pod_has_a_preference(cache, spec, offer):
    pod = live_pod(raw_pod("a", **spec))._replace(request=request(memory="1Gi"))
    assert cache.offer(pod, NODES) == offer


@pytest.mark.parametrize(
    ("in_namespace", "term", "offer"),
    [
        ("default", {}, NODES),
        ("kube-system", {}, ["n1"]),
        ("kube-system", {"namespaces": ["default"]}, NODES),
        ("kube-system", {"namespaceSelector": {}}, NODES),
    ],
)
def test_the_scheduler_gets_a_choice_while_a_pod_may_repel_it(cache, in_namespace, term, offer):
    affinity = {"podAntiAffinity": {PREFERRED: [{"podAffinityTerm": term}]}}
    cache.see_other_pod(
        "b", other_pod(raw_pod("b", in_namespace, nodeName="n1", affinity=affinity))
    )
    assert cache.offer(waiting("a"), NODES) == offer
    cache.see_other_pod("b", None)
    assert cache.offer(waiting("a"), NODES) == ["n1"]


def test_the_scheduler_gets_a_choice_if_a_node_is_to_be_avoided(cache):
    taints = [{"key": "old", "effect": "PreferNoSchedule"}]
    seen = live_node({"metadata": {"name": "n1"}, "spec": {"taints": taints}})
    cache.see_node("n1", seen._replace(inventory=inventory(10000)))
    assert cache.offer(waiting("a"), NODES) == NODES


def test_a_pod_without_gpus_goes_to_a_node_without_them(cache):
    assert cache.suggest(live_pod(raw_pod("a")), ["cpu1", *NODES, "cpu2"]) == ["cpu1", "cpu2"]


def test_cpu_counts_from_the_suggestion_on_and_whoever_placed_the_pod(cache, clock):
    cache.see_node("n1", LiveNode("n1", "", inventory(10000), Host(8000, 1000)))
    pod = live_pod(raw_pod("a"))._replace(host=Host(1000, 0))
    assert cache.suggest(pod, ["n1"]) == ["n1"]
    cache.see_pod("a", pod)
    cache.see_other_pod("b", OtherPod("b", "n1", Host(2000, 0)))
    assert cache.placer.hosts.left("n1").cpu_milli == 5000
    clock.now += HOLD_SECONDS
    cache.take_pods_to_wake()
    cache.see_other_pod("b", None)
    assert cache.placer.hosts.left("n1").cpu_milli == 8000


def test_after_a_list_only_those_are_woken_whom_the_scheduler_has_given_up(cache):
    cache.see_pod("refused", waiting("refused")._replace(was_turned_down=True))
    for name in ("queued", "refused-just-now"):
        cache.see_pod(name, waiting(name))
    cache.see_full_list(asked_at=0)
    assert [pod.key for pod in cache.take_pods_to_wake()] == ["refused"]
    cache.see_pod("refused-just-now", waiting("refused-just-now")._replace(was_turned_down=True))
    assert [pod.key for pod in cache.take_pods_to_wake()] == ["refused-just-now"]
