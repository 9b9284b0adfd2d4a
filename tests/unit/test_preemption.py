import asyncio
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.nominations import (
    BINDING_SECONDS,
    COLLECT_SECONDS,
    OVERDUE_SECONDS,
    RETRY_SECONDS,
    Nominations,
)
from aliquot.control.scheduler.preemption import Preemptor
from aliquot.kube.client import ApiError
from aliquot.kube.objects import LiveNode
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.budget import Budget, parse_budget
from aliquot.model.codec import encode
from aliquot.model.config import Config
from aliquot.model.names import REQUEST_ANNOTATION
from aliquot.model.pod import LivePod
from aliquot.model.quota import parse_quota
from aliquot.placement.preemption import candidates as preemption
from tests.support.builders import inventory, quota, request, uuid


class World:
    """One node, with the API server's part played by this."""

    def __init__(self, cards=1):
        self.now = 0.0
        self.cache = Cache(Config(), lambda: self.now)
        self.nominations = Nominations(self.cache, lambda: self.now)
        self.preemptor = Preemptor(self, self.cache, self.nominations)
        self.cache.see_node("n1", LiveNode("n1", "", inventory(*[10000] * cards)))
        self.budgets, self.evicted, self.told, self.unevictable = [], [], [], set()
        self.status = {}

    def see(self, name, pod):
        self.cache.see_pod(name, pod)
        self.nominations.see_pod(name, pod)
        return pod

    def run(self, name, mib, priority=0, card=0, compute=None, team="default", **fields):
        piece = Slice(container="main", uuid=uuid(card), memory_mib=mib, compute_percent=compute)
        held = Assignment(slices=(piece,))
        wanted = request(memory=f"{mib}Mi")
        pod = LivePod(name, team, name, "n1", False, wanted, True, held, priority=priority)
        return self.see(name, pod._replace(**fields))

    def ask(self, name, mib, priority=100, may_preempt=True, **limits):
        wanted = request(memory=f"{mib}Mi", **limits)
        pod = LivePod(name, "default", name, "", False, wanted, False, None, priority=priority)
        self.asking = self.see(name, pod._replace(may_preempt=may_preempt))
        return asyncio.run(self.preemptor.offer(self.asking, ["n1"]))

    def woken(self, after=0):
        self.now += after
        return [pod.key for pod in self.nominations.take_pods_to_wake()]

    async def list(self, selection, keep):
        return self.budgets, ""

    async def get(self, path):
        pod = self.asking
        annotations = {REQUEST_ANNOTATION: encode(pod.request)}
        metadata = {"uid": pod.key, "name": pod.name, "namespace": "", "annotations": annotations}
        return {"metadata": metadata, "spec": {"containers": []}, "status": self.status}

    async def evict(self, namespace, name, uid, dry_run=False):
        if uid in self.unevictable:
            raise ApiError(429, "no")
        self.evicted += [uid] * (not dry_run)

    async def create(self, resource, namespace, event):
        self.told.append(event["involvedObject"]["uid"])


@pytest.fixture
def world():
    return World()


@given(
    st.lists(st.tuples(st.integers(2, 14), st.integers(0, 4)), min_size=1, max_size=7),
    st.integers(2, 100),
)
def test_the_victims_are_the_fewest_and_then_the_least_important(pods, hundreds):
    world = World()
    for number, (size, priority) in enumerate(pods):
        world.run(str(number), size * 100, priority)
    world.ask("urgent", hundreds * 100, priority=4)

    def harm(victims):
        return len(victims), sorted((priority for _, priority in victims), reverse=True)

    lack = sum(size for size, _ in pods) + hundreds - 100
    lesser = [pod for pod in pods if pod[1] < 4]
    sets = (each for n in range(len(lesser) + 1) for each in combinations(lesser, n))
    enough = [each for each in sets if sum(size for size, _ in each) >= lack]
    assert harm([pods[int(uid)] for uid in world.evicted]) == min(map(harm, enough or [()]))
    assert world.told == world.evicted


@pytest.mark.parametrize("watch_has_shown_it", [True, False])
@pytest.mark.parametrize("old_priority", [10, 100])
def test_a_better_victim_that_is_being_bound_is_waited_for(watch_has_shown_it, old_priority):
    world = World(cards=2)
    world.run("old", 8000, old_priority)
    assert world.ask("new", 8000, priority=0) == ["n1"]
    world.cache.commit("new", "n1")
    if not watch_has_shown_it:
        world.nominations.see_pod("new", None)
    assert "only now being placed" in world.ask("urgent", 8000)
    assert (world.evicted, world.woken(after=BINDING_SECONDS)) == ([], ["urgent"])
    world.run("new", 8000, card=1)
    world.ask("urgent", 8000)
    assert world.evicted == ["new"]


def test_a_pod_that_is_being_bound_is_not_waited_for_if_another_is_as_good():
    world = World(cards=2)
    world.run("old", 8000, card=1)
    world.ask("new", 8000, priority=0)
    world.ask("urgent", 8000)
    assert world.evicted == ["old"]


@pytest.mark.parametrize(("gpus", "victims"), [(1, "c"), (2, "cd"), (3, "abcd")])
def test_victims_are_on_as_many_cards_as_it_needs(gpus, victims):
    world = World(cards=3)
    for name, mib, card in (("a", 5000, 0), ("b", 5000, 0), ("c", 9000, 1), ("d", 7000, 2)):
        world.run(name, mib, priority=int(name == "d"), card=card)
    world.run("small", 1000, card=2)
    world.ask("urgent", 8000, gpus=gpus)
    assert sorted(world.evicted) == list(victims)


@pytest.mark.parametrize(
    ("usual", "last"),
    [
        ([(5000, 0), (5000, 0)], [(9000, 0)]),
        ([(1000, 0), (9000, 5)], [(9000, 1)]),
    ],
    ids=["fewest", "least important"],
)
def test_the_best_card_is_found_among_more_than_are_compared(usual, last, monkeypatch):
    monkeypatch.setattr(preemption, "MOST_CARDS", 2)
    world = World(cards=3)
    for card, pods in enumerate([usual, usual, last]):
        for number, (mib, priority) in enumerate(pods):
            world.run(f"{card}-{number}", mib, priority, card)
    world.ask("urgent", 8000)
    assert world.evicted == ["2-0"]


def test_no_fit_is_spent_on_a_card_where_evictions_cannot_suffice(world, monkeypatch):
    world.run("lesser", 3000)
    world.run("equal", 6000, priority=100)
    monkeypatch.setattr(world.cache.placer, "fit", lambda *_: pytest.fail("tried a fit"))
    assert isinstance(world.ask("urgent", 5000), str)


def test_room_that_is_kept_on_top_of_a_victim_shows_no_negative_compute(world):
    world.run("victim", 1000, compute=60)
    world.ask("urgent", 1000, compute=70)
    assert "free is 0%, on node n1" in world.ask("late", 1000, priority=0, compute=10)


def test_compute_is_preempted_for_too(world):
    world.run("light", 4000, compute=20)
    world.run("heavy", 1000, compute=70)
    world.ask("urgent", 1000, compute=50)
    assert world.evicted == ["heavy"]


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ({"priority": 0}, "no pod that holds a GPU is less important"),
        ({"may_preempt": False}, "its preemptionPolicy is Never"),
        ({"priority": 5}, "the less important pods could not make room"),
    ],
)
def test_a_pod_is_told_why_nobody_was_evicted(world, how, why):
    world.run("tenant", 6000, priority=5)
    world.run("small", 1000)
    assert f"nobody was evicted, because {why}" in world.ask("urgent", 6000, **how)
    assert world.evicted == []


def test_a_card_of_the_other_isolation_mode_is_emptied():
    world = World(cards=2)
    for name, card in (("a", 0), ("b", 0), ("c", 1)):
        world.run(name, 1000, card=card)
    world.ask("urgent", 1000, compute=10)
    assert world.evicted == ["c"]


@pytest.mark.parametrize(
    ("others_mib", "mib", "victims"), [(1000, 4000, ["own"]), (7000, 6000, ["other", "own"])]
)
def test_its_own_namespaces_lesser_pods_go_when_it_lacks_quota(others_mib, mib, victims):
    world = World(cards=2)
    world.cache.see_quota("default/gpus", parse_quota(quota(memory="7000Mi")))
    world.run("own", 4000, card=0)
    world.run("own-small", 500, card=0)
    world.run("equal", 5500, priority=100, card=0, team="other")
    world.run("other", others_mib, card=1, team="other")
    for _ in range(2):
        assert "room is kept" in world.ask("urgent", mib)
    assert sorted(world.evicted) == victims
    for name in victims:
        world.see(name, None)
    assert world.woken() == ["urgent"] and world.ask("urgent", mib) == ["n1"]


def test_nobody_is_evicted_for_a_pod_over_its_quota(world):
    world.cache.see_quota("default/gpus", parse_quota(quota(memory="1Gi")))
    world.run("tenant", 6000, team="other")
    world.ask("urgent", 6000)
    assert world.evicted == []
    assert not world.preemptor.approves(world.asking, "n1", ["tenant"])


def test_nobody_is_evicted_twice_over_for_one_pod(world):
    world.run("tenant", 6000)
    world.status = {"nominatedNodeName": "n2"}
    world.ask("urgent", 6000)
    assert world.evicted == []
    assert world.preemptor.approves(world.asking, "n1", ["tenant"])
    assert not world.preemptor.approves(world.asking, "n1", ["a-cpu-pod"])
    world.status = {}
    world.ask("urgent", 6000)
    assert not world.preemptor.approves(world.asking, "n1", ["tenant"])


def test_a_budget_counts_all_the_victims_together(world):
    for name in "abc":
        world.run(name, 3000, team="served")
    world.budgets = [Budget("served", "keep", allowed=1)]
    assert "disruption budgets" in world.ask("urgent", 7000)
    assert (world.evicted, world.woken(after=RETRY_SECONDS)) == ([], ["urgent"])
    world.run("c", 3000, priority=50)
    world.ask("urgent", 7000)
    assert world.evicted == ["a", "c"]


def test_budgets_select_as_kubernetes_does():
    def budget(selector, generation=1):
        metadata = {"namespace": "a", "name": "b", "generation": generation}
        status = {"observedGeneration": 1, "disruptionsAllowed": 2}
        return parse_budget({"metadata": metadata, "spec": selector, "status": status})

    terms = [{"key": "x", "operator": "NotIn", "values": ["1"]}, {"key": "y", "operator": "Exists"}]
    chosen = budget({"selector": {"matchLabels": {"app": "web"}, "matchExpressions": terms}})
    assert chosen.covers("a", {"app": "web", "y": ""})
    assert not chosen.covers("a", {"app": "web", "y": "", "x": "1"})
    assert not chosen.covers("a", {"app": "web"})
    assert budget({"selector": {}}).covers("a", {}) and not budget({}).covers("a", {})
    assert (chosen.allowed, budget({}, generation=2).allowed) == (2, 0)


def test_if_one_eviction_would_be_refused_none_is_made_and_others_are_chosen(world):
    for priority, name in enumerate("abc"):
        world.run(name, 3000, priority)
    world.unevictable = {"b"}
    world.ask("urgent", 7000)
    assert (world.evicted, world.woken(after=RETRY_SECONDS)) == ([], ["urgent"])
    world.ask("urgent", 7000)
    assert world.evicted == ["a", "c"]


def test_the_room_is_kept_and_asking_again_evicts_no_more(world):
    for name in "abc":
        world.run(name, 3000)
    for _ in range(2):
        assert "room is kept" in world.ask("urgent", 7000)
    assert (world.evicted, world.woken()) == (["a", "b"], [])
    for name in "ab":
        world.see(name, None)
        assert isinstance(world.ask("replacement", 3000, priority=0), str)
    assert world.woken() == ["urgent"]
    assert world.ask("urgent", 7000) == ["n1"]
    assert set(world.cache.ledger.node("n1").pods) == {"c", "urgent", "kept-for-replacement"}


@pytest.mark.parametrize("is_deleted", [True, False])
def test_room_that_is_not_taken_is_given_up(world, is_deleted):
    world.run("tenant", 6000)
    world.ask("urgent", 6000)
    world.see("tenant", None)
    world.woken()
    if is_deleted:
        world.see("urgent", None)
    else:
        world.woken(after=COLLECT_SECONDS)
    assert world.cache.ledger.node("n1").pods == {}


def test_a_pod_that_is_ending_is_waited_for_unless_it_is_stuck(world):
    world.run("ending", 5000, priority=100, ends_by=30.0)
    world.run("tenant", 5000)
    assert "room is kept" in world.ask("urgent", 5000)
    assert (world.evicted, world.woken(after=30 + OVERDUE_SECONDS)) == ([], ["urgent"])
    world.ask("urgent", 5000)
    assert world.evicted == ["tenant"]


def test_a_more_urgent_pod_takes_over_the_room(world):
    world.run("tenant", 6000)
    world.ask("urgent", 6000)
    world.ask("more-urgent", 6000, priority=200)
    assert (world.evicted, world.woken()) == (["tenant"], ["urgent"])
    assert world.nominations.is_kept_for("more-urgent") and not world.nominations.is_kept_for(
        "urgent"
    )
