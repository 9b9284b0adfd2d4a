"""Parks and wakes real processes, and kills the parker or a tenant in every phase.

    aliquot sim --gpu T4 -- python -m tests.support.cycles CYCLES SEED

The parker is the agent's own. It runs in a fork of this process, so that it restarts at once.
"""

import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from aliquot.enforce.parking.parker import Parker
from aliquot.enforce.parking.record import Phase, read_record
from aliquot.enforce.parking.steps import Spec
from aliquot.gpu.nvml import read_driver
from aliquot.gpu.observer import Observer
from aliquot.local.parker import InThreads
from aliquot.local.preload import prepare_slice
from aliquot.model.grant import PARKS, GrantedGpu
from aliquot.placement.parking import Timing
from tests.support.commands import ROOT, aliquot

SLICE_MIB, PLACES = 1024, 2
PROCESSES = (1, 2, 1, 2, 1)  # of each slice
STRANDED_SECONDS = 30
BRISK = Timing(idle_seconds=0.004, least_stay_seconds=0.008, patience_seconds=0.03)
KILLS = [f"{who} in {phase}" for who in ("parker", "tenant") for phase in Phase]


def cycles(count, seed=0):
    command = "sim", "--gpu=T4", "--", sys.executable, "-m", "tests.support.cycles", count, seed
    result = aliquot(*command, cwd=ROOT, timeout=120 + count)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return json.loads(result.stdout)


def _folder_of(pid):
    preloads = Path(f"/proc/{pid}/environ").read_text().partition("LD_PRELOAD=")[2]
    return Path(preloads.partition(":")[0]).parent


def _park(specs, chance, log):
    """Until it kills itself, which may be in the middle of a call to the driver."""
    own = os.getpid()
    who, _, phase = chance.choice(KILLS).split()
    steps_left = chance.randrange(1, 12)
    ends_at = time.monotonic() + 0.5

    def strike(key, note):
        log.send(note)
        if who == "parker":
            os.kill(own, signal.SIGKILL)
        for pid in chance.sample(pids_of(key), 1) if pids_of(key) else ():
            log.send(pid)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def pids_of(key):
        record = parker.slices[key].steps.record
        return [each.pid for each in record.processes or record.restored]

    def step_in(key):
        nonlocal steps_left
        if parker.slices[key].phase == phase and (steps_left := steps_left - 1) == 0:
            delay = chance.choice((0, 0, 0.0002, 0.001))
            if not delay:
                strike(key, f"{who} in {phase}")
            else:
                threading.Timer(delay, strike, (key, "soon after")).start()

    def hear(key, news):
        if news.kind in ("lost", "not-parkable", "waits"):
            log.send(f"FAULT: {key} {news.text}")
        if news.kind == "woken" and phase == Phase.ENDING and steps_left > 0:
            doomed = pids_of(key)[:1]  # as the guard would
            for pid in doomed:
                log.send(pid)
            parker.end(key, frozenset(doomed))
        step_in(key)

    class Driver(InThreads):
        async def call(self, method, *arguments):
            busy = (k for k, each in parker.slices.items() if each.job is asyncio.current_task())
            for key in busy:
                step_in(key)
            return await super().call(method, *arguments)

    async def run():
        parker.follow(specs, {spec.uuid: PLACES * SLICE_MIB for spec in specs.values()})
        running = asyncio.create_task(parker.run(0.002))
        await asyncio.wait([running], timeout=ends_at - time.monotonic())
        os.kill(own, signal.SIGKILL) if not running.done() else running.result()

    parker = Parker(Driver(), hear, BRISK)
    asyncio.run(run())


class _Tenant:
    def __init__(self, environment, seed):
        program = Path(__file__).with_name("cycling_tenant.py")
        self.environment, self.heard_at = environment, time.monotonic()
        self.process = subprocess.Popen(
            [sys.executable, "-IS", program, str(seed)], env=environment, stdout=subprocess.PIPE
        )
        os.set_blocking(self.process.stdout.fileno(), False)

    def listen(self):
        dots = len(self.process.stdout.read() or b"")
        self.heard_at = time.monotonic() if dots else self.heard_at
        assert time.monotonic() - self.heard_at < STRANDED_SECONDS, "a waker is stranded"
        return dots


def _main(count, seed, root):
    chance, uuid = random.Random(seed), read_driver().cards[0].uuid
    specs, tenants = {}, []
    for number, processes in enumerate(PROCESSES):
        folder = Path(tempfile.mkdtemp(dir=root))
        grant = (GrantedGpu(uuid, SLICE_MIB, flags=PARKS),)
        environment = prepare_slice(str(folder), grant, dict(os.environ))
        environment["ALIQUOT_SIM_CONTEXT_MIB"] = "2"
        specs[str(number)] = Spec(
            folder, uuid, SLICE_MIB, 0.02, lambda pid, its=folder: _folder_of(pid) == its
        )
        tenants += [_Tenant(environment, chance.random()) for _ in range(processes)]
    forks, observer = multiprocessing.get_context("fork"), Observer()
    heard, log = forks.Pipe(duplex=False)
    kills, doomed, checks, most, woken, parker = Counter(), set(), 0, 0, 0, None
    try:
        while woken < count or not all(map(kills.get, KILLS)):
            if not (parker and parker.is_alive()):
                assert not parker or parker.exitcode == -signal.SIGKILL, "the parker has crashed"
                woken = sum(read_record(spec.folder).status.wakes for spec in specs.values())
                parker = forks.Process(
                    target=_park, args=(specs, random.Random(chance.random()), log)
                )
                parker.start()
            ended = [each for each in tenants if each.process.poll() is not None]
            while heard.poll():
                said = heard.recv()
                assert not str(said).startswith("FAULT"), said
                doomed.add(said) if isinstance(said, int) else kills.update([said])
            for each in ended:
                assert each.process.returncode == -signal.SIGKILL and each.process.pid in doomed
                each.process.stdout.close()
                tenants[tenants.index(each)] = _Tenant(each.environment, chance.random())
            checks += sum(each.listen() for each in tenants)
            # NVML's list is not of one moment, so only those on two lists were there together.
            pids = observer.read(uuid).processes.keys() & observer.read(uuid).processes.keys()
            here = {t.environment["LD_PRELOAD"] for t in tenants if t.process.pid in pids}
            most = max(most, len(here))
            assert most <= PLACES, "the card is overbooked"
            time.sleep(0.001)
    finally:
        for process in (parker, *(each.process for each in tenants)):
            process.kill()
    return {"cycles": woken, "checks": checks, "mostOnTheCard": most, "kills": kills}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/dev/shm", ignore_cleanup_errors=True) as scratch:
        print(json.dumps(_main(int(sys.argv[1]), int(sys.argv[2]), scratch)))
