"""RBAC lets an agent patch the status of every pod. This narrows that to what is its own."""

from aliquot.control.manifests.cel import changes_only, is_one_of, text
from aliquot.control.manifests.validating import Object, policy
from aliquot.model.enforcement import CONDITION_PREFIX
from aliquot.model.names import IN_FORCE_ANNOTATION

# A list, which is empty for a token that belongs to no pod.
TOKENS_NODE = "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])"


def pod_status_policy(account: str, namespace: str) -> list[Object]:
    kept = ("labels", "finalizers", "ownerReferences")
    is_ours = f"c.type.startsWith({text(CONDITION_PREFIX)})"
    theirs = f"status.?conditions.orValue([]).filter(c, !{is_ours})"
    nothing_else = [
        *(f"object.metadata.?{part} == oldObject.metadata.?{part}" for part in kept),
        changes_only("metadata.?annotations", is_one_of([IN_FORCE_ANNOTATION])),
        changes_only("?status", is_one_of(["conditions"])),
        f"object.{theirs} == oldObject.{theirs}",
    ]
    rules = {
        f"{TOKENS_NODE}.all(node, node == object.spec.?nodeName.orValue(''))": (
            "an aliquot agent may change only the pods of its own node"
        ),
        " && ".join(nothing_else): (
            f"an aliquot agent may change only a pod's conditions {CONDITION_PREFIX}CONTAINER "
            f"and its annotation {IN_FORCE_ANNOTATION}"
        ),
    }
    is_agent = f"request.userInfo.username == 'system:serviceaccount:{namespace}:{account}'"
    return policy("aliquot-agent-keeps-to-its-pods", ("UPDATE", "pods/status"), rules, is_agent)
