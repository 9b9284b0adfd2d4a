"""Finds the pod that a command is to change."""

from aliquot.kube.client import Client, Ignoring, object_path
from aliquot.kube.objects import live_pod
from aliquot.model.assignment import Assignment
from aliquot.model.errors import BadInputError
from aliquot.model.pod import LivePod


async def running_pod(
    client: Client, name: str, namespace: str, verb: str
) -> tuple[LivePod, Assignment]:
    """With the Assignment that it was bound with."""
    pod = None
    with Ignoring(404):
        pod = live_pod(await client.get(object_path("pods", name, namespace)))
    if pod is None:
        raise BadInputError(f"there is no pod {name} in namespace {namespace}; check it and -n")
    if not pod.is_staying:
        raise BadInputError(f"pod {name} has ended, or is ending; create it anew")
    if pod.is_waiting:
        raise BadInputError(f"pod {name} has no GPU yet; see: aliquot why {name} -n {namespace}")
    if pod.assignment is None:
        raise BadInputError(pod.problem or f"pod {name} has no GPU from aliquot to {verb}")
    return pod, pod.elastic.assigned if pod.elastic else pod.assignment
