"""What an autoscaler would read, beside a real kubelet. No autoscaler runs here."""

import json

import pytest

from aliquot.model.autoscalers import MARKS_ANNOTATION, NO_SCALE_DOWN, READY_RESOURCE
from tests.support.builders import container, pod, workload
from tests.support.commands import eventually

NODE = "a30-1"
GPUS = {NODE: ["NVIDIA A30:24258"] * 2}
CONFIG = {"scope": "labelled"}
CLOUDS_LABEL = "cloud.google.com/gke-accelerator"


def annotations(cluster):
    return cluster.get(f"node/{NODE}")["metadata"]["annotations"]


def allocatable(cluster):
    return cluster.get(f"node/{NODE}")["status"]["allocatable"]


def test_only_a_slice_that_would_have_to_move_holds_its_node(cluster):
    cluster.apply([workload("DaemonSet", pod("daemon", memory="1Gi")), pod(memory="1Gi")])
    cluster.wait_running(2)
    eventually(lambda: annotations(cluster).get(NO_SCALE_DOWN) == "true")
    cluster.kubectl("delete", "pod/tenant", "--now")
    eventually(lambda: not {NO_SCALE_DOWN, MARKS_ANNOTATION} & annotations(cluster).keys())


def test_a_clouds_node_counts_as_ready_and_no_other_pod_is_drawn_to_it(cluster):
    cluster.kubectl("label", "node", NODE, f"{CLOUDS_LABEL}=nvidia-a30")
    eventually(lambda: allocatable(cluster).get(READY_RESOURCE) == "2")

    windows = {"key": "kubernetes.io/os", "operator": "In", "values": ["windows"]}

    def required(*terms):
        rule = {"nodeSelectorTerms": [{"matchExpressions": [term]} for term in terms]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": rule}}
        return {"affinity": affinity}

    def direct_x(name, spec=None):
        return pod(name, container(**{READY_RESOURCE: 1}), spec=spec)

    for spec in ({}, {"nodeName": NODE}, required(windows, windows | {"values": ["linux"]})):
        refusal = cluster.apply(direct_x("stray", spec), check=False).stderr
        assert "add kubernetes.io/os: windows to spec.nodeSelector" in refusal
    foreign = [
        pod("nvidias", nvidia=1),
        direct_x("selecting", {"nodeSelector": {"kubernetes.io/os": "windows"}}),
        direct_x("requiring", required(windows)),
    ]
    cluster.apply(foreign)
    for each in foreign:
        name = each["metadata"]["name"]
        eventually(lambda name=name: "0/1 nodes are available" in cluster.events(name))

    cluster.kubectl("label", "node", NODE, f"{CLOUDS_LABEL}-")
    eventually(lambda: READY_RESOURCE not in allocatable(cluster))


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"annotations": {"aliquot.dev/inventory": "{}"}}},
        {"status": {"allocatable": {"cpu": "99"}}},
        {"status": {"capacity": {"nvidia.com/gpu.aliquot": "1"}}},
        {"status": {"conditions": None}},
        {"status": {"addresses": None}},
    ],
    ids=json.dumps,
)
def test_control_can_change_nothing_else_on_a_node(installed, change):
    patch = ("patch", "--subresource=status", "--type=merge", "-p", json.dumps(change), "-f-")
    node = json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})
    as_control = (installed.kubeconfig_of("aliquot-control"), "--dry-run=server")
    result = installed.kubectl(*patch, *as_control, input=node, check=False)
    assert "aliquot's control may change only" in result.stderr
