"""One copy takes all the memory it can get. Who pays for that?"""

from collections.abc import Sequence

from aliquot.gpu.nvml import Card
from aliquot.host.worker import Worker, WorkerEndedError
from aliquot.model.grant import HEADROOM_MIB
from aliquot.probes.bench.settings import Report, share_of
from aliquot.probes.bench.workloads import Workloads

GREEDY, NEIGHBOUR, NOBODY = "greedy", "neighbour", "nobody"


def push_memory(copies: Sequence[Worker], card: Card) -> Report:
    """The neighbours ask for more only afterwards, and stay well inside their equal parts."""
    greedy, *neighbours = copies
    share_mib = share_of(card.usable_mib, len(copies)).memory_mib
    modest_mib = max(4, (share_mib - card.context_mib - HEADROOM_MIB) // 8 * 4)
    for neighbour in neighbours:
        neighbour.ask(Workloads.grow, modest_mib // 2)
    whole_mib = card.total_mib // 2 * 2
    greedy_mib = _grow(greedy, whole_mib)
    failures = sum(_grow(neighbour, modest_mib) != modest_mib for neighbour in neighbours)
    return {
        "failed": NEIGHBOUR if failures else NOBODY if greedy_mib == whole_mib else GREEDY,
        "shareMiB": share_mib,
        "greedyMiB": greedy_mib,
        "neighbourAskedMiB": modest_mib,
        "neighboursFailed": failures,
    }


def _grow(copy: Worker, target_mib: int) -> int | None:
    """None if that was the end of it."""
    try:
        return copy.ask(Workloads.grow, target_mib)
    except WorkerEndedError:
        return None
