"""Random programs that take only what the limiter gives them, on a fully booked card.

    aliquot sim --gpu H100:CARD_MIB -- python -m tests.support.well_behaved PROBE FIRST_SEED COUNT

Three run at a time, beside a neighbour that keeps taking all of its slice. The guard and the
corrections keep the agent's timing. It prints what happened, as JSON.
"""

import json
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aliquot.agent.monitor.guard_thread import ROUND_SECONDS
from aliquot.enforce.guard.guard import UNDOING_SECONDS, Guard, Rules
from aliquot.enforce.guard.loop import GuardLoop, Scope
from aliquot.enforce.guard.processes import Processes
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.enforce.limiter.correction import Corrector
from aliquot.enforce.limiter.slice_folder import read_refusals
from aliquot.gpu.nvml import read_driver
from aliquot.gpu.observer import Observer
from aliquot.local.preload import prepare_slice
from aliquot.model.grant import GUARD_TOLERANCE_MIB, GrantedGpu
from tests.support import code, fatbins
from tests.support.probe import MIB, OUT_OF_MEMORY, Probe

SLICES_MIB = (1536, 3072, 6144, 2048)  # The last is the neighbour's.
CARD_MIB = sum(SLICES_MIB)


class Node:
    def __init__(self, folder, program):
        self.uuid, self.folder, self.program = read_driver().cards[0].uuid, folder, program
        self.folders = [tempfile.mkdtemp(dir=folder) for _ in SLICES_MIB]
        self.environments = [
            prepare_slice(each, (GrantedGpu(self.uuid, mib),), dict(os.environ))
            for each, mib in zip(self.folders, SLICES_MIB, strict=True)
        ]
        self.owners, self.problems, self.counts = {}, [], Counter()
        self.is_watched, self.is_done = threading.Event(), threading.Event()

    def tenants(self, uuid, groups):
        return [
            Tenant(Who(pod=str(number)), "enforced", mib, groups.get(number, {}))
            for number, mib in enumerate(SLICES_MIB)
        ]

    def watch(self):
        observer = Observer()
        correct = partial(Corrector(observer.figures).run_round, self.folders)
        processes = Processes(self.owners.get)
        guard = Guard(observer.read, processes, self.problems.append, time.monotonic)
        scope = Scope([self.uuid], self, Rules(True, GUARD_TOLERANCE_MIB))
        loop = GuardLoop(guard, correct, lambda: scope, self.review, ROUND_SECONDS)
        while not self.is_done.is_set():
            loop.run_cycle()
            self.problems += [loop.problem] * bool(loop.problem)
            self.is_watched.set()

    def review(self, states, began):
        state = states[self.uuid]
        self.problems += [f"over: {t}" for t in state.tenants if t.used_mib > t.limit_mib]
        self.problems += [state.blind] * bool(state.blind)
        self.counts["looks at a nearly full card"] += state.reading.free_mib < 1024


class Program:
    def __init__(self, node, number, seed):
        self.node, self.number, self.seed = node, number, seed
        self.chance, self.workers = random.Random(seed), []
        self.refusals = self.count_refusals()

    def count_refusals(self):
        return read_refusals(self.node.folders[self.number])[self.node.uuid]

    def succeeds(self, what, status):
        """A refusal that the limiter has not counted is the card's."""
        assert status in (0, OUT_OF_MEMORY), f"{what} gave {status}"
        self.node.counts[f"{what} {'refused' if status else 'done'}"] += 1
        if status:
            self.refusals += 1
            assert self.count_refusals() >= self.refusals, f"the card itself refused {what}"
        return status == 0

    def add_workers(self, count=1):
        """They make their contexts at one moment."""
        loading = "EAGER" if self.seed % 5 == 1 else "LAZY"
        environment = self.node.environments[self.number] | {"CUDA_MODULE_LOADING": loading}
        fresh = [Probe([self.node.program], environment) for _ in range(count)]
        for probe in fresh:
            self.node.owners[probe.process.pid] = self.number
            probe.kernels, probe.addresses = [], []
            probe.must("cuInit", 0)
        for probe in fresh:
            probe.send("cuDevicePrimaryCtxRetain", "&", 0)
        for probe in fresh:
            status, context = probe.receive()
            if self.succeeds("context", status):
                probe.must("cuCtxSetCurrent", context)
                self.workers.append(probe)
            else:
                probe.finish()

    def more_workers(self, probe):
        self.add_workers(self.chance.randint(1, 6))

    def second_context(self, probe):
        if self.succeeds("context", probe.call("cuCtxCreate_v2", "&", 0, 0)[0]):
            probe.kernels = [each for each in probe.kernels if each[0] is not code.load_module]

    def load(self, probe):
        pick = self.chance.choice
        load = pick([code.load_module, code.load_library, code.load_preserved_library])
        form = pick(["ptx", "ptx", fatbins.LZ4, fatbins.ZSTD, fatbins.ZSTD, "opaque"])
        # No tool of NVIDIA's makes an opaque image, and only the headroom stands behind one.
        mib = pick([0, 4, 24] if form == "opaque" else [0, 10, 100, 350, 500, 1200])
        path = code.image(self.node.folder, mib, pick([0, 0, 1536, 2048, 6000]), form == "opaque")
        if isinstance(form, list):
            path = fatbins.fatbin(f"{path}.fatbin", form, (70, path))
        status, kernel = load(probe, path)
        probe.kernels += [(load, kernel)] * self.succeeds("load", status)

    def launch(self, probe):
        if not probe.kernels:
            self.load(probe)
        if probe.kernels:
            self.succeeds("launch", code.launch(probe, self.chance.choice(probe.kernels)[1]))

    def graph(self, probe):
        if not probe.kernels:
            return self.load(probe)
        kernel = self.chance.choice(probe.kernels)[1]
        status, graph = code.captured(probe, kernel, self.chance.choice([1, 20, 300]))
        if self.succeeds("capture", status):
            status, executable = code.instantiate(probe, graph)
            if self.succeeds("graph", status):
                probe.must("cuGraphLaunch", executable, 0)
        return None

    def allocate(self, probe, mib=None):
        mib = mib or self.chance.choice([1, 64, 300, 1000])
        status, address = probe.call("cuMemAlloc_v2", "&", mib * MIB)
        probe.addresses += [address] * self.succeeds("allocation", status)
        return status == 0

    def take_what_is_free(self, probe):
        if mib := probe.free_bytes() // MIB:
            self.allocate(probe, mib)

    def fill(self, probe):
        for mib in (512, 64, 2):
            while self.allocate(probe, mib):
                pass

    def free(self, probe):
        while probe.addresses and self.chance.random() < 0.8:
            probe.must("cuMemFree_v2", probe.addresses.pop(0))

    def run(self):
        steps = [self.more_workers, self.second_context, self.take_what_is_free, self.graph]
        steps += [self.load, self.launch, self.allocate, self.fill, self.free, self.launch] * 2
        self.add_workers()
        assert self.workers, "an empty slice had no room for a context"
        for _ in range(self.chance.randint(3, 14)):
            self.chance.choice(steps)(self.chance.choice(self.workers))
        self.fill(self.workers[0])
        # Some stay for longer than the guard would spare them.
        time.sleep(UNDOING_SECONDS + 0.7 if self.chance.random() < 0.1 else 0.3)
        self.node.counts["programs"] += 1

    def keep_taking_all(self):
        self.add_workers()
        (probe,) = self.workers
        while not self.node.is_done.is_set():
            self.fill(probe)
            time.sleep(self.chance.random() / 2)
            self.free(probe)

    def outcome_of(self, job):
        try:
            job()
            for probe in self.workers:
                probe.must("cuCtxSynchronize")
        except AssertionError as error:
            self.node.problems.append(f"seed {self.seed}: {error}")
        for probe in self.workers:
            probe.kill()


def run_all(node, number, seeds):
    for seed in seeds:
        program = Program(node, number, seed)
        program.outcome_of(program.run)


def main(program, first_seed, count):
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(5) as threads:
        node = Node(folder, program)
        beside = [threads.submit(node.watch)]
        node.is_watched.wait(60)
        neighbour = Program(node, 3, -1)
        beside.append(threads.submit(neighbour.outcome_of, neighbour.keep_taking_all))
        seeds = range(first_seed, first_seed + count)
        jobs = [
            threads.submit(run_all, node, n, [s for s in seeds if s % 3 == n]) for n in range(3)
        ]
        try:
            for job in jobs:
                job.result()
        finally:
            node.is_done.set()
        for job in beside:
            job.result()
    print(json.dumps({"problems": list(map(str, node.problems)), "counts": node.counts}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
