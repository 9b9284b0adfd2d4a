"""Which pods are ours to serve, and what a tenant may ask for."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from aliquot.admission.forms import aliyun, nvidia
from aliquot.model import names
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.grant import why_too_small
from aliquot.model.podspec import Pod
from aliquot.model.request import Request

DEFAULT_SCHEDULER = "default-scheduler"
_GANG_KEYS = (
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group-name",
)


class Namespace(NamedTuple):
    name: str
    labels: Mapping[str, str]

    def how_to_label(self, label: str, value: str) -> str:
        return f"an administrator can run: kubectl label namespace {self.name} {label}={value}"


def why_out_of_scope(pod: Pod, namespace: Namespace, config: Config) -> str | None:
    if namespace.name in config.exempt_namespaces:
        return f"namespace {namespace.name} is exempt"
    if config.scope == "all" or namespace.labels.get(names.MANAGED_LABEL) == "true":
        return None
    keys = (key for member in pod.members() for key in member.container.resource_names)
    if any(key.startswith(names.PREFIX) or key == names.SEAT for key in keys):
        return None
    return f"namespace {namespace.name} is not labelled {names.MANAGED_LABEL}=true"


def why_left_to_its_scheduler(pod: Pod, request: Request, config: Config) -> str | None:
    """Refuses a pod that we may not take over, unless NVIDIA's own plugin could serve it."""
    scheduler = pod.spec.scheduler_name or DEFAULT_SCHEDULER
    if scheduler == names.SCHEDULER:
        return None
    marks = pod.metadata.labels | pod.metadata.annotations
    if gang_key := next((key for key in _GANG_KEYS if key in marks), None):
        reason, fix = f"it belongs to a gang ({gang_key})", "take it out of the gang"
    elif not any(fnmatchcase(scheduler, pattern) for pattern in config.adopt_schedulers):
        reason = f"it names the scheduler {scheduler}"
        fix = "remove schedulerName, or have the name added to adoptSchedulers"
    else:
        return None
    for wanted in request.containers:
        if not (wanted.form == nvidia.NVIDIA.name and wanted.ask.whole):
            raise RefusedError(
                ("spec", "schedulerName"),
                f"only aliquot's scheduler can give container {wanted.name} {wanted.ask}, "
                f"but {reason}; {fix}",
            )
    return reason


def refuse_forged_assignment(pod: Pod) -> None:
    if names.ASSIGNMENT_ANNOTATION in pod.metadata.annotations:
        raise RefusedError(
            ("metadata", "annotations", names.ASSIGNMENT_ANNOTATION),
            "only aliquot's scheduler may set this; remove it, also from a copy of a running pod",
        )


def check_allowed(pod: Pod, request: Request, namespace: Namespace, config: Config) -> None:
    if config.access == "labelled" and namespace.labels.get(names.ACCESS_LABEL) != "granted":
        how = namespace.how_to_label(names.ACCESS_LABEL, "granted")
        raise RefusedError((), f"namespace {namespace.name} has no access to GPUs; {how}")
    if pod.spec.node_name:
        raise RefusedError(
            ("spec", "nodeName"),
            "this skips the scheduler, so no GPU would be booked; "
            "use a nodeSelector on kubernetes.io/hostname",
        )
    members = {member.container.name: member for member in pod.members()}
    for wanted in request.containers:
        container, _, path = members[wanted.name]
        if container.security_context.privileged:
            raise RefusedError(
                (*path, "securityContext", "privileged"),
                "a privileged container reaches every GPU on its node; remove this",
            )
        if not wanted.enforced and namespace.labels.get(names.ALLOW_UNENFORCED_LABEL) != "true":
            how = namespace.how_to_label(names.ALLOW_UNENFORCED_LABEL, "true")
            raise RefusedError(
                (*path, "env"),
                f"{aliyun.OPT_OUT_VARIABLE}=true turns the memory limit off, which namespace "
                f"{namespace.name} may not do; remove it, or {how}",
            )


def warnings_for(pod: Pod, request: Request) -> Iterator[str]:
    if pod.spec.scheduler_name not in ("", DEFAULT_SCHEDULER, names.SCHEDULER):
        yield f"the scheduler {pod.spec.scheduler_name} is replaced by {names.SCHEDULER}"
    for member in pod.members():
        if member.container.security_context.privileged:
            yield f"container {member.container.name} is privileged, and can reach every GPU"
    for wanted in request.containers:
        if not wanted.enforced:
            yield f"container {wanted.name} is unenforced: its memory is booked, but not limited"
        elif wanted.ask.memory_mib and (problem := why_too_small(wanted.ask.memory_mib)):
            yield f"container {wanted.name}: {problem}"
        if wanted.ask.compute_percent is not None:
            yield f"container {wanted.name}: this release books compute, but does not limit it"
