"""Writes a ValidatingAdmissionPolicy, with its binding."""

from typing import Any

Object = dict[str, Any]


def policy(
    name: str,
    applies_to: tuple[str, ...],
    messages: dict[str, str],
    only_if: str = "",
    reason: str = "",
    group: str = "",
) -> list[Object]:
    """`messages` has one for each expression that must hold. Spaces part several operations."""
    operation, *resources = applies_to
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    rule = {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": operation.split(),
        "resources": resources,
    }
    status = {"reason": reason} if reason else {}
    spec: Object = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": e, "message": m, **status} for e, m in messages.items()],
    }
    if only_if:
        spec["matchConditions"] = [{"name": "applies", "expression": only_if}]
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": spec},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
