"""Which pods are ours to serve, and what a tenant may ask for."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from aliquot.admission.claims import is_ours
from aliquot.admission.schedulers import DEFAULT_SCHEDULER
from aliquot.model import keys, names
from aliquot.model.claims import Claims
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.limit_range import Rule
from aliquot.model.podspec import Container, Pod, annotation_path
from aliquot.model.request import Request

OPT_OUT_VARIABLES = ("CGPU_DISABLE", "CUDA_DISABLE_CONTROL")  # cGPU's and HAMi's


class Namespace(NamedTuple):
    name: str
    labels: Mapping[str, str]  # with its defaults for pods: see `namespace_settings`
    ranges: tuple[Rule, ...] = ()  # of its LimitRanges
    claims: Claims = Claims()

    def is_managed(self, config: Config) -> bool:
        return config.scope == "all" or self.labels.get(names.MANAGED_LABEL) == "true"

    def how_to_label(self, label: str, value: str) -> str:
        return f"an administrator can run: kubectl label namespace {self.name} {label}={value}"


def opt_out_variable(container: Container) -> str | None:
    values = container.variables
    return next((v for v in OPT_OUT_VARIABLES if values.get(v, "").lower() == "true"), None)


def why_out_of_scope(pod: Pod, namespace: Namespace, config: Config) -> str | None:
    if namespace.name in config.exempt_namespaces:
        return f"namespace {namespace.name} is exempt"
    if namespace.is_managed(config):
        return None
    asked = (key for member in pod.members() for key in member.container.resource_names)
    if any(key.startswith(names.PREFIX) or key == names.SEAT for key in asked):
        return None
    if any(is_ours(claim, namespace.claims) for claim in pod.spec.resource_claims):
        return None
    return f"namespace {namespace.name} is not labelled {names.MANAGED_LABEL}=true"


def refuse_our_marks(pod: Pod) -> None:
    fix = f"remove it, also from a copy of a running pod, and ask for {keys.MEMORY} or {keys.GPUS}"
    for key in (names.ASSIGNMENT_ANNOTATION, names.REQUEST_ANNOTATION):
        if key in pod.metadata.annotations:
            raise RefusedError(annotation_path(key), f"only aliquot may set {key}; {fix}")
    for key in filter(pod.metadata.annotations.__contains__, names.RESIZING_ANNOTATIONS):
        raise RefusedError(annotation_path(key), f"only a running pod can be resized; {fix}")
    for container, _, path in pod.members():
        for key in filter(container.asks_for, keys.WRITTEN_BY_US):
            where = (*path, "resources", "limits", key)
            raise RefusedError(where, f"only aliquot may set this; {fix}")


def check_access(namespace: Namespace, config: Config) -> None:
    if config.access == "labelled" and namespace.labels.get(names.ACCESS_LABEL) != "granted":
        how = config.access_message or namespace.how_to_label(names.ACCESS_LABEL, "granted")
        raise RefusedError((), f"namespace {namespace.name} has no access to GPUs; {how}")


def check_allowed(pod: Pod, request: Request, namespace: Namespace) -> None:
    if pod.spec.node_name:
        raise RefusedError(
            ("spec", "nodeName"),
            "this skips the scheduler, so no GPU would be booked; "
            "use a nodeSelector on kubernetes.io/hostname",
        )
    may_opt_out = namespace.labels.get(names.ALLOW_UNENFORCED_LABEL) == "true"
    has_schedule_only = any(wanted.schedule_only for wanted in request.containers)
    for wanted in request.containers:
        container, _, path = pod.member(wanted.name)
        if container.security_context.privileged:
            raise RefusedError(
                (*path, "securityContext", "privileged"),
                "a privileged container reaches every GPU on its node; remove this",
            )
        if not (wanted.enforced or wanted.schedule_only or may_opt_out):
            how = namespace.how_to_label(names.ALLOW_UNENFORCED_LABEL, "true")
            raise RefusedError(
                (*path, "env"),
                f"{opt_out_variable(container)}=true turns the memory limit off, which namespace "
                f"{namespace.name} may not do; remove it, or {how}",
            )
        if has_schedule_only and wanted.enforced and wanted.ask.is_sized:
            raise RefusedError(
                (*path, "resources"),
                "nvidiaGpu is schedule-only, so this enforced slice cannot share a node with the "
                f"pod's fraction; ask for {keys.MEMORY} in each container",
            )


def warnings_for(pod: Pod, request: Request) -> Iterator[str]:
    if pod.spec.scheduler_name not in ("", DEFAULT_SCHEDULER, names.SCHEDULER):
        yield f"the scheduler {pod.spec.scheduler_name} is replaced by {names.SCHEDULER}"
    for member in pod.members():
        if member.container.security_context.privileged:
            yield f"container {member.container.name} is privileged, and can reach every GPU"
    for wanted in request.containers:
        ask = wanted.ask
        if ask.takes_card == "always" or wanted.schedule_only:
            continue
        if not wanted.enforced:
            yield f"container {wanted.name} is unenforced: its memory is booked, but not limited"
