"""The little that we keep of pods, nodes and quotas.

No reader here raises for what an object holds. It keeps what can be read, assumes the worst of the
rest, and says so in `problem`, which names the object.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import chain
from sys import intern
from typing import Any, NamedTuple

import msgspec

from aliquot.kube.client import Object, Selection, field_value
from aliquot.kube.host_demand import KINDS_OF_POD, demand_of
from aliquot.kube.metadata import annotation_of, conditions_of, labels_of, name_of, problem_of
from aliquot.kube.nodes import KubeNode
from aliquot.model import names
from aliquot.model.affinity import replica_of, stored_terms
from aliquot.model.assignment import Assignment
from aliquot.model.enforcement import enforcement_in
from aliquot.model.errors import BadInputError
from aliquot.model.gang import Gang, gang_of
from aliquot.model.host import AMPLE, Host
from aliquot.model.inventory import Inventory
from aliquot.model.lifetime import Lifetime
from aliquot.model.node import Taint
from aliquot.model.pod import LivePod
from aliquot.model.podspec import field_at
from aliquot.model.preferences import is_avoided, prefers_some_nodes, steered_namespaces
from aliquot.model.quota import Quota, gpu_resource_of, parse_quota, traits_of
from aliquot.model.request import Request
from aliquot.model.resize import Elastic, InForce, Resized
from aliquot.model.trust import domain_of

NODES = Selection("nodes")
NAMESPACES = Selection("namespaces")
QUOTAS = Selection("resourcequotas")
BUDGETS = Selection("poddisruptionbudgets", api="/apis/policy/v1")
PRIORITY_CLASSES = Selection("priorityclasses", api="/apis/scheduling.k8s.io/v1")
# A label could be removed, but a pod's scheduler cannot change.
OUR_PODS = Selection("pods", f"spec.schedulerName={names.SCHEDULER}")
OTHER_PODS = Selection(
    "pods",
    f"spec.schedulerName!={names.SCHEDULER},spec.nodeName!=,"
    "status.phase!=Succeeded,status.phase!=Failed",
)
_LONGEST_ORDER = 64
_LACKS_HOST = ("Insufficient cpu", "Insufficient memory")
_LACKS_RESOURCES = ("Insufficient ", "Too many pods")


def pods_on(node: str) -> Selection:
    return Selection("pods", f"spec.nodeName={field_value(node)}")


class LiveNode(NamedTuple):
    key: str  # the name
    address: str
    inventory: Inventory | None
    host: Host = AMPLE
    is_avoided: bool = False
    problem: str = ""
    is_cordoned: bool = False
    labels: tuple[tuple[str, str], ...] = ()
    taints: tuple[Taint, ...] = ()
    allocatable: frozenset[tuple[str, str]] = frozenset()  # if it has seats


class LiveNamespace(NamedTuple):
    key: str  # the name
    trust_domain: str
    labels: Mapping[str, str] = {}


class OtherPod(NamedTuple):
    """One that another scheduler has placed."""

    key: str
    node: str
    host: Host
    steers: tuple[str, ...] = ()
    gang: Gang | None = None


def other_pod(pod: Object) -> OtherPod:
    metadata, spec = pod["metadata"], pod["spec"]
    steers = steered_namespaces(spec, metadata["namespace"])
    gang = gang_of(pod, metadata["namespace"])
    return OtherPod(metadata["uid"], intern(spec["nodeName"]), demand_of(pod).host, steers, gang)


def live_pod(pod: Object) -> LivePod:
    metadata = pod["metadata"]
    deletion = metadata.get("deletionTimestamp")
    request, bad_request = annotation_of(pod, names.REQUEST_ANNOTATION, Request)
    assignment, bad_assignment = annotation_of(pod, names.ASSIGNMENT_ANNOTATION, Assignment)
    elastic, bad_sizes = _elastic(pod, assignment)
    if elastic or bad_sizes:
        assignment = elastic and elastic.resized.booked_in(elastic.assigned)
        bad_assignment = bad_sizes
    finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    demand = demand_of(pod)
    holding, refusal = conditions_of(pod), conditions_of(pod, "False").get("PodScheduled")
    why_refused = (refusal or {}).get("message", "")
    owners = (each for each in metadata.get("ownerReferences", ()) if each.get("controller"))
    problems = (
        bad_request and f"{bad_request}; create the pod anew",
        bad_assignment and f"{bad_assignment}; its node takes no GPU pod until this one is deleted",
        *demand.problems,
    )
    return LivePod(
        key=metadata["uid"],
        namespace=intern(metadata["namespace"]),
        name=metadata["name"],
        node=intern(pod["spec"].get("nodeName", "")),
        finished=finished,
        request=request,
        has_assignment=names.ASSIGNMENT_ANNOTATION in metadata.get("annotations", {}),
        assignment=assignment,
        running=tuple(
            (status["name"], status["containerID"].rpartition("/")[2])
            for key in ("initContainerStatuses", "containerStatuses")
            for status in pod.get("status", {}).get(key, ())
            if "running" in status.get("state", {}) and "containerID" in status
        ),
        traits=_shared(traits_of(pod["spec"])),
        priority=pod["spec"].get("priority", 0),
        may_preempt=pod["spec"].get("preemptionPolicy") != "Never",
        labels=tuple((intern(k), intern(v)) for k, v in metadata.get("labels", {}).items()),
        ends_by=datetime.fromisoformat(deletion).timestamp() if deletion else None,
        host=demand.host,
        prefers_some_nodes=prefers_some_nodes(pod["spec"]),
        steers=steered_namespaces(pod["spec"], metadata["namespace"]),
        was_turned_down=refusal is not None,
        problem="" if finished else problem_of("pod", pod, *problems),
        created_at=intern(metadata.get("creationTimestamp") or ""),
        enforcement=enforcement_in(pod.get("status", {})),
        completed=_shared(
            frozenset(
                status["name"]
                for status in pod.get("status", {}).get("initContainerStatuses", ())
                if field_at(status, ("state", "terminated", "exitCode")) == 0
            )
        ),
        elastic=elastic,
        avoids=_shared(stored_terms(pod)),
        replica_of=intern(replica_of(metadata)),
        gang=gang_of(pod, metadata["namespace"]),
        lifetime=_lifetime(pod["spec"], holding.get("PodScheduled", {})),
        node_rules=b"{}" if "nodeName" in pod["spec"] else _node_rules(pod["spec"]),
        is_gated=bool(pod["spec"].get("schedulingGates")),
        lacks_host=any(text in why_refused for text in _LACKS_HOST),
        lacks_resources=any(text in why_refused for text in _LACKS_RESOURCES),
        was_preempted=holding.get("DisruptionTarget", {}).get("reason") == "PreemptionByScheduler",
        has_succeeded=pod.get("status", {}).get("phase") == "Succeeded",
        owner=intern(next((each["uid"] for each in owners), "")),
        park_order=metadata.get("annotations", {}).get(names.PARK_ANNOTATION, "")[:_LONGEST_ORDER],
    )


def _lifetime(spec: Object, scheduled: Object) -> Lifetime:
    placed_at = None
    with suppress(TypeError, ValueError):
        placed_at = datetime.fromisoformat(scheduled.get("lastTransitionTime", "")).timestamp()
    is_service = spec.get("restartPolicy", "Always") == "Always"
    return Lifetime(placed_at, spec.get("activeDeadlineSeconds"), is_service)


def _node_rules(spec: Object) -> Any:
    rules: Object = {key: spec[key] for key in ("nodeSelector", "tolerations") if key in spec}
    if affinity := field_at(spec, ("affinity", "nodeAffinity")):
        rules["affinity"] = {"nodeAffinity": affinity}
    return _shared(msgspec.json.encode(rules))


def _elastic(pod: Object, assigned: Assignment | None) -> tuple[Elastic | None, str]:
    """Without the agent's word nothing changes, so one that cannot be read is no problem."""
    annotations = pod["metadata"].get("annotations", {})
    if assigned is None or annotations.keys().isdisjoint(names.RESIZING_ANNOTATIONS):
        return None, ""
    resized, damage = annotation_of(pod, names.RESIZED_ANNOTATION, Resized)
    in_force, _ = annotation_of(pod, names.IN_FORCE_ANNOTATION, InForce)
    version, wish = pod["metadata"]["resourceVersion"], annotations.get(names.RESIZE_ANNOTATION, "")
    elastic = Elastic(version, assigned, wish, resized or Resized(), in_force or InForce())
    return None if damage else elastic, damage


def live_namespace(namespace: Object) -> LiveNamespace:
    labels = labels_of(namespace)
    return LiveNamespace(name_of(namespace), domain_of(labels), labels)


def live_node(raw: Object) -> LiveNode:
    node, avoided = KubeNode(raw), is_avoided(raw.get("spec", {}))
    return LiveNode(
        node.name,
        node.address,
        node.inventory,
        node.capacity.host,
        avoided,
        node.problem,
        node.is_cordoned,
        tuple((intern(key), intern(value)) for key, value in node.labels.items()),
        node.taints,
        _shared(frozenset(node.allocatable.items() if node.has_seats else ())),
    )


def live_quota(raw: Object) -> Quota:
    metadata, spec = raw["metadata"], raw.get("spec", {})
    empty = Quota(metadata["namespace"], metadata["name"], ())
    if not any(map(gpu_resource_of, spec.get("hard", ()))):
        return empty
    try:
        return parse_quota(raw)
    except BadInputError as error:
        consequence = "no GPU pod that it covers is placed until it is mended or deleted"
        problem = problem_of("quota", raw, str(error), consequence)
    with suppress(BadInputError):  # If not even its scopes can be read, it covers every pod.
        empty = parse_quota({"metadata": metadata, "spec": spec | {"hard": {}}})
    return empty._replace(problem=problem)


@lru_cache(KINDS_OF_POD)
def _shared(value: Hashable) -> Any:
    return value


def limits_of(pod: Object) -> Iterator[tuple[str, str]]:
    """Those of all its containers, as resources and amounts."""
    for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
        yield from (field_at(container, ("resources", "limits")) or {}).items()


def skipped(*objects: Iterable[LivePod | LiveNode | KubeNode | Quota]) -> list[str]:
    """For a report: a note on each object that could not be read in full."""
    return sorted({each.problem for each in chain(*objects) if each.problem})
