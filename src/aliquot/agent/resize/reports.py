"""Writes what is in force on each pod, one write at a time for a pod."""

import asyncio
import logging
from collections.abc import Callable, Set
from typing import NamedTuple

from aliquot.agent.context import Context
from aliquot.kube.client import ApiError, object_path
from aliquot.model.codec import encode
from aliquot.model.names import IN_FORCE_ANNOTATION
from aliquot.model.pod import LivePod
from aliquot.model.resize import InForce

log = logging.getLogger(__name__)

# By then the watch should have brought a write back, and is believed again.
WATCH_SECONDS = 3.0
RETRY_SECONDS = 2.0


class _Sent(NamedTuple):
    in_force: InForce
    at: float


class Reports:
    def __init__(self, context: Context, clock: Callable[[], float]) -> None:
        self._context = context
        self._clock = clock
        self._sent: dict[str, _Sent] = {}
        self._wanted: dict[str, InForce] = {}
        self._writing: dict[str, asyncio.Task[None]] = {}

    def last(self, pod: LivePod) -> InForce:
        return self._wanted.get(pod.key) or _on(pod)

    def send(self, pod: LivePod, in_force: InForce) -> None:
        self._wanted[pod.key] = in_force
        if pod.key not in self._writing and self._is_due(pod):
            self._writing[pod.key] = asyncio.create_task(self._write(pod))

    def keep_only(self, pod_uids: Set[str]) -> None:
        self._wanted = {uid: each for uid, each in self._wanted.items() if uid in pod_uids}
        self._sent = {uid: each for uid, each in self._sent.items() if uid in pod_uids}

    def _is_due(self, pod: LivePod) -> bool:
        sent = self._sent.get(pod.key)
        known = sent.in_force if sent and self._clock() - sent.at < WATCH_SECONDS else _on(pod)
        return self._wanted.get(pod.key, known) != known

    async def _write(self, pod: LivePod) -> None:
        path = object_path("pods", pod.name, pod.namespace) + "/status"
        try:
            while self._is_due(pod := self._context.pods.get(pod.key, pod)):
                in_force = self._wanted[pod.key]
                metadata = {"uid": pod.key, "annotations": {IN_FORCE_ANNOTATION: encode(in_force)}}
                await self._context.client.patch(path, {"metadata": metadata})
                self._sent[pod.key] = _Sent(in_force, self._clock())
        except ApiError as error:
            if error.status != 404:
                log.warning("cannot report the sizes of %s/%s: %s", pod.namespace, pod.name, error)
            await asyncio.sleep(RETRY_SECONDS)
        finally:
            del self._writing[pod.key]


def _on(pod: LivePod) -> InForce:
    return pod.elastic.in_force if pod.elastic else InForce()
