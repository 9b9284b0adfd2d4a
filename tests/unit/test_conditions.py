"""Why a card or a node is withheld, as the agent publishes it and as any release has stored it."""

import itertools
import json

import pytest

from aliquot.agent.monitor.guard_thread import CardStatus
from aliquot.agent.publish.inventory import Devices, build_inventory
from aliquot.agent.state.snapshot import PodRecord, Snapshot
from aliquot.model.assignment import Slice
from aliquot.model.codec import decode, encode
from aliquot.model.conditions import NODE, Reason, degraded, withheld
from aliquot.model.health import LOST
from aliquot.model.inventory import Inventory
from tests.support.builders import inventory, uuid

WELL = Devices(inventory(9000, 9000), dict.fromkeys(map(uuid, (0, 1)), CardStatus()), "enforce")
SENTENCES_OF_0_1 = {
    "its agent has stopped": Reason.AGENT_STOPPED,
    "its agent is not connected": Reason.AGENT_NOT_CONNECTED,
    "it is being released; `aliquot operator adopt` opens it again": Reason.RELEASING,
    "the container runtime ignores CDI; enable that, and": Reason.RUNTIME_IGNORES_CDI,
    "the NVIDIA driver does not answer": Reason.DRIVER_FAILS,
    "it is lost (Xid 79)": Reason.GPU_LOST,
    "it had a fatal error (Xid 48)": Reason.GPU_FAULT,
    "the driver says that it needs a reset": Reason.GPU_FAULT,
    "NVML gives no figure for its memory, as on a card that": Reason.UNIFIED_MEMORY,
    "it is in MIG mode, and has no instances": Reason.NO_MIG_INSTANCES,
    "the base CDI spec has no device with its UUID": Reason.BASE_SPEC_INCOMPLETE,
    "the base CDI spec is incomplete: no NVIDIA driver library": Reason.BASE_SPEC_INCOMPLETE,
    "NVIDIA's device-plugin config: there is no ConfigMap": Reason.BAD_PLUGIN_CONFIG,
    "another plugin offers it as nvidia.com/gpu": Reason.OFFERED_BY_PLUGIN,
    "NVIDIA's DRA driver offers it": Reason.OFFERED_BY_DRA,
    "a pod that got it from another plugin still runs": Reason.HELD_BY_PLUGINS_POD,
    "its MPS config is changing, once its 2 pod(s) have ended": Reason.MPS_NOT_READY,
    "MPS: NVML refuses the compute mode": Reason.MPS_NOT_READY,
    "something else": Reason.UNKNOWN,
    None: None,
}


def stored(**fields):
    gpu = {"uuid": "U", "index": 0, "model": "M", "memoryMiB": 9}
    return decode(json.dumps({"version": 1, "gpus": [gpu | fields], **fields}), Inventory)


@pytest.mark.parametrize(("sentence", "reason"), SENTENCES_OF_0_1.items())
def test_a_sentence_of_release_0_1_keeps_its_meaning(sentence, reason):
    node = stored(withheld=sentence)
    assert node.reason == node.gpus[0].reason == reason


@pytest.mark.parametrize("reason", [Reason.GPU_FAULT, "OfALaterRelease"])
def test_a_stored_reason_counts_whatever_its_message_says(reason):
    condition = {"type": "Withheld", "reason": reason, "message": "it is lost"}
    node = stored(withheld="it is lost", conditions=[condition])
    assert node.reason == node.gpus[0].reason == reason


def test_the_gravest_condition_is_shown_in_whatever_order_they_come():
    offered = withheld(Reason.OFFERED_BY_PLUGIN, "offered")
    sources = [
        {uuid(0): offered, uuid(1): offered},
        {uuid(1): withheld(Reason.MPS_NOT_READY, "changing")},
        {NODE: withheld(Reason.RELEASING, "released")},
        {NODE: withheld(Reason.AGENT_STOPPED, "stopped")},
        {NODE: degraded(Reason.BAD_PLUGIN_CONFIG, "a note")},
    ]
    devices = WELL._replace(statuses=WELL.statuses | {uuid(0): CardStatus(LOST)})
    for conditions in itertools.permutations(sources):
        node = decode(encode(build_inventory(Snapshot(), {}, devices, conditions)), Inventory)
        assert [(part.withheld, part.reason) for part in (node, *node.gpus)] == [
            ("stopped", Reason.AGENT_STOPPED),
            ("it is lost", Reason.GPU_LOST),
            ("offered", Reason.OFFERED_BY_PLUGIN),
        ]
        assert node.reasons_of_notes == {"a note": Reason.BAD_PLUGIN_CONFIG}


def test_a_note_withholds_nothing():
    devices = WELL._replace(statuses=WELL.statuses | {uuid(0): CardStatus(has_xid_events=False)})
    node = build_inventory(Snapshot(), {}, devices, ())
    assert (node.withheld, *node.reasons_of_notes.values()) == (None, Reason.NO_XID_EVENTS)


def test_the_inventory_is_the_same_however_many_containers_the_node_has():
    record = PodRecord(slices=(Slice(container="main", uuid=uuid(0), memory_mib=9),))
    busy = Snapshot(admitted=dict.fromkeys(map(str, range(500)), record))
    assert build_inventory(busy, {}, WELL, ()) == build_inventory(Snapshot(), {}, WELL, ())
