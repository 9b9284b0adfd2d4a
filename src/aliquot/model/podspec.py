"""The fields of a pod, or of a pod template, that admission reads."""

from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from aliquot.model.codec import Value
from aliquot.model.errors import BadInputError, FieldError, FieldPath
from aliquot.model.quantity import parse_quantity
from aliquot.model.request import Role, peak

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class View(msgspec.Struct, kw_only=True, rename="camel"):
    """Part of a Kubernetes object. Other fields are passed over, so never write one back."""


class Metadata(View, kw_only=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Requirement(Value, frozen=True, kw_only=True):
    """Of a label selector or a node selector."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


class ClaimUse(View, kw_only=True):
    name: str
    request: str = ""


class Resources(View, kw_only=True):
    limits: dict[str, Any] = {}
    requests: dict[str, Any] = {}
    claims: list[ClaimUse] = []


class Variable(View, kw_only=True):
    name: str
    value: str = ""
    value_from: dict[str, Any] | None = None


class Mount(View, kw_only=True):
    mount_path: str


class ResourceClaim(View, kw_only=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SecurityContext(View, kw_only=True):
    privileged: bool = False


class Container(View, kw_only=True):
    name: str
    resources: Resources = msgspec.field(default_factory=Resources)
    env: list[Variable] = []
    security_context: SecurityContext = msgspec.field(default_factory=SecurityContext)
    restart_policy: str = ""
    volume_mounts: list[Mount] = []

    @property
    def variables(self) -> dict[str, str]:
        """As in the kubelet, the last of several definitions wins."""
        return {variable.name: variable.value for variable in self.env}

    @property
    def resource_names(self) -> list[str]:
        return list(self.resources.limits | self.resources.requests)

    def asks_for(self, resource: str) -> bool:
        return resource in self.resources.requests or resource in self.resources.limits


class PodSpec(View, kw_only=True):
    containers: Annotated[list[Container], msgspec.Meta(min_length=1)]
    init_containers: list[Container] = []
    scheduler_name: str = ""
    node_name: str = ""
    tolerations: list[dict[str, Any]] = []
    resource_claims: list[ResourceClaim] = []
    resources: Resources = msgspec.field(default_factory=Resources)
    overhead: dict[str, Any] = {}


class Member(NamedTuple):
    container: Container
    role: Role
    path: FieldPath

    def amount(self, resource: str) -> Fraction:
        resources = self.container.resources
        section = "requests" if resource in resources.requests else "limits"
        return amount_of(getattr(resources, section), resource, (*self.path, "resources", section))


def amount_of(amounts: dict[str, Any], resource: str, path: FieldPath) -> Fraction:
    try:
        return parse_quantity(amounts.get(resource, 0))
    except BadInputError as error:
        raise FieldError((*path, resource), str(error)) from error


class Pod(View, kw_only=True, dict=True):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: PodSpec

    def members(self) -> list[Member]:
        """Every container, in the order in which they start."""
        return self._members

    @cached_property
    def _members(self) -> list[Member]:
        members = []
        for index, container in enumerate(self.spec.init_containers):
            role: Role = "sidecar" if container.restart_policy == "Always" else "init"
            members.append(Member(container, role, ("spec", "initContainers", index)))
        for index, container in enumerate(self.spec.containers):
            members.append(Member(container, "main", ("spec", "containers", index)))
        return members

    def member(self, name: str) -> Member:
        return self.by_name[name]

    @cached_property
    def by_name(self) -> dict[str, Member]:
        """The webhook sees a pod before Kubernetes has refused a name that is used twice."""
        return {member.container.name: member for member in reversed(self.members())}

    def demand(self, resource: str) -> Fraction:
        """What the scheduler sets aside of `cpu` or `memory`.

        The pod's own request stands for its containers'. So does its limit, if they ask for none.
        """
        own = self.spec.resources
        asking = [each for each in self.members() if each.container.asks_for(resource)]
        if resource in own.requests or (resource in own.limits and not asking):
            section = "requests" if resource in own.requests else "limits"
            amount = amount_of(getattr(own, section), resource, ("spec", "resources", section))
        elif len(asking) == 1:
            amount = asking[0].amount(resource)
        else:
            amount = peak((member.role, member.amount(resource)) for member in asking)
        if resource in self.spec.overhead:
            amount += amount_of(self.spec.overhead, resource, ("spec", "overhead"))
        return amount


def annotation_path(key: str) -> FieldPath:
    return "metadata", "annotations", key


def field_at(document: Any, path: FieldPath) -> Any:
    """The value at `path`, or None where the way ends early."""
    for step in path:
        try:
            document = document[step]
        except (LookupError, TypeError):
            return None
    return document
