"""Which card a pod of another device plugin has, by the kubelet's record."""

import base64
import json

import pytest

from aliquot.agent.changes import Changes
from aliquot.agent.kubelet import api as plugin_api
from aliquot.agent.kubelet.checkpoint import FILE_NAME
from aliquot.agent.kubelet.other_plugins import OtherPlugins
from aliquot.agent.kubelet.replicas import Replicas
from aliquot.model.pod import LivePod
from tests.support.builders import inventory, uuid

GPU, MOUNTS = "nvidia.com/gpu", "/var/run/nvidia-container-devices"
CDI = "k8s.device-plugin.nvidia.com"
COUNTER = f"{uuid(0)}-3"
OLD = LivePod("uid", "team", "old", "n1", False, None, False, None, (("main", "id"),))
ALL = [0, 1, 2]


def entry(resource, ids, visible=None, **answer):
    if visible is not None:
        answer["envs"] = {"NVIDIA_VISIBLE_DEVICES": visible}
    return {
        "PodUID": OLD.key,
        "ContainerName": "main",
        "ResourceName": resource,
        "DeviceIDs": {"-1": ids},
        "AllocResp": base64.b64encode(
            plugin_api.encode("ContainerAllocateResponse", **answer)
        ).decode(),
    }


def mounts(*paths):
    return [{"container_path": path} for path in paths]


RECORDS = {
    "HAMi": ([entry(GPU, [COUNTER], uuid(1))], [1]),
    "HAMi, two cards": ([entry(GPU, [COUNTER, f"{uuid(0)}-4"], f"{uuid(2)},{uuid(1)}")], [1, 2]),
    "HAMi, by mounts": (
        [entry(GPU, [COUNTER], MOUNTS, mounts=mounts(f"{MOUNTS}/{uuid(2)}", f"{MOUNTS}/imex/0"))],
        [2],
    ),
    "HAMi, by CDI": (
        [entry(GPU, [COUNTER], cdi_devices=[{"name": f"{CDI}/gpu={uuid(1)}"}])],
        [1],
    ),
    "HAMi, by CDI annotations": (
        [entry(GPU, [COUNTER], annotations={"cdi.k8s.io/x": f"{CDI}/gpu={uuid(1)},{CDI}/gds=all"})],
        [1],
    ),
    "Volcano vGPU": (
        [
            entry("volcano.sh/vgpu-memory", [f"{uuid(0)}-memory-7", f"{uuid(1)}-memory-9"]),
            entry("volcano.sh/vgpu-number", [COUNTER], uuid(2)),
            entry("volcano.sh/vgpu-cores", [f"{uuid(1)}-core-0"]),
        ],
        [2],
    ),
    "gpushare": ([entry("aliyun.com/gpu-mem", [f"{uuid(0)}-_-7"], "1")], [1]),
    "gpushare, at a loss": (
        [entry("aliyun.com/gpu-mem", [f"{uuid(0)}-_-7"], "no-gpu-has-4GiB-to-run")],
        ALL,
    ),
    "a counter and no answer": ([entry(GPU, [COUNTER])], ALL),
    "a whole UUID that only counts": ([entry("volcano.sh/gpu-number", [uuid(0)], "2")], [2]),
    "every card": ([entry(GPU, [COUNTER], "all")], ALL),
    "NVIDIA's replica": ([entry(GPU, [f"{uuid(1)}::3"], uuid(1))], [1]),
    "NVIDIA's card and no answer": ([entry(GPU, [uuid(1)])], [1]),
}


@pytest.mark.parametrize(("entries", "cards"), RECORDS.values(), ids=RECORDS)
def test_its_card_is_withheld_and_the_guard_expects_it_there(tmp_path, entries, cards):
    (tmp_path / FILE_NAME).write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    others, node = OtherPlugins(None, "n1", tmp_path, Changes()), inventory(9, 9, 9)
    others.look_at_kubelet()
    held = others.held_by(node, {"uid": OLD})
    assert held == dict.fromkeys(map(uuid, cards), ("team/old",))
    assert others.conditions(node, held, {}).keys() == held.keys()
    bookings = Replicas(tmp_path, False).bookings(others.record, {"uid": OLD}, node)
    assert {each.uuid for each in bookings} == held.keys()
    assert not others.conditions(node, others.held_by(node, {}), {})
