"""`plan`, without a process of its own."""

import json

from aliquot.offline.cluster_file import read_cluster
from aliquot.offline.documents import parse_documents
from aliquot.offline.manifests import manifests_in
from aliquot.offline.planner import plan
from aliquot.offline.report import plan_report


def gpu_node(name="n1", mib=16000, model="T4", plugin=None, labels=None, **cards):
    gpus = [{"model": model, "memoryMiB": mib, **cards}]
    return {"name": name, "gpus": gpus, "devicePluginConfig": plugin or {}, "labels": labels or {}}


class Planning:
    def __init__(self, folder, nodes, **config):
        (folder / "cluster.json").write_text(json.dumps({"nodes": nodes, "config": config}))
        self.cluster = read_cluster(str(folder / "cluster.json"))

    def __call__(self, *objects):
        documents = parse_documents("\n---\n".join(map(json.dumps, objects)), "f")
        manifests = [manifest for document in documents for manifest in manifests_in(document)]
        self.pods, self.notes = plan(manifests, self.cluster, "default")
        return plan_report(self.pods)["pods"]


def outcome(pod):
    """The node with each slice's card and MiB, or else the status."""
    slices = [(piece["gpu"], piece["memoryMiB"]) for piece in pod["slices"]]
    return (pod["node"], *slices) if slices else pod["status"]
