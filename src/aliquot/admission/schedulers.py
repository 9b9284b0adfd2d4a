"""Pods that another scheduler has a say in."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from aliquot.admission.forms import path_of
from aliquot.admission.kinds import Kind
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.names import SCHEDULER
from aliquot.model.podspec import Pod
from aliquot.model.request import Request

DEFAULT_SCHEDULER = "default-scheduler"


def is_adopted(scheduler: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(scheduler, pattern) for pattern in patterns)


def why_left_to_its_scheduler(pod: Pod, request: Request, config: Config) -> str | None:
    """Refuses a pod that we may not take over, unless NVIDIA's own plugin could serve it."""
    scheduler = pod.spec.scheduler_name or DEFAULT_SCHEDULER
    if is_adopted(scheduler, (SCHEDULER, *config.adopt_schedulers)):
        return None
    reason = f"it names the scheduler {scheduler}"
    fix = "remove schedulerName, or have the name added to adoptSchedulers"
    for wanted in request.containers:
        if not wanted.ask.offer:
            raise RefusedError(
                path_of(wanted, pod, config),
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
