"""Each copy counts against the host memory that it shares with another, and against no other."""

import asyncio
import os
import threading
from pathlib import Path

import pytest

from aliquot.enforce.parking import obstacles
from aliquot.enforce.parking.parker import Parker
from aliquot.enforce.parking.record import Phase
from aliquot.enforce.parking.steps import Spec
from aliquot.gpu.checkpoint import Checkpoints, ProcessState
from aliquot.gpu.observer import Reading
from aliquot.host.memory import Headroom
from aliquot.local.preload import prepare_slice
from aliquot.model.grant import PARKS, GrantedGpu
from aliquot.model.parking import Obstacle
from tests.support.agent import in_a_loop
from tests.support.builders import uuid

PIDS = os.getpid(), os.getppid()


class SlowDriver:
    """Each process holds 1000 MiB, and no copy ends."""

    def __init__(self):
        self.locked, self.copying = [], []

    async def call(self, method, pid, *_):
        if method is Checkpoints.checkpoint:
            self.copying.append(pid)
            await asyncio.Future()
        self.locked += [pid] * (method is Checkpoints.lock)
        state = ProcessState.LOCKED if pid in self.locked else ProcessState.RUNNING
        reading = Reading(2000, 0, dict.fromkeys(PIDS, 1000))
        return {Checkpoints.read: reading, Checkpoints.state: state}.get(method, "")


@pytest.mark.parametrize(
    ("all_pods_mib", "host_mib", "parked"), [(2500, 2500, 2), (1500, 2500, 1), (2500, 1500, 1)]
)
@in_a_loop
async def test_two_parks_at_once(tmp_path, monkeypatch, all_pods_mib, host_mib, parked):
    shared = [Headroom(all_pods_mib, 3000, Path("pods")), Headroom(host_mib, 4000)]
    rooms = {pid: [Headroom(1500, 1600, Path(f"pods/{pid}")), *shared] for pid in PIDS}
    together, looks = threading.Barrier(2), iter(range(4))

    def nothing_is_mapped(processes):
        if next(looks, None) is not None:  # Both look before either has found its room.
            together.wait(10)
        return ()

    monkeypatch.setattr(obstacles, "headrooms", rooms.get)
    monkeypatch.setattr(obstacles, "_by_what_is_mapped", nothing_is_mapped)
    specs = {}
    for pid in PIDS:
        (folder := tmp_path / str(pid)).mkdir()
        prepare_slice(str(folder), (GrantedGpu(uuid(0), 8000, None, flags=PARKS),), {})
        specs[str(pid)] = Spec(folder, uuid(0), 8000, 60, pid.__eq__)
    parker = Parker(driver := SlowDriver(), lambda *_: None)
    parker.follow(specs, {})
    slices = list(parker.slices.values())
    for each in slices:
        each.steps.save(phase=Phase.RUNNING)
    jobs = [each.park(insists=False) for each in slices]
    async with asyncio.timeout(30):
        while len(driver.copying) + sum(job.done() for job in jobs) < 2:
            await asyncio.sleep(0.01)
    refusals = [why.reason for each in slices if (why := each.status.obstacle)]
    assert (len(driver.copying), refusals) == (parked, [Obstacle.HOST_MEMORY] * (2 - parked))
    parker.follow({}, {})
