"""A slow decision, or a slow admission, harms only its own pod."""

import asyncio
import threading

import pytest
from msgspec import structs

from aliquot.control.scheduler.decisions import LONGEST_SECONDS, Decisions
from aliquot.control.scheduler.extender import SET_ASIDE_SECONDS
from aliquot.control.webhook import handlers as webhook
from aliquot.control.webhook import workers
from aliquot.kube.objects import live_pod
from aliquot.model.codec import encode
from aliquot.model.names import REQUEST_ANNOTATION
from aliquot.placement import placer
from aliquot.placement.filter import nodes as node_filter
from aliquot.placement.filter.effort import OutOfTime
from tests.support.builders import container, inventory, pod, request
from tests.support.control import Control, stored

PATIENCE = 30


class Slow:
    """Makes each search for containers of one name take CPU time, and in a thread wait too."""

    def __init__(self, control, monkeypatch, seconds):
        self.searches, self.has_begun, self.may_go_on = 0, threading.Event(), threading.Event()
        real = node_filter.fit

        def fit(wanted, *arguments, **settings):
            if wanted.containers[0].name == "slow":
                self.searches += 1
                control.cpu_seconds += seconds
                if threading.current_thread() is not threading.main_thread():
                    self.has_begun.set()
                    assert self.may_go_on.wait(PATIENCE)
            return real(wanted, *arguments, **settings)

        for module in (node_filter, placer):
            monkeypatch.setattr(module, "fit", fit)


def slow_pod(name="slow"):
    return stored(pod(name, container("slow", memory="6000Mi")))


@pytest.fixture
def control():
    return Control({"a": inventory(10000)})


def test_the_webhook_answers_during_a_decision_whose_cache_stands_still(control, monkeypatch):
    slow = Slow(control, monkeypatch, seconds=1)

    async def meanwhile():
        decision = asyncio.create_task(control.filter(slow_pod()))
        assert await asyncio.to_thread(slow.has_begun.wait, PATIENCE)
        assert (await control.review(pod(memory="1Gi")))["allowed"]
        control.run("late", "a", 0, 6000)
        assert not decision.done() and not control.cache.ledger.node("a").pods
        slow.may_go_on.set()
        return await decision

    assert asyncio.run(meanwhile()) == ["a"]
    assert "late" in control.cache.ledger.node("a").pods
    assert "the most that is free" in control.cache.commit("slow", "a")


def test_a_decision_that_runs_too_long_is_given_up_for_that_pod_alone(control, monkeypatch):
    slow = Slow(control, monkeypatch, seconds=LONGEST_SECONDS + 1)
    slow.may_go_on.set()
    assert "was given up" in control.ask(slow_pod())
    assert not control.cache.ledger.node("a").pods
    assert control.schedule(stored(pod("usual", memory="1Gi"))) == "a"
    searches = slow.searches
    assert "was given up" in control.ask(slow_pod())
    assert (slow.searches, control.woken()) == (searches, [])
    monkeypatch.undo()
    control.now += SET_ASIDE_SECONDS
    assert control.schedule(slow_pod()) == "a"


def test_a_slow_pod_at_the_head_of_the_queue_keeps_nobody_asleep(control, monkeypatch):
    control.run("tenant", "a", 0, 10000)
    for waiting in (slow_pod(), stored(pod("usual", memory="1Gi"))):
        assert control.schedule(waiting) is None
    Slow(control, monkeypatch, seconds=1).may_go_on.set()
    control.end("tenant")
    assert (control.woken(), control.woken()) == (["slow", "usual"], [])
    assert not any(key.startswith("woken") for key in control.cache.ledger.node("a").pods)


def test_the_turn_is_passed_on_only_when_a_cancelled_decision_has_ended():
    decisions, log = Decisions(), []
    has_begun, may_go_on = threading.Event(), threading.Event()

    def first():
        if threading.current_thread() is threading.main_thread():
            raise OutOfTime
        has_begun.set()
        may_go_on.wait(PATIENCE)
        log.append("first")

    async def play():
        task = asyncio.create_task(decisions.make(first))
        await asyncio.to_thread(has_begun.wait, PATIENCE)
        task.cancel()
        second = asyncio.create_task(decisions.make(lambda: log.append("second")))
        decisions.change(lambda: 1 / 0)
        decisions.change(lambda: log.append("change"))
        await asyncio.wait([task])
        may_go_on.set()
        await second

    asyncio.run(play())
    assert log == ["first", "change", "second"]


def test_a_large_object_holds_up_no_smaller_one_and_is_given_up(control, monkeypatch):
    has_begun, may_go_on, real = threading.Event(), threading.Event(), webhook.admit

    def admit(kind, manifest, *circumstances):
        if manifest["metadata"]["name"] == "large":
            has_begun.set()
            assert may_go_on.wait(PATIENCE)
        return real(kind, manifest, *circumstances)

    def padded(name, kib):
        return pod(name, memory="1Gi", metadata={"annotations": {"notes": "x" * (kib << 10)}})

    async def play():
        large = asyncio.create_task(control.review(padded("large", 200)))
        assert await asyncio.to_thread(has_begun.wait, PATIENCE)
        for kib in (1, 50):
            assert (await control.review(padded("smaller", kib)))["allowed"]
        monkeypatch.setattr(workers, "LONGEST_SECONDS", 0)
        assert (
            "could not check" in (await control.review(padded("large", 200)))["status"]["message"]
        )
        assert not large.done()
        may_go_on.set()
        assert (await large)["allowed"]

    monkeypatch.setattr(webhook, "admit", admit)
    asyncio.run(play())


def admitted_earlier(name, **changes):
    made = stored(pod(name, memory="128Mi"))
    wanted = structs.replace(request(memory="128Mi"), **changes)
    made["metadata"]["annotations"][REQUEST_ANNOTATION] = encode(wanted)
    made["status"] = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
    return made


def test_a_waiting_pod_that_an_earlier_release_admitted_past_a_limit_is_told(control, monkeypatch):
    usual = request(memory="128Mi")
    padded = admitted_earlier("padded")
    padded["metadata"]["annotations"]["notes"] = "x" * ((256 << 10) - 200)
    pods = {
        "at most 128 containers": admitted_earlier("many", containers=usual.containers * 1000),
        "at most 64 models": admitted_earlier(
            "choosy", choice=structs.replace(usual.choice, models=("z",) * 40000)
        ),
    }
    for module in (node_filter, placer):
        monkeypatch.setattr(module, "fit", lambda *_, **__: pytest.fail("searched"))
    for each in pods.values():
        control.see(each["metadata"]["uid"], live_pod(each))
    control.cache.see_full_list(asked_at=0)
    assert control.woken() == []
    for reason, each in (pods | {"shorten them by": padded}).items():
        assert reason in control.ask(each)
        proposal = {"Pod": each, "NodeNameToMetaVictims": {"a": {"Pods": []}}}
        assert asyncio.run(control.call("/preempt", proposal)) == {"NodeNameToMetaVictims": {}}
