"""Several processes in one slice."""

import ctypes
import fcntl
import itertools
import os
import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from aliquot.enforce.limiter.slice_folder import (
    GRANT_FILE,
    LIVE_FILE,
    MEASURED_FILE,
    USAGE_FILE,
    read_holdings,
)
from aliquot.model.grant import HEADROOM_MIB
from tests.support.a30 import ESTIMATE_MIB, IDLE_MIB
from tests.support.probe import MIB, NOT_PERMITTED, OUT_OF_MEMORY
from tests.support.ways import WAYS

PTRACE_SINGLESTEP = 9


def folder_of(environment):
    return Path(environment["LD_PRELOAD"]).parent


def test_of_racing_processes_exactly_as_many_win_as_fit(machine):
    environment = machine.slice(4096)
    probes = [machine.probe(environment).start() for _ in range(3)]
    for size, winners in [(3072 * MIB, 1), (1500 * MIB, 2)] * 150:
        for probe in probes:
            probe.send("cuMemAlloc_v2", "&", size)
        answers = [probe.receive() for probe in probes]
        assert sum(status == 0 for status, _ in answers) == winners
        for probe, (_, address) in zip(probes, answers, strict=True):
            probe.must("cuMemFree_v2", address)


@pytest.mark.parametrize(("largest", "refusals"), [(3 * MIB, False), (150 * MIB, True)])
def test_threads_in_several_processes_leave_nothing_behind(machine, largest, refusals):
    environment = machine.slice(1024)
    probes = [machine.probe(environment).start() for _ in range(2)]
    for probe in probes:
        probe.send("churn", 4, 10_000, 1, largest)
    for probe in probes:
        failed, refused = probe.receive()
        assert (failed, refused > 0) == (0, refusals)
    assert probes[0].nvml_mib()[2] == 2 * ESTIMATE_MIB + HEADROOM_MIB


def test_a_process_killed_at_any_moment_leaks_nothing(machine):
    environment, chance = machine.slice(1024), random.Random(1)
    survivor = machine.probe(environment).start()
    room = survivor.free_bytes()
    for _ in range(40):
        victim = machine.probe(environment).start()
        victim.send("churn", 2, 10**9, 1, 200 * MIB)
        time.sleep(chance.uniform(0, 0.005))
        victim.kill()
        survivor.must("cuMemFree_v2", survivor.must("cuMemAlloc_v2", "&", room))


@pytest.mark.parametrize("native", ["shipped"], indirect=True)
@pytest.mark.slow
def test_nor_does_one_that_is_killed_after_any_number_of_instructions(machine):
    """KILL_STRIDE=1 tries every instruction, which takes minutes."""
    environment, libc = machine.slice(1024), ctypes.CDLL(None)
    survivor = machine.probe(environment).start()
    room = survivor.free_bytes()
    for steps in itertools.count(0, int(os.environ.get("KILL_STRIDE", "31"))):
        victim = machine.probe(environment).start()
        victim.must("stepped", 200 * MIB)
        pid, stepped = victim.process.pid, 0
        while (stopped := os.WIFSTOPPED(os.waitpid(pid, 0)[1])) and stepped < steps:
            stepped += libc.ptrace(PTRACE_SINGLESTEP, pid, None, None) == 0
        victim.kill()
        victim.finish()
        survivor.must("cuMemFree_v2", survivor.must("cuMemAlloc_v2", "&", room))
        if not stopped:
            break
    assert steps > 1000


def test_memory_stays_with_the_parent_through_fork_and_close_and_goes_with_exec(machine):
    environment = machine.slice(1024)
    probe, watcher = machine.probe(environment).start(), machine.probe(environment)
    assert probe.allocate(100 * MIB) == 0
    probe.must("close-all")
    probe.must("fork")
    assert probe.nvml_mib()[2] == watcher.nvml_mib()[2] == IDLE_MIB + 100
    probe.send("exit")
    probe.receive()
    assert watcher.nvml_mib()[2] == IDLE_MIB + 100
    probe.must("exec")
    assert watcher.nvml_mib()[2] == 0


def test_a_forked_child_does_not_keep_its_dead_parents_memory(machine):
    # The leak check would look in the child for the driver's thread, which a fork leaves behind.
    environment = machine.slice(1024) | {"ASAN_OPTIONS": "detect_leaks=0"}
    parent = machine.probe(environment).start()
    parent.must("fork")
    parent.kill()
    assert parent.nvml_mib()[2] == 0  # the child answers


def test_python_reads_what_the_limiter_writes(machine_with):
    machine = machine_with("A:8000", "B:8000")
    environment = machine.slice(1000, 2000)
    probe = machine.probe(environment).start(1)
    assert probe.allocate(10 * MIB) == 0
    (holding,) = read_holdings(folder_of(environment))
    assert holding.pid == probe.process.pid
    assert holding.pid_namespace == Path("/proc/self/ns/pid").stat().st_ino
    assert [account.held_mib for account in holding.accounts[:3]] == [0, ESTIMATE_MIB + 10, 0]
    probe.kill()
    assert read_holdings(folder_of(environment)) == []


@pytest.mark.parametrize("native", ["shipped"], indirect=True)  # a sanitizer makes calls of its own
@pytest.mark.parametrize("size", [1000, 3 * MIB, 4 * MIB])
def test_an_allocation_that_succeeds_makes_no_system_call(machine, size):
    probe = machine.probe(machine.slice(1024)).start()
    assert probe.call("sealed", size) == [0]
    probe.kill()  # a sealed thread can end only itself, and the driver has another


def test_a_stuck_holder_of_the_lock_stops_nobody(machine):
    environment = machine.slice(1024)
    probe = machine.probe(environment).start()
    with open(folder_of(environment) / USAGE_FILE, "r+b") as usage:
        fcntl.fcntl(usage, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 1, 0))
        assert probe.allocate(600 * MIB) == 0
        assert probe.allocate(600 * MIB) == OUT_OF_MEMORY


DAMAGE = {
    "missing": None,
    "empty": lambda data: b"",
    "cut short": lambda data: data[:70],
    "another file": lambda data: b"x" * len(data),
    "a later version": lambda data: data[:8] + b"\x09" + data[9:],
}


@pytest.mark.parametrize("file", [GRANT_FILE, LIVE_FILE, USAGE_FILE])
@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unusable_file_fails_gpu_calls_with_one_line(machine, file, damage):
    environment = machine.slice(1024)
    path = folder_of(environment) / file
    if DAMAGE[damage]:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    else:
        path.unlink()
    assert machine.probe(environment).finish() == ""
    probe = machine.probe(environment)
    probe.must("cuInit", 0)
    for call in (("cuDevicePrimaryCtxRetain", "&", 0), ("cuDeviceTotalMem_v2", "&", 0)):
        assert probe.call(*call)[0] == NOT_PERMITTED
    (line,) = probe.finish().splitlines()
    assert line.startswith(f"aliquot: GPU calls are refused: {path}: ")


@pytest.mark.parametrize("damage", DAMAGE)
def test_without_measurements_the_estimates_stand(machine, damage):
    environment = machine.slice(1024)
    path = folder_of(environment) / MEASURED_FILE
    content = path.read_bytes()
    path.unlink()
    if DAMAGE[damage]:
        path.write_bytes(DAMAGE[damage](content))
    assert machine.probe(environment).start().free_bytes() == (1024 - IDLE_MIB) * MIB


@pytest.mark.parametrize("seed", range(3))
def test_random_calls_in_several_processes_agree_with_a_plain_model(machine, seed):
    """The model: a request succeeds if the sum of what the living hold stays within the slice."""
    environment, chance = machine.slice(2048), random.Random(seed)
    ways = [take for name, take in WAYS.items() if name != "heap limit"]
    held = {machine.probe(environment).start(): [] for _ in range(2)}
    room = 2048 - 2 * ESTIMATE_MIB - HEADROOM_MIB
    for _ in range(400):
        probe, roll = chance.choice(list(held)), chance.random()
        if roll < 0.02:
            probe.kill()
            room += sum(mib for mib, _ in held.pop(probe))
            probe = machine.probe(environment).start()
            held[probe] = []
        elif roll < 0.4 and held[probe]:
            mib, give_back = held[probe].pop(chance.randrange(len(held[probe])))
            give_back()
            room += mib
        else:
            mib = 32 * chance.randint(1, 12)
            status, give_back = chance.choice(ways)(probe, mib * MIB)
            assert status == (0 if mib <= room else OUT_OF_MEMORY)
            if status == 0:
                held[probe].append((mib, give_back))
                room -= mib
        assert probe.free_bytes() == room * MIB


def test_racing_on_different_ways_never_overshoots_or_refuses_room(machine):
    environment = machine.slice(2048)
    probes = [machine.probe(environment).start() for _ in range(3)]
    names = [name for name in WAYS if name != "heap limit"]
    with ThreadPoolExecutor(len(probes)) as threads:
        for turn in range(100):
            takes = [WAYS[names[(turn + 7 * n) % len(names)]] for n in range(3)]
            results = list(threads.map(lambda take, probe: take(probe, 512 * MIB), takes, probes))
            winners = [give_back for status, give_back in results if status == 0]
            assert len(winners) == 2
            for give_back in winners:
                give_back()
