import asyncio
import json

import pytest

from aliquot.agent.kubelet import draining
from aliquot.agent.kubelet.checkpoint import FILE_NAME
from aliquot.model.names import SEAT
from aliquot.model.pod import LivePod

BOUND = LivePod("uid", "default", "p", "n1", False, None, True, None)


@pytest.fixture(autouse=True)
def no_binds_under_way(monkeypatch):
    monkeypatch.setattr(draining, "BIND_SECONDS", 0)
    monkeypatch.setattr(draining, "LONGEST_SECONDS", 600)


def test_it_stays_until_the_kubelet_has_seated_a_bound_pod(tmp_path):
    entry = {"PodUID": "uid", "ContainerName": "main", "ResourceName": SEAT}
    entry |= {"DeviceIDs": {"-1": ["0"]}, "AllocResp": None}

    async def scenario():
        waiting = asyncio.create_task(draining.wait_until_seated({"uid": BOUND}, tmp_path))
        await asyncio.wait([waiting], timeout=0.3)
        assert not waiting.done()
        (tmp_path / FILE_NAME).write_text(json.dumps({"Data": {"PodDeviceEntries": [entry]}}))
        await asyncio.wait_for(waiting, 60)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    "state",
    [{"has_assignment": False}, {"finished": True}, {"ends_by": 1}, {"running": (("main", "1"),)}],
    ids=str,
)
def test_it_waits_for_no_pod_that_needs_no_admission(tmp_path, state):
    waiting = draining.wait_until_seated({"uid": BOUND._replace(**state)}, tmp_path)
    asyncio.run(asyncio.wait_for(waiting, 60))


def test_a_kubelet_that_never_comes_does_not_keep_it(tmp_path, monkeypatch):
    monkeypatch.setattr(draining, "LONGEST_SECONDS", 0.1)
    asyncio.run(asyncio.wait_for(draining.wait_until_seated({"uid": BOUND}, tmp_path), 60))
