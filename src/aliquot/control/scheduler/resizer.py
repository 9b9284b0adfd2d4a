"""Books new sizes for running pods, and tells their agents.

Each write names the version of the pod that it was decided on. So the next version that the watch
brings either has that write or rules it out, and until then the larger sizes stay booked.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import structs

from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.decisions import between_decisions
from aliquot.kube.client import ApiError, Client, object_path
from aliquot.model.codec import encode
from aliquot.model.names import RESIZED_ANNOTATION
from aliquot.model.pod import LivePod
from aliquot.model.resize import RESIZE_PENDING, Obstacle, Resized
from aliquot.placement.filter.effort import OutOfTime
from aliquot.placement.resizing import decide_sizes
from aliquot.serving.lifetime import wait_at_most

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 0.5
RETRY_SECONDS = 5.0
_OVERTAKEN = (404, 409)


class _Write(NamedTuple):
    pod: LivePod
    resized: Resized
    is_in_doubt: bool = False


class Resizer:
    def __init__(self, client: Client, cache: Cache, clock: Callable[[], float]) -> None:
        self.decisions = cache.decisions
        self._client = client
        self._cache = cache
        self._clock = clock
        self._pods: dict[str, LivePod] = {}
        self._due: dict[str, float] = {}  # by UID: from when
        self._waiting: dict[str, object] = {}  # by UID: how its node or quotas stood at the time
        self._written: dict[str, _Write] = {}  # until the watch brings that pod's next version
        self._news = asyncio.Event()

    @between_decisions
    def see_pod(self, uid: str, pod: LivePod | None) -> None:
        for known in (self._pods, self._due, self._waiting, self._written):
            known.pop(uid, None)
        if pod and pod.elastic and pod.holds_gpus and pod.is_staying:
            self._pods[uid], self._due[uid] = pod, self._clock()
            self._news.set()

    async def run(self, is_leading: Callable[[], bool]) -> None:
        while True:
            await wait_at_most(INTERVAL_SECONDS, self._news)
            if is_leading():
                await self.settle()

    async def settle(self) -> None:
        if not (self._due or self._waiting):
            return
        writes = []
        for uid in await self.decisions.make(self._take_due):
            with suppress(OutOfTime):  # It is tried again when the pod next changes.
                writes.append(await self.decisions.make(partial(self._decide, uid)))
        await asyncio.gather(*map(self._send, filter(None, writes)))

    def _take_due(self) -> list[str]:
        """The more important first, and then the older, as among pods that wait for a place."""
        now, pods = self._clock(), self._pods
        due = {uid for uid, at in self._due.items() if at <= now}
        due |= {uid for uid, then in self._waiting.items() if then != self._standing(pods[uid])}
        for uid in due:
            self._due.pop(uid, None)
            self._waiting.pop(uid, None)
        return sorted(due, key=lambda uid: (-pods[uid].priority, pods[uid].created_at, uid))

    def _decide(self, uid: str) -> _Write | None:
        if uid in self._written:
            return self._written[uid]
        if (pod := self._pods.get(uid)) is None:
            return None
        assert pod.elastic
        with self._cache.queue.counting_the_woken():
            resized = decide_sizes(self._cache.placer, pod.info, pod.elastic)
        if resized == pod.elastic.resized:
            if _obstacles(pod):
                self._waiting[uid] = self._standing(pod)
            return None
        either = {
            name: structs.replace(new, booked=new.booked.covering(pod.elastic.granted(name).booked))
            for name, new in resized.containers.items()
        }
        booked = Resized(containers=either).booked_in(pod.elastic.assigned)
        self._cache.placer.book(pod.info, pod.node, booked)
        self._written[uid] = _Write(pod, resized)
        return self._written[uid]

    def _standing(self, pod: LivePod) -> object:
        """It changes whenever a wish that waits might fit."""
        placer = self._cache.placer
        if Obstacle.OVER_QUOTA in _obstacles(pod):
            return placer.ledger.node(pod.node).stamp, list(placer.quotas.standings(pod.namespace))
        return placer.ledger.node(pod.node).stamp

    async def _send(self, write: _Write) -> None:
        pod = write.pod
        assert pod.elastic
        annotations = {RESIZED_ANNOTATION: encode(write.resized)}
        patch = {"metadata": {"resourceVersion": pod.elastic.version, "annotations": annotations}}
        try:
            await self._client.patch(object_path("pods", pod.name, pod.namespace), patch)
        except ApiError as error:
            if error.status not in _OVERTAKEN:
                log.warning("cannot resize %s/%s yet: %s", pod.namespace, pod.name, error)
                self._failed(write, error.had_no_effect)

    @between_decisions
    def _failed(self, write: _Write, had_no_effect: bool) -> None:
        uid = write.pod.key
        if self._written.get(uid) is not write:
            return
        if had_no_effect and not write.is_in_doubt:
            del self._written[uid]
            self._cache.see_pod(uid, write.pod)
        else:
            self._written[uid] = write._replace(is_in_doubt=True)
        self._due[uid] = self._clock() + RETRY_SECONDS


def _obstacles(pod: LivePod) -> set[str]:
    granted = pod.elastic.resized.containers.values() if pod.elastic else ()
    conditions = filter(None, (each.condition for each in granted))
    return {condition.reason for condition in conditions if condition.type == RESIZE_PENDING}
