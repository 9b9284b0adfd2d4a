"""Who may change a running pod's size, and who may write the annotations that carry it out."""

from aliquot.control.manifests.cel import PodText, text
from aliquot.control.manifests.rbac import AGENT, CONTROL
from aliquot.control.manifests.validating import Object, policy
from aliquot.model import names


def resize_policies(namespace: str) -> list[Object]:
    new, old = PodText("object").annotations, PodText("oldObject").annotations

    def keeps(key: str) -> str:
        return f"{new}[?{text(key)}] == {old}[?{text(key)}]"

    def is_(account: str) -> str:
        return f"request.userInfo.username == 'system:serviceaccount:{namespace}:{account}'"

    may_resize = (
        "authorizer.group('').resource('pods').subresource('resize')"
        ".namespace(request.namespace).name(request.name).check('patch').allowed()"
    )
    changes = {
        f"{keeps(names.RESIZE_ANNOTATION)} || {may_resize}": (
            f"changing {names.RESIZE_ANNOTATION} needs the right to patch pods/resize; an "
            "administrator can bind the ClusterRole aliquot-resizer in this namespace"
        ),
    }
    for key, writer in ((names.RESIZED_ANNOTATION, CONTROL), (names.IN_FORCE_ANNOTATION, AGENT)):
        changes[f"{keeps(key)} || {is_(writer)}"] = (
            f"only aliquot may change {key}; use `aliquot resize`"
        )
    for key in names.DEFAULTED_ANNOTATIONS:
        changes[f"{keeps(key)} || !({text(names.REQUEST_ANNOTATION)} in {old})"] = (
            f"{key} is read when a pod is created, and cannot change; create a new pod"
        )
    has_none = " && ".join(f"!({text(key)} in {new})" for key in names.RESIZING_ANNOTATIONS)
    keys = ", ".join(names.RESIZING_ANNOTATIONS)
    starts = {has_none: f"only a running pod can be resized; remove {keys}"}
    return [
        *policy("aliquot-resizes-gpus", ("UPDATE", "pods", "pods/status"), changes),
        *policy(
            "aliquot-pods-start-as-asked", ("CREATE", "pods", "pods/binding", "bindings"), starts
        ),
    ]
