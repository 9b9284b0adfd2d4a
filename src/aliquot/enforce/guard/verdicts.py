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


# What the driver takes by itself cannot always be refused, so a tenant with the limiter may be
# over by this much, or by a quarter of its slice.
LEAST_ALLOWANCE_MIB = 1024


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
    has_limiter: bool = True  # in every one of those processes, and none has a way around it
    is_bypassed: bool = False  # one of them has the limiter, and a way around it
    sees_slice: bool = True  # as the card's total, in the largest of them
    # Its limit is only the largest that it could have. Its booking is listed as another tenant,
    # or has just ended.
    is_provisional: bool = False
    parking: str = ""  # its state, under `park-after`

    @property
    def is_away(self) -> bool:
        """Its room is others' for now."""
        return self.parking in ("parked", "empty") and not self.processes

    @property
    def used_mib(self) -> int:
        return sum(self.processes.values())


class Verdict(NamedTuple):
    tenant: Tenant
    pids: tuple[int, ...]


def allowance_mib(tenant: Tenant, tolerance_mib: int) -> int:
    """By how much an enforced tenant may be over, however much room the card has."""
    if not tenant.has_limiter:
        return tolerance_mib
    return max(tolerance_mib, LEAST_ALLOWANCE_MIB, tenant.limit_mib // 4)


def owed_mib(tenants: Sequence[Tenant]) -> int:
    """What the enforced tenants have booked and do not use."""
    enforced = [tenant for tenant in tenants if tenant.mode == "enforced" and not tenant.is_away]
    unused = sum(max(0, t.limit_mib - t.used_mib) for t in enforced if not t.is_provisional)
    return unused - sum(tenant.used_mib for tenant in enforced if tenant.is_provisional)


def _to_be_parked_mib(tenants: Sequence[Tenant], free_mib: int) -> int:
    """What is owed beyond the card comes from a park, and is no other tenant's fault."""
    if not any(tenant.parking for tenant in tenants):
        return 0
    booked = sum(t.limit_mib for t in tenants if not (t.is_away or t.is_provisional))
    return max(0, booked - free_mib - sum(tenant.used_mib for tenant in tenants))


def judge(
    tenants: Sequence[Tenant],
    free_mib: int,
    tolerance_mib: int,
    doubt_mib: int = 0,
    unknown_mib: int = 0,
) -> list[Verdict]:
    """`free_mib` is what no process holds, so it includes use that no process explains.

    `doubt_mib` is by how much the processes' figures exceed the card's, as when shared memory
    is counted twice. Each tenant gets the benefit of all of it. `unknown_mib` is held by processes
    whose owner is not known yet, and so may be part of what a neighbour is owed."""

    def excess(tenant: Tenant) -> int:
        return tenant.used_mib - doubt_mib - tenant.limit_mib

    verdicts: list[Verdict] = []
    owed = owed_mib(tenants) - unknown_mib - _to_be_parked_mib(tenants, free_mib)

    def end(tenant: Tenant, needed_mib: int) -> None:
        nonlocal free_mib, owed
        verdicts.append(verdict := _largest_first(tenant, needed_mib))
        free_mib += _freed_mib(verdict)
        if tenant.mode == "enforced":  # What it loses inside its slice is its due again.
            owed += _freed_mib(verdict) - excess(tenant)

    over = sorted((t for t in tenants if t.processes and excess(t) > 0), key=excess, reverse=True)
    # Nobody is ended because a pod has strayed onto the card.
    free_mib += sum(tenant.used_mib for tenant in tenants if tenant.mode == "unbooked")
    allowed = []
    for tenant in (each for each in over if each.mode == "enforced"):
        if excess(tenant) > allowance_mib(tenant, tolerance_mib):
            end(tenant, excess(tenant))
        else:
            allowed.append(tenant)
    for tenant in (each for each in over if each.mode == "unenforced"):
        if free_mib < owed:
            end(tenant, min(excess(tenant), owed - free_mib))
    # An unenforced tenant borrows what is free. An enforced one answers only for its own excess.
    free_mib += sum(tenant.used_mib for tenant in tenants if tenant.mode == "unmanaged")
    if free_mib >= tolerance_mib:
        free_mib += sum(excess(t) for t in allowed if excess(t) <= tolerance_mib)
        allowed = [tenant for tenant in allowed if excess(tenant) > tolerance_mib]
    for tenant in sorted(allowed, key=lambda each: each.has_limiter):
        if free_mib < owed:
            end(tenant, excess(tenant))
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
    return max(beyond_own, used_mib - sum(t.limit_mib for t in tenants if not t.is_away))


def crowding_mib(
    tenants: Sequence[Tenant], free_mib: int, unattributed_mib: int, declared_mib: int
) -> int:
    """How much of the room that is owed has been taken by use that no process explains.

    `declared_mib` is the managed memory that tenants have inside their slices, by their own word.
    """
    declared_mib = min(declared_mib, unattributed_mib)
    missing_mib = owed_mib(tenants) - declared_mib - free_mib
    missing_mib -= _to_be_parked_mib(tenants, free_mib + unattributed_mib)
    return max(0, min(missing_mib, unattributed_mib - declared_mib))
