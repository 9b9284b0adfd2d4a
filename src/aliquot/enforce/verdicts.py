"""Who on a card must be ended, as a pure function of what NVML shows."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Mode = Literal[
    "enforced",
    "unenforced",  # may exceed its booking while that harms nobody
    "unguarded",  # has the whole card, or got it from another plugin
    "unbooked",  # a pod that did not ask for this card
    "unmanaged",  # outside Kubernetes, or outside this `aliquot run`
]


class Who(NamedTuple):
    uid: str = ""
    namespace: str = ""
    pod: str = ""
    container: str = ""  # empty while it is not known which of its pod's it is


class Tenant(NamedTuple):
    """One container, or other group of processes, on one card."""

    who: Who
    mode: Mode
    limit_mib: int = 0
    processes: Mapping[int, int] = {}
    compute_percent: int | None = None
    has_limiter: bool = True  # in every one of those processes
    # Its limit is only the largest that it could have. Its booking is listed as another tenant.
    is_provisional: bool = False

    @property
    def used_mib(self) -> int:
        return sum(self.processes.values())


class Verdict(NamedTuple):
    tenant: Tenant
    pids: tuple[int, ...]


def judge(
    tenants: Sequence[Tenant],
    free_mib: int,
    tolerance_mib: int,
    doubt_mib: int = 0,
    unknown_mib: int = 0,
) -> list[Verdict]:
    """`doubt_mib` is by how much the processes' figures exceed the card's, as when shared memory
    is counted twice. Each tenant gets the benefit of all of it. `unknown_mib` is held by processes
    whose owner is not known yet, and so may be part of what a neighbour is owed."""

    def excess(tenant: Tenant) -> int:
        return tenant.used_mib - doubt_mib - tenant.limit_mib

    verdicts = []
    over = sorted((t for t in tenants if t.processes and excess(t) > 0), key=excess, reverse=True)
    enforced_use = {id(t): t.used_mib for t in tenants if t.mode == "enforced"}
    for tenant in (each for each in over if each.mode == "enforced"):
        if excess(tenant) > tolerance_mib or free_mib < tolerance_mib:
            verdicts.append(verdict := _largest_first(tenant, excess(tenant)))
            free_mib += _freed_mib(verdict)
            enforced_use[id(tenant)] -= _freed_mib(verdict)
    booked = (tenant for tenant in tenants if not tenant.is_provisional)
    owed_mib = sum(max(0, t.limit_mib - enforced_use.get(id(t), t.limit_mib)) for t in booked)
    owed_mib -= unknown_mib + sum(enforced_use.get(id(t), 0) for t in tenants if t.is_provisional)
    for tenant in (each for each in over if each.mode == "unenforced"):
        if free_mib < owed_mib:
            verdicts.append(
                verdict := _largest_first(tenant, min(excess(tenant), owed_mib - free_mib))
            )
            free_mib += _freed_mib(verdict)
    return verdicts


def _largest_first(tenant: Tenant, needed_mib: int) -> Verdict:
    pids = []
    for pid, mib in sorted(tenant.processes.items(), key=lambda process: -process[1]):
        if needed_mib > 0:
            pids.append(pid)
            needed_mib -= mib
    return Verdict(tenant, tuple(pids))


def _freed_mib(verdict: Verdict) -> int:
    return sum(verdict.tenant.processes[pid] for pid in verdict.pids)


def unsold_mib(tenants: Sequence[Tenant], used_mib: int) -> int:
    """What is in use beyond the bookings, and so must not be sold."""
    beyond_own = sum(max(0, tenant.used_mib - tenant.limit_mib) for tenant in tenants)
    return max(beyond_own, used_mib - sum(tenant.limit_mib for tenant in tenants))
