"""Keeps tenants from editing the books. The API server applies these while `control` is down."""

from typing import Any

from aliquot.control.manifests.rbac import CONTROL
from aliquot.model.names import ASSIGNMENT_ANNOTATION, REQUEST_ANNOTATION

Object = dict[str, Any]


def admission_policies(namespace: str) -> list[Object]:
    control = f"system:serviceaccount:{namespace}:{CONTROL}"
    unchanged = " && ".join(
        f"{_annotation('object', key)} == {_annotation('oldObject', key)}"
        for key in (REQUEST_ANNOTATION, ASSIGNMENT_ANNOTATION)
    )
    no_assignment = f"!{_annotation('object', ASSIGNMENT_ANNOTATION)}.hasValue()"
    no_request = f"!{_annotation('object', REQUEST_ANNOTATION)}.hasValue()"
    forged = f"only aliquot's scheduler may set {ASSIGNMENT_ANNOTATION}; remove it"
    return [
        *_policy(
            "aliquot-annotations-are-fixed",
            ("UPDATE", "pods", "pods/status"),
            unchanged,
            f"{REQUEST_ANNOTATION} and {ASSIGNMENT_ANNOTATION} cannot change; create a new pod",
        ),
        *_policy("aliquot-pods-start-unassigned", ("CREATE", "pods"), no_assignment, forged),
        *_policy(
            "aliquot-assigns-gpus",
            ("CREATE", "pods/binding", "bindings"),
            f"request.userInfo.username == '{control}' || ({no_assignment} && {no_request})",
            forged,
        ),
    ]


def _annotation(root: str, key: str) -> str:
    return f"{root}.metadata.?annotations[?'{key}']"


def _policy(name: str, applies_to: tuple[str, ...], expression: str, message: str) -> list[Object]:
    operation, *resources = applies_to
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": [operation],
        "resources": resources,
    }
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": expression, "message": message}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
