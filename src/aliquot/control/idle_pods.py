"""What the pods that `control` creates have in common. None of them ever runs."""

from aliquot.kube.client import Object
from aliquot.model.pools import PLACEHOLDER_SCHEDULER
from aliquot.model.tokens import USAGE_ACCOUNT


def idle_pod(metadata: Object, spec: Object, resources: Object | None = None) -> Object:
    """It passes the restricted Pod Security Standard, and our policy on `control`'s account."""
    container = {
        "name": "placeholder",
        "image": "never-pulled",
        "resources": resources or {},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    common = {
        "schedulerName": PLACEHOLDER_SCHEDULER,
        "serviceAccountName": USAGE_ACCOUNT,  # It may do nothing.
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": common | spec}
