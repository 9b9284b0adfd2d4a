"""The accounts of the servers, with what each needs and no more."""

from aliquot.control.manifests.autoscaler_policies import marking_policy, placeholder_policy
from aliquot.control.manifests.claims import ticket_policy
from aliquot.control.manifests.flow_control import lease_flow_schema
from aliquot.control.manifests.pod_status_policy import pod_status_policy
from aliquot.control.manifests.usage_policy import usage_policy
from aliquot.control.manifests.validating import Object
from aliquot.kube.running_config import CONFIG_MAP
from aliquot.model.endpoint import HISTORY_PROXY, METRICS_PATH, USAGE_PROXY
from aliquot.model.gang import API_GROUPS
from aliquot.model.installation import METRICS_READER, WEBHOOK_CONFIGURATION, WEBHOOK_SECRET
from aliquot.model.names import SCHEDULER
from aliquot.model.tokens import USAGE_ACCOUNT, USAGE_RIGHT

CONTROL = "aliquot-control"
AGENT = "aliquot-agent"
CONSOLE = "aliquot-console"

_GROUP = "rbac.authorization.k8s.io"
_FOLLOW = ["list", "watch"]
_REVIEWS = {
    "tokenreviews.authentication.k8s.io": ["create"],
    "subjectaccessreviews.authorization.k8s.io": ["create"],
}
_VERBS = {
    CONTROL: {
        "pods": ["get", *_FOLLOW, "patch"],
        "pods/binding": ["create"],
        "pods/eviction": ["create"],
        "poddisruptionbudgets.policy": ["list"],
        **{f"podgroups.{group}": _FOLLOW for group in sorted(API_GROUPS)},
        "events": ["create"],
        "nodes": [*_FOLLOW, "patch"],
        "nodes/status": ["patch"],
        "resourcequotas": _FOLLOW,
        "limitranges": _FOLLOW,
        "namespaces": ["get", *_FOLLOW],
        "resourceclaimtemplates.resource.k8s.io": ["get"],
        "resourceclaims.resource.k8s.io": ["get"],
        **_REVIEWS,
    },
    CONSOLE: {
        **dict.fromkeys(("pods", "nodes", "events", "resourcequotas", "namespaces"), _FOLLOW),
        **_REVIEWS,
    },
    AGENT: {
        "pods": _FOLLOW,
        "pods/status": ["patch"],
        "nodes": [*_FOLLOW, "patch"],
        "events": ["create"],
        "resourceslices.resource.k8s.io": _FOLLOW,
        **_REVIEWS,
    },
}
# The stock scheduler shares a pod, and so an account, with `control`.
_SCHEDULER_ROLES = ("system:kube-scheduler", "system:volume-scheduler")
_EVERY_USER = {"apiGroup": _GROUP, "kind": "Group", "name": "system:authenticated"}


def _rule(resource: str, verbs: list[str], only: str | None = None) -> Object:
    """`resource` is as kubectl writes it: `leases.coordination.k8s.io`."""
    name, _, group = resource.partition(".")
    named = {"resourceNames": [only]} if only else {}
    return {"apiGroups": [group], "resources": [name], "verbs": verbs, **named}


_LEASE_RULES = [
    _rule("leases.coordination.k8s.io", ["create"]),
    _rule("leases.coordination.k8s.io", ["get", "update"], SCHEDULER),
]


def accounts(namespace: str, plugin_config_map: tuple[str, str] | None = None) -> list[Object]:
    objects = [*agent_account(namespace), *control_account(namespace), *console_account(namespace)]
    objects += ticket_access(namespace)
    if plugin_config_map:
        objects += plugin_config_access(namespace, *plugin_config_map)
    return objects


def control_account(namespace: str) -> list[Object]:
    objects = _account_with_role(CONTROL, namespace)
    for role in _SCHEDULER_ROLES:
        name = f"aliquot-{role.removeprefix('system:')}"
        objects.append(_binding(name, role, _account(CONTROL, namespace)))
    own_rules = [*_LEASE_RULES, _rule("configmaps", ["patch"], CONFIG_MAP)]
    own_rules.append(_rule("pods", ["create"]))
    own_rules.append(_rule("resourceclaimtemplates.resource.k8s.io", ["create"]))  # in a dry run
    return [
        *objects,
        *marking_policy(CONTROL, namespace),
        *placeholder_policy(CONTROL, namespace),
        lease_flow_schema(CONTROL, namespace),
        _cluster_role("aliquot-resizer", _rule("pods/resize", ["patch"])),
        _object("v1", "ConfigMap", CONFIG_MAP, namespace),
        *_role(CONTROL, namespace, own_rules, _account(CONTROL, namespace)),
        *_role(
            CONFIG_MAP, namespace, [_rule("configmaps", ["get", *_FOLLOW], CONFIG_MAP)], _EVERY_USER
        ),
    ]


def console_account(namespace: str) -> list[Object]:
    """It reads the agents as `top` does, and any user with a usage token may reach it."""
    to_agents = [_rule("pods/proxy", ["get"])]
    to_history = [_rule("services/proxy", ["get"], HISTORY_PROXY)]
    return [
        *_account_with_role(CONSOLE, namespace),
        *_role(CONSOLE, namespace, to_agents, _account(CONSOLE, namespace)),
        *_role("aliquot-history-reader", namespace, to_history, _EVERY_USER),
    ]


def certificate_access(namespace: str) -> list[Object]:
    """For a `control` that keeps its own certificate. The Secret exists, so it may create none."""
    name, control, verbs = "aliquot-certificate", _account(CONTROL, namespace), [*_FOLLOW, "patch"]
    webhooks = "mutatingwebhookconfigurations.admissionregistration.k8s.io"
    return [
        _object("v1", "Secret", WEBHOOK_SECRET, namespace),
        *_role(name, namespace, [_rule("secrets", verbs, WEBHOOK_SECRET)], control),
        *_role(name, None, [_rule(webhooks, verbs, WEBHOOK_CONFIGURATION)], control),
    ]


def ticket_access(namespace: str) -> list[Object]:
    rules = [_rule("resourceslices.resource.k8s.io", ["create", "delete"])]
    role = _role("aliquot-tickets", None, rules, _account(AGENT, namespace))
    return [*role, *ticket_policy(AGENT, namespace)]


def plugin_config_access(namespace: str, where: str, name: str) -> list[Object]:
    return _role(AGENT, where, [_rule("configmaps", _FOLLOW, name)], _account(AGENT, namespace))


def agent_account(namespace: str) -> list[Object]:
    """All that the guard needs when it runs alone."""
    return [
        _object("v1", "Namespace", namespace),
        *_account_with_role(AGENT, namespace),
        *pod_status_policy(AGENT, namespace),
        *usage_policy(namespace),
        *_readers(namespace),
    ]


def _readers(namespace: str) -> list[Object]:
    """The way to metrics and usage. `usage_policy` narrows which tokens every user may have."""
    asking = [
        _rule("serviceaccounts/token", ["create"], USAGE_ACCOUNT),
        _rule("services/proxy", ["get"], USAGE_PROXY),
    ]
    relaying = [_rule("endpointslices.discovery.k8s.io", ["list"])]
    viewer = _cluster_role("aliquot-usage-viewer", _rule(USAGE_RIGHT, ["get"]))
    viewer["metadata"]["labels"] = {f"{_GROUP}/aggregate-to-view": "true"}
    return [
        _object("v1", "ServiceAccount", USAGE_ACCOUNT, namespace),
        *_role(USAGE_ACCOUNT, namespace, asking, _EVERY_USER),
        *_role("aliquot-usage-relay", namespace, relaying, _account(AGENT, namespace)),
        viewer,
        _cluster_role(METRICS_READER, {"nonResourceURLs": [METRICS_PATH], "verbs": ["get"]}),
    ]


def _cluster_role(name: str, rule: Object) -> Object:
    return _object(f"{_GROUP}/v1", "ClusterRole", name) | {"rules": [rule]}


def _account_with_role(account: str, namespace: str) -> list[Object]:
    rules = [_rule(resource, allowed) for resource, allowed in _VERBS[account].items()]
    return [
        _object("v1", "ServiceAccount", account, namespace),
        *_role(account, None, rules, _account(account, namespace)),
    ]


def _object(api_version: str, kind: str, name: str, namespace: str | None = None) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _account(name: str, namespace: str) -> Object:
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def _role(name: str, namespace: str | None, rules: list[Object], subject: Object) -> list[Object]:
    kind = "Role" if namespace else "ClusterRole"
    role = _object(f"{_GROUP}/v1", kind, name, namespace) | {"rules": rules}
    return [role, _binding(name, name, subject, namespace)]


def _binding(name: str, role: str, subject: Object, namespace: str | None = None) -> Object:
    kind = "Role" if namespace else "ClusterRole"
    return _object(f"{_GROUP}/v1", f"{kind}Binding", name, namespace) | {
        "roleRef": {"apiGroup": _GROUP, "kind": kind, "name": role},
        "subjects": [subject],
    }
