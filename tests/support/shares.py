"""Runs `busy.c` as tenants with compute shares, on the simulator or on a real card."""

import os
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from aliquot.local.preload import prepare_slice
from aliquot.local.status_folders import CardMember, Wish
from aliquot.model.grant import MAY_BURST, GrantedGpu
from aliquot.model.turns import GOES_FIRST_OFFSET, SHARE_STATUS, STATUS_MAGIC, VERSION
from native import build

KERNELS = build.NATIVE.parent / "src/aliquot/probes/bench/kernels.ptx"
SECOND, MS, US = 10**9, 10**6, 10**3
# Kernels between two synchronisations, so that the gaps between those do not count.
BATCH_NS = 10 * MS
FIRST_GUESS_NS = 4
SLICE_MIB = 8192
MEETING_NS = 150 * MS  # for the slices to find each other


def compile_busy(output, compiler):
    build.compile_c(compiler, output, [str(Path(__file__).with_name("busy.c"))])
    return output


def claim_the_card_for_good(slice_folder):
    """In a tenant's status: it is busy, waits, goes first and has never been served."""
    status = bytearray(SHARE_STATUS.pack(STATUS_MAGIC, VERSION, 1, 2**62, 2**62, -(2**62), 0, 0))
    status[GOES_FIRST_OFFSET] = 1
    with open(os.path.join(slice_folder, "notice0"), "r+b") as file:
        file.write(status)


class Tenant(NamedTuple):
    share: int | None  # 0 has a slice without a share, and None has no limiter
    kernel_ns: int = MS
    processes: int = 1
    burst: bool = False
    begins: float = 0.0
    options: dict = {}
    urgent: bool = False


class Work(NamedTuple):
    """What one tenant completed."""

    batches: list  # when each ended, in seconds from the start; its GPU time; how long it took

    def percent(self, begin, end):
        """A batch that straddles either end counts in part."""
        done = 0
        for ended, gpu_seconds, took in self.batches:
            done += gpu_seconds * max(0, min(ended, end) - max(ended - took, begin)) / took
        return 100 * done / (end - begin)

    def latency_ms(self, percentile):
        waits = sorted(took for _, _, took in self.batches)
        return 1000 * waits[len(waits) * percentile // 100]


class Card:
    """`churn` does a fixed amount of work. `spin` would go on counting while it is switched out."""

    def __init__(self, folder, program, uuid, environment):
        self.folder, self.uuid = folder, uuid
        self._program, self._environment = program, environment
        self._round_ns = {}
        self._slices, self.slice_folders = ExitStack(), []

    def round_ns(self, grid):
        """What one round of the kernel takes on this card, by the quickest of several runs."""
        if grid not in self._round_ns:
            self._round_ns[grid] = guess = FIRST_GUESS_NS * max(1, grid // 256)
            (work,) = self.run([Tenant(None, options={"grid": grid})], 0.2)
            self._round_ns[grid] = guess * min(took / done for _, done, took in work.batches)
        return self._round_ns[grid]

    def environment(self, tenant):
        if tenant.share is None:
            return self._environment
        environment = self._slices.enter_context(self.slice_for(tenant))
        self.slice_folders.append(os.path.dirname(environment["LD_PRELOAD"].split(":")[0]))
        return environment

    @contextmanager
    def slice_for(self, tenant):
        folder = tempfile.mkdtemp(dir=self.folder)
        flags, wish = MAY_BURST * tenant.burst, Wish(tenant.share, tenant.burst, tenant.urgent)
        granted = GrantedGpu(self.uuid, SLICE_MIB, tenant.share or None, flags=flags)
        environment = prepare_slice(folder, (granted,), self._environment)
        member = CardMember(folder, self.uuid, wish, environment)
        threading.Thread(target=member.keep_looking, daemon=True).start()
        try:
            yield environment
        finally:
            member.leave()

    def run(self, tenants, seconds, meanwhile=lambda processes: None):
        """`meanwhile` gets each tenant's processes once they have begun."""
        for tenant in tenants:
            self.round_ns(tenant.options.get("grid", 1))
        groups = [self._start(tenant) for tenant in tenants]
        everyone = [process for group in groups for process in group]
        try:
            for process in everyone:
                assert process.stdout.readline() == "ready\n", process.stderr.read()
            start = time.monotonic_ns() + MEETING_NS
            for tenant, group in zip(tenants, groups, strict=True):
                for process in group:
                    process.stdin.write(
                        f"{start + int(tenant.begins * SECOND)} {start + int(seconds * SECOND)}\n"
                    )
                    process.stdin.flush()
            with ThreadPoolExecutor(len(everyone)) as readers:
                outputs = [
                    [readers.submit(self._output, p, seconds) for p in group] for group in groups
                ]
                meanwhile(groups)
            return [
                self._work(t, [o.result() for o in out], start)
                for t, out in zip(tenants, outputs, strict=True)
            ]
        finally:
            for process in everyone:
                process.kill()
                process.wait()
            self._slices.close()
            self.slice_folders.clear()

    def _start(self, tenant):
        options = {"depth": max(1, BATCH_NS // tenant.kernel_ns)} | tenant.options
        rounds = round(tenant.kernel_ns / self.round_ns(options.get("grid", 1)))
        command = [self._program, KERNELS, "churn", str(rounds)]
        command += (f"{name}={value}" for name, value in options.items())
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = self.environment(tenant)
        return [
            subprocess.Popen(command, env=environment, text=True, **pipes)
            for _ in range(tenant.processes)
        ]

    def _output(self, process, seconds):
        output, errors = process.communicate(timeout=seconds + 60)
        assert process.returncode in (0, -9), errors
        return output.splitlines()[: -1 if process.returncode else None]

    def _work(self, tenant, outputs, start):
        rows = (map(int, line.split()) for output in outputs for line in output)
        return Work(
            [
                ((at - start) / SECOND, n * tenant.kernel_ns / SECOND, took / SECOND)
                for at, n, took in rows
            ]
        )
