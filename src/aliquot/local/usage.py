"""Who uses this machine's GPUs. Each `aliquot run` is a tenant."""

import os
import time
from contextlib import suppress

from aliquot.enforce.guard.guard import Groups, Guard, Rules
from aliquot.enforce.guard.history import Report, TenantHistory, UsageHistory
from aliquot.enforce.guard.idleness import LONGEST_GAP_SECONDS
from aliquot.enforce.guard.processes import Processes
from aliquot.enforce.guard.verdicts import Mode, Tenant, Who
from aliquot.enforce.limiter.slice_folder import GRANT_FILE
from aliquot.gpu.inventory import gpus_of
from aliquot.gpu.nvml import Driver
from aliquot.gpu.observer import Observer
from aliquot.local.owners import Owner, owner_of, size_mib
from aliquot.local.tree_guard import IDLE_FILE, PEAK_FILE
from aliquot.model.grant import GUARD_TOLERANCE_MIB

_ONLY_LOOKING = Rules(ends_processes=False, tolerance_mib=GUARD_TOLERANCE_MIB)


class LocalUsage:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._observer = Observer()
        self._history = UsageHistory()
        self._guard = Guard(
            self._observer.read, Processes(owner_of), lambda _: None, time.monotonic
        )

    def report(self) -> Report:
        gpus, now = gpus_of(self._driver), time.time()
        for gpu in gpus:
            state = self._guard.look_at(gpu.uuid, self, _ONLY_LOOKING)
            for tenant in (each for each in state.tenants if each.mode == "enforced"):
                if history := _history_of(tenant.who.uid):
                    self._history.tenants[gpu.uuid, tenant.who] = history
            self._history.see(gpu.uuid, state._replace(), now)
            idle = {t.who: _idle_seconds(t.who.uid) for t in state.tenants if t.mode == "enforced"}
            known = {who: seconds for who, seconds in idle.items() if seconds is not None}
            self._history.idleness[gpu.uuid].seconds = known
            self._history.utilization[gpu.uuid] = self._observer.utilization(gpu.uuid)
        node = {"name": os.uname().nodename, "simulated": self._driver.simulated, "guard": None}
        node |= {"gpus": [self._history.card_report(gpu, now) for gpu in gpus], "endings": []}
        node["problem"] = "; ".join(self._driver.unreadable.values())
        return {"simulated": self._driver.simulated, "nodes": [node]}

    def tenants(self, uuid: str, groups: Groups) -> list[Tenant]:
        tenants = []
        for owner, processes in groups.items():
            assert isinstance(owner, Owner)
            limit_mib = size_mib(owner.folder, uuid)
            mode: Mode = "enforced" if limit_mib else "unmanaged"
            tenants.append(Tenant(Who(owner.folder, pod=owner.name), mode, limit_mib, processes))
        return tenants


def _idle_seconds(folder: str) -> float | None:
    """By its keeper's word, while that is fresh."""
    with suppress(OSError, ValueError), open(os.path.join(folder, IDLE_FILE), "rb") as file:
        if time.time() - os.fstat(file.fileno()).st_mtime < LONGEST_GAP_SECONDS:
            return int(file.read(20))
    return None


def _history_of(folder: str) -> TenantHistory | None:
    with suppress(OSError, ValueError), open(os.path.join(folder, PEAK_FILE), "rb") as file:
        return TenantHistory(os.stat(os.path.join(folder, GRANT_FILE)).st_mtime, int(file.read(20)))
    return None
