"""The accounts of the two servers, with what each needs and no more."""

from typing import Any

from aliquot.model.names import SCHEDULER

Object = dict[str, Any]

CONTROL = "aliquot-control"
AGENT = "aliquot-agent"

_GROUP = "rbac.authorization.k8s.io"
_FOLLOW = ["list", "watch"]
_VERBS = {
    CONTROL: {
        "pods": [*_FOLLOW, "patch"],
        "pods/binding": ["create"],
        "nodes": _FOLLOW,
        "namespaces": ["get"],
    },
    AGENT: {"pods": _FOLLOW, "nodes": [*_FOLLOW, "patch"], "events": ["create"]},
}
# The stock scheduler shares a pod, and so an account, with `control`.
_SCHEDULER_ROLES = ("system:kube-scheduler", "system:volume-scheduler")
_LEASE_RULES = [
    {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], **rule}
    for rule in ({"verbs": ["create"]}, {"verbs": ["get", "update"], "resourceNames": [SCHEDULER]})
]


def accounts(namespace: str) -> list[Object]:
    objects = [_object("v1", "Namespace", namespace)]
    for account, verbs in _VERBS.items():
        rules = [{"apiGroups": [""], "resources": [r], "verbs": v} for r, v in verbs.items()]
        objects += [
            _object("v1", "ServiceAccount", account, namespace),
            _object(f"{_GROUP}/v1", "ClusterRole", account) | {"rules": rules},
            _binding(account, "ClusterRole", account, account, namespace),
        ]
    for role in _SCHEDULER_ROLES:
        name = f"aliquot-{role.removeprefix('system:')}"
        objects.append(_binding(name, "ClusterRole", role, CONTROL, namespace))
    return [
        *objects,
        _object(f"{_GROUP}/v1", "Role", CONTROL, namespace) | {"rules": _LEASE_RULES},
        _binding(CONTROL, "Role", CONTROL, CONTROL, namespace),
    ]


def _object(api_version: str, kind: str, name: str, namespace: str | None = None) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _binding(name: str, kind: str, role: str, account: str, namespace: str) -> Object:
    return _object(
        f"{_GROUP}/v1", f"{kind}Binding", name, namespace if kind == "Role" else None
    ) | {
        "roleRef": {"apiGroup": _GROUP, "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }
