"""Rules that need no state. The API server applies them also while `control` is down."""

from aliquot.admission import bypass
from aliquot.control.manifests.autoscaler_policies import ready_resource_policy
from aliquot.control.manifests.cel import (
    PodText,
    any_of,
    changes_only,
    is_one_of,
    names_cdi_devices,
    text,
)
from aliquot.control.manifests.pod_status_policy import TOKENS_NODE
from aliquot.control.manifests.rbac import AGENT, CONTROL
from aliquot.control.manifests.resize_policies import resize_policies
from aliquot.control.manifests.validating import Object, policy
from aliquot.model.config import Config
from aliquot.model.features import FEATURE_KEYS
from aliquot.model.installation import OWN_PRIORITY_CLASS
from aliquot.model.names import (
    ASSIGNMENT_ANNOTATION,
    ENDPOINT_ANNOTATION,
    INVENTORY_ANNOTATION,
    MANAGED_LABEL,
    REQUEST_ANNOTATION,
    SLICE_LABEL,
)


def admission_policies(namespace: str, config: Config) -> list[Object]:
    control = f"system:serviceaccount:{namespace}:{CONTROL}"
    unchanged = " && ".join(
        f"{_annotation('object', key)} == {_annotation('oldObject', key)}"
        for key in (REQUEST_ANNOTATION, ASSIGNMENT_ANNOTATION)
    )
    no_assignment = f"!{_annotation('object', ASSIGNMENT_ANNOTATION)}.hasValue()"
    no_request = f"!{_annotation('object', REQUEST_ANNOTATION)}.hasValue()"
    forged = f"only aliquot's scheduler may set {ASSIGNMENT_ANNOTATION}; remove it"
    fixed = f"{REQUEST_ANNOTATION} and {ASSIGNMENT_ANNOTATION} cannot change; create a new pod"
    ours_or_plain = f"request.userInfo.username == '{control}' || ({no_assignment} && {no_request})"
    return [
        *policy(
            "aliquot-annotations-are-fixed", ("UPDATE", "pods", "pods/status"), {unchanged: fixed}
        ),
        *policy("aliquot-pods-start-unassigned", ("CREATE", "pods"), {no_assignment: forged}),
        *policy(
            "aliquot-assigns-gpus", ("CREATE", "pods/binding", "bindings"), {ours_or_plain: forged}
        ),
        *_slice_label_policies(),
        *resize_policies(namespace),
        *_against_bypasses(config),
        *ready_resource_policy(),
    ]


def agent_policy(namespace: str) -> list[Object]:
    """RBAC cannot keep an agent to one node. Its token says which node its pod is on."""
    parts = ("spec", "metadata.?finalizers", "metadata.?ownerReferences")
    ours = (INVENTORY_ANNOTATION, ENDPOINT_ANNOTATION)
    nothing_else = [
        *(f"object.?{part} == oldObject.?{part}" for part in parts),
        changes_only("metadata.?annotations", is_one_of(ours)),
        changes_only("metadata.?labels", f"k.matches({text(FEATURE_KEYS)})"),
    ]
    rules = {
        f"{TOKENS_NODE} == [object.metadata.name]": (
            "an aliquot agent may change only its own node"
        ),
        " && ".join(nothing_else): (
            f"an aliquot agent may change only {', '.join(ours)} and the GPU feature labels"
        ),
    }
    is_agent = f"request.userInfo.username == 'system:serviceaccount:{namespace}:{AGENT}'"
    return policy("aliquot-agent-keeps-to-its-node", ("UPDATE", "nodes"), rules, only_if=is_agent)


def priority_policy(namespace: str) -> list[Object]:
    """Any pod may name any PriorityClass, and this one evicts every tenant, with a GPU or not."""
    rules = {
        f"request.namespace == {text(namespace)}": (
            f"spec.priorityClassName: {OWN_PRIORITY_CLASS} is for aliquot's own pods; remove it, "
            "or name another class"
        )
    }
    has_it = f"object.spec.?priorityClassName.orValue('') == {text(OWN_PRIORITY_CLASS)}"
    return policy("aliquot-keeps-its-priority", ("CREATE", "pods"), rules, only_if=has_it)


def _slice_label_policies() -> list[Object]:
    """An autoscaler tells an empty node by this label, so a wrong one would harm every tenant."""
    new, old = (f"{r}.metadata.?labels[?{text(SLICE_LABEL)}]" for r in ("object", "oldObject"))
    is_ours = f"!{new}.hasValue() || {_annotation('object', REQUEST_ANNOTATION)}.hasValue()"
    forged = f"only aliquot may set the label {SLICE_LABEL}; remove it"
    changes = {
        f"{old}.hasValue() || {is_ours}": forged,
        f"!{old}.hasValue() || {new} == {old}": f"the label {SLICE_LABEL} cannot change",
    }
    return [
        *policy("aliquot-labels-slices", ("CREATE", "pods"), {is_ours: forged}),
        *policy("aliquot-slice-label-stays", ("UPDATE", "pods", "pods/status"), changes),
    ]


def _against_bypasses(config: Config) -> list[Object]:
    """A pod from before aliquot keeps what it has, and may gain nothing."""
    new, old = PodText("object"), PodText("oldObject")
    in_scope = f"!{is_one_of(config.exempt_namespaces, 'request.namespace')}"
    if config.scope == "labelled":
        label = f"namespaceObject.metadata.?labels[?{text(MANAGED_LABEL)}].orValue('')"
        is_ours = new.has_annotation(is_one_of([REQUEST_ANNOTATION]))
        in_scope += " && " + any_of(f"{label} == 'true'", is_ours)

    fix = f"remove it, and {bypass.how_to_ask()}"

    def rules(ways: dict[str, str]) -> dict[str, str]:
        return {
            f"!({in_scope}) || !({found})": f"{bypass.PROBLEMS[way]}; {fix}"
            for way, found in ways.items()
        }

    is_new = f"!(k in {old.annotations}) || {old.annotations}[k] != {new.annotations}[k]"
    added = {bypass.CDI_PREFIX: new.has_annotation(f"{names_cdi_devices()} && ({is_new})")}
    debuggers = PodText("object", ("ephemeralContainers",)).bypasses()
    del debuggers[bypass.CDI_PREFIX]
    return [
        *policy("aliquot-no-way-around", ("CREATE", "pods"), rules(new.bypasses())),
        *policy("aliquot-no-way-around-later", ("UPDATE", "pods", "pods/status"), rules(added)),
        *policy(
            "aliquot-no-way-around-in-debuggers",
            ("UPDATE", "pods/ephemeralcontainers"),
            rules(debuggers),
        ),
    ]


def _annotation(root: str, key: str) -> str:
    return f"{root}.metadata.?annotations[?'{key}']"
