"""How far the sizes that a pod's owner wishes for have come."""

from contextlib import suppress
from typing import Literal, TypedDict

from aliquot.model.errors import BadInputError
from aliquot.model.pod import LivePod
from aliquot.model.resize import RESIZE_PENDING, Elastic, Size, read_wish

State = Literal["in-force", "shrinking", "waiting", "refused", "unanswered"]


class Progress(TypedDict):
    namespace: str
    name: str
    container: str
    state: State
    reason: str | None
    message: str
    memoryMiB: int  # what its limiter is to allow
    computePercent: int | None
    bookedMiB: int


def progress_of(pod: LivePod, container: str, wished: Size) -> Progress:
    assert pod.assignment
    elastic = pod.elastic or Elastic("", pod.assignment)
    granted = elastic.granted(container)
    state, message = _state(elastic, container, wished)
    obstacle = granted.condition if state in ("waiting", "refused") else None
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "container": container,
        "state": state,
        "reason": obstacle.reason if obstacle else None,
        "message": f"container {container} {message}",
        "memoryMiB": granted.size.memory_mib,
        "computePercent": granted.size.compute_percent,
        "bookedMiB": granted.booked.memory_mib,
    }


def unfinished_resizes(pod: LivePod) -> list[Progress]:
    if not (pod.elastic and pod.holds_gpus):
        return []
    elastic = pod.elastic
    wishes = {name: Size.of(elastic.assigned.of(name)[0]) for name in _resized_containers(elastic)}
    with suppress(BadInputError):
        wishes |= read_wish(elastic.wish, elastic.assigned)
    each = (progress_of(pod, name, wished) for name, wished in wishes.items())
    return [progress for progress in each if progress["state"] != "in-force"]


def _resized_containers(elastic: Elastic) -> list[str]:
    return [name for name in elastic.resized.containers if elastic.assigned.of(name)]


def _state(elastic: Elastic, container: str, wished: Size) -> tuple[State, str]:
    granted, held = elastic.granted(container), elastic.in_force.containers.get(container)
    if granted.wished != wished:
        who = "`aliquot control`" if held else "the agent of its node"
        return "unanswered", f"is to have {wished}, and {who} has not answered yet"
    if condition := granted.condition:
        if condition.type == RESIZE_PENDING:
            return "waiting", f"has {granted.size}, and waits for {wished}: {condition.message}"
        return "refused", f"cannot be resized: {condition.message}"
    if (held.generation if held else 0) != granted.generation:
        return "unanswered", f"is booked for {granted.size}, but its agent has not answered yet"
    if held and held.memory_mib > granted.size.memory_mib:
        return "shrinking", (
            f"is held to {granted.size}, and gets no more memory until it is below that; "
            f"{held.memory_mib} MiB stays booked until it frees some"
        )
    return "in-force", f"has {granted.size}"
