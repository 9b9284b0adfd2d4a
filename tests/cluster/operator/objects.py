"""The objects of a cluster with the GPU Operator."""

import os
from pathlib import Path

import yaml

from tests.cluster.operator.api import NAMESPACE
from tests.cluster.sandbox.api_server import API_ADDRESS

OLD, NEW = "570.172.08", "580.95.05"
REPOSITORY = "registry.example/nvidia"
OWNER = "nvidia.com/gpu-operator.driver.owner"
_KINDS = (("ClusterPolicy", "clusterpolicies", "v1"), ("NVIDIADriver", "nvidiadrivers", "v1alpha1"))


def definitions():
    """The Operator's own CRDs if GPU_OPERATOR_CRDS names their folder, or else open ones."""
    if folder := os.environ.get("GPU_OPERATOR_CRDS"):
        files = (Path(folder, f"nvidia.com_{plural}.yaml") for _, plural, _ in _KINDS)
        return [yaml.safe_load(file.read_text()) for file in files]
    return [definition("nvidia.com", *kind) for kind in _KINDS]


def definition(group, kind, plural, version):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def policy():
    parts = "daemonsets dcgm dcgmExporter devicePlugin gfd nodeStatusExporter operator toolkit"
    driver = {"enabled": True, "useNvidiaDriverCRD": True}
    return {
        "apiVersion": "nvidia.com/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": "cluster-policy"},
        "spec": {part: {} for part in parts.split()} | {"driver": driver},
    }


def pool(name):
    image = {"repository": REPOSITORY, "image": "driver", "version": OLD}
    return {
        "apiVersion": "nvidia.com/v1alpha1",
        "kind": "NVIDIADriver",
        "metadata": {"name": name},
        "spec": image | {"driverType": "gpu", "nodeSelector": {"pool": name}},
    }


def node(name, in_pool):
    return {
        "metadata": {"name": name, "labels": {"nvidia.com/gpu.present": "true", "pool": in_pool}},
        "status": {
            "addresses": [{"type": "InternalIP", "address": API_ADDRESS}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "nodeInfo": {"architecture": "amd64", "kernelVersion": "6.8.0-60-generic"},
        },
    }


def daemon_set(name, owner, selector, container="main", image="operand"):
    pod = {"nodeSelector": selector, "containers": [{"name": container, "image": image}]}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": NAMESPACE, "ownerReferences": [reference(owner)]},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    }


def reference(owner):
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    return names | {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
