"""How near one container's cards are to each other."""

from collections.abc import Iterator
from itertools import combinations

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu

NVLINK, PCIE_SWITCH, NUMA_NODE, APART = range(4)


def distance(given: Assignment, gpus: tuple[Gpu, ...]) -> int:
    """That of the farthest two cards that one container has."""
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    held: dict[str, list[Gpu]] = {}
    for piece in given.slices:
        held.setdefault(piece.container, []).append(by_uuid[piece.uuid])
    pairs = (pair for cards in held.values() for pair in combinations(cards, 2))
    return max((_between(*pair) for pair in pairs), default=NVLINK)


def near_sets(gpus: list[Gpu], count: int) -> Iterator[list[Gpu]]:
    """Sets of `count` cards, the nearest first, and among those in the order of `gpus`.

    Each grows greedily from one card, which finds every set where links form islands.
    """
    gpus = [gpu for gpu in gpus if not gpu.in_mig_mode]
    for most in (NVLINK, PCIE_SWITCH, NUMA_NODE):
        if not any(_reaches_any(gpu, most) for gpu in gpus):
            continue
        for first in gpus:
            chosen = [first]
            for gpu in gpus:
                if gpu is not first and all(_between(gpu, other) <= most for other in chosen):
                    chosen.append(gpu)
                    if len(chosen) == count:
                        yield chosen
                        break


def _reaches_any(gpu: Gpu, most: int) -> bool:
    ways = gpu.nvlink_peers, gpu.switch_peers, gpu.numa_node is not None
    return any(ways[: most + 1])


def _between(one: Gpu, other: Gpu) -> int:
    if one.in_mig_mode or other.in_mig_mode:  # Instances cannot reach each other's memory.
        return APART
    if other.index in one.nvlink_peers:
        return NVLINK
    if other.index in one.switch_peers:
        return PCIE_SWITCH
    return NUMA_NODE if one.numa_node is not None and one.numa_node == other.numa_node else APART
