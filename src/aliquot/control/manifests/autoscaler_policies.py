"""Keeps what we tell autoscalers from doing anything else."""

from aliquot.control.manifests.cel import PodText, any_of, changes_only, is_one_of, text
from aliquot.control.manifests.validating import Object, policy
from aliquot.model.autoscalers import ANNOTATIONS, READY_RESOURCE, RESOURCES
from aliquot.model.names import NO_NODE
from aliquot.model.pools import PLACEHOLDER_SCHEDULER, STARTUP_TAINT
from aliquot.model.tokens import USAGE_ACCOUNT

_OS_LABEL = "kubernetes.io/os"
_OTHER_PARTS = (
    *(f"metadata.?{name}" for name in ("labels", "finalizers", "ownerReferences")),
    *(f"status.?{name}" for name in ("conditions", "addresses", "daemonEndpoints", "nodeInfo")),
    *(f"status.?{name}" for name in ("images", "volumesInUse", "volumesAttached", "phase")),
    *(f"status.?{name}" for name in ("config", "runtimeHandlers", "features")),
)


def marking_policy(account: str, namespace: str) -> list[Object]:
    """RBAC can only give the whole of a node's status, and its labels come with that."""
    new_taints, old_taints = (f"{r}.?spec.?taints.orValue([])" for r in ("object", "oldObject"))
    only_marks = [
        *(f"dyn(object).?{part} == dyn(oldObject).?{part}" for part in _OTHER_PARTS),
        changes_only("metadata.?annotations", is_one_of(ANNOTATIONS)),
        changes_only("status.?capacity", is_one_of(RESOURCES)),
        changes_only("status.?allocatable", is_one_of(RESOURCES)),
        changes_only("?spec", is_one_of(["taints"])),
        f"({new_taints} == {old_taints} || "
        f"{new_taints} == {old_taints}.filter(t, t.key != {text(STARTUP_TAINT)}))",
    ]
    keys = ", ".join((*ANNOTATIONS, *RESOURCES, STARTUP_TAINT))
    return policy(
        "aliquot-control-only-marks-nodes",
        ("UPDATE", "nodes", "nodes/status"),
        {" && ".join(only_marks): f"on a node, aliquot's control may change only {keys}"},
        only_if=_is(account, namespace),
    )


def placeholder_policy(account: str, namespace: str) -> list[Object]:
    """Any pod in our namespace could otherwise have the agent's account, or the node's files."""
    is_harmless = [
        f"object.spec.schedulerName == {text(PLACEHOLDER_SCHEDULER)}",
        f"object.spec.serviceAccountName == {text(USAGE_ACCOUNT)}",
        f"object.spec.?nodeName.orValue({text(NO_NODE)}) == {text(NO_NODE)}",
        *(f"!has(object.spec.{key})" for key in ("volumes", "initContainers")),
        *(f"!object.spec.?{key}.orValue(false)" for key in ("hostPID", "hostIPC", "hostNetwork")),
        "object.spec.containers.all(c, !c.?securityContext.?privileged.orValue(false))",
    ]
    return policy(
        "aliquot-control-only-makes-placeholders",
        ("CREATE", "pods"),
        {" && ".join(is_harmless): "the only pods that aliquot's control creates are placeholders"},
        only_if=_is(account, namespace),
    )


def _is(account: str, namespace: str) -> str:
    return f"request.userInfo.username == 'system:serviceaccount:{namespace}:{account}'"


def ready_resource_policy() -> list[Object]:
    """No device is behind that resource on our nodes, so a pod that wants one must keep off."""
    required = (
        "object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution"
        ".?nodeSelectorTerms"
    )
    is_windows = f"e.key == {text(_OS_LABEL)} && e.operator == 'In' && e.values == ['windows']"
    keeps_to_windows = any_of(
        f"object.spec.?nodeSelector[?{text(_OS_LABEL)}].orValue('') == 'windows'",
        f"{required}.hasValue() && "
        f"{required}.value().all(t, t.?matchExpressions.orValue([]).exists(e, {is_windows}))",
    )
    message = (
        f"aliquot's Linux nodes list {READY_RESOURCE} for the cluster autoscaler, and have no such "
        f"device; add {_OS_LABEL}: windows to spec.nodeSelector"
    )
    asks = PodText("object").has_key(f"k == {text(READY_RESOURCE)} && string(m[k]) != '0'")
    name = "aliquot-directx-is-for-windows"
    return policy(name, ("CREATE", "pods"), {keeps_to_windows: message}, only_if=asks)
