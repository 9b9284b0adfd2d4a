"""The pods that an object's controller would make."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta

from aliquot.admission.kinds import POD, Kind
from aliquot.admission.kueue import is_queued
from aliquot.model.errors import FieldError, FieldPath
from aliquot.model.podspec import View, field_at
from aliquot.model.validation import convert
from aliquot.tools.files.documents import Document

MOST_REPLICAS = 100_000  # of one workload, and of all together
Count = Annotated[int, Meta(ge=0, le=MOST_REPLICAS)]

SUSPENDED = "it is suspended, and names no queue that would start it"


class _Counts(View, kw_only=True):
    replicas: Count = 1
    parallelism: Count = 1
    completions: Annotated[int, Meta(ge=0)] = MOST_REPLICAS
    suspend: bool = False


class Replicas(NamedTuple):
    """The pods of one template."""

    name: str
    document: Document  # what the webhook is shown
    kind: Kind
    how_many: int | None  # of them run at once. None for a bare pod, and for a DaemonSet
    sources: Sequence[FieldPath] = ()  # in a custom resource, the fields that it is made of


class Workload(NamedTuple):
    replicas: Sequence[Replicas] = ()
    takes_turns: bool = False
    why_idle: str = ""  # why it makes no pod now


def built_in_workload(document: Document, kind: Kind, name: str) -> Workload:
    """A CronJob counts as one of its Jobs."""
    if kind is POD:
        return Workload([Replicas(name, document, kind, None)])
    path = kind.pod_path[:-1]
    try:
        counts = convert(field_at(document.value, path), _Counts)
    except FieldError as error:
        raise error.under(path) from error
    count = None if kind.name == "DaemonSet" else counts.replicas
    if kind.group == "batch":
        count = min(counts.parallelism, counts.completions)
        if counts.suspend and not is_queued(kind, document.value):
            return Workload([Replicas(name, document, kind, 0)], why_idle=SUSPENDED)
    return Workload([Replicas(name, document, kind, count)])
