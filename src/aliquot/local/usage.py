"""Who uses this machine's GPUs. Each `aliquot run` is a tenant."""

import os
import time
from collections.abc import Iterator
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
from aliquot.host.proc import descendants_of
from aliquot.local.owners import PARKING_FILE, Owner, owner_of, size_mib
from aliquot.local.reservations import CardRoom
from aliquot.local.tree_guard import IDLE_FILE, PEAK_FILE
from aliquot.model.codec import decode
from aliquot.model.errors import FormatError
from aliquot.model.grant import GUARD_TOLERANCE_MIB
from aliquot.model.parking import Parking, parking_report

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
            # As a new object, since the guard would not know that a parked command has changed.
            state = self._guard.look_at(gpu.uuid, _Commands(), _ONLY_LOOKING)
            for tenant in (each for each in state.tenants if each.mode == "enforced"):
                if history := _history_of(tenant.who.uid):
                    self._history.tenants[gpu.uuid, tenant.who] = history
            self._history.see(gpu.uuid, state._replace(), now)
            idle = {t.who: _idle_seconds(t.who.uid) for t in state.tenants if t.mode == "enforced"}
            known = {who: seconds for who, seconds in idle.items() if seconds is not None}
            self._history.idleness[gpu.uuid].seconds = known
            self._history.utilization[gpu.uuid] = self._observer.utilization(gpu.uuid)
        node = {"name": os.uname().nodename, "simulated": self._driver.simulated, "guard": None}
        cards = [self._history.card_report(gpu, now) for gpu in gpus]
        node |= {"gpus": cards, "endings": []}
        for tenant in (tenant for card in cards for tenant in card["tenants"]):
            tenant["parking"] = parking_report(_parking_of(tenant["uid"]))
        node["problem"] = "; ".join(self._driver.unreadable.values())
        return {"simulated": self._driver.simulated, "nodes": [node]}


class _Commands:
    def tenants(self, uuid: str, groups: Groups) -> list[Tenant]:
        tenants = []
        parked: Groups = {owner: {} for owner in _parkable_on(uuid)}
        for owner, processes in {**parked, **groups}.items():
            assert isinstance(owner, Owner)
            limit_mib = size_mib(owner.folder, uuid)
            mode: Mode = "enforced" if limit_mib else "unmanaged"
            tenants.append(Tenant(Who(owner.folder, pod=owner.name), mode, limit_mib, processes))
        return tenants


def _parkable_on(uuid: str) -> Iterator[Owner]:
    """NVML does not list them while they are parked."""
    for keeper in (each.pid for each in CardRoom(uuid).others() if each.parks):
        with suppress(OSError):
            owners = map(owner_of, descendants_of(keeper)[:1])
            yield from (owner for owner in owners if owner.folder)


def _parking_of(folder: str) -> Parking | None:
    with suppress(OSError, FormatError), open(os.path.join(folder or "/", PARKING_FILE)) as file:
        return decode(file.read(), Parking)
    return None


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
