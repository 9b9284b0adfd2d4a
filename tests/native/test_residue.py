"""What the simulated memory holds when it passes from one process to the next."""

import json
import subprocess
import sys

import pytest

from aliquot.local.sim import inject_while_running
from aliquot.local.sim_faults import parse_fault
from tests.support.probe import MIB

SWEEP = """
import json, sys
from aliquot.gpu.free_memory import FreeMemory
with FreeMemory() as memory:
    print(json.dumps([memory.covered_bytes, *memory.count(0x00c0ffee)]))
    memory.fill(int(sys.argv[1]))
"""


def stop_scrubbing(machine):
    inject_while_running(machine.folder, [parse_fault("no-scrub")])


def word_at(probe, address):
    return probe.must("cuMemcpyDtoH_v2", "&", address, 4)


def write_and_leave(machine, leave):
    probe = machine.probe().start()
    address = probe.must("cuMemAlloc_v2", "&", 4 * MIB)
    probe.must("cuMemsetD32_v2", address, 0x11223344, MIB)
    probe.must("cuMemcpyHtoD_v2", address + 8, [0x55], 4)
    leave(probe)


def read_fresh(machine, device=0):
    probe = machine.probe().start(device)
    address = probe.must("cuMemAlloc_v2", "&", 4 * MIB)
    return [word_at(probe, address + offset) for offset in (0, 8, 3 * MIB)]


@pytest.mark.parametrize("how", ["finish", "kill"])
def test_memory_comes_back_zeroed_unless_the_driver_stops_scrubbing(machine_with, how):
    machine = machine_with("A30", "A30")
    write_and_leave(machine, lambda probe: getattr(probe, how)())
    assert read_fresh(machine) == [0, 0, 0]
    stop_scrubbing(machine)
    write_and_leave(machine, lambda probe: getattr(probe, how)())
    assert read_fresh(machine, device=1) == [0, 0, 0]
    assert read_fresh(machine) == [0x11223344, 0x55, 0x11223344]


def test_a_living_process_keeps_its_memory_to_itself(machine):
    stop_scrubbing(machine)
    write_and_leave(machine, lambda probe: None)
    assert read_fresh(machine) == [0, 0, 0]


def test_a_pool_recycles_memory_with_its_contents(machine):
    probe = machine.probe().start()
    address = probe.must("cuMemAllocAsync", "&", 2 * MIB, 0)
    probe.must("cuMemsetD32_v2", address, 77, 4)
    probe.must("cuMemFreeAsync", address, 0)
    assert word_at(probe, probe.must("cuMemAllocAsync", "&", 2 * MIB, 0)) == 77


@pytest.mark.parametrize("native", ["shipped"], indirect=True)
def test_all_free_memory_is_counted_and_overwritten(machine_with):
    machine = machine_with("H200")
    stop_scrubbing(machine)

    def sweep(word):
        command = [sys.executable, "-c", SWEEP, str(word)]
        return json.loads(subprocess.check_output(command, env=machine.environment))

    covered, *found = sweep(0x00C0FFEE)
    assert found == [0, 0]
    assert 0 < (143771 - 400) - covered // MIB < 600
    assert sweep(0) == [covered, covered // 4 * 3, covered]
    assert sweep(0) == [covered, 0, 0]
