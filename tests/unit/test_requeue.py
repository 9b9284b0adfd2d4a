"""When `control` ends a pod, so that the scheduler retries those that found no node."""

import asyncio

import pytest

from aliquot.control.scheduler.requeue import AGAIN_SECONDS, RETRY_SECONDS, Requeuer
from aliquot.kube.client import ApiError
from aliquot.kube.objects import live_node, live_pod
from aliquot.model.names import SEAT
from tests.support.builders import pod
from tests.support.control import stored

BOTH = ["create", "delete"]


class Api:
    def __init__(self, refusal):
        raw = stored(pod(memory="1Gi"))
        condition = {"type": "PodScheduled", "status": "False", "message": refusal}
        pods = {"uid": live_pod(raw | {"status": {"conditions": [condition]}})}
        self.now, self.error = 0.0, None
        self.requeuer = Requeuer(self, "ours", pods, lambda: self.now)

    def offer(self, seats, cpu="4"):
        status = {"allocatable": {SEAT: seats, "cpu": cpu}}
        self.requeuer.see_node("n", live_node({"metadata": {"name": "n"}, "status": status}))

    def calls(self, after=0):
        self.now, self._calls = self.now + after, []
        asyncio.run(self.requeuer.requeue())
        return self._calls

    async def create(self, resource, namespace, body):
        self._calls.append("create")
        if self.error:
            raise ApiError(self.error, "no")

    async def delete(self, path):
        self._calls.append("delete")


@pytest.mark.parametrize("lack", [f"Insufficient {SEAT}", "Insufficient cpu", "Too many pods"])
def test_a_node_that_gains_seats_or_grows_brings_two_tries(lack):
    api = Api(f"0/1 nodes are available: 1 {lack}.")
    api.offer("0")
    assert api.calls() == []
    for cpu in ("4", "8"):
        api.offer("110", cpu)
        assert [api.calls(after) for after in (0, 1, AGAIN_SECONDS, 60)] == [BOTH, [], BOTH, []]
        api.offer("110", cpu)
        assert api.calls() == []


def test_a_pod_that_aliquot_turned_down_needs_none():
    api = Api("0/1 nodes are available: 1 aliquot: no card has room.")
    api.offer("110")
    assert [api.calls(), api.calls(AGAIN_SECONDS)] == [[], []]


def test_a_refusal_is_tried_again_and_a_pod_that_was_left_is_deleted():
    api = Api("Insufficient cpu")
    api.offer("110")
    api.error = 403
    assert [api.calls(after) for after in (0, AGAIN_SECONDS, 1)] == [["create"], ["create"], []]
    api.error = 409
    assert [api.calls(RETRY_SECONDS), api.calls(60)] == [BOTH, []]
