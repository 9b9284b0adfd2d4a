"""Gathers what a person may read about a pod or a workload. Beyond its namespace, that may be
nothing."""

import asyncio
from collections.abc import Set
from contextlib import suppress
from typing import NamedTuple

from aliquot.admission.kinds import KINDS, POD, Kind
from aliquot.kube.claims import look_up
from aliquot.kube.client import ApiError, Client, Ignoring, Object, Selection, list_all, object_path
from aliquot.kube.metadata import annotations_of, labels_of
from aliquot.kube.pod_groups import read_sizes
from aliquot.kube.running_config import read_running_config, read_stored_config
from aliquot.kube.snapshot import maker_of, read_cluster
from aliquot.model.claims import Claims
from aliquot.model.cluster import Cluster
from aliquot.model.config import Config
from aliquot.model.errors import BadInputError
from aliquot.model.names import REQUEST_ANNOTATION
from aliquot.model.podspec import ResourceClaim
from aliquot.model.validation import convert, suggestion
from aliquot.queries.history import INCIDENTS, PATIENCE_SECONDS, ClusterHistory
from aliquot.queries.pods import SeenEvent, seen_event

_SHORT_NAMES = {"po": "Pod", "deploy": "Deployment", "sts": "StatefulSet", "ds": "DaemonSet"}
_SHORT_NAMES |= {"rs": "ReplicaSet", "cj": "CronJob"}
_KIND_NAMED = (
    {kind.name.lower(): kind for kind in KINDS.values()}
    | {kind.plural: kind for kind in KINDS.values()}
    | {short: KINDS[name] for short, name in _SHORT_NAMES.items()}
)
# What stands between a workload and its pods.
_MIDDLE = {"Deployment": KINDS["ReplicaSet"], "CronJob": KINDS["Job"]}
_DEPLOYMENT = KINDS["Deployment"]


class Target(NamedTuple):
    kind: Kind
    name: str


class Family(NamedTuple):
    makers: list[Object]
    pods: list[Object]


class Facts(NamedTuple):
    target: Target
    namespace: str
    found: Object | None  # None for a pod that is gone
    makers: list[Object]  # the workload, and those that it owns
    pods: list[Object]
    events: list[SeenEvent]  # of the whole namespace, oldest first
    cluster: Cluster | None  # None unless a pod waits, and the person may look
    config: Config
    labels: dict[str, str] | None  # the namespace's, if they can be read
    rollout: Family | None = None  # the Deployment that the target is, or that it waits in
    former_pods: Set[str] = frozenset()  # the UIDs that the history has for the target
    claims: Claims = Claims()  # of its pods that have no Request


def parse_target(text: str) -> Target:
    word, _, name = text.rpartition("/")
    word = word.lower().partition(".")[0]
    if word and word not in _KIND_NAMED:
        fix = suggestion(word, (name.lower() for name in KINDS))
        raise BadInputError(f"{word} makes no pods that aliquot knows; {fix}")
    if name in ("", ".", ".."):
        raise BadInputError(f"{text!r} has no name; write POD, deployment/NAME or job/NAME")
    return Target(_KIND_NAMED.get(word, POD), name)


async def gather(
    client: Client, target: Target, namespace: str | None, own_namespace: str
) -> Facts:
    namespace = namespace or client.context_namespace
    events = await list_all(client, Selection("events", namespace=namespace), seen_event)
    remembered = await _remembered(client, target, namespace, own_namespace)
    known = {(event.uid, event.reason) for event in events}
    events += (each for each in remembered if (each.uid, each.reason) not in known)
    events.sort(key=lambda event: event.time)
    found = await _find(client, target, namespace, events)
    family, rollout = Family([], [found] if found else []), None
    if found and target.kind is POD:
        rollout = await _rollout_of(client, found, namespace)
    elif found:
        family = await _family(client, target.kind, namespace, found)
        rollout = family if target.kind is _DEPLOYMENT else None
    makers, pods = family
    config, _ = await read_running_config(client, own_namespace)
    cluster = labels = None
    with Ignoring(403, 404):
        labels = labels_of(await client.get(object_path("namespaces", namespace)))
        if any("nodeName" not in pod["spec"] for pod in pods):
            cluster = await read_cluster(client, own_namespace)
            cluster = cluster._replace(gang_sizes=await read_sizes(client))
    former = {event.uid for event in remembered}
    facts = Facts(
        target, namespace, found, makers, pods, events, cluster, config, labels, rollout, former
    )
    return facts._replace(claims=await _unread_claims(client, pods, namespace, own_namespace))


async def _unread_claims(
    client: Client, pods: list[Object], namespace: str, own_namespace: str
) -> Claims:
    unread = (pod for pod in pods if REQUEST_ANNOTATION not in annotations_of(pod))
    if not (named := [claim for pod in unread for claim in pod["spec"].get("resourceClaims", ())]):
        return Claims()
    known = await look_up(client, namespace, convert(named, list[ResourceClaim]))
    return known._replace(why_off=(await read_stored_config(client, own_namespace)).why_no_claims)


async def _find(
    client: Client, target: Target, namespace: str, events: list[SeenEvent]
) -> Object | None:
    kind, name = target
    with Ignoring(404):
        return await client.get(object_path(kind.plural, name, namespace, _api(kind)))
    if kind is POD and any((event.kind, event.name) == (POD.name, name) for event in events):
        return None
    fix = "check the name and -n"
    if kind is POD:
        fix += "; a pod that was refused does not exist, so ask about deployment/NAME or job/NAME"
    raise BadInputError(f"there is no {kind.name.lower()} {name} in namespace {namespace}; {fix}")


async def _owned(client: Client, kind: Kind, namespace: str, owners: list[Object]) -> list[Object]:
    uids = {owner["metadata"]["uid"] for owner in owners}

    def if_owned(raw: Object) -> Object | None:
        references = raw["metadata"].get("ownerReferences", ())
        return raw if any(reference["uid"] in uids for reference in references) else None

    return await list_all(client, Selection(kind.plural, "", namespace, _api(kind)), if_owned)


def _api(kind: Kind) -> str:
    return f"/apis/{kind.api_version}" if kind.group else "/api/v1"


async def _family(client: Client, kind: Kind, namespace: str, workload: Object) -> Family:
    makers = [workload]
    if middle := _MIDDLE.get(kind.name):
        makers += await _owned(client, middle, namespace, makers)
    return Family(makers, await _owned(client, POD, namespace, makers))


async def _rollout_of(client: Client, pod: Object, namespace: str) -> Family | None:
    kind, name = maker_of(pod)
    if kind == _DEPLOYMENT.name and "nodeName" not in pod["spec"]:
        path = object_path(_DEPLOYMENT.plural, name, namespace, _api(_DEPLOYMENT))
        with Ignoring(400, 403, 404):
            return await _family(client, _DEPLOYMENT, namespace, await client.get(path))
    return None


async def _remembered(
    client: Client, target: Target, namespace: str, own_namespace: str
) -> list[SeenEvent]:
    """Events last an hour, and the history has the weightiest for longer. It may be absent."""
    name = target.name if target.kind is POD else f"{target.kind.name.lower()}/{target.name}"
    reasons = {kind: reason for reason, kind in INCIDENTS.items()}
    incidents = []
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            history = ClusterHistory(client, own_namespace)
            incidents = (await history.timeline(namespace, name, "month"))["incidents"]
    return [
        SeenEvent(
            *(each["time"], POD.name, each["pod"], each["uid"], True, reasons[each["kind"]]),
            f"{each['message'].removesuffix('.')}. That was on {each['time'][:10]}.",
        )
        for each in incidents
        if each["kind"] in reasons
    ]
