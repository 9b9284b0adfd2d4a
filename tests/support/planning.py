"""`plan`, without a process of its own."""

import json

from aliquot.tools.files.cluster_file import read_cluster
from aliquot.tools.plan.manifests import manifests_in, parse_manifests
from aliquot.tools.plan.planner import plan
from aliquot.tools.plan.report import plan_report


def gpu_node(name="n1", mib=16000, model="T4", plugin=None, labels=None, **cards):
    gpus = [{"model": model, "memoryMiB": mib, **cards}]
    return {"name": name, "gpus": gpus, "devicePluginConfig": plugin or {}, "labels": labels or {}}


class Planning:
    def __init__(self, folder, nodes, **config):
        (folder / "cluster.json").write_text(json.dumps({"nodes": nodes, "config": config}))
        self.cluster = read_cluster(str(folder / "cluster.json"))

    def __call__(self, *objects):
        texts = (each if isinstance(each, str) else json.dumps(each) for each in objects)
        documents = parse_manifests("\n---\n".join(texts), "f")
        manifests = [manifest for document in documents for manifest in manifests_in(document)]
        self.plan = plan(manifests, self.cluster, "default")
        self.pods, self.not_planned, self.notes = self.plan
        return plan_report(self.plan)["pods"]


def outcome(pod):
    """The node with each slice's card and MiB, or else the status."""
    slices = [(piece["gpu"], piece["memoryMiB"]) for piece in pod["slices"]]
    return (pod["node"], *slices) if slices else pod["status"]
