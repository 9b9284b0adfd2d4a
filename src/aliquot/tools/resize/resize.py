"""Writes a wish on a pod, and waits for what comes of it."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from aliquot.kube.client import Client, object_path
from aliquot.model.assignment import Assignment
from aliquot.model.errors import BadInputError
from aliquot.model.names import RESIZE_ANNOTATION
from aliquot.model.pod import LivePod
from aliquot.model.resize import Size, read_wish, write_wish
from aliquot.model.validation import suggestion
from aliquot.queries.resizing import Progress, progress_of
from aliquot.tools.pods.running import running_pod

SHORTEST_POLL_SECONDS = 0.03
LONGEST_POLL_SECONDS = 1.0
RELEASE_SECONDS = 2.5  # for the agent to see that a container is already below its new size


class Change(NamedTuple):
    """With neither size, the container returns to what it first asked for."""

    pod: str
    namespace: str | None
    container: str | None
    memory_mib: int | None
    compute_percent: int | None


async def resize(client: Client, change: Change, seconds: float) -> Progress:
    namespace = change.namespace or client.context_namespace
    pod, assigned = await running_pod(client, change.pod, namespace, "resize")
    container = _container(change.container, assigned)
    before, wishes = pod.elastic.wish if pod.elastic else "", {}
    with suppress(BadInputError):  # A new wish replaces one that cannot be read.
        wishes = read_wish(before, assigned)
    wished = as_asked = Size.of(assigned.of(container)[0])
    earlier = wishes.pop(container, as_asked)
    if change.memory_mib or change.compute_percent:
        wished = wishes[container] = Size(
            memory_mib=change.memory_mib or earlier.memory_mib,
            compute_percent=change.compute_percent or earlier.compute_percent,
        )
    text = write_wish(wishes) if wishes else ""
    read_wish(text, assigned)  # The webhook would say the same, in more words.
    await _write(client, pod, text)
    progress = await _outcome(client, pod, container, wished, seconds)
    if progress["state"] == "refused":  # Or it would take effect, unexpected, at the next restart.
        await _write(client, pod, before)
        raise BadInputError(progress["message"])
    return progress


def _container(chosen: str | None, assigned: Assignment) -> str:
    names = list(dict.fromkeys(piece.container for piece in assigned.slices))
    running = list(dict.fromkeys(s.container for s in assigned.slices if s.role != "init")) or names
    if chosen is None and len(running) > 1:
        raise BadInputError(f"several containers have a GPU; add -c {' or -c '.join(running)}")
    if chosen is not None and chosen not in names:
        raise BadInputError(f"-c: no container {chosen} has a GPU; {suggestion(chosen, names)}")
    return chosen or running[0]


async def _write(client: Client, pod: LivePod, wish: str) -> None:
    metadata = {"uid": pod.key, "annotations": {RESIZE_ANNOTATION: wish or None}}
    await client.patch(object_path("pods", pod.name, pod.namespace), {"metadata": metadata})


async def _outcome(
    client: Client, pod: LivePod, container: str, wished: Size, seconds: float
) -> Progress:
    loop = asyncio.get_running_loop()
    began = loop.time()
    while True:
        pod, _ = await running_pod(client, pod.name, pod.namespace, "resize")
        progress, waited = progress_of(pod, container, wished), loop.time() - began
        patience = {"unanswered": seconds, "shrinking": min(seconds, RELEASE_SECONDS)}
        if waited >= patience.get(progress["state"], 0):
            return progress
        await asyncio.sleep(min(LONGEST_POLL_SECONDS, SHORTEST_POLL_SECONDS + waited / 10))
