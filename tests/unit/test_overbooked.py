import asyncio

import pytest

from aliquot.control.scheduler.overbooked import Overbooked
from aliquot.kube.objects import LiveNode
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.pod import LivePod
from tests.support.builders import inventory, uuid


class Api:
    def __init__(self):
        self.calls = []

    async def evict(self, namespace, name, uid):
        self.calls.append(uid)

    async def create(self, resource, namespace, event):
        self.calls.append(event["reason"])


def bound(name, mib=6000, **fields):
    held = Assignment(slices=(Slice(container="main", uuid=uuid(0), memory_mib=mib),))
    return LivePod(name, "default", name, "n1", False, None, True, held)._replace(**fields)


def calls_for(*pods, reported=("late",)):
    api = Api()
    overbooked = Overbooked(api, {pod.key: pod for pod in pods})
    overbooked.see_node("n1", LiveNode("n1", "", inventory(10000, overbooking=reported)))
    for _ in range(2):
        asyncio.run(overbooked.evict_reported())
    return api.calls


def test_a_reported_pod_is_evicted_once_with_an_event():
    assert calls_for(bound("early"), bound("late")) == ["late", "GpuOverbooked"]
    assert calls_for(bound("early"), bound("late"), reported=()) == []


@pytest.mark.parametrize(
    "pods",
    [
        (bound("early", 4000), bound("late")),
        (bound("early", ends_by=1.0), bound("late")),
        (bound("early"), bound("late", running=(("main", "id"),))),
        (bound("early"), bound("late", node="n2")),
        (bound("early"),),
    ],
    ids=["it fits", "the other is ending", "it runs", "another node's", "it is gone"],
)
def test_a_report_that_the_pods_do_not_bear_out_evicts_nobody(pods):
    assert calls_for(*pods) == []
