"""The one decision that the webhook and `plan` both make."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from aliquot.admission import (
    affinity,
    bypass,
    claims,
    elastic,
    gangs,
    kueue,
    limit_ranges,
    parking,
    policy,
    rewrite,
    schedulers,
)
from aliquot.admission.annotations import idle_annotations
from aliquot.admission.fleet import (
    Fleet,
    ambiguous_models,
    refuse_too_many_slices,
    slices_too_small,
    with_pools,
    with_whole_models,
)
from aliquot.admission.forms import gpu_keys_of, kai
from aliquot.admission.forms.form import Limits
from aliquot.admission.kinds import POD, Kind
from aliquot.admission.policy import Namespace
from aliquot.admission.reading import keys_left_alone, read_admitted_request, read_request
from aliquot.admission.totals import as_quantities, totals_of
from aliquot.admission.unserved import unserved_parts
from aliquot.model.bounds import annotation_bytes, why_no_room
from aliquot.model.codec import decode
from aliquot.model.config import Config
from aliquot.model.errors import FieldError, RefusedError
from aliquot.model.names import (
    ASSIGNMENT_ANNOTATION,
    GROW_TO_ANNOTATION,
    REQUEST_ANNOTATION,
    SEAT,
    SLICE_LABEL,
)
from aliquot.model.podspec import Pod, annotation_path, field_at
from aliquot.model.request import Request
from aliquot.model.trust import domain_of
from aliquot.model.validation import convert

Object = dict[str, Any]

NO_GPU = "it asks for no GPU that aliquot serves"


class Admission(NamedTuple):
    object: Object
    request: Request | None = None
    warnings: tuple[str, ...] = ()
    ignored_because: str = ""
    asks_for_none: bool = False


def refuse_forgery(kind: Kind, manifest: Object) -> None:
    """For an object as its author sent it. `admit` may also see one that it has rewritten."""
    with _pod_in(kind, manifest) as pod:
        policy.refuse_our_marks(pod)


def admit(
    kind: Kind,
    manifest: Object,
    namespace: Namespace,
    config: Config,
    fleet: Fleet = tuple,
    old: Object | None = None,
) -> Admission:
    """Admits a new pod, or a workload that is new or replaces `old`. Does not change `manifest`.

    Raises RefusedError for a request that is refused, and FieldError for a malformed object.
    """
    with _pod_in(kind, manifest) as pod:
        if kind is POD and namespace.claims.absent and any(fleet()):
            claims.refuse_absent_templates(manifest, pod, namespace.claims)
        if reason := policy.why_out_of_scope(pod, namespace, config):
            return Admission(manifest, ignored_because=reason)
        result = _unshared_copy(manifest)
        template = field_at(result, kind.pod_path)
        if kind is POD:
            pod = limit_ranges.without_idle_defaults(result, pod, namespace, config)
        elif old:
            pod = kueue.as_stored_before(kind, template, pod, old, config)
        possible = with_pools(fleet, config)
        stored, pod = pod, kueue.as_written(pod, config, possible)
        request = read_request(pod, config, claims.read_claims(pod, namespace.claims))
        left = {m.container.name: keys_left_alone(Limits(pod, m), config) for m in pod.members()}
        asking = {wanted.name for wanted in request.containers} if request else set()
        bypass.refuse_bypasses(pod, asking | {name for name, keys in left.items() if keys})

        if kind is POD:
            rewrite.hide_unbooked_devices(result, pod)
        unserved = list(unserved_parts(pod, config, namespace.claims))
        warnings = [*bypass.warnings_for(pod), *unserved]
        warnings += idle_annotations(kind, manifest, pod, config)
        if request is None:
            reasons = [
                f"nvidiaGpu is ignore, so {key} is left to its own device plugin"
                for keys in left.values()
                for key in keys
            ]
            why = (*reasons, *unserved, NO_GPU)[0]
            if kind is POD and gangs.is_our_member(result, pod, config):
                gangs.adopt(result)
            return Admission(result, None, tuple(warnings), why, not (reasons or unserved))
        policy.check_access(namespace, config)
        if kind is POD:
            limit_ranges.refuse_outside(pod, request, namespace, config, possible)
        if reason := schedulers.why_left_to_its_scheduler(pod, request, config):
            return Admission(result, None, tuple(warnings), reason)

        request = with_whole_models(request, fleet).in_domain(domain_of(namespace.labels))
        request = msgspec.structs.replace(request, queued=kueue.is_queued(kind, manifest))
        request = elastic.with_elasticity(request, pod, namespace)
        request = parking.with_parking(request, pod, namespace, possible)
        warnings += parking.check_host_memory(pod, request, possible, kind is not POD)
        _refuse_growth_past_ranges(request, namespace, config, possible)
        _refuse_full_annotations(pod, request)
        affinity.refuse_too_many_terms(template)
        warnings += [*affinity.idle_topology_keys(template), *gangs.unreadable_size(template)]
        policy.check_allowed(pod, request, namespace)
        refuse_too_many_slices(pod, request, fleet)
        if request.queued:
            queued = kueue.Queued(stored, pod, request, config, possible)
            warnings += queued.settle(kind, template, old)
        warnings += [*policy.warnings_for(pod, request), *ambiguous_models(request, fleet)]
        warnings += [*slices_too_small(request, fleet), *kai.idle_limits(pod, request)]
        warnings += [
            *elastic.warnings_for(pod, request),
            *parking.warnings_for(pod, request, possible),
        ]
        if kind is POD:
            warnings += limit_ranges.warnings_for(namespace, config)
            kept = _kept_keys(pod, request, limit_ranges.zeros_for(namespace, config), possible)
            rewrite.rewrite_pod(result, pod, request, config, kept)
            rewrite.label_as_slice(result)
            rewrite.hide_gpus_from_other_containers(result)
        else:
            warnings += schedulers.untolerated_by_daemons(kind, pod, config)
            warnings += rewrite.rewrite_template(template, pod, config)
        return Admission(result, request, tuple(warnings))


def admit_pod_update(manifest: Object, old: Object, config: Config) -> Admission:
    """Applying a bare pod's manifest again brings back what we removed. It must mean the same.

    The config may have changed since, and the pod keeps what it was given then.
    """
    recorded = field_at(old, ("metadata", "annotations", REQUEST_ANNOTATION))
    pod, stored, result = convert(manifest, Pod), convert(old, Pod), _unshared_copy(manifest)
    rewrite.hide_unbooked_devices(result, pod, unless_in=stored)
    if recorded is None:
        if gangs.was_adopted(stored):
            gangs.adopt(result)
        return Admission(result, ignored_because="it was not admitted by aliquot")
    earlier = decode(recorded, Request)
    serving_all = msgspec.structs.replace(config, nvidia_gpu="isolate", tolerations=())
    had = {m.container.name: gpu_keys_of(m.container, config) for m in stored.members()}
    again = limit_ranges.without_zeros(pod, {k for own in had.values() for k in own}, config)
    again = limit_ranges.with_defaults_it_got(again, stored, earlier, serving_all)
    if _asks(read_admitted_request(again, serving_all)) != _asks(earlier):
        raise RefusedError((), "a pod's GPU request cannot change; delete it and create it again")
    before = old["metadata"]["annotations"]
    has_grown = annotation_bytes(pod.metadata.annotations) > annotation_bytes(before)
    if has_grown and ASSIGNMENT_ANNOTATION not in before:
        _refuse_full_annotations(pod, earlier)
    rewrite.rewrite_pod(result, pod, earlier, serving_all, had)
    if SLICE_LABEL in stored.metadata.labels:
        rewrite.label_as_slice(result)
    rewrite.keep_tolerations(result, old)
    rewrite.keep_gpus_hidden(result, old)
    result["metadata"]["annotations"][REQUEST_ANNOTATION] = recorded
    return Admission(result, earlier)


def _kept_keys(pod: Pod, request: Request, zeros: Object, fleet: Fleet) -> dict[str, Object]:
    return dict.fromkeys(pod.by_name, zeros) | {
        wanted.name: zeros | {SEAT: "1"} | as_quantities(totals_of(wanted, request.choice, fleet))
        for wanted in request.containers
    }


def _refuse_growth_past_ranges(
    request: Request, namespace: Namespace, config: Config, fleet: Fleet
) -> None:
    if request.grow_to_mib and namespace.ranges:
        grown = elastic.grown_asks(request, request.grow_to_mib)
        if problem := limit_ranges.why_outside(request, grown, namespace, config, fleet):
            raise RefusedError(annotation_path(GROW_TO_ANNOTATION), problem)


def _refuse_full_annotations(pod: Pod, request: Request) -> None:
    if problem := why_no_room(pod.metadata.annotations, request):
        raise RefusedError(("metadata", "annotations"), problem)


def _asks(request: Request | None) -> list[object]:
    """A claim cannot change, and is not read again."""
    containers = request.containers if request else ()
    return [(each.name, msgspec.structs.replace(each.ask, selectors=())) for each in containers]


@contextmanager
def _pod_in(kind: Kind, manifest: Object) -> Iterator[Pod]:
    """Errors about the pod get their path from the top of the manifest."""
    try:
        template = field_at(manifest, kind.pod_path)
        if template is None:
            raise FieldError((), f"is missing; a {kind.name} needs a pod template here")
        yield convert(template, Pod)
    except FieldError as error:
        raise error.under(kind.pod_path) from error


def _unshared_copy(manifest: Object) -> Object:
    """Unlike `deepcopy`, this also separates the parts that a YAML alias has joined."""
    return dict(msgspec.to_builtins(manifest))
