"""What the guard has seen over time, and the report that `top` and the metrics are made of.

The guard's thread writes, and others read, so containers here are replaced and never changed.
"""

from collections import Counter
from collections.abc import Set
from typing import Any, NamedTuple

from aliquot.enforce.guard.guard import CardState, Finding
from aliquot.enforce.guard.idleness import CardIdleness, Shares
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.gpu.nvml import HANGS
from aliquot.gpu.observer import Reading
from aliquot.model.inventory import Gpu
from aliquot.model.sizing import enough_mib, if_far_smaller, is_watched_enough

Report = dict[str, Any]

ENDINGS_KEPT = 50
_UNSEEN = CardState(Reading(), [], "NVML has not answered yet")


class TenantHistory(NamedTuple):
    since: float
    peak_mib: int = 0
    findings: Counter[str] = Counter()


class UsageHistory:
    def __init__(self) -> None:
        self.began_unseen: Set[str] = frozenset()  # pods that ran before the first look
        self.states: dict[str, CardState] = {}
        self.utilization: dict[str, Shares] = {}
        self.idleness: dict[str, CardIdleness] = {}
        self.peaks: dict[str, int] = {}
        self.tenants: dict[tuple[str, Who], TenantHistory] = {}
        self.endings: tuple[tuple[float, Finding], ...] = ()

    def see(self, uuid: str, state: CardState, now: float) -> None:
        if self.states.get(uuid) is state:
            return
        self.states = self.states | {uuid: state}
        if uuid not in self.idleness:
            self.idleness = self.idleness | {uuid: CardIdleness()}
        self.idleness[uuid].see(state)
        self.peaks = self.peaks | {uuid: max(self.peaks.get(uuid, 0), state.reading.used_mib)}
        changes = {}
        for tenant in state.tenants:
            earlier = self.tenants.get((uuid, tenant.who))
            if tenant.mode != "unmanaged" and (not earlier or tenant.used_mib > earlier.peak_mib):
                changes[uuid, tenant.who] = (earlier or TenantHistory(now))._replace(
                    peak_mib=tenant.used_mib
                )
        if changes:
            self.tenants = self.tenants | changes

    def note(self, finding: Finding, now: float) -> None:
        key = finding.uuid, finding.tenant.who
        earlier = self.tenants.get(key, TenantHistory(now))
        later = TenantHistory(
            earlier.since,
            max(earlier.peak_mib, finding.tenant.used_mib),
            earlier.findings + Counter([finding.kind]),
        )
        self.tenants = self.tenants | {key: later}
        if finding.pids:
            self.endings = (*self.endings, (now, finding))[-ENDINGS_KEPT:]

    def keep_only(self, pod_uids: Set[str]) -> None:
        self.tenants = {k: v for k, v in self.tenants.items() if k[1].uid in pod_uids}

    def idle_seconds(self, uuid: str, who: Who) -> float | None:
        return self.idleness[uuid].seconds.get(who) if uuid in self.idleness else None

    def card_report(self, gpu: Gpu, now: float) -> Report:
        """A figure that NVML does not give now is None."""
        state = self.states.get(gpu.uuid, _UNSEEN)
        state = state._replace(blind=gpu.blind or state.blind)
        tenants = _merged(state.tenants + self._ended_without_a_name(gpu.uuid))
        booked = [tenant for tenant in tenants if not tenant.is_provisional]
        is_old = state.blind == HANGS
        shares = None if is_old else self.utilization.get(gpu.uuid)
        has_figures = not is_old and (state.reading.used_mib or state.reading.free_mib)
        unmanaged_mib = sum(t.used_mib for t in tenants if t.mode == "unmanaged")
        return {
            **gpu.identity_report(),
            "cardMiB": gpu.card_mib,
            "bookedMiB": sum(tenant.limit_mib for tenant in booked),
            "usedMiB": state.reading.used_mib if has_figures else None,
            "peakMiB": self.peaks.get(gpu.uuid, 0),
            "bookedComputePercent": sum(tenant.compute_percent or 0 for tenant in booked),
            "unmanagedMiB": None if state.blind else unmanaged_mib,
            "unsoldMiB": gpu.unsold_mib,
            "unattributedMiB": None if state.blind else state.unattributed_mib,
            "usedComputePercent": None if shares is None else min(100, round(sum(shares.values()))),
            "withheld": gpu.withheld,
            "blind": state.blind,
            "tenants": [self._tenant_report(gpu.uuid, t, state, shares, now) for t in tenants],
        }

    def _ended_without_a_name(self, uuid: str) -> list[Tenant]:
        """No booking stands for these, and their count must outlast their processes."""
        return [
            Tenant(who, "enforced", is_provisional=True)
            for (card, who), history in self.tenants.items()
            if card == uuid and not who.container and history.findings["ended"]
        ]

    def _tenant_report(
        self, uuid: str, tenant: Tenant, state: CardState, shares: Shares, now: float
    ) -> Report:
        history = self.tenants.get((uuid, tenant.who), TenantHistory(now, tenant.used_mib))
        # What no process explains, such as managed memory, may be this tenant's.
        enough = if_far_smaller(
            enough_mib(history.peak_mib + state.unattributed_mib), tenant.limit_mib
        )
        enough = None if state.blind or tenant.is_provisional else enough
        watched, from_start = now - history.since, tenant.who.uid not in self.began_unseen
        # NVML puts an MPS client's work down to the server, so its own figure would be 0.
        known = shares if state.reading.mps_clients.isdisjoint(tenant.processes) else None
        busy = None if known is None else sum(known.get(pid, 0) for pid in tenant.processes)
        idle = None if state.blind else self.idle_seconds(uuid, tenant.who)
        return _names(tenant.who) | {
            "mode": tenant.mode,
            "bookedMiB": 0 if tenant.is_provisional else tenant.limit_mib,
            "usedMiB": None if state.blind else tenant.used_mib,
            "peakMiB": history.peak_mib,
            "watchedSeconds": round(watched),
            "watchedFromStart": from_start,
            "enoughSoFarMiB": enough,
            "enoughMiB": enough if is_watched_enough(watched, from_start) else None,
            "bookedComputePercent": tenant.compute_percent,
            "usedComputePercent": None if busy is None else min(100, round(busy)),
            "idleSeconds": None if idle is None else int(idle),
            "findings": dict(history.findings),
        }

    def endings_report(self, now: float, pod_uids: Set[str]) -> list[Report]:
        return [
            _names(finding.tenant.who)
            | {"action": finding.kind, "uuid": finding.uuid, "secondsAgo": round(now - time)}
            | {"usedMiB": finding.tenant.used_mib, "bookedMiB": finding.tenant.limit_mib}
            | {"podIsGone": finding.tenant.who.uid not in pod_uids}
            for time, finding in self.endings
        ]


def _names(who: Who) -> Report:
    return {"uid": who.uid, "namespace": who.namespace, "name": who.pod, "container": who.container}


def _merged(tenants: list[Tenant]) -> list[Tenant]:
    """A restarted container's old processes may outlast it for a moment."""
    by_who: dict[Who, Tenant] = {}
    for tenant in tenants:
        earlier = by_who.get(tenant.who, tenant)
        by_who[tenant.who] = earlier._replace(processes={**earlier.processes, **tenant.processes})
    return sorted(by_who.values(), key=lambda t: (t.mode == "unmanaged", t.who[1:]))
