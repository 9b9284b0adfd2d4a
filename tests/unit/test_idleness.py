"""A slice's idle time, and what `reclaim-after` makes of it."""

from contextlib import closing
from types import SimpleNamespace

import pynvml
import pytest

from aliquot.enforce.guard.guard import CardState
from aliquot.enforce.guard.idleness import LONGEST_GAP_SECONDS, CardIdleness
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.gpu.observer import Observer, Reading
from aliquot.kube.objects import live_pod
from aliquot.model import names, reasons
from tests.support.node import ElasticNode

A, B = Who("a", container="main"), Who("b", container="main")
BOTH = {A: {1: 500}, B: {2: 500}}


class Card:
    def __init__(self):
        self.idleness, self.now = CardIdleness(), 100
        self.after(0), self.after(2)

    def look(self, processes=BOTH, blind="", mps_clients=()):
        tenants = [Tenant(who, "enforced", 1000, pids) for who, pids in processes.items()]
        self.idleness.see(CardState(Reading(mps_clients=frozenset(mps_clients)), tenants, blind))

    def after(self, seconds, shares={}, **state):  # noqa: B006
        self.now += seconds
        self.look(**state)
        self.idleness.sample(shares, self.now)
        return [self.idleness.seconds.get(who) for who in (A, B)]


def test_any_sample_or_change_of_memory_is_work_of_that_tenant_alone():
    card = Card()
    assert card.after(2) == [4, 4]
    assert card.after(2, {1: 0.0}) == [0, 6]
    assert card.after(2, processes=BOTH | {B: {2: 502}}) == [2, 0]


def test_a_process_that_came_and_went_between_two_samples_has_worked():
    card = Card()
    card.look(BOTH | {A: {1: 500, 3: 300}})
    assert card.after(2, {3: 50}) == [0, 4]


def test_a_process_of_an_unknown_container_works_for_its_whole_pod():
    card, unnamed = Card(), BOTH | {Who("a"): {3: 300}}
    card.after(2, processes=unnamed)
    assert card.after(2, {3: 50}, processes=unnamed) == [0, 6]


@pytest.mark.parametrize(
    "doubt",
    [{"shares": None}, {"blind": "NVML fails"}, {"shares": {99: 10}}, {"mps_clients": {1, 2}}],
    ids=["no samples, as under MIG", "blind", "work of nobody", "MPS"],
)
def test_what_cannot_be_told_is_no_idle_time_and_starts_it_again(doubt):
    card = Card()
    assert [card.after(2, **doubt), card.after(2), card.after(2)] == [[None] * 2, [0, 0], [2, 2]]


def test_time_without_a_sample_does_not_count():
    assert Card().after(LONGEST_GAP_SECONDS + 1) == [0, 0]


@pytest.mark.parametrize(("percent", "shares"), [(0, {}), (40, None)])
def test_a_busy_card_that_has_never_given_a_sample_says_nothing(monkeypatch, percent, shares):
    def no_samples(handle, since):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    rates = SimpleNamespace(gpu=percent, memory=0)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", no_samples)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda handle: rates)
    monkeypatch.setattr(Observer, "_handle", lambda self, uuid: None)
    assert Observer().utilization("GPU-0") == shares


@pytest.fixture
def node(tmp_path, monkeypatch):
    with closing(ElasticNode(tmp_path, monkeypatch)) as node:
        node.driver.busy = {}
        node.start("a", annotations={names.RECLAIM_AFTER_ANNOTATION: "100s"})
        node.pid = node.use("a", 500)
        yield node


def rest(node, seconds):
    """Whether it may be reclaimed then, and its events."""
    for _ in range(seconds // 5):
        node.now += 5
        node.guard_step(), node.agent_step()
    events = [event["reason"] for event in node.events]
    return live_pod(node.control.pods["a"]).is_reclaimable, events


def test_a_pod_is_warned_before_it_counts_as_idle_and_work_takes_that_back(node):
    assert (rest(node, 85), node.patches) == ((False, []), [])
    assert rest(node, 15) == (False, [reasons.IDLE])
    assert rest(node, 5) == (True, [reasons.IDLE])
    node.watch()
    node.driver.busy = {node.pid: 1}
    node.guard_step()
    node.listen_step()
    assert rest(node, 0) == (False, [reasons.IDLE, reasons.NOT_IDLE])


def test_a_pod_that_is_evicted_is_not_told_that_it_keeps_its_gpu(node):
    assert rest(node, 110) == (True, [reasons.IDLE])
    node.control.pods["a"]["metadata"]["deletionTimestamp"] = "2026-09-01T00:00:00Z"
    node.control.pods["a"]["status"] = {}
    node.watch()
    assert rest(node, 10)[1] == [reasons.IDLE]


def test_an_agent_that_has_just_started_vouches_for_no_idle_time(node):
    assert rest(node, 110)[0]
    node.restart()
    assert [rest(node, seconds)[0] for seconds in (5, 90, 15)] == [False, False, True]


def test_a_pod_is_not_idle_while_the_guard_is_blind(node):
    assert rest(node, 110)[0]
    node.card.problem = "NVML fails"
    assert [rest(node, seconds)[0] for seconds in (5, 200)] == [False, False]


def test_a_pod_whose_container_does_not_run_is_not_idle(node):
    node.control.pods["a"]["status"] = {}
    assert rest(node, 200) == (False, [])
