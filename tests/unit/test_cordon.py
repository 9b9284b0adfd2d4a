"""Cordoned cards and nodes, in placement and in the reports."""

import pytest
from msgspec import structs

from aliquot.agent.context import OwnNode
from aliquot.agent.monitor.monitor import Monitor
from aliquot.agent.publish.metrics import UsageCollector
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import live_node
from aliquot.model.codec import encode
from aliquot.model.conditions import Reason
from aliquot.model.config import Config
from aliquot.model.cordon import CORDON_ANNOTATIONS
from aliquot.model.inventory import Instance, Inventory
from aliquot.model.names import INVENTORY_ANNOTATION
from aliquot.placement.state.ledger import NodeInfo
from aliquot.queries.bookings import bookings_report
from aliquot.queries.offers import offers_report
from aliquot.tools.doctor.drivers import cards
from aliquot.tools.doctor.facts import NodeFacts
from aliquot.tools.inspect.cgpu import cordon_lines
from aliquot.tools.inspect.text import inspect_text
from aliquot.tools.top.text import top_text
from tests.support.agent import Agent, in_a_loop
from tests.support.builders import inventory, place, pod, request, uuid
from tests.support.planning import Planning, gpu_node, outcome
from tests.support.usage import node_usage

OURS, HAMIS = CORDON_ANNOTATIONS
THREE = inventory(16000, 16000, 16000)


def raw_node(annotations, stored=THREE, **spec):
    annotations = {INVENTORY_ANNOTATION: encode(stored), **annotations}
    return {"metadata": {"name": "n1", "annotations": annotations}, "spec": spec}


@pytest.mark.parametrize(
    "annotations", [{OURS: uuid(0), HAMIS: uuid(1)}, {HAMIS: f" {uuid(1)} ,,{uuid(0)},GPU-gone"}]
)
def test_either_annotation_keeps_new_pods_off_a_card(annotations):
    read = KubeNode(raw_node(annotations))
    node = NodeInfo("n1", read.inventory)
    assert place(node, request(memory="15Gi")).uuids == {uuid(2)}
    assert place(node, request(memory="1Gi")) is None
    assert read.stored_inventory == THREE  # or the agent would publish it without end


def test_a_cards_uuid_cordons_its_instances_and_a_fault_stays_in_view():
    part = Instance(profile="1g.6gb", number=0, card_mib=24000, card_uuid="GPU-card")
    first, second, other = THREE.gpus
    first = structs.replace(first, mig=part, withheld="it is lost")
    stored = Inventory(gpus=(first, structs.replace(second, index=0, mig=part), other))
    gpus = KubeNode(raw_node({HAMIS: "GPU-card"}, stored)).gpus
    assert [gpu.is_cordoned for gpu in gpus] == [True, True, False]
    assert [gpu.reason for gpu in gpus] == [Reason.GPU_LOST, Reason.CORDONED, None]


def test_plan_leaves_out_what_is_cordoned_and_says_so(tmp_path):
    mixed = gpu_node("a", cordoned=True)
    mixed["gpus"] += gpu_node()["gpus"]
    planning = Planning(tmp_path, [mixed, gpu_node("b") | {"cordoned": True}])
    first, second = planning(pod("first", gpus=1), pod("second", gpus=1))
    assert outcome(first) == ("a", (1, 16000))
    assert second["reason"].endswith("0 MiB (GPU 0 is cordoned), on node a; 1 node: cordoned")
    assert not second["warnings"]  # Waiting may well help.
    assert planning.notes == ["a: GPU 0 is cordoned", "b: the node is cordoned"]


@in_a_loop
async def test_the_agent_tells_top_and_prometheus_of_a_cordon(tmp_path):
    agent = Agent(tmp_path)
    agent.context.nodes["n1"] = OwnNode(raw_node({OURS: uuid(1)}, unschedulable=True))
    usage = Monitor(agent.context, agent.state).usage()
    assert usage["cordoned"] and [gpu["cordoned"] for gpu in usage["gpus"]] == [False, True]
    metrics = {each.name: each for each in UsageCollector(lambda: usage).collect()}
    assert [sample.value for sample in metrics["aliquot_gpu_cordoned"].samples] == [0, 1]
    assert [sample.value for sample in metrics["aliquot_gpu_healthy"].samples] == [1, 1]


def test_the_reports_show_cordons():
    raw = raw_node({OURS: f"{uuid(1)},GPU-typo"}, unschedulable=True)
    report = bookings_report([live_node(raw)], [], None, None)
    (node,) = report["nodes"]
    assert (node["cordoned"], [gpu["cordoned"] for gpu in node["gpus"]]) == (True, [0, 1, 0])
    notes = [row.rpartition("  ")[2] for row in inspect_text(report, details=False)[1:3]]
    assert notes == ["its node is cordoned", "cordoned; its node is cordoned"]
    assert cordon_lines(report) == ["n1: the node and GPU 1 are cordoned"]

    info = NodeInfo("n1", KubeNode(raw).inventory)
    offers = [offers_report([info], Config(), closed)["offers"][0] for closed in ((), ["n1"])]
    assert [(each["free"], each["total"]) for each in offers] == [(2, 3), (0, 3)]

    assert [(v.status, v.seen, v.fix.partition("$ ")[2]) for v in cards(NodeFacts(raw))] == [
        ("warn", "the node is cordoned", "kubectl uncordon n1"),
        ("warn", "GPU 1 is cordoned", "aliquot uncordon n1 --gpu 1"),
        (
            "warn",
            "a cordon names GPU-typo, which the node does not have",
            "aliquot uncordon n1 --gpu GPU-typo",
        ),
    ]

    usage = node_usage("n1") | {"cordoned": True}
    usage["gpus"][0] |= {"cordoned": True, "withheld": "it is lost"}
    lines = top_text({"simulated": False, "nodes": [usage]})
    assert lines[3].endswith("cordoned, withheld") and lines[6:8] == [
        "n1 GPU 0: cordoned; its node is cordoned",
        "n1 GPU 0: withheld: it is lost",
    ]
