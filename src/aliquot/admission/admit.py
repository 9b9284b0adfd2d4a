"""The one decision that the webhook and `plan` both make."""

from typing import Any, NamedTuple

import msgspec

from aliquot.admission import policy
from aliquot.admission.kinds import POD, Kind
from aliquot.admission.policy import Namespace
from aliquot.admission.reading import read_request
from aliquot.admission.rewrite import rewrite_pod, rewrite_template
from aliquot.model.codec import decode
from aliquot.model.config import Config
from aliquot.model.errors import FieldError, RefusedError
from aliquot.model.names import REQUEST_ANNOTATION
from aliquot.model.podspec import Pod, field_at
from aliquot.model.request import Request
from aliquot.model.validation import convert

Object = dict[str, Any]

NO_GPU = "it asks for no GPU that aliquot serves"


class Admission(NamedTuple):
    object: Object
    request: Request | None = None
    warnings: tuple[str, ...] = ()
    ignored_because: str = ""


def admit(kind: Kind, manifest: Object, namespace: Namespace, config: Config) -> Admission:
    """Admits a new pod, or a new or changed workload. Does not change `manifest`.

    Raises RefusedError for a request that is refused, and FieldError for a malformed object.
    """
    try:
        return _admit(kind, manifest, namespace, config)
    except FieldError as error:
        raise error.under(kind.pod_path) from error


def _admit(kind: Kind, manifest: Object, namespace: Namespace, config: Config) -> Admission:
    template = field_at(manifest, kind.pod_path)
    if template is None:
        raise FieldError((), f"is missing; a {kind.name} needs a pod template here")
    pod = convert(template, Pod)
    policy.refuse_forged_assignment(pod)
    if reason := policy.why_out_of_scope(pod, namespace, config):
        return Admission(manifest, ignored_because=reason)
    request = read_request(pod, config)
    if request is None:
        return Admission(manifest, ignored_because=NO_GPU)
    if reason := policy.why_left_to_its_scheduler(pod, request, config):
        return Admission(manifest, ignored_because=reason)
    policy.check_allowed(pod, request, namespace, config)

    rewritten = _unshared_copy(manifest)
    warnings = list(policy.warnings_for(pod, request))
    if kind is POD:
        rewrite_pod(rewritten, pod, request, config)
    else:
        warnings += rewrite_template(field_at(rewritten, kind.pod_path), pod, config)
    return Admission(rewritten, request, tuple(warnings))


def admit_pod_update(manifest: Object, old: Object, config: Config) -> Admission:
    """Applying a bare pod's manifest again brings its GPU keys back. They must mean the same."""
    recorded = field_at(old, ("metadata", "annotations", REQUEST_ANNOTATION))
    if recorded is None:
        return Admission(manifest, ignored_because="it was not admitted by aliquot")
    pod = convert(manifest, Pod)
    request = read_request(pod, config)
    if request is None or request != decode(recorded, Request):
        raise RefusedError((), "a pod's GPU request cannot change; delete it and create it again")
    rewritten = _unshared_copy(manifest)
    rewrite_pod(rewritten, pod, request, config)
    rewritten["metadata"]["annotations"][REQUEST_ANNOTATION] = recorded
    return Admission(rewritten, request)


def _unshared_copy(manifest: Object) -> Object:
    """Unlike `deepcopy`, this also separates the parts that a YAML alias has joined."""
    return dict(msgspec.to_builtins(manifest))
