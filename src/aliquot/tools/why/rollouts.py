"""A Deployment whose new pods wait for room that its old ones hold, and keep until then."""

import json
import shlex

from aliquot.kube.client import Object
from aliquot.kube.metadata import annotations_of, name_of
from aliquot.kube.objects import live_pod
from aliquot.model.podspec import field_at
from aliquot.queries.waiting import Surveyor
from aliquot.tools.why.facts import Facts

_REVISION = "deployment.kubernetes.io/revision"
_ONE_BY_ONE = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
_ALL_AT_ONCE = {"type": "Recreate", "rollingUpdate": None}


def blocked_rollout(raw: Object, facts: Facts) -> list[str]:
    """For a pod that finds no room. Without the nodes, it can only say what is likely."""
    if not facts.rollout:
        return []
    (deployment, *replica_sets), pods = facts.rollout
    strategy = deployment["spec"].get("strategy", {})
    newest = max(replica_sets, key=_revision, default=None)
    if strategy.get("type") == "Recreate" or not newest or not _is_owned(raw, newest):
        return []
    others = (live_pod(pod) for pod in pods if not _is_owned(pod, newest))
    old = {pod.key for pod in others if pod.holds_gpus and pod.is_staying}
    if not old:
        return []
    claim = "may be blocked"
    if cluster := facts.cluster:
        bookings = [each for each in cluster.bookings if each.info.key not in old]
        survey = Surveyor(cluster._replace(bookings=bookings)).survey(raw, live_pod(raw).info)
        if survey["fitsNow"] is not None:
            return []
        claim = "is blocked"
    name = f"deployment/{name_of(deployment)}"
    change = {"spec": {"strategy": _ALL_AT_ONCE if _may_lose_a_pod(deployment) else _ONE_BY_ONE}}
    command = "kubectl", "patch", name, "-n", facts.namespace, "-p", json.dumps(change)
    return [
        f"the rollout of {name} {claim} by its own old pods, which keep their slices until the new "
        "ones are ready",
        f"to end old pods first, which interrupts them: {shlex.join(command)}",
    ]


def _revision(replica_set: Object) -> tuple[int, str]:
    """Sorts as the number would, whatever has been written there."""
    text = annotations_of(replica_set).get(_REVISION, "")
    return len(text), text


def _is_owned(pod: Object, owner: Object) -> bool:
    references = pod["metadata"].get("ownerReferences", ())
    return any(reference["uid"] == owner["metadata"]["uid"] for reference in references)


def _may_lose_a_pod(deployment: Object) -> bool:
    """A percentage is rounded down, so the default allows none of fewer than four."""
    most = field_at(deployment, ("spec", "strategy", "rollingUpdate", "maxUnavailable")) or 0
    if isinstance(most, str):
        most = int(most.removesuffix("%")) * deployment["spec"].get("replicas", 1) // 100
    return bool(most)
