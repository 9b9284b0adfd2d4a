"""A cluster at one moment, whether from a file or from its API."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from aliquot.model.assignment import Assignment
from aliquot.model.budget import Budget
from aliquot.model.config import Config
from aliquot.model.gang import Gang
from aliquot.model.lifetime import Lifetime
from aliquot.model.names import DEFAULTED_ANNOTATIONS
from aliquot.model.node import Node
from aliquot.model.pod import LivePod
from aliquot.model.priority import PriorityClass
from aliquot.model.quota import PodInfo, Quota


class Booking(NamedTuple):
    info: PodInfo
    name: str
    node: str
    assignment: Assignment | None
    maker: tuple[str, str] = ("", "")  # the kind and name that its manifest has
    demand: Mapping[str, Fraction] = {}
    priority: int = 0
    gang: Gang | None = None
    lifetime: Lifetime = Lifetime()


class Cluster(NamedTuple):
    """A node's capacity is what its pods have left."""

    config: Config
    nodes: Sequence[Node]
    notes: Sequence[str] = ()
    bookings: Sequence[Booking] = ()
    quotas: Sequence[Quota] = ()
    namespace_labels: Mapping[str, Mapping[str, str]] = {}
    skipped: Sequence[str] = ()  # a note for each object that could not be read
    queued: Sequence[LivePod] = ()  # with the members of gangs that hold GPUs
    priority_classes: Mapping[str, PriorityClass] = {}
    budgets: Sequence[Budget] = ()
    gang_sizes: Mapping[Gang, int] = {}
    makers: Mapping[str, tuple[str, str]] = {}  # of `queued`, by UID, as in a Booking
    claim_templates: Mapping[str, Mapping[str, Any]] = {}  # their specs, by namespace and name
    why_no_claims: str = ""


def namespace_settings(labels: Mapping[str, str], annotations: Mapping[str, str]) -> dict[str, str]:
    """Its defaults for pods are annotations, and count as labels too, as its other settings are."""
    return {**labels, **{k: annotations[k] for k in DEFAULTED_ANNOTATIONS if k in annotations}}
