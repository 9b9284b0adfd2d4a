"""Registers the webhook, for GPU pods in scope and for nothing else.

It fails closed, so whatever these conditions let through cannot be created while it is down.
"""

import json
from collections.abc import Iterable
from typing import Any

from aliquot.admission.forms import vendor_forms
from aliquot.admission.kinds import KINDS, POD, Kind
from aliquot.model import names
from aliquot.model.config import Config

Object = dict[str, Any]


def webhook_configuration(config: Config, client_config: Object) -> Object:
    vendor_keys = [key for form in vendor_forms(config) for key in form.keys]
    # Each is a condition on the key `k` of the resource list `m`.
    native = f"k.startsWith('{names.PREFIX}')"
    seat = f"k == '{names.SEAT}'"
    vendor = f"(k in {json.dumps(vendor_keys)} && string(m[k]) != '0')"

    everywhere = [_not_exempt(config)]
    if config.scope == "all":
        scopes = {"gpu": ([native, vendor], everywhere)}
    else:
        scopes = {
            "native": ([native], [*everywhere, _managed("NotIn")]),
            "managed": ([native, vendor], [*everywhere, _managed("In")]),
        }
    webhooks = [
        {
            "name": f"{scope}.{group}.aliquot.dev",
            "admissionReviewVersions": ["v1"],
            "clientConfig": client_config,
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "reinvocationPolicy": "IfNeeded",
            "namespaceSelector": {"matchExpressions": selector},
            "rules": [_rule(kind) for kind in kinds],
            "matchConditions": [
                {"name": "wants-a-gpu", "expression": _match(kinds[0], keys, seat)}
            ],
        }
        for scope, (keys, selector) in scopes.items()
        for group, kinds in _kinds_by_shape().items()
    ]
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "aliquot"},
        "webhooks": webhooks,
    }


def _kinds_by_shape() -> dict[str, list[Kind]]:
    groups: dict[str, list[Kind]] = {}
    for kind in KINDS.values():
        name = {0: "pods", 2: "workloads"}.get(len(kind.pod_path), kind.plural)
        groups.setdefault(name, []).append(kind)
    return groups


def _match(kind: Kind, keys: list[str], seat: str) -> str:
    """Scaling, labelling and removing a finalizer change no request, and need no webhook."""
    new, old = (".".join((root, *map(str, kind.pod_path))) for root in ("object", "oldObject"))
    on_create = _has_key(new, [*keys, seat])
    if kind is POD:
        was_ours = f"'{names.REQUEST_ANNOTATION}' in {old}.metadata.?annotations.orValue({{}})"
        return f"oldObject == null ? {on_create} : ({was_ours} && {_has_key(new, keys)})"
    return f"(oldObject == null || {new} != {old}) && {on_create}"


def _has_key(pod: str, conditions: Iterable[str]) -> str:
    containers = " + ".join(
        f"{pod}.?spec.?{field}.orValue([])" for field in ("containers", "initContainers")
    )
    sections = ", ".join(f"c.?resources.?{part}.orValue({{}})" for part in ("limits", "requests"))
    either = " || ".join(conditions)
    return f"({containers}).exists(c, [{sections}].exists(m, m.exists(k, {either})))"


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
