"""Pods that another scheduler, or a queue, has a say in."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from aliquot.admission.fleet import Fleet
from aliquot.admission.forms import known_forms
from aliquot.admission.forms.form import Limits
from aliquot.admission.forms.fraction import FRACTION
from aliquot.admission.forms.kai import KAI
from aliquot.admission.kinds import Kind
from aliquot.model.config import Config
from aliquot.model.errors import FieldPath, RefusedError
from aliquot.model.keys import MEMORY
from aliquot.model.names import SCHEDULER
from aliquot.model.podspec import Pod, field_at
from aliquot.model.request import ContainerRequest, Request

DEFAULT_SCHEDULER = "default-scheduler"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
GANG_KEYS = (
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group-name",
)


def why_left_to_its_scheduler(pod: Pod, request: Request, config: Config) -> str | None:
    """Refuses a pod that we may not take over, unless NVIDIA's own plugin could serve it."""
    scheduler = pod.spec.scheduler_name or DEFAULT_SCHEDULER
    if scheduler == SCHEDULER:
        return None
    marks = pod.metadata.labels | pod.metadata.annotations
    if gang_key := next((key for key in GANG_KEYS if key in marks), None):
        reason, fix = f"it belongs to a gang ({gang_key})", "take it out of the gang"
    elif not any(fnmatchcase(scheduler, pattern) for pattern in config.adopt_schedulers):
        reason = f"it names the scheduler {scheduler}"
        fix = "remove schedulerName, or have the name added to adoptSchedulers"
    else:
        return None
    for wanted in request.containers:
        if not wanted.ask.offer:
            raise RefusedError(
                _path_of(wanted, pod, config),
                f"only aliquot's scheduler can give container {wanted.name} {wanted.ask}, "
                f"but {reason}; {fix}",
            )
    return reason


def untolerated_by_daemons(kind: Kind, pod: Pod, config: Config) -> Iterator[str]:
    """A DaemonSet's controller picks its nodes from the template, which we leave as it is."""
    tolerated = {toleration.get("key", "") for toleration in pod.spec.tolerations}
    for toleration in config.tolerations if kind.name == "DaemonSet" else ():
        if not tolerated & {toleration.key, ""}:
            yield (
                f"a DaemonSet makes no pod for a node with the taint {toleration.key}; "
                "to run there, tolerate it in the template"
            )


def is_queued(kind: Kind, manifest: dict[str, Any]) -> bool:
    """The label may stand on the workload, on a CronJob's Job, or on the pod."""
    holders = (kind.pod_path[:length] for length in range(0, len(kind.pod_path) + 1, 2))
    return any(field_at(manifest, (*path, "metadata", "labels", QUEUE_LABEL)) for path in holders)


def refuse_queued_fraction(pod: Pod, request: Request, config: Config, fleet: Fleet) -> None:
    for wanted in request.containers:
        if wanted.form in (FRACTION.name, KAI.name) and wanted.ask.share:
            gpu = min((g for g in fleet() if not g.mig), key=lambda g: g.usable_mib, default=None)
            size = "4Gi, or the size that you need"
            if gpu:
                size = (
                    f"{wanted.ask.memory_on(gpu.usable_mib)}Mi, which is that much of {gpu.model}"
                )
            raise RefusedError(
                _path_of(wanted, pod, config),
                f"Kueue queues this workload ({QUEUE_LABEL}), and cannot count {wanted.ask}; "
                f"in its place write {MEMORY}: {size}",
            )


def _path_of(wanted: ContainerRequest, pod: Pod, config: Config) -> FieldPath:
    form = next(form for form in known_forms(config) if form.name == wanted.form)
    return form.path_in(Limits(pod, pod.member(wanted.name)))
