"""Registers the webhook, for GPU pods in scope and for nothing else.

It fails closed, so whatever these conditions let through cannot be created while it is down.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from aliquot.admission import annotations, gangs, quotas
from aliquot.admission.forms import FOREIGN_PREFIXES, served_forms
from aliquot.admission.forms.native import NATIVE
from aliquot.admission.frameworks import KINDS_BY_GROUP
from aliquot.admission.kinds import KINDS, POD, Kind
from aliquot.control.manifests.cel import PodText, any_of, is_one_of, starts_with, text
from aliquot.control.webhook.handlers import FORGERY_PATH, PATH, QUOTA_PATH, RESIZE_PATH
from aliquot.model import keys, names
from aliquot.model.bounds import SAFE_ANNOTATION_BYTES
from aliquot.model.config import Config
from aliquot.model.gang import MARKS
from aliquot.model.installation import WEBHOOK_CONFIGURATION
from aliquot.model.variables import BELIEVED_LIMIT, VISIBLE_DEVICES

Object = dict[str, Any]

# AKS would rewrite each namespaceSelector, and Helm's server-side apply then conflicts with it.
_KEEP_SELECTORS = {"admissions.enforcer/disabled": "true"}
# An object that only gets a warning must not wait for us.
_ADVICE = {"failurePolicy": "Ignore", "timeoutSeconds": 2}
# Only its template shows whose a claim is, and other drivers' pods must not depend on us.
_UNLESS_DOWN = {"failurePolicy": "Ignore", "timeoutSeconds": 5}
_ONCE = {"failurePolicy": "Fail", "reinvocationPolicy": "Never"}


class _Entry(NamedTuple):
    name: str
    matches: Callable[[PodText], str]  # a new pod, or a new or changed template
    namespaces: list[Object]
    path: str = PATH
    settings: Object = {"failurePolicy": "Fail", "reinvocationPolicy": "IfNeeded"}
    also_on_pod_update: bool = False


def webhook_configuration(config: Config, client_config: Callable[[str], Object]) -> Object:
    """`client_config` gives the way to one of the webhook's paths."""

    def webhook(entry: _Entry, group: str, rules: list[Object], condition: str) -> Object:
        return {
            "name": f"{entry.name}.{group}.aliquot.dev",
            "admissionReviewVersions": ["v1"],
            "clientConfig": client_config(entry.path),
            "sideEffects": "None",
            **entry.settings,
            "namespaceSelector": {"matchExpressions": entry.namespaces},
            "rules": rules,
            "matchConditions": [{"name": "concerns-a-gpu", "expression": condition}],
        }

    webhooks = [
        webhook(entry, group, [_rule(kind) for kind in kinds], _match(kinds[0], entry))
        for entry in _entries(config)
        for group, kinds in _kinds_by_shape().items()
    ]
    for entry, group, rules in _further_entries(config):
        webhooks.append(webhook(entry, group, rules, entry.matches(PodText("object"))))
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": WEBHOOK_CONFIGURATION, "annotations": dict(_KEEP_SELECTORS)},
        "webhooks": webhooks,
    }


def _entries(config: Config) -> list[_Entry]:
    """In the order of their calls. Only the first is never shown our own rewrite."""
    in_scope = namespaces_in_scope(config)
    entries = [
        _Entry("origin", _has_our_marks, [], FORGERY_PATH, _ONCE),
        _Entry("gpu", lambda pod: _wants_a_gpu(pod, config), in_scope, also_on_pod_update=True),
        _Entry("advice", lambda pod: _needs_advice(pod, config), in_scope, settings=_ADVICE),
    ]
    if config.scope == "labelled":
        others = [_not_exempt(config), _managed("NotIn")]
        entries.append(_Entry("native", _uses_native_form, others, also_on_pod_update=True))
    return [*entries, _Entry("claims", _has_claims, [_not_exempt(config)], settings=_UNLESS_DOWN)]


def _further_entries(config: Config) -> list[tuple[_Entry, str, list[Object]]]:
    """Those for one resource each, with their groups and rules."""

    def core(resource: str, *operations: str) -> list[Object]:
        return [_rule(POD) | {"resources": [resource], "operations": list(operations)}]

    anywhere, writes = [_not_exempt(config)], ("CREATE", "UPDATE")
    frameworks = [
        _rule(Kind(kind, group, ())) | {"apiVersions": ["*"]}
        for group, kinds in KINDS_BY_GROUP.items()
        for kind in kinds
    ]
    gang = _Entry("gang", partial(_joins_a_gang, config=config), namespaces_in_scope(config))
    debug = _Entry("debug", _gains_a_debugger, anywhere)
    resize = _Entry("resize", _has_a_new_wish, [], RESIZE_PATH, _ONCE)
    advice = _Entry("advice", _has_gpu_limits, namespaces_in_scope(config), settings=_ADVICE)
    ranges = _Entry("bounds", _bounds_a_gpu, anywhere, settings=_ADVICE)
    cards = _Entry("advice", _has_a_new_spec, anywhere, settings=_ADVICE)
    # Another plugin's pods must not depend on us, so these two fail open.
    foreign = _Entry("quota", _is_another_plugins, anywhere, QUOTA_PATH, _ADVICE)
    counts = _Entry("quota", _counts_a_new_gpu_pod, anywhere, QUOTA_PATH, _ADVICE)
    return [
        (gang, "pods", core("pods", *writes)),
        (debug, "pods", core("pods/ephemeralcontainers", "UPDATE")),
        (resize, "pods", core("pods", "UPDATE")),
        (foreign, "pods", core("pods", "CREATE")),
        (advice, "quotas", core("resourcequotas", *writes)),
        (counts, "quotas", core("resourcequotas/status", "UPDATE")),
        (ranges, "limitranges", core("limitranges", *writes)),
        (cards, "frameworks", frameworks),
    ]


def namespaces_in_scope(config: Config) -> list[Object]:
    return [_not_exempt(config), *[_managed("In")] * (config.scope == "labelled")]


def _has_our_marks(pod: PodText) -> str:
    marks = (names.REQUEST_ANNOTATION, names.ASSIGNMENT_ANNOTATION, *names.RESIZING_ANNOTATIONS)
    return any_of(pod.has_annotation(is_one_of(marks)), pod.has_key(is_one_of(keys.WRITTEN_BY_US)))


def _has_claims(pod: PodText) -> str:
    has_any = f"{pod.root}.?spec.?resourceClaims.orValue([]).size() > 0"
    return f"({has_any} && !{pod.has_key(is_one_of([names.SEAT]))})"


def _has_a_new_wish(pod: PodText) -> str:
    key = text(names.RESIZE_ANNOTATION)
    new, old = (f"{each.annotations}[?{key}].orValue('')" for each in (pod, PodText("oldObject")))
    return f"{new} != '' && {new} != {old}"


def _gains_a_debugger(pod: PodText) -> str:
    """One that sets the variable itself needs no webhook, and so starts while `control` is down."""
    new, old = (f"{root}.spec.?ephemeralContainers.orValue([])" for root in (pod.root, "oldObject"))
    is_new = f"!{old}.exists(o, o.name == c.name)"
    is_unset = f"!c.?env.orValue([]).exists(v, v.name == {text(VISIBLE_DEVICES)})"
    is_ours = pod.has_annotation(is_one_of([names.REQUEST_ANNOTATION]))
    return f"{is_ours} && {new}.exists(c, {is_unset} && {is_new})"


def _joins_a_gang(pod: PodText, config: Config) -> str:
    """Or has done so without a GPU, and its manifest is applied again."""
    labels, spec = f"{pod.root}.?metadata.?labels.orValue({{}})", f"{pod.root}.spec"
    is_marked = any_of(
        f"[{labels}, {pod.annotations}].exists(m, m.exists(k, {is_one_of(MARKS)}))",
        f"has({spec}.schedulingGroup)",
    )
    # Only `*` and `?` are carried over. A pattern with a set is left to the webhook.
    patterns = (
        ".*" if "[" in each else re.escape(each).replace(r"\*", ".*").replace(r"\?", ".")
        for each in gangs.adopted_schedulers(config)
    )
    is_adopted = f"{spec}.schedulerName.matches({text('^(' + '|'.join(patterns) + ')$')})"
    has_mark, had_mark = (
        each.has_key(is_one_of([names.GANG_MEMBER])) for each in (pod, PodText("oldObject"))
    )
    is_new = f"{is_marked} && {is_adopted} && !{pod.has_key(is_one_of([names.SEAT]))}"
    was_undone = f"{had_mark} && ({spec}.schedulerName != {text(names.SCHEDULER)} || !{has_mark})"
    return f"oldObject == null ? {is_new} : {was_undone}"


def _uses_native_form(pod: PodText) -> str:
    return pod.has_key(any_of(starts_with([names.PREFIX]), is_one_of([names.SEAT])))


def _wants_a_gpu(pod: PodText, config: Config) -> str:
    forms = [form for form in served_forms(config) if form is not NATIVE]
    vendors = any_of(
        is_one_of(key for form in forms for key in form.keys),
        starts_with(form.prefix for form in forms if form.prefix),
    )
    return any_of(
        _uses_native_form(pod),
        pod.has_key(f"{vendors} && string(m[k]) != '0'"),
        pod.has_annotation(is_one_of(key for form in forms for key in form.annotations)),
        *(
            pod.has_annotation(_matches(f.annotation_pattern))
            for f in forms
            if f.annotation_pattern
        ),
        *pod.bypasses().values(),
    )


def _needs_advice(pod: PodText, config: Config) -> str:
    """Keys that are served, or left alone on purpose, have been through the entry before."""
    unserved = f"{starts_with(keys.FAMILIES + FOREIGN_PREFIXES)} && string(m[k]) != '0'"
    if config.nvidia_gpu == "ignore":
        unserved += f" && !{starts_with([keys.NVIDIA_PREFIX])}"
    is_for_a_gpu = _matches(annotations.MEANT_FOR_A_GPU)
    is_known = is_one_of(annotations.known_annotations(config))
    on_the_workload = [PodText("object").has_annotation(is_for_a_gpu)] * (pod.root != "object")
    return any_of(
        pod.has_annotation(f"{is_for_a_gpu} && !{is_known}"),
        *on_the_workload,
        pod.has_key(f"{unserved} && k != {text(names.SEAT)}"),
        pod.has_variable(f"v.name == {text(BELIEVED_LIMIT)}"),
    )


def _has_gpu_limits(quota: PodText) -> str:
    return f"{quota.root}.?spec.?hard.orValue({{}}).exists(k, {_matches(quotas.MEANT_FOR_A_GPU)})"


def _is_another_plugins(pod: PodText) -> str:
    """The entries before this one have taken our own pods' keys away."""
    vendors = f"{starts_with(keys.FAMILIES)} && k != {text(names.SEAT)}"
    return pod.has_key(f"{vendors} && string(m[k]) != '0'")


def _counts_a_new_gpu_pod(quota: PodText) -> str:
    """The API server writes a quota's status to admit a pod, and its controller only to recount."""
    new, old = (f"{root}.?status.?used.orValue({{}})" for root in (quota.root, "oldObject"))
    is_gpu = starts_with(f"requests.{key}" for key in (*keys.FAMILIES, *keys.TOTAL_OF.values()))
    has_changed = f"{new}.exists(k, {is_gpu} && {new}[?k] != {old}[?k])"
    return f"request.userInfo.username == 'system:apiserver' && {has_changed}"


def _bounds_a_gpu(limits: PodText) -> str:
    bounds = "[i.?min.orValue({}), i.?max.orValue({})]"
    is_gpu = starts_with((names.PREFIX, *keys.FAMILIES))
    items = f"{limits.root}.?spec.?limits.orValue([])"
    return f"{items}.exists(i, {bounds}.exists(m, m.exists(k, {is_gpu})))"


def _has_a_new_spec(resource: PodText) -> str:
    return f"oldObject == null || {resource.root}.?spec != oldObject.?spec"


def _matches(pattern: str) -> str:
    return f"k.matches({text(pattern)})"


def _kinds_by_shape() -> dict[str, list[Kind]]:
    groups: dict[str, list[Kind]] = {}
    for kind in KINDS.values():
        name = {0: "pods", 2: "workloads"}.get(len(kind.pod_path), kind.plural)
        groups.setdefault(name, []).append(kind)
    return groups


def _match(kind: Kind, entry: _Entry) -> str:
    """Scaling, labelling and removing a finalizer change no request, and need no webhook."""
    new, old = (PodText(".".join((r, *map(str, kind.pod_path)))) for r in ("object", "oldObject"))
    if kind is not POD:
        return f"(oldObject == null || {new.root} != {old.root}) && {entry.matches(new)}"
    on_update = _was_applied_again(new, old) if entry.also_on_pod_update else "false"
    return f"oldObject == null ? {entry.matches(new)} : {on_update}"


def _was_applied_again(new: PodText, old: PodText) -> str:
    """A bare pod's manifest brings back what our rewrite had changed."""
    was_ours = old.has_annotation(is_one_of([names.REQUEST_ANNOTATION]))
    has_gpu_key = new.has_key(
        f"{starts_with((*keys.FAMILIES, keys.HAMI_PRIORITY, names.PREFIX))} "
        f"&& !{is_one_of(keys.WRITTEN_BY_US)}"
    )
    # A pod can keep a 0 for a LimitRange's sake.
    lists = (f"{new.root}.spec.?{name} != {old.root}.spec.?{name}" for name in new.container_lists)
    has_gpu_key += f" && {any_of(*lists)}"
    left_us = f"{new.root}.spec.schedulerName != {text(names.SCHEDULER)}"
    shows_devices = (pod.bypasses()[VISIBLE_DEVICES] for pod in (new, old))
    return any_of(
        f"{was_ours} && {any_of(has_gpu_key, left_us, _may_crowd_out_assignment(new))}",
        "{} && !{}".format(*shows_devices),
    )


def _may_crowd_out_assignment(pod: PodText) -> str:
    """Only the webhook knows how much room this pod needs."""
    sizes = f"{pod.annotations}.map(k, size(k) + size(bytes({pod.annotations}[k])))"
    return f"(!has({pod.root}.spec.nodeName) && {sizes}.sum() > {SAFE_ANNOTATION_BYTES})"


def _rule(kind: Kind) -> Object:
    return {
        "apiGroups": [kind.group],
        "apiVersions": ["v1"],
        "resources": [kind.plural],
        "operations": ["CREATE", "UPDATE"],
    }


def _not_exempt(config: Config) -> Object:
    exempt = list(config.exempt_namespaces)
    return {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": exempt}


def _managed(operator: str) -> Object:
    return {"key": names.MANAGED_LABEL, "operator": operator, "values": ["true"]}
