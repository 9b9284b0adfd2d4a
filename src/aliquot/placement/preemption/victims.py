"""Which of one card's pods free enough, within their disruption budgets."""

import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from typing import NamedTuple

from aliquot.model.budget import Budget
from aliquot.placement.filter.effort import Checkpoint
from aliquot.placement.state.load import Load

MOST_STEPS = 2000  # The scheduler waits for the answer.


class Candidate(NamedTuple):
    """A pod that is less important than the urgent one."""

    key: str
    priority: int
    budgets: tuple[Budget, ...] = ()
    gang: tuple[str, ...] = ()  # the keys of all who would have to go with it, and its own


class Holder(NamedTuple):
    pod: Candidate
    load: Load  # on the card in question
    loads: Mapping[str, Load]  # on each of its cards, by UUID


def least_harm(holders: list[Holder], lack: Load) -> tuple[int, int] | None:
    """The fewest victims that might do, and the lowest priority that then has to be reached."""
    if (count := _fewest(holders, lack)) > len(holders):
        return None

    def reaches(priority: int) -> bool:
        lower = [holder for holder in holders if holder.pod.priority <= priority]
        return len(lower) >= count and _fewest(lower, lack) == count

    priorities = sorted({holder.pod.priority for holder in holders})
    return count, priorities[bisect_left(priorities, True, hi=len(priorities) - 1, key=reaches)]


def _fewest(holders: list[Holder], lack: Load) -> int:
    """One more than there are, if all of them together do not free enough."""
    count = _reaching([holder.load.memory_mib for holder in holders], lack.memory_mib)
    if lack.compute_percent <= 0:
        return count
    return max(count, _reaching([h.load.compute_percent for h in holders], lack.compute_percent))


def _reaching(amounts: list[int], total: int) -> int:
    return 1 + bisect_left(list(itertools.accumulate(sorted(amounts, reverse=True))), total)


def is_allowed(victims: Sequence[Candidate]) -> bool:
    """The API server refuses to evict a pod that has two budgets."""
    budgets = [budget for pod in victims for budget in pod.budgets]
    return not budgets or (
        all(len(pod.budgets) < 2 for pod in victims)
        and all(count <= budget.allowed for budget, count in Counter(budgets).items())
    )


def _may_suffice(chosen: list[Holder], rest: list[Holder], more: int, lack: Load) -> bool:
    return all(
        sum(getattr(holder.load, amount) for holder in chosen)
        + sum(nlargest(more, (getattr(holder.load, amount) for holder in rest)))
        >= getattr(lack, amount)
        for amount in ("memory_mib", "compute_percent")
    )


def search(holders: list[Holder], lack: Load, checkpoint: Checkpoint) -> Iterator[tuple[str, ...]]:
    """The sets that free what is lacking: the smallest first, and then the least important."""
    steps = itertools.count(1)

    def complete(chosen: list[Holder], rest: list[Holder], more: int) -> Iterator[tuple[str, ...]]:
        """The most important victim is chosen first, from as low in `rest` as will do."""
        may_suffice = _may_suffice(chosen, rest, more, lack)
        if not (may_suffice and is_allowed([holder.pod for holder in chosen])):
            return
        if not more:
            yield tuple(holder.pod.key for holder in reversed(chosen))
            return
        for index in range(more - 1, len(rest)):
            checkpoint()
            if next(steps) > MOST_STEPS:
                return
            yield from complete([*chosen, rest[index]], rest[:index], more - 1)

    ordered = sorted(holders, key=lambda h: (h.pod.priority, h.load, h.pod.key))
    for size in range(1, len(ordered) + 1):
        yield from complete([], ordered, size)
