import pytest

from aliquot.control.scheduler.cache import DOUBT_SECONDS, HOLD_SECONDS, Books
from aliquot.kube.objects import LiveNode, LivePod, OtherPod, live_node, live_pod, other_pod
from aliquot.model.config import Config
from aliquot.model.host import Host
from aliquot.model.inventory import Inventory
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
def books(clock):
    books = Books(Config(), clock)
    for name in NODES:
        books.see_node(name, LiveNode(name, "", inventory(10000)))
    return books


def waiting(name, mib=6000):
    return LivePod(name, "default", name, "", False, request(memory=f"{mib}Mi"), False, None)


def bind(books, pod, node="n1"):
    books.offer(pod, [node])
    assignment = books.commit(pod.key, node)
    books.bind_succeeded(pod.key)
    return pod._replace(node=node, has_assignment=True, assignment=assignment)


def booked(books):
    return {uid: name for name, node in books.ledger.nodes.items() for uid in node.pods}


def test_a_burst_does_not_pile_onto_one_card(books):
    offers = [books.offer(waiting(name), NODES) for name in "abc"]
    assert offers[:2] == [["n1"], ["n2"]]
    assert "the most that is free on one card is 4000 MiB" in offers[2]


def test_the_booking_moves_to_the_node_that_the_scheduler_chose(books):
    books.offer(waiting("a"), NODES)
    books.commit("a", "n2")
    assert booked(books) == {"a": "n2"}


def test_a_choice_that_no_longer_fits_is_refused(books):
    for name in "ab":
        books.offer(waiting(name), NODES)
    assert "the most that is free" in books.commit("a", "n2")
    assert booked(books) == {"b": "n2"}


@pytest.mark.parametrize("news", ["a smaller card", "another leader's pod"])
def test_a_hold_is_checked_again_after_news(books, news):
    rival = bind(books, waiting("rival"))
    books.see_pod("rival", None)
    books.offer(waiting("a"), ["n1"])
    if news == "a smaller card":
        books.see_node("n1", LiveNode("n1", "", inventory(5000)))
    else:
        books.see_pod("rival", rival)
    assert isinstance(books.commit("a", "n1"), str) and "a" not in booked(books)


def test_an_unused_hold_expires_and_wakes_whoever_it_blocked(books, clock):
    for name in "ab":
        books.offer(waiting(name), ["n1"])
    books.offer(waiting("c"), ["n2"])
    assert books.take_pods_to_wake() == []
    clock.now += HOLD_SECONDS
    assert [pod.key for pod in books.take_pods_to_wake()] == ["b"]
    assert (booked(books), books.take_pods_to_wake()) == ({}, [])


def test_a_failed_bind_frees_its_room_but_one_in_doubt_keeps_it(books, clock):
    for name, node in (("failed", "n1"), ("doubt", "n2")):
        books.offer(waiting(name), [node])
        books.commit(name, node)
    books.bind_failed("failed")
    assert "may still take effect" in books.offer(waiting("doubt"), NODES)
    assert booked(books) == {"doubt": "n2"}
    assert books.take_pods_to_wake() == []
    clock.now += DOUBT_SECONDS
    assert books.take_pods_to_wake() == [waiting("doubt")]
    assert booked(books) == {}


def test_after_a_failed_bind_a_pod_gets_the_cards_of_its_final_node(books):
    books.see_node("n2", LiveNode("n2", "", inventory(1000, 10000)))
    books.offer(waiting("a"), ["n1"])
    books.commit("a", "n1")
    books.bind_failed("a")
    placed = bind(books, waiting("a"), "n2")
    assert [piece.uuid for piece in placed.assignment.slices] == [uuid(1)]
    assert booked(books) == {"a": "n2"}


def test_a_node_that_is_back_with_other_cards_takes_a_replacement_at_once(books):
    books.see_pod("old", bind(books, waiting("old")))
    other_card = Inventory(gpus=inventory(10000, 10000).gpus[1:])
    books.see_node("n1", LiveNode("n1", "", other_card))
    assert [piece.uuid for piece in bind(books, waiting("new")).assignment.slices] == [uuid(1)]


def test_a_bound_pod_stays_booked_however_late_the_watch_is(books, clock):
    bind(books, waiting("a"))
    books.see_pod("a", waiting("a"))
    books.see_full_list(asked_at=-1)
    clock.now += 10_000
    books.take_pods_to_wake()
    assert booked(books) == {"a": "n1"}
    books.see_full_list(asked_at=clock.now)
    assert booked(books) == {}


def test_a_stale_call_from_the_scheduler_does_not_unbook_a_running_pod(books):
    books.see_pod("a", bind(books, waiting("a")))
    books.offer(waiting("a"), NODES)
    books.commit("a", "n2")
    books.bind_failed("a")
    assert booked(books) == {"a": "n1"}


@pytest.mark.parametrize("finished", [True, False], ids=["finished", "deleted"])
def test_an_ended_pod_frees_its_room(books, finished):
    running = bind(books, waiting("a"))
    books.see_pod("a", running)
    books.see_pod("a", running._replace(finished=True) if finished else None)
    assert booked(books) == {}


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
def test_the_scheduler_gets_a_choice_if_the_pod_has_a_preference(books, spec, offer):
    pod = live_pod(raw_pod("a", **spec))._replace(request=request(memory="1Gi"))
    assert books.offer(pod, NODES) == offer


@pytest.mark.parametrize(
    ("in_namespace", "term", "offer"),
    [
        ("default", {}, NODES),
        ("kube-system", {}, ["n1"]),
        ("kube-system", {"namespaces": ["default"]}, NODES),
        ("kube-system", {"namespaceSelector": {}}, NODES),
    ],
)
def test_the_scheduler_gets_a_choice_while_a_pod_may_repel_it(books, in_namespace, term, offer):
    affinity = {"podAntiAffinity": {PREFERRED: [{"podAffinityTerm": term}]}}
    books.see_other_pod(
        "b", other_pod(raw_pod("b", in_namespace, nodeName="n1", affinity=affinity))
    )
    assert books.offer(waiting("a"), NODES) == offer
    books.see_other_pod("b", None)
    assert books.offer(waiting("a"), NODES) == ["n1"]


def test_the_scheduler_gets_a_choice_if_a_node_is_to_be_avoided(books):
    taints = [{"key": "old", "effect": "PreferNoSchedule"}]
    seen = live_node({"metadata": {"name": "n1"}, "spec": {"taints": taints}})
    books.see_node("n1", seen._replace(inventory=inventory(10000)))
    assert books.offer(waiting("a"), NODES) == NODES


def test_a_pod_without_gpus_goes_to_a_node_without_them(books):
    assert books.suggest(live_pod(raw_pod("a")), ["cpu1", *NODES, "cpu2"]) == ["cpu1", "cpu2"]


def test_cpu_counts_from_the_suggestion_on_and_whoever_placed_the_pod(books, clock):
    books.see_node("n1", LiveNode("n1", "", inventory(10000), Host(8000, 1000)))
    pod = live_pod(raw_pod("a"))._replace(host=Host(1000, 0))
    assert books.suggest(pod, ["n1"]) == ["n1"]
    books.see_pod("a", pod)
    books.see_other_pod("b", OtherPod("b", "n1", Host(2000, 0)))
    assert books.placer.hosts.left("n1").cpu_milli == 5000
    clock.now += HOLD_SECONDS
    books.take_pods_to_wake()
    books.see_other_pod("b", None)
    assert books.placer.hosts.left("n1").cpu_milli == 8000


def test_after_a_list_only_those_are_woken_whom_the_scheduler_has_given_up(books):
    books.see_pod("refused", waiting("refused")._replace(was_turned_down=True))
    for name in ("queued", "refused-just-now"):
        books.see_pod(name, waiting(name))
    books.see_full_list(asked_at=0)
    assert [pod.key for pod in books.take_pods_to_wake()] == ["refused"]
    books.see_pod("refused-just-now", waiting("refused-just-now")._replace(was_turned_down=True))
    assert [pod.key for pod in books.take_pods_to_wake()] == ["refused-just-now"]
