import asyncio
import base64
import json

import pytest

from aliquot.agent.changes import Changes
from aliquot.agent.context import OwnNode
from aliquot.agent.devices import cdi
from aliquot.agent.devices.driver_root import DriverSearch
from aliquot.agent.devices.hardware import Hardware, inventory_of
from aliquot.agent.kubelet import api as plugin_api
from aliquot.agent.kubelet.checkpoint import FILE_NAME, read_seatings
from aliquot.agent.monitor.limiter_check import check_containers
from aliquot.gpu.nvml import Card, Driver
from aliquot.model.errors import FormatError
from aliquot.model.names import SEAT
from aliquot.model.validation import convert
from tests.support.builders import uuid

BASE = {
    "cdiVersion": "0.7.0",
    "containerEdits": {
        "env": ["NVIDIA_VISIBLE_DEVICES=all", "KEPT=1"],
        "deviceNodes": [{"path": "/dev/nvidiactl"}],
        "hooks": [{"path": "/somewhere/else"}],
        "fieldFromTheFuture": {"a": 1},
    },
    "devices": [
        {"name": uuid(n), "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{n}"}]}}
        for n in range(2)
    ],
}
LIMITER = "/.aliquot/libaliquot.so"
BASE_SPEC = convert(BASE, cdi.BaseSpec)


def test_a_container_gets_the_common_edits_and_only_its_own_card():
    spec = cdi.container_spec(BASE_SPEC, "c1", [uuid(1)], [], {"EXTRA": "2"})
    edits = spec["devices"][0]["containerEdits"]
    assert spec["cdiVersion"] == "0.7.0" and edits["fieldFromTheFuture"] == {"a": 1}
    assert [node["path"] for node in edits["deviceNodes"]] == ["/dev/nvidiactl", "/dev/nvidia1"]
    assert edits["env"] == ["KEPT=1", "EXTRA=2", "NVIDIA_VISIBLE_DEVICES=void"]


def test_the_checkpoint_gives_our_entries_or_a_message(tmp_path):
    assert read_seatings(tmp_path) == []
    answer = plugin_api.encode("ContainerAllocateResponse", cdi_devices=[{"name": "x/y=z"}])
    entry = {"PodUID": "u", "ContainerName": "c", "DeviceIDs": {"-1": ["seat-1"]}}
    entry["AllocResp"] = base64.b64encode(answer).decode()
    entries = [entry | {"ResourceName": name} for name in (SEAT, "example.com/other")]
    (tmp_path / FILE_NAME).write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    assert read_seatings(tmp_path) == [("u", "c", {"seat-1"}, ("x/y=z",))]
    (tmp_path / FILE_NAME).write_text('{"Version": 3}')
    with pytest.raises(FormatError, match="supports this kubelet"):
        read_seatings(tmp_path)


def test_cards_that_cannot_be_served_are_withheld():
    cards = [Card(n, uuid(n), "A100", 40960, 500, in_mig_mode=n == 1) for n in range(2)]
    gpus = inventory_of(Driver("580", False, cards, {})).gpus
    assert (gpus[0].usable_mib, gpus[0].withheld) == (40460, None)
    assert "MIG mode, and has no instances" in gpus[1].withheld


def test_with_no_driver_the_agent_says_so_and_waits(tmp_path, caplog):
    async def wait_briefly():
        hardware = Hardware(DriverSearch(tmp_path), None, tmp_path, lambda: None)
        waiting = asyncio.create_task(hardware.wait_for_driver())
        while not caplog.records:
            await asyncio.sleep(0)
        return waiting.done()

    assert asyncio.run(wait_briefly()) is False
    assert "under /, /run/nvidia/driver, /home/kubernetes/bin/nvidia; waiting" in caplog.text


@pytest.mark.parametrize(
    ("mounts", "maps", "verdict"),
    [
        (["/proc", LIMITER], f"/lib/libc.so.6 {LIMITER}", (True, "")),
        (["/proc", LIMITER], "/lib/ld-musl-x86_64.so.1", (True, "")),
        (["/proc", LIMITER], "/lib/libc.so.6", (False, "did not load")),
        (["/proc"], "/lib/libc.so.6", (False, "ignores CDI")),
        (["/"], "/lib/libc.so.6", None),  # it has changed its root
    ],
)
def test_a_container_is_judged_by_its_own_first_process(tmp_path, mounts, maps, verdict):
    def process(pid, scope, mounts, maps):
        folder = tmp_path / str(pid)
        (folder / "root/.aliquot").mkdir(parents=True)
        (folder / f"root{LIMITER}").touch()
        (folder / f"root{LIMITER}").chmod(0o755)
        mountinfo = "".join(f"1 1 0:1 / {path} rw\n" for path in mounts)
        files = {"cgroup": f"0::/{scope}", "mountinfo": mountinfo, "maps": maps, "comm": "app"}
        for name, text in files.items():
            (folder / name).write_text(text)

    process(9, "crio-conmon-abc123.scope", ["/proc"], "/lib/libc.so.6")
    process(10, "crio-abc123.scope", mounts, maps)
    found = check_containers({"abc123"}, tmp_path)
    assert found.keys() == ({"abc123"} if verdict else set())
    for each in found.values():
        assert each.limiter == verdict[0] and verdict[1] in each.problem


def test_a_heartbeat_is_no_change_of_the_agents_node():
    def node(version, seats="8", **metadata):
        status = {"allocatable": {SEAT: seats}, "conditions": [{"lastHeartbeatTime": version}]}
        return OwnNode({"metadata": {"resourceVersion": version, **metadata}, "status": status})

    assert node("1") == node("2")
    for changed in node("2", "0"), node("2", labels={"a": "b"}), node("2", annotations={"a": "b"}):
        assert node("1") != changed


@pytest.mark.parametrize("turns", range(5))
def test_a_part_ends_when_it_is_cancelled_just_after_a_change(turns):
    async def step():
        return 60

    async def main():
        changes = Changes()
        part = asyncio.create_task(changes.reconcile(step))
        await asyncio.sleep(0.01)
        changes.notify()
        for _ in range(turns):
            await asyncio.sleep(0)
        part.cancel()
        await asyncio.wait([part], timeout=5)
        return part.cancelled()

    assert asyncio.run(main())
