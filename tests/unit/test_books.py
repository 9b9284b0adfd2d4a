import pytest

from aliquot.control.books import DOUBT_SECONDS, HOLD_SECONDS, Books
from aliquot.kube.objects import LiveNode, LivePod
from aliquot.model.config import Config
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
    assert offers[:2] == [["n1", "n2"], ["n2"]]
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
    clock.now += DOUBT_SECONDS
    books.take_pods_to_wake()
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
