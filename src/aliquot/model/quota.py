"""A ResourceQuota, and what decides whether it covers a pod."""

from fractions import Fraction
from typing import Any, Literal, NamedTuple

from msgspec import field

from aliquot.model.affinity import Affinity
from aliquot.model.host import Host
from aliquot.model.keys import FAMILIES, MEMORY, TOTAL_MEMORY
from aliquot.model.names import PREFIX, SEAT
from aliquot.model.podspec import PREFERRED, REQUIRED, Metadata, View, amount_of, field_at
from aliquot.model.quantity import MIB
from aliquot.model.request import Request
from aliquot.model.validation import convert

KNOWN_SCOPES = (
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
)


class Traits(NamedTuple):
    scopes: frozenset[str] = frozenset({"NotTerminating", "BestEffort"})
    priority_class: str = ""


class PodInfo(NamedTuple):
    """A pod, as far as placing it is concerned."""

    key: str
    namespace: str
    request: Request | None
    traits: Traits = Traits()
    host: Host = Host()
    affinity: Affinity = Affinity()


class Scope(View, kw_only=True):
    scope_name: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = "Exists"
    values: list[str] = []

    def covers(self, traits: Traits) -> bool:
        if self.scope_name != "PriorityClass":
            return self.scope_name in traits.scopes
        if self.operator in ("In", "NotIn"):
            return (traits.priority_class in self.values) == (self.operator == "In")
        return bool(traits.priority_class) == (self.operator == "Exists")


class Limit(NamedTuple):
    key: str  # as the quota spells it
    resource: str
    hard: Fraction
    counted_by_kubernetes: Fraction  # for pods that are not ours, and so still have the key

    @property
    def lacks_unit(self) -> bool:
        return self.resource in (MEMORY, TOTAL_MEMORY) and 0 < self.hard < MIB


class Quota(NamedTuple):
    namespace: str
    name: str
    limits: tuple[Limit, ...]  # only those on GPUs
    scopes: tuple[Scope, ...] = ()
    problem: str = ""  # why it cannot be read. No GPU pod that it covers is placed meanwhile

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def with_counts_of(self, live: "Quota | None") -> "Quota":
        counts = {each.resource: each.counted_by_kubernetes for each in live.limits} if live else {}
        limits = (
            limit._replace(counted_by_kubernetes=counts.get(limit.resource, Fraction(0)))
            for limit in self.limits
        )
        return self._replace(limits=tuple(limits))

    def covers(self, traits: Traits) -> bool:
        return all(scope.covers(traits) for scope in self.scopes)


class _Selector(View, kw_only=True):
    match_expressions: list[Scope] = []


class _Spec(View, kw_only=True):
    hard: dict[str, Any] = {}
    scopes: list[str] = []
    scope_selector: _Selector = field(default_factory=_Selector)


class _Status(View, kw_only=True):
    used: dict[str, Any] = {}


class _ResourceQuota(View, kw_only=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def gpu_resource_of(key: str) -> str | None:
    """What a key of a quota limits, if that is a GPU."""
    resource = key.removeprefix("requests.").removeprefix("limits.")
    # Kubernetes passes over a vendor's key that has neither prefix, so it never held.
    is_vendors = resource != key and resource != SEAT and resource.startswith(FAMILIES)
    return resource if is_vendors or resource.startswith(PREFIX) else None


def parse_quota(raw: object, default_namespace: str = "") -> Quota:
    quota = convert(raw, _ResourceQuota)
    limits = []
    for key in sorted(quota.spec.hard):
        if resource := gpu_resource_of(key):
            used = amount_of(quota.status.used, f"requests.{resource}", ("status", "used"))
            hard = amount_of(quota.spec.hard, key, ("spec", "hard"))
            limits.append(Limit(key, resource, hard, used))
    scopes = [Scope(scope_name=name) for name in quota.spec.scopes]
    return Quota(
        quota.metadata.namespace or default_namespace,
        quota.metadata.name,
        tuple(limits),
        (*scopes, *quota.spec.scope_selector.match_expressions),
    )


def traits_of(spec: dict[str, Any]) -> Traits:
    """From a pod's `spec`."""
    holders = [spec, *spec.get("containers", ()), *spec.get("initContainers", ())]
    guaranteed = any(
        field_at(holder, ("resources", section, resource)) not in (None, 0, "0")
        for holder in holders
        for section in ("requests", "limits")
        for resource in ("cpu", "memory")
    )
    scopes = {
        "Terminating" if "activeDeadlineSeconds" in spec else "NotTerminating",
        "NotBestEffort" if guaranteed else "BestEffort",
    }
    if _reaches_other_namespaces(spec):
        scopes.add("CrossNamespacePodAffinity")
    return Traits(frozenset(scopes), str(spec.get("priorityClassName", "")))


def _reaches_other_namespaces(spec: dict[str, Any]) -> bool:
    for kind in ("podAffinity", "podAntiAffinity"):
        for strength, inner in ((REQUIRED, ()), (PREFERRED, ("podAffinityTerm",))):
            terms = field_at(spec, ("affinity", kind, strength))
            for term in terms if isinstance(terms, list) else ():
                selector = field_at(term, (*inner, "namespaceSelector"))
                if selector is not None or field_at(term, (*inner, "namespaces")):
                    return True
    return False
