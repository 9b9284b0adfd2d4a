"""The workloads that would make blocked pods without aliquot, each with its fix."""

import json
from collections.abc import Iterator, Set
from functools import reduce

from aliquot.admission.claims import is_ours
from aliquot.admission.kinds import KINDS
from aliquot.admission.policy import Namespace
from aliquot.kube.client import Object
from aliquot.kube.metadata import conditions_of, name_of
from aliquot.model.claims import DEVICE_CLASS, Claims
from aliquot.model.config import Config
from aliquot.model.findings import Check
from aliquot.model.names import MANAGED_LABEL, NODE_LABEL
from aliquot.model.podspec import Pod, field_at
from aliquot.model.validation import convert
from aliquot.tools.doctor.leaving.reading import Holdings
from aliquot.tools.doctor.leaving.requests import Tie, gpu_containers, request_ties
from aliquot.tools.doctor.leaving.successors import Successor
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
        ties += _ties_to_the_chart(template, held.priority_classes)
        ties += _claims(template, Claims(held.claim_templates.get(where, {})))
        ties += _missing_tolerations(template, config, taints) if asks else ()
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
    patch: Object = reduce(_merged, (tie.patch for tie in ties))
    if not patch:
        return "change its manifest"
    for step in reversed(kind.pod_path):
        patch = {str(step): patch}
    target = (kind.name.lower(), name_of(workload), "-n", workload["metadata"]["namespace"])
    patching = command("kubectl", "patch", *target, "-p", json.dumps(patch, separators=(",", ":")))
    return f"make this change, in its manifest too{patching}"


def _ties_to_the_chart(template: Object, priority_classes: Set[str]) -> Iterator[Tie]:
    spec = template["spec"]
    if (name := spec.get("priorityClassName")) in priority_classes:
        what = f"Its PriorityClass {name} goes with the chart"
        yield Tie(what, {"spec": {"priorityClassName": None}})
    if NODE_LABEL in spec.get("nodeSelector", {}):
        what = f"It selects nodes by {NODE_LABEL}"
        yield Tie(what, {"spec": {"nodeSelector": {NODE_LABEL: None}}})
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.get("nodeSelectorTerms", ()):
        for rule in term.get("matchExpressions", ()):
            if rule["key"] == NODE_LABEL and rule["operator"] in ("In", "Exists"):
                yield Tie(f"Its node affinity needs {NODE_LABEL}: take that term out", {})


def _claims(template: Object, known: Claims) -> Iterator[Tie]:
    for claim in convert(template, Pod).spec.resource_claims if known.templates else ():
        if is_ours(claim, known):
            yield Tie(f"Its claim {claim.name} is of the class {DEVICE_CLASS}: replace it", {})


def _missing_tolerations(template: Object, config: Config, taints: Set[str]) -> Iterator[Tie]:
    """The webhook adds them to GPU pods. `taints` are the keys that GPU nodes have."""
    own = template["spec"].get("tolerations", [])
    tolerated = {toleration.get("key", "") for toleration in own}
    lacking = [t for t in config.tolerations if t.key in taints and not tolerated & {t.key, ""}]
    if lacking:
        what = f"Only the webhook lets it tolerate {', '.join(each.key for each in lacking)}"
        yield Tie(what, {"spec": {"tolerations": [*own, *(each.as_json() for each in lacking)]}})


def _merged(first: Object, second: Object) -> Object:
    """Two patches as one."""
    both = first | second
    for key in first.keys() & second.keys():
        if isinstance(first[key], dict):
            both[key] = _merged(first[key], second[key])
        elif isinstance(first[key], list):
            both[key] = first[key] + second[key]
    return both
