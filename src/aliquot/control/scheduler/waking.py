"""Makes the scheduler try a waiting pod again."""

import asyncio
import logging
import time

from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.evictions import EVENT_SECONDS
from aliquot.control.scheduler.nominations import Nominations
from aliquot.kube.client import ApiError, Client, object_path
from aliquot.kube.events import Event, Recorder, Subject
from aliquot.model.names import RETRY_ANNOTATION
from aliquot.model.pod import LivePod
from aliquot.model.reasons import ROOM_KEPT
from aliquot.placement.filter.effort import OutOfTime

log = logging.getLogger(__name__)

SEARCH_SECONDS = 0.5  # The scheduler waits meanwhile, and the next round goes on from there.
MEMBERS_AT_A_TIME = 16


async def wake_waiting_pods(client: Client, cache: Cache, nominations: Nominations) -> None:
    """The scheduler may retry before we have seen the room, and then not for five minutes."""
    decide = cache.decisions.make
    urgent = await decide(nominations.take_pods_to_wake)
    await cache.keeping.review()
    try:
        others = await decide(cache.take_pods_to_wake, SEARCH_SECONDS)
    except OutOfTime:
        others = await decide(cache.queue.take_woken_so_far)
    members = await decide(cache.gangs.take_pods_to_wake)
    pods = list({pod.key: pod for pod in (*members, *urgent, *others)}.values())
    # A gang's members must come together. The others must come in their order.
    together = {pod.key for pod in members}
    for first in range(0, len(together), MEMBERS_AT_A_TIME):
        some = pods[: len(together)][first : first + MEMBERS_AT_A_TIME]
        await asyncio.gather(*(wake(client, pod) for pod in some))
    for pod in pods[len(together) :]:
        if not await wake(client, pod):
            cache.wake_failed(pod)
    if news := await decide(cache.keeping.take_news):
        recorder = Recorder(client)
        for pod, message in news:
            subject = Subject("Pod", pod.namespace, pod.name, pod.key)
            recorder.record(Event(subject, ROOM_KEPT, message, ""))
        await recorder.flush(EVENT_SECONDS)


async def wake(client: Client, pod: LivePod) -> bool:
    """A changed annotation makes the scheduler, or the kubelet, try the pod again."""
    path = object_path("pods", pod.name, pod.namespace)
    try:
        await client.annotate(path, {RETRY_ANNOTATION: f"{time.time():.3f}"})
    except ApiError as error:
        if error.status != 404:
            log.warning("cannot wake %s/%s: %s", pod.namespace, pod.name, error)
        return False
    return True
