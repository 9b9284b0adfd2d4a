"""Gives the Lease its own queue in the API server."""

from typing import Any

NAME = "aliquot-leader-election"
_PRECEDENCE = 200  # after Kubernetes' own elections, and before `service-accounts`


def lease_flow_schema(account: str, namespace: str) -> dict[str, Any]:
    """All calls of one account are otherwise one flow, in which a renewal waits behind binds."""
    subject = {
        "kind": "ServiceAccount",
        "serviceAccount": {"name": account, "namespace": namespace},
    }
    leases = {
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "verbs": ["get", "create", "update"],
        "namespaces": [namespace],
    }
    return {
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": {"name": NAME},
        "spec": {
            "priorityLevelConfiguration": {"name": "leader-election"},
            "matchingPrecedence": _PRECEDENCE,
            "distinguisherMethod": {"type": "ByUser"},
            "rules": [{"subjects": [subject], "resourceRules": [leases]}],
        },
    }
