"""Evicts a pod, and tells its owner why."""

import logging

from aliquot.kube.client import Client
from aliquot.kube.events import Event, Recorder, Subject
from aliquot.model.pod import LivePod

log = logging.getLogger(__name__)

EVENT_SECONDS = 1.0


class Evictor:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._recorder = Recorder(client)

    async def evict(self, pod: LivePod, reason: str, message: str) -> None:
        await self._client.evict(pod.namespace, pod.name, pod.key)
        fields = {"reason": reason, "namespace": pod.namespace, "pod": pod.name, "node": pod.node}
        log.warning("%s", message, extra={"fields": fields})
        subject = Subject("Pod", pod.namespace, pod.name, pod.key)
        self._recorder.record(Event(subject, reason, message, pod.node))
        await self._recorder.flush(EVENT_SECONDS)  # The event should be there when the pod goes.
