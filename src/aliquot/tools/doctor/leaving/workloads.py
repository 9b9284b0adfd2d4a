"""The workloads that would make blocked pods without aliquot, each with its fix."""

import json
from collections.abc import Iterator
from functools import reduce

from aliquot.admission.kinds import KINDS
from aliquot.admission.policy import Namespace
from aliquot.kube.client import Object
from aliquot.kube.metadata import conditions_of, name_of
from aliquot.model.config import Config
from aliquot.model.findings import Check
from aliquot.model.names import MANAGED_LABEL
from aliquot.model.podspec import field_at
from aliquot.tools.doctor.leaving.reading import Holdings
from aliquot.tools.doctor.leaving.requests import gpu_containers, request_ties
from aliquot.tools.doctor.leaving.successors import Successor
from aliquot.tools.doctor.leaving.templates import (
    Tie,
    merged,
    missing_tolerations,
    ties_to_the_chart,
)
from aliquot.tools.doctor.verdicts import command

# What the chart had, since a namespace's label outlasts the config.
_UNINSTALLED = Config(scope="labelled")


def dependent_workloads(held: Holdings, to: Successor) -> Iterator[Check]:
    config = held.config or _UNINSTALLED
    taints = {taint.key for node in held.nodes for taint in node.taints}
    # A namespace that has just been taken out of scope still has our pods, and their templates.
    served = {pod["metadata"]["namespace"]: {MANAGED_LABEL: "true"} for pod in held.pods}
    labels = {**held.namespaces, **served}
    for workload in filter(_makes_pods, held.workloads):
        kind, where = KINDS[workload["kind"]], workload["metadata"]["namespace"]
        template = field_at(workload, kind.pod_path)
        asks = gpu_containers(template, Namespace(where, labels.get(where, {})), config)
        ties = list(request_ties(template, asks, to, config))
        ties += ties_to_the_chart(template, held.priority_classes)
        ties += missing_tolerations(template, config, taints) if asks else ()
        if ties:
            id = f"{kind.name.lower()}/{where}/{name_of(workload)}"
            yield Check(id, "fail", "\n".join(f"{t.what}." for t in ties), _fix(workload, ties, to))


def owner_of(raw: Object) -> str:
    """`Deployment web`, or nothing."""
    owners = raw["metadata"].get("ownerReferences", ())
    return next((f"{each['kind']} {each['name']}" for each in owners if each.get("controller")), "")


def deleting(kind: str, raw: Object) -> str:
    where = ("-n", raw["metadata"]["namespace"])
    return command("kubectl", "delete", kind.lower(), name_of(raw), *where, "--ignore-not-found")


def _makes_pods(workload: Object) -> bool:
    """Not a Job that is over, nor a revision that its Deployment only keeps for a rollback."""
    if workload["kind"] == "Job":
        return conditions_of(workload).keys().isdisjoint({"Complete", "Failed"})
    is_revision = workload["kind"] == "ReplicaSet" and owner_of(workload)
    return not (is_revision and workload["spec"].get("replicas") == 0)


def _fix(workload: Object, ties: list[Tie], to: Successor) -> str:
    kind, owner = KINDS[workload["kind"]], owner_of(workload)
    delete = deleting(kind.name, workload)
    if kind.name == "Job":
        return f"its template cannot change: let it finish, or delete it and make it anew{delete}"
    if kind.name == "ReplicaSet" and owner:
        return f"change {owner}; if the rollout waits for these pods' cards, end them{delete}"
    if owner:
        return f"change {owner}, which makes it, to ask for what {to.title} serves"
    patch: Object = reduce(merged, (tie.patch for tie in ties))
    if not patch:
        return "change its manifest"
    for step in reversed(kind.pod_path):
        patch = {str(step): patch}
    target = (kind.name.lower(), name_of(workload), "-n", workload["metadata"]["namespace"])
    patching = command("kubectl", "patch", *target, "-p", json.dumps(patch, separators=(",", ":")))
    return f"make this change, in its manifest too{patching}"
