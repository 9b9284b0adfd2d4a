"""Whose turn it is: by priority, and then by age. A gang takes one turn."""

from collections.abc import Collection, Container, Iterable
from typing import NamedTuple

from aliquot.model.gang import Gang
from aliquot.model.pod import LivePod


class Turn(NamedTuple):
    """The smaller comes first."""

    unimportance: int
    holds_nothing: bool  # A gang that is partly placed holds cards that it cannot use yet.
    created_at: str
    arrival: int  # among those of one second


def turn_of(members: Collection[LivePod], arrival: int, is_partly_placed: bool = False) -> Turn:
    """Of one pod, or of a gang's waiting members. None lends its priority to the others."""
    created_at = min(pod.created_at for pod in members)
    return Turn(-least_important(members).priority, not is_partly_placed, created_at, arrival)


def least_important(members: Collection[LivePod]) -> LivePod:
    """It speaks for its gang. A launcher without GPUs often names no PriorityClass."""
    return min(members, key=lambda pod: (pod.request is None, pod.priority, pod.may_preempt))


def in_turn(pods: Iterable[LivePod], no_gangs: Container[Gang] = ()) -> list[list[LivePod]]:
    """The queue, from pods in any state. Each entry is one pod, or a gang's waiting members.

    The members of `no_gangs`, whose PodGroups ask for no more than one, queue each by itself.
    """
    entries: dict[object, list[LivePod]] = {}
    partly_placed = set()
    for pod in pods:
        gang = pod.gang if pod.gang not in no_gangs else None
        if pod.is_queued:
            entries.setdefault(gang or pod.key, []).append(pod)
        elif gang and pod.holds_gpus and pod.is_staying:
            partly_placed.add(gang)
    turns = {key: turn_of(members, 0, key in partly_placed) for key, members in entries.items()}
    return [entries[key] for key in sorted(entries, key=turns.__getitem__)]
