"""How near one container's cards are to each other."""

from collections.abc import Iterator
from itertools import combinations

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu

NVLINK, PCIE_SWITCH, NUMA_NODE, APART = range(4)


def distance(given: Assignment, gpus: tuple[Gpu, ...]) -> int:
    """That of the farthest two cards that one container has."""
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    pairs = (
        pair for pair in combinations(given.slices, 2) if pair[0].container == pair[1].container
    )
    return max((_between(by_uuid[a.uuid], by_uuid[b.uuid]) for a, b in pairs), default=NVLINK)


def near_sets(gpus: list[Gpu], count: int) -> Iterator[list[Gpu]]:
    """Sets of `count` cards, the nearest first, and among those in the order of `gpus`.

    Each grows greedily from one card, which finds every set where links form islands.
    """
    for most in (NVLINK, PCIE_SWITCH, NUMA_NODE):
        for first in gpus:
            chosen = [first]
            for gpu in gpus:
                if gpu is not first and all(_between(gpu, other) <= most for other in chosen):
                    chosen.append(gpu)
                    if len(chosen) == count:
                        yield chosen
                        break


def _between(one: Gpu, other: Gpu) -> int:
    if one.mig or other.mig:  # Instances cannot reach each other's memory.
        return APART
    if other.index in one.nvlink_peers:
        return NVLINK
    if other.index in one.switch_peers:
        return PCIE_SWITCH
    return NUMA_NODE if one.numa_node is not None and one.numa_node == other.numa_node else APART
