"""Objects that were read back from a cluster, as `kubectl get all -o yaml` writes them."""

from collections.abc import Iterable
from typing import Any

from aliquot.model.podspec import field_at
from aliquot.tools.plan.manifests import Manifest

_ENDINGS = ("Succeeded", "Failed", "Complete", "Completed", "Error", "Terminated", "Aborted")
# Of pods and Argo's workflows, of Volcano's jobs, and of KubeRay's.
_PHASES = (("phase",), ("state", "phase"), ("jobDeploymentStatus",))

_LONGEST_CHAIN = 16


def has_finished(manifest: Manifest) -> bool:
    if not (status := manifest.document.value.get("status")):
        return False
    conditions = field_at(status, ("conditions",))
    return any(field_at(status, path) in _ENDINGS for path in _PHASES) or any(
        field_at(each, ("type",)) in _ENDINGS and field_at(each, ("status",)) == "True"
        for each in (conditions if isinstance(conditions, list) else ())
    )


def is_exported_pod(pod: dict[str, Any]) -> bool:
    """Its node and our marks are then not its author's. A dry run's pod has only a phase."""
    signs = ("metadata", "resourceVersion"), ("spec", "nodeName")
    return bool(field_at(pod, ("status", "phase"))) and any(field_at(pod, sign) for sign in signs)


def unbound(pod: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(spec := pod.get("spec"), dict):
        return pod
    return pod | {"spec": {key: value for key, value in spec.items() if key != "nodeName"}}


class Ownership:
    """Follows `ownerReferences` among the objects of one input."""

    def __init__(self, manifests: Iterable[Manifest], default_namespace: str) -> None:
        self._default_namespace = default_namespace
        self._by_key = {self._key(each, each.kind_name, each.name): each for each in manifests}
        self._by_uid = {
            uid: each
            for each in self._by_key.values()
            if isinstance(uid := field_at(each.document.value, ("metadata", "uid")), str)
        }

    def controllers_of(self, manifest: Manifest) -> list[Manifest]:
        """The nearest first. Objects that own each other have none."""
        chain = [manifest]
        while owner := self._controller_of(chain[-1]):
            if len(chain) > _LONGEST_CHAIN:
                return []
            chain.append(owner)
        return chain[1:]

    def _controller_of(self, manifest: Manifest) -> Manifest | None:
        references = field_at(manifest.document.value, ("metadata", "ownerReferences"))
        for reference in references if isinstance(references, list) else ():
            if field_at(reference, ("controller",)) is True:
                kind, name, uid = (str(reference.get(key)) for key in ("kind", "name", "uid"))
                keys = [self._key(manifest, kind, name)]
                # `kubectl get deployments,pods` leaves out what stands between the two.
                if kind == "ReplicaSet" and "pod-template-hash" in manifest.metadata.labels:
                    keys.append(self._key(manifest, "Deployment", name.rpartition("-")[0]))
                found = (self._by_uid.get(uid), *map(self._by_key.get, keys))
                return next(filter(None, found), None)
        return None

    def _key(self, neighbour: Manifest, kind: str, name: str) -> tuple[str, str, str]:
        return neighbour.metadata.namespace or self._default_namespace, kind, name
