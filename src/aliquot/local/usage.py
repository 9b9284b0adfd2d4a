"""Who uses this machine's GPUs. Each `aliquot run` is a tenant."""

import os
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from aliquot.enforce.guard.guard import Groups, Guard, Rules
from aliquot.enforce.guard.history import Report, TenantHistory, UsageHistory
from aliquot.enforce.guard.processes import Processes
from aliquot.enforce.guard.verdicts import Mode, Tenant, Who
from aliquot.enforce.limiter.libraries import LIMITER
from aliquot.enforce.limiter.slice_folder import GRANT_FILE, read_grant
from aliquot.gpu.inventory import gpus_of
from aliquot.gpu.nvml import Driver
from aliquot.gpu.observer import Observer
from aliquot.host import proc
from aliquot.host.proc import ancestors_of, name_of
from aliquot.local.tree_guard import PEAK_FILE
from aliquot.model.errors import FormatError
from aliquot.model.grant import GUARD_TOLERANCE_MIB

_ONLY_LOOKING = Rules(ends_processes=False, tolerance_mib=GUARD_TOLERANCE_MIB)


class _Owner(NamedTuple):
    name: str
    folder: str = ""  # of its slice


class LocalUsage:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._observer = Observer()
        self._history = UsageHistory()
        self._guard = Guard(
            self._observer.read, Processes(_owner_of), lambda _: None, time.monotonic
        )

    def report(self) -> Report:
        gpus, now = gpus_of(self._driver), time.time()
        for gpu in gpus:
            state = self._guard.look_at(gpu.uuid, self, _ONLY_LOOKING)
            for tenant in (each for each in state.tenants if each.mode == "enforced"):
                if history := _history_of(tenant.who.uid):
                    self._history.tenants[gpu.uuid, tenant.who] = history
            self._history.see(gpu.uuid, state._replace(), now)
            self._history.utilization[gpu.uuid] = self._observer.utilization(gpu.uuid)
        node = {"name": os.uname().nodename, "simulated": self._driver.simulated, "guard": None}
        node |= {"gpus": [self._history.card_report(gpu, now) for gpu in gpus], "endings": []}
        node["problem"] = "; ".join(self._driver.unreadable.values())
        return {"simulated": self._driver.simulated, "nodes": [node]}

    def tenants(self, uuid: str, groups: Groups) -> list[Tenant]:
        tenants = []
        for owner, processes in groups.items():
            assert isinstance(owner, _Owner)
            limit_mib = _limit_mib(owner.folder, uuid)
            mode: Mode = "enforced" if limit_mib else "unmanaged"
            tenants.append(Tenant(Who(owner.folder, pod=owner.name), mode, limit_mib, processes))
        return tenants


def _owner_of(pid: int) -> Hashable:
    """The command of an `aliquot run` is the topmost process with its limiter."""
    for each in reversed(ancestors_of(pid)):
        with suppress(PermissionError, ProcessLookupError):
            variables = proc.read(each, "environ").split(b"\0")
            preloads = (v for v in variables if v.startswith(b"LD_PRELOAD="))
            first = os.fsdecode(next(preloads, b"").partition(b"=")[2]).split(":")[0]
            if os.path.basename(first) == LIMITER:
                return _Owner(f"{name_of(each)} ({each})", os.path.dirname(first))
    return _Owner(f"{name_of(pid)} ({pid})")


def _limit_mib(folder: str, uuid: str) -> int:
    with suppress(OSError, FormatError):
        grant = read_grant(folder) if folder else ()
        return next((gpu.memory_mib for gpu in grant if gpu.uuid == uuid), 0)
    return 0


def _history_of(folder: str) -> TenantHistory | None:
    with suppress(OSError, ValueError), open(os.path.join(folder, PEAK_FILE), "rb") as file:
        return TenantHistory(os.stat(os.path.join(folder, GRANT_FILE)).st_mtime, int(file.read(20)))
    return None
