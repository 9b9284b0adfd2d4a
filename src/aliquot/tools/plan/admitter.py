"""What the API server and the webhook make of a template's pods."""

import marshal
from typing import Any, Literal, NamedTuple

from aliquot.admission.admit import Admission, admit, refuse_forgery
from aliquot.admission.essence import essence
from aliquot.admission.fleet import Fleet
from aliquot.admission.kinds import POD
from aliquot.admission.policy import Namespace
from aliquot.model.affinity import REPLICATING_KINDS, Affinity, card_terms
from aliquot.model.config import Config
from aliquot.model.errors import FieldError, RefusedError
from aliquot.model.host import Host
from aliquot.model.podspec import field_at
from aliquot.model.quota import PodInfo, traits_of
from aliquot.placement.filter.scheduling import Constraints
from aliquot.tools.plan import hints
from aliquot.tools.plan.exports import is_exported_pod, unbound
from aliquot.tools.plan.pod_defaults import PodDefaults, with_gpu_defaults
from aliquot.tools.plan.workloads import Replicas

Status = Literal["placed", "pending", "refused", "ignored"]

_MOST_REMEMBERED = 4096


class Verdict(NamedTuple):
    status: Status
    reason: str
    warnings: tuple[str, ...]
    # Only a pod that is pending has these.
    info: PodInfo | None = None
    constraints: Constraints | None = None


class Admitter:
    def __init__(self, config: Config, fleet: Fleet) -> None:
        self.defaults = PodDefaults()
        self._config = config
        self._fleet = fleet
        self._known: dict[object, tuple[Verdict, object]] = {}  # with its pod's resources

    def forget(self) -> None:
        """For when a namespace or the defaults have changed."""
        self._known.clear()

    def judge(self, replicas: Replicas, namespace: Namespace) -> Verdict:
        verdict = self._verdict(replicas, namespace)
        if verdict.info is None:
            return verdict
        return verdict._replace(info=verdict.info._replace(affinity=_affinity(replicas, namespace)))

    def _verdict(self, replicas: Replicas, namespace: Namespace) -> Verdict:
        """Alike objects are judged once, unless the verdict names a line."""
        document, kind = replicas.document, replicas.kind
        remarks = list(hints.overlooked_keys(document, kind.pod_path, self._config))
        if remarks or (read := essence(kind, document.value, self._config)) is None:
            return self._judged(replicas, namespace, remarks)
        # The bytes of later versions depend on which values are shared.
        key = namespace.name, marshal.dumps(read, 2)
        pod = field_at(document.value, kind.pod_path)
        sizes = [container.get("resources") for container in pod["spec"]["containers"]]
        if known := self._known.get(key):
            return known[0] if known[1] == sizes else self._resized(known[0], replicas, pod)
        verdict = self._judged(replicas, namespace, remarks)
        # One that is parked must have enough memory, which the essence leaves out.
        if verdict.info and not (verdict.info.request and verdict.info.request.parks):
            if len(self._known) >= _MOST_REMEMBERED:
                self.forget()
            self._known[key] = verdict, sizes
        return verdict

    def _resized(self, verdict: Verdict, replicas: Replicas, pod: dict[str, Any]) -> Verdict:
        """For a pod that differs only in its CPU and memory."""
        assert verdict.info and verdict.constraints
        pod = self.defaults.applied_to(pod, verdict.info.namespace)
        try:
            constraints = verdict.constraints.with_demand_of(pod)
        except FieldError as error:
            raise error.under(replicas.kind.pod_path) from error
        host = Host.of(constraints.demand)
        pod_info = verdict.info._replace(traits=traits_of(pod["spec"]), host=host)
        return verdict._replace(info=pod_info, constraints=constraints)

    def _judged(self, replicas: Replicas, namespace: Namespace, remarks: list[str]) -> Verdict:
        document = replicas.document
        try:
            admission, pod = self._admit(replicas, namespace)
        except RefusedError as error:
            place = f"{document.place(error.path)}: {error.path[-1] if error.path else ''} "
            others = tuple(remark for remark in remarks if not remark.startswith(place))
            return Verdict("refused", document.describe(error), others)

        constraints = constraints_of(replicas, pod)
        if (complete := self.defaults.applied_to(pod, namespace.name)) is not pod:
            constraints = constraints_of(replicas, complete)
        warnings = remarks + [w for w in admission.warnings if w != admission.ignored_because]
        if admission.request is None:
            warnings += hints.refused_by_kubernetes(document, replicas.kind.pod_path)
            return Verdict("ignored", admission.ignored_because, tuple(warnings))
        warnings += (f"plan does not model {what}" for what in constraints.unmodelled())
        traits, host = traits_of(complete["spec"]), Host.of(constraints.demand)
        pod_info = PodInfo("", namespace.name, admission.request, traits, host)
        return Verdict("pending", "", tuple(warnings), pod_info, constraints)

    def _admit(self, replicas: Replicas, namespace: Namespace) -> tuple[Admission, dict[str, Any]]:
        """What the webhook says of the object, and the pod that comes of it."""
        kind, value = replicas.kind, replicas.document.value
        namespace = self.defaults.with_ranges(namespace, self._config)
        circumstances = namespace, self._config, self._fleet
        if kind is POD and is_exported_pod(value):
            value = unbound(value)
        else:
            refuse_forgery(kind, value)
        if namespace.ranges and kind is POD:
            value = with_gpu_defaults(value, namespace)
        admission = admit(kind, value, *circumstances)
        pod = field_at(admission.object, kind.pod_path)
        if kind is POD:
            return admission, pod
        if not namespace.ranges:
            return admission, admit(POD, pod, *circumstances).object
        try:  # A LimitRange applies only once the pod is made.
            made = admit(POD, with_gpu_defaults(pod, namespace), *circumstances)
        except FieldError as error:
            raise error.under(kind.pod_path) from error
        return made._replace(warnings=admission.warnings), made.object


def _affinity(replicas: Replicas, namespace: Namespace) -> Affinity:
    """Of an admitted template."""
    template = field_at(replicas.document.value, replicas.kind.pod_path)
    labels = field_at(template, ("metadata", "labels")) or {}
    terms = tuple(card_terms(template, namespace.name, labels))
    is_replicated = replicas.kind.name in REPLICATING_KINDS and (replicas.how_many or 0) > 1
    workload = f"{replicas.kind.name}/{replicas.name}" * is_replicated
    return Affinity(tuple(labels.items()), terms, workload)


def constraints_of(replicas: Replicas, template: dict[str, Any]) -> Constraints:
    try:
        return Constraints(template)
    except FieldError as error:
        raise error.under(replicas.kind.pod_path) from error
