"""Evicts a pod, and tells its owner why."""

import logging

from aliquot.kube.client import ApiError, Client
from aliquot.kube.events import Subject, record_event
from aliquot.kube.objects import LivePod

log = logging.getLogger(__name__)


async def evict(client: Client, pod: LivePod, reason: str, message: str) -> None:
    await client.evict(pod.namespace, pod.name, pod.key)
    fields = {"reason": reason, "namespace": pod.namespace, "pod": pod.name, "node": pod.node}
    log.warning("%s", message, extra={"fields": fields})
    try:
        subject = Subject("Pod", pod.namespace, pod.name, pod.key)
        await record_event(client, subject, reason, message, pod.node)
    except ApiError as error:
        log.warning("cannot tell the pod's owner: %s", error)
