"""A gang starts whole or not at all, with the scheduler played by the test."""

import asyncio
import random
from collections import Counter
from functools import wraps

import pytest

from aliquot.control.scheduler.gangs import BIND_SECONDS
from aliquot.control.scheduler.keeping import BROKEN_SECONDS
from aliquot.kube.client import ApiError
from aliquot.kube.objects import LiveNode, OtherPod, live_pod
from aliquot.model.budget import Budget
from aliquot.model.gang import MOST_MEMBERS, VOLCANO, Gang
from aliquot.model.host import Host
from aliquot.model.quota import parse_quota
from tests.support.builders import inventory, pod, quota
from tests.support.control import Control, stored
from tests.support.turns import Scheduler, in_gang


def in_a_loop(test):
    return wraps(test)(lambda *args, **kwargs: asyncio.run(test(*args, **kwargs)))


def cluster(*cards, **options):
    nodes = {f"n{number}": inventory(*[24000] * count) for number, count in enumerate(cards)}
    control = Control(nodes)
    return control, Scheduler(control, **options)


def member(name, size, priority=0, created_at="", **limits):
    made = pod(name, metadata=in_gang(name.partition("-")[0], size), **(limits or {"gpus": 1}))
    return stored(made, priority, created_at=created_at)


async def submit(scheduler, gang, size, **facts):
    for number in range(size):
        await scheduler.attempt(member(f"{gang}-{number}", size, **facts))
    await scheduler.settle()


@in_a_loop
async def test_three_with_room_for_two_bind_none_and_block_only_what_is_kept():
    control, scheduler = cluster(3)
    control.run("tenant", "n0", 2, 1000)
    await submit(scheduler, "g", 3, memory="23500Mi")
    assert scheduler.bound == set()
    assert "3 members must start together, and there is room for 2" in scheduler.told["g-2"]
    assert "room is kept for its gang on GPUs 0, 1, 2 of node n0" in scheduler.told["g-2"]
    await scheduler.attempt(stored(pod("small", memory="500Mi")))
    await scheduler.attempt(stored(pod("large", memory="501Mi")))
    assert scheduler.bound == {"small"}
    control.end("tenant")
    await scheduler.settle()
    assert scheduler.bound == {"small", "g-0", "g-1", "g-2"}


@pytest.mark.parametrize("why", ["too large", "incomplete", "over quota"])
@in_a_loop
async def test_a_gang_that_could_not_start_keeps_nothing(why):
    control, scheduler = cluster(2 if why == "too large" else 3)
    if why == "over quota":
        control.cache.see_quota("default/gpus", parse_quota(quota(gpus=2)))
    for number in range(2 if why == "incomplete" else 3):
        await scheduler.attempt(member(f"g-{number}", 3))
    await scheduler.settle()
    assert ("room for 2 within the quota" in str(scheduler.told)) == (why == "over quota")
    await scheduler.attempt(stored(pod("other", gpus=2)))
    assert scheduler.bound == {"other"}


@in_a_loop
async def test_of_two_gangs_with_room_for_one_one_runs_and_then_the_other():
    control, scheduler = cluster(2, 2)
    for name in ("a-0", "b-0", "a-1", "b-1", "a-2", "b-2"):
        await scheduler.attempt(member(name, 3))
    await scheduler.settle()
    assert scheduler.bound == {"a-0", "a-1", "a-2"}
    for name in scheduler.bound:
        control.end(name)
    await scheduler.settle()
    assert scheduler.bound == {"b-0", "b-1", "b-2"}


@in_a_loop
async def test_a_member_without_gpus_starts_with_the_others_and_needs_its_cpu():
    control, scheduler = cluster(2)
    control.cache.see_node("n0", LiveNode("n0", "", inventory(24000, 24000), Host(4000, 9999)))
    control.cache.see_other_pod("busy", OtherPod("busy", "n0", Host(2000, 0)))
    for raw in (member("g-0", 3, cpu=2), member("g-1", 3, gpus=1, cpu=1), member("g-2", 3)):
        await scheduler.attempt(raw)
    await scheduler.settle()
    assert scheduler.bound == set()
    control.cache.see_other_pod("busy", None)
    await scheduler.settle()
    assert scheduler.bound == {"g-0", "g-1", "g-2"}
    assert not live_pod(control.pods["g-0"]).has_assignment


@in_a_loop
async def test_the_size_comes_from_the_pod_group_and_further_members_follow_singly():
    control, scheduler = cluster(3)
    marks = {"annotations": {"scheduling.k8s.io/group-name": "g"}}
    for number in range(4):
        await scheduler.attempt(stored(pod(f"g-{number}", metadata=marks, gpus=1)))
    assert "its PodGroup, of the API group scheduling.volcano.sh, does not" in scheduler.told["g-0"]
    control.cache.see_pod_group(Gang("default", "g", VOLCANO), MOST_MEMBERS + 1)
    await scheduler.settle()
    assert f"at most {MOST_MEMBERS}" in scheduler.told["g-0"]
    control.cache.see_pod_group(Gang("default", "g", VOLCANO), 2)
    await scheduler.settle()
    assert len(scheduler.bound) == 3


@in_a_loop
async def test_a_jobs_last_pod_need_not_wait_for_those_that_are_done_but_its_next_run_must():
    control, scheduler = cluster(2)

    def of(job, name):
        made = member(name, 2)
        made["metadata"]["ownerReferences"] = [{"kind": "Job", "uid": job, "controller": True}]
        return made

    for name in ("g-0", "g-1"):
        control.see(name, live_pod(of("first", name) | {"status": {"phase": "Succeeded"}}))
    await scheduler.attempt(of("first", "g-2"))
    assert scheduler.bound == {"g-2"}
    control.end("g-2")
    await scheduler.attempt(of("second", "g-3"))
    assert scheduler.bound == set()


@in_a_loop
async def test_if_a_member_does_not_come_all_binds_fail_and_the_room_is_free_again():
    control, scheduler = cluster(2)
    control.unpatchable = {"g-0"}
    await submit(scheduler, "g", 2)
    assert not scheduler.binds["g-1"].done()
    await scheduler.settle(after=BIND_SECONDS)
    assert "not all members" in scheduler.binds["g-1"].result()["Error"]
    await scheduler.attempt(stored(pod("other", gpus=2)))
    assert scheduler.bound == {"other"}


@in_a_loop
async def test_a_gang_whose_members_must_be_apart_gets_room_on_two_nodes():
    def away_from_the_others(name):
        taken = {nodes[0] for other, nodes in scheduler.told.items() if is_binding(other)}
        return [node for node in control.nodes if node not in taken]

    def is_binding(name):
        return name in scheduler.binds and not scheduler.binds[name].done()

    control, scheduler = cluster(2, 1, nodes_for=away_from_the_others)
    control.run("tenant", "n1", 0, 1000)
    await submit(scheduler, "g", 2)
    for name in ("g-0", "g-1"):
        await scheduler.attempt(control.pods[name])
    await scheduler.settle()
    assert scheduler.bound == set()
    assert control.cache.kept.draining[live_pod(control.pods["g-0"]).gang.key].room.nodes == [
        *("n0", "n1")
    ]
    control.end("tenant")
    await scheduler.settle(after=5)
    assert scheduler.bound == {"g-0", "g-1"}


async def torn(control, scheduler):
    """`control` ends after the first of three binds."""
    bind = control.bind

    async def only_one(binding, node):
        if scheduler.bound:
            raise ApiError(0, "killed")
        await bind(binding, node)

    control.bind = only_one
    await submit(scheduler, "a", 3, created_at="1970-01-01T00:00:00Z")
    assert len(scheduler.bound) == 1
    control.bind = bind
    control.restart()
    control.cache.see_full_list(control.now)


@in_a_loop
async def test_a_gang_that_is_partly_bound_goes_before_all_others():
    control, scheduler = cluster(3)
    await torn(control, scheduler)
    await scheduler.attempt(stored(pod("small", memory="1Gi")))
    await submit(scheduler, "b", 2)
    assert scheduler.bound == {"a-0", "a-1", "a-2"}


@in_a_loop
async def test_one_whose_rest_cannot_follow_is_taken_back():
    control, scheduler = cluster(3)
    await torn(control, scheduler)
    await scheduler.attempt(stored(pod("urgent", gpus=1), priority=9))
    for evicted in ([], list(scheduler.bound - {"urgent"})):
        await scheduler.settle(after=BROKEN_SECONDS)
        await control.broken_gangs.evict()
        assert control.evicted == evicted


@in_a_loop
async def test_two_gangs_that_have_each_lost_a_member_do_not_deadlock():
    control, scheduler = cluster(2, 1, 1)
    for gang, node in (("a", "n1"), ("b", "n2")):
        for name, where in ((f"{gang}-0", "n0"), (f"{gang}-1", node)):
            control.pods[name] = member(name, 1)
            await control.filter(control.pods[name], [where])
            choice = {"PodName": name, "PodNamespace": "default", "PodUID": name, "Node": where}
            await control.call("/bind", choice)
            control.pods[name]["metadata"] |= in_gang(gang, 2)
            control.see(name, live_pod(control.pods[name]))
    for gang, node in (("a", "n1"), ("b", "n2")):
        control.cache.see_node(node, None)
        control.end(f"{gang}-1")
    await scheduler.attempt(member("a-2", 2, created_at="2026-01-01T00:00:00Z"))
    await scheduler.attempt(member("b-2", 2, created_at="2026-01-01T00:00:01Z"))
    for _ in range(2):
        await scheduler.settle(after=BROKEN_SECONDS)
        await control.broken_gangs.evict()
    assert control.evicted == ["b-0"]
    control.end("b-0")
    await scheduler.settle()
    assert scheduler.bound == {"a-0", "a-2"}


@pytest.mark.parametrize("is_protected", [False, True])
@in_a_loop
async def test_a_gang_is_preempted_whole_or_not_at_all(is_protected):
    control, scheduler = cluster(1, 1)
    for raw in (member("g-0", 3, 5, cpu=1), member("g-1", 3), member("g-2", 3)):
        await scheduler.attempt(raw)
    await scheduler.settle()
    control.budgets = [Budget("default", "keep", allowed=2)] * is_protected
    await scheduler.attempt(stored(pod("urgent", gpus=1), priority=1))
    assert sorted(control.evicted) == ([] if is_protected else ["g-0", "g-1", "g-2"])


@in_a_loop
async def test_the_rest_follow_a_member_that_the_scheduler_has_preempted():
    control, scheduler = cluster(2)
    await submit(scheduler, "g", 2)
    control.see("g-0", live_pod(control.pods["g-0"])._replace(was_preempted=True, ends_by=30))
    await control.broken_gangs.evict()
    assert control.evicted == ["g-1"]


@pytest.mark.parametrize(("size", "victims"), [(2, ["on-0", "on-1"]), (3, [])])
@in_a_loop
async def test_a_gang_preempts_only_if_all_of_it_can_then_start(size, victims):
    control, scheduler = cluster(1, 1, 1)
    for number in range(3):
        control.run(f"on-{number}", f"n{number}", 0, 1000, priority=9 * (number == 2))
    await submit(scheduler, "g", size, priority=5)
    assert sorted(control.evicted) == victims
    for name in victims:
        control.end(name)
        await scheduler.attempt(stored(pod(f"again-{name}", memory="1Gi"), priority=5))
    await scheduler.settle()
    assert len([name for name in scheduler.bound if name.startswith("g-")]) == len(victims)


@in_a_loop
async def test_nothing_is_kept_for_a_pod_that_the_scheduler_asks_about_after_its_end():
    control, _ = cluster(1)
    control.run("tenant", "n0", 0, 1000)
    for raw in (member("g-0", 2), stored(pod("alone", gpus=1))):
        control.see(raw["metadata"]["uid"], None)
        await control.call("/filter", {"Pod": raw, "NodeNames": ["n0"]})
    assert not (control.cache.kept.draining or control.cache.gangs.members)


@pytest.mark.parametrize("seed", range(12))
@in_a_loop
async def test_whatever_happens_no_card_is_overbooked_and_nothing_stays_behind(seed):
    dice, (control, scheduler) = random.Random(seed), cluster(2, 2, 1)
    sizes = [{"gpus": 1}, {"gpus": 2}, {"memory": "9Gi"}, {"memory": "5Gi", "compute": 40}]
    for step in range(70):
        names, what = list(control.pods), dice.random()
        if what < 0.35:
            gang = dice.randrange(4)
            limits = dice.choice([*sizes, {"cpu": 1}])
            await scheduler.attempt(member(f"g{gang}-{step}", 2 + gang % 2, gang - 1, **limits))
        elif what < 0.5:
            raw = stored(pod(f"p{step}", **dice.choice(sizes)), dice.randint(-1, 2))
            await scheduler.attempt(raw)
        elif what < 0.65 and names:
            control.end(dice.choice(names))
        elif what < 0.7:
            control.unpatchable = set(dice.sample(names, len(names) // 4))
        elif what < 0.75:
            control.cache.see_quota("default/gpus", parse_quota(quota(gpus=dice.randint(2, 9))))
        elif what < 0.78:
            for bind in scheduler.binds.values():
                bind.cancel()
            control.restart()
            control.cache.see_full_list(control.now)
        else:
            control.now += dice.choice((1, 1, 15, 70))
            for name in await control.wake():
                if name in control.pods and name not in scheduler.bound:
                    await scheduler.attempt(control.pods[name])
            await control.broken_gangs.evict()
            while control.evicted:
                control.end(control.evicted.pop())
        held = [p for p in control.nominations.pods.values() if p.holds_gpus]
        booked = Counter()
        for node, piece in ((p.node, piece) for p in held for piece in p.assignment.slices):
            booked[node, piece.uuid] += piece.memory_mib
        assert max(booked.values(), default=0) <= 24000
    for name in list(control.pods):
        control.end(name)
    await control.wake()
    cache = control.cache
    assert not (cache.placer.booked or cache.queue or cache.kept.firm or cache.kept.draining)
    assert not (cache.gangs.members or cache.gangs.gang_of or cache.gangs.waiting_gangs())
