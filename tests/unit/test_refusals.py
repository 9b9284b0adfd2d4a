"""The agent tells of what the limiter has refused."""

import asyncio

import pytest
from msgspec import structs

from aliquot.agent.monitor.refusals import LOOK_SECONDS, RefusalWatch
from aliquot.enforce.guard.guard import Finding
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.model import reasons, usage
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.pod import LivePod
from aliquot.model.resize import Size
from tests.support.agent import Agent, in_a_loop
from tests.support.builders import request, uuid

GIVEN = Assignment(slices=(Slice(container="main", uuid=uuid(0), memory_mib=4096),))
POD = LivePod("uid", "team", "p", "n1", False, request(memory="4Gi"), True, GIVEN)


class Node(Agent):
    def __init__(self, folder):
        super().__init__(folder)
        self.pods["uid"], self.told = POD, []
        self.state.prepare(POD, GIVEN, "main", "token", {})
        self.context.events._recorder.record = self.told.append
        self.watch = RefusalWatch(self.context, self.state, lambda: self.now)

    def refuse(self, count, needed_mib):
        refusals = usage.slot_offset(0) + usage.SLOT_HEAD.size + usage.REFUSALS_OFFSET
        with (self.state.limiter_files.folder_of("uid", "main") / "usage").open("r+b") as file:
            for place, word in ((12, 1), (usage.REFUSED_OFFSET, needed_mib), (refusals, count)):
                file.seek(place)
                file.write(word.to_bytes(4, "little"))

    def resize(self, mib):
        self.state.make_room("uid", "main", Size(memory_mib=mib))
        self.state.resize("uid", "main", Size(memory_mib=mib), generation=mib)

    async def after(self, seconds):
        self.now += seconds
        await self.watch.look()
        await asyncio.sleep(0)
        return [event.message for event in self.told]


@in_a_loop
async def test_a_refusal_is_told_once_with_the_size_to_ask_for(tmp_path):
    node = Node(tmp_path)
    assert await node.after(0) == []
    node.refuse(1, 5278)
    await node.after(LOOK_SECONDS)
    (message,) = await node.after(3600)
    assert "once" in message and "has 4096 MiB, and the last call needed 5278 MiB" in message
    assert "Ask for aliquot.dev/gpu-memory: 6400Mi" in message
    node.watch = RefusalWatch(node.context, node.state, lambda: node.now)  # a restart
    assert len(await node.after(3600)) == 1
    node.refuse(2, 2**32 - 1)
    assert "needs a larger one" in (await node.after(3600))[-1]
    node.refuse(3, 0)  # by an older limiter
    assert "has 4096 MiB. Ask for aliquot.dev/gpu-memory: 5120Mi" in (await node.after(3600))[-1]


@in_a_loop
async def test_a_program_that_keeps_trying_gets_few_events_and_its_last_as_it_ends(tmp_path):
    node = Node(tmp_path)
    for count in range(1, 301):
        node.refuse(count, 5000)
        await node.after(LOOK_SECONDS)
    assert len(node.told) == 7
    node.pods["uid"] = POD._replace(finished=True)
    assert "300 times" in (await node.after(0))[-1]


@in_a_loop
async def test_a_slice_that_has_been_raised_is_not_told_to_ask_for_more(tmp_path):
    node = Node(tmp_path)
    node.refuse(1, 5278)
    await node.after(0)
    node.resize(5000)
    assert len(await node.after(LOOK_SECONDS)) == 1
    node.watch = RefusalWatch(node.context, node.state, lambda: node.now)  # a restart
    node.resize(8192)
    await node.after(LOOK_SECONDS)
    assert "raised to 8192 MiB" in (await node.after(LOOK_SECONDS))[-1]
    node.refuse(2, 9000)
    node.resize(9500)  # before the agent has looked
    assert (await node.after(3600))[-1].endswith("now has 9500 MiB, enough for the last call.")
    await node.after(3600)
    assert [e.reason for e in node.told] == [reasons.REFUSED, reasons.RAISED, reasons.REFUSED]


@pytest.mark.parametrize(
    ("form", "advice"),
    [
        ("native", "aliquot.dev/gpu-memory: 6400Mi under resources.limits."),
        ("hami", "aliquot.dev/gpu-memory: 6400Mi under resources.limits, in place of its present"),
        ("claim", "memory: 6400Mi under capacity.requests, in a new template for its claim."),
    ],
)
@in_a_loop
async def test_advice_does_not_lead_to_two_forms_in_one_container(tmp_path, form, advice):
    node = Node(tmp_path)
    wanted = structs.replace(POD.request.containers[0], form=form)
    asked = structs.replace(POD.request, containers=(wanted,))
    node.pods["uid"] = POD._replace(request=asked)
    await node.after(0)
    node.refuse(1, 5278)
    await node.after(LOOK_SECONDS)
    tenant = Tenant(Who("uid", "team", "p", "main"), "enforced", 4096, {7: 5278})
    ended = Finding("ended", uuid(0), tenant, (7,))
    node.context.events.about(ended, node.inventory.gpus[0], False, asked)
    assert [f"sk for {advice}" in each for each in await node.after(3600)] == [True, True]
