"""Gathers what a person may read about a pod or a workload. Beyond its namespace, that may be
nothing."""

from typing import NamedTuple

from aliquot.admission.kinds import KINDS, POD, Kind
from aliquot.kube.client import Client, Ignoring, Object, Selection, list_all, object_path
from aliquot.kube.metadata import labels_of
from aliquot.kube.running_config import read_running_config
from aliquot.kube.snapshot import read_cluster
from aliquot.model.cluster import Cluster
from aliquot.model.config import Config
from aliquot.model.errors import BadInputError
from aliquot.model.podspec import field_at
from aliquot.model.validation import suggestion

_SHORT_NAMES = {"po": "Pod", "deploy": "Deployment", "sts": "StatefulSet", "ds": "DaemonSet"}
_SHORT_NAMES |= {"rs": "ReplicaSet", "cj": "CronJob"}
_KIND_NAMED = (
    {kind.name.lower(): kind for kind in KINDS.values()}
    | {kind.plural: kind for kind in KINDS.values()}
    | {short: KINDS[name] for short, name in _SHORT_NAMES.items()}
)
# What stands between a workload and its pods.
_MIDDLE = {"Deployment": KINDS["ReplicaSet"], "CronJob": KINDS["Job"]}


class Target(NamedTuple):
    kind: Kind
    name: str


class Event(NamedTuple):
    time: str
    kind: str
    name: str
    uid: str
    is_warning: bool
    reason: str
    message: str


class Facts(NamedTuple):
    target: Target
    namespace: str
    found: Object | None  # None for a pod that is gone
    makers: list[Object]  # the workload, and those that it owns
    pods: list[Object]
    events: list[Event]  # of the whole namespace, oldest first
    cluster: Cluster | None  # None unless a pod waits, and the person may look
    config: Config
    labels: dict[str, str] | None  # the namespace's, if they can be read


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
    events = await list_all(client, Selection("events", namespace=namespace), _event)
    events.sort(key=lambda event: event.time)
    found = await _find(client, target, namespace, events)
    makers, pods = [], [found] if found else []
    if found and target.kind is not POD:
        makers = [found]
        if middle := _MIDDLE.get(target.kind.name):
            makers += await _owned(client, middle, namespace, makers)
        pods = await _owned(client, POD, namespace, makers)
    config, _ = await read_running_config(client, own_namespace)
    cluster = labels = None
    with Ignoring(403, 404):
        labels = labels_of(await client.get(object_path("namespaces", namespace)))
        if any("nodeName" not in pod["spec"] for pod in pods):
            cluster = await read_cluster(client, own_namespace)
    return Facts(target, namespace, found, makers, pods, events, cluster, config, labels)


async def _find(
    client: Client, target: Target, namespace: str, events: list[Event]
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


def _event(raw: Object) -> Event:
    about = raw["involvedObject"]
    repeated_at = field_at(raw, ("series", "lastObservedTime")) or raw.get("lastTimestamp")
    return Event(
        time=repeated_at or raw.get("eventTime") or raw["metadata"]["creationTimestamp"],
        kind=about.get("kind", ""),
        name=about.get("name", ""),
        uid=about.get("uid", ""),
        is_warning=raw.get("type") == "Warning",
        reason=raw.get("reason", ""),
        message=raw.get("message", ""),
    )
