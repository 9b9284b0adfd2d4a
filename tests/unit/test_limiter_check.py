"""What the agent finds in a container goes into that pod's status, and from there into reports."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from aliquot.agent.monitor import limiter_check
from aliquot.agent.monitor.guard_thread import CardStatus
from aliquot.agent.monitor.tenants import who_is
from aliquot.control.manifests.rbac import agent_account
from aliquot.kube.client import ApiError
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.codec import decode
from aliquot.model.conditions import NODE, Reason
from aliquot.model.enforcement import Enforcement, enforcement_in
from aliquot.model.inventory import Inventory
from aliquot.model.pod import LivePod
from tests.support.agent import Agent, in_a_loop, until
from tests.support.builders import uuid

HELD = Enforcement(limiter=True)
GIVEN = Assignment(slices=(Slice(container="main", uuid=uuid(0), memory_mib=1000),))
POD = LivePod("uid", "team", "p", "n1", False, None, True, GIVEN, (("main", "id"),))


class Node(Agent):
    def __init__(self, folder):
        super().__init__(folder)
        self.pods[POD.key], self.found, self.refusals = POD, {"id": HELD}, 0
        self.monitor = SimpleNamespace(
            snapshot=self.state.snapshot,
            statuses={uuid(0): CardStatus()},
            guard=SimpleNamespace(held_by_driver=set(), bypassed=set()),
        )

    async def patch(self, path, patch, form):
        if self.refusals:
            self.refusals -= 1
            raise ApiError(403, "forbidden")
        await super().patch(path, patch, form)
        uid = patch["metadata"]["uid"]
        self.pods[uid] = self.pods[uid]._replace(enforcement=enforcement_in(patch["status"]))

    def start(self):
        self.check = limiter_check.LimiterCheck(self.context, self.monitor)
        self.job = asyncio.create_task(self.check.run())

    def shown(self):
        return self.pods[POD.key].enforcement_of("main", self.inventory)


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = Node(tmp_path)
    monkeypatch.setattr(
        limiter_check, "check_containers", lambda ids: {i: node.found[i] for i in ids}
    )
    monkeypatch.setattr(limiter_check, "RETRY_SECONDS", 0)
    return node


@in_a_loop
async def test_a_pod_is_written_only_when_what_holds_it_has_changed(node):
    node.start()
    await until(lambda: node.shown() == HELD)
    node.job.cancel()
    node.start()  # as after a restart
    await until(lambda: node.check.cdi_works)
    for layer, shown in (
        (node.monitor.guard.held_by_driver, (True, True)),
        (node.monitor.guard.bypassed, (False, True)),
    ):
        layer.add(who_is(POD, "main"))
        node.context.changes.notify()
        await until(lambda shown=shown: (node.shown().limiter, node.shown().driver) == shown)
    assert [path for path, _ in node.patches] == ["/api/v1/namespaces/team/pods/p/status"] * 3


@in_a_loop
async def test_only_a_running_container_proves_the_runtime(node):
    node.start()
    await until(lambda: node.check.cdi_works)
    del node.pods[POD.key]
    node.context.changes.notify()
    await until(lambda: not node.check.cdi_works)


@in_a_loop
async def test_an_agent_without_the_right_goes_on_and_tries_again(node, caplog):
    node.refusals = 3
    node.start()
    await until(lambda: node.shown() == HELD)
    assert "forbidden" in caplog.text


@in_a_loop
async def test_a_runtime_that_ignores_cdi_withholds_the_node_until_one_container_disproves_it(node):
    node.found = {"id": limiter_check._WITHOUT_MOUNTS, "other": HELD}
    node.start()
    await until(lambda: node.events and node.shown())
    assert node.check.conditions()[NODE].reason == Reason.RUNTIME_IGNORES_CDI
    assert node.events[0]["reason"] == "LimiterMissing" and "ignores CDI" in node.shown().problem
    node.pods["second"] = POD._replace(key="second", running=(("main", "other"),))
    node.context.changes.notify()
    await until(lambda: not node.check.conditions())


def test_nothing_is_said_of_a_container_that_does_not_run():
    seen = POD._replace(enforcement=(("main", HELD),))
    assert seen.enforcement_of("main", None) == HELD
    assert seen._replace(running=()).enforcement_of("main", None) is None


def test_what_an_agent_of_release_0_1_found_is_read_from_its_inventory():
    found = {"uid/main": {"limiter": False, "problem": "why", "driver": True}}
    stored = decode(json.dumps({"version": 1, "gpus": [], "sightings": found}), Inventory)
    assert POD.enforcement_of("main", stored) == Enforcement(
        limiter=False, problem="why", driver=True
    )


def test_the_right_to_write_it_never_comes_without_its_policy():
    objects = {(each["kind"], each["metadata"]["name"]) for each in agent_account("ours")}
    assert ("ValidatingAdmissionPolicyBinding", "aliquot-agent-keeps-to-its-pods") in objects
