"""The simulator's five checkpoint calls, which one process makes on another."""

import re
import time
from pathlib import Path

import pytest

from aliquot.local.sim import DEVICES, Condition, create_driver_root, using_driver
from aliquot.local.sim_cards import parse_card
from aliquot.local.sim_faults import Fault, inject
from tests.support import ways
from tests.support.commands import eventually
from tests.support.probe import MIB, OUT_OF_MEMORY

RUNNING, LOCKED, CHECKPOINTED, FAILED = range(4)
NOT_INITIALIZED, OPERATING_SYSTEM, ILLEGAL_STATE, NOT_READY, NOT_SUPPORTED = 3, 304, 401, 600, 801
SMALL = {"ALIQUOT_SIM_CONTEXT_MIB": "2"}


class Caller:
    def __init__(self, machine, **variables):
        self.target = machine.probe(machine.environment | SMALL | variables).start()
        self.probe = machine.probe()
        self.probe.must("cuInit", 0)

    def __call__(self, *verbs, ms=0):
        calls = (f"cuCheckpointProcess{verb}" for verb in verbs)
        return [self.probe.call(call, self.target.process.pid, [ms])[0] for call in calls]

    @property
    def state(self):
        return self.probe.must("cuCheckpointProcessGetState", self.target.process.pid, "&")


@pytest.fixture
def small(machine_with):
    return machine_with("T4:100")


def resident_mib(probe):
    status = Path(f"/proc/{probe.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) >> 10


def test_memory_goes_to_the_host_and_comes_back_at_its_addresses(small):
    do = Caller(small)
    address = do.target.must("cuMemAlloc_v2", "&", 64 * MIB)
    do.target.must("cuMemsetD8_v2", address, 7, 64 * MIB)
    do.target.must("cuMemcpyHtoD_v2", address + 5 * MIB, [0x1122334455667788], 8)
    before_mib = resident_mib(do.target)
    assert (do("Lock"), do.state, do.probe.nvml_mib()[2]) == ([0], LOCKED, 66)
    do.target.send("cuCtxSynchronize")
    assert (do("Checkpoint"), do.state, do.probe.nvml_mib()[2]) == ([0], CHECKPOINTED, 0)
    assert resident_mib(do.target) > before_mib + 60
    assert (do("Restore"), do.state, do.probe.nvml_mib()[2]) == ([0], LOCKED, 66)
    assert do.target.is_blocked()
    assert (do("Unlock"), do.state, do.target.receive()) == ([0], RUNNING, [0])
    words = [do.target.word_at(address + mib * MIB) for mib in (0, 5, 63)]
    assert words == [0x0707070707070707, 0x1122334455667788, 0x0707070707070707]
    assert resident_mib(do.target) < before_mib + 20


def test_each_call_needs_its_state(small):
    do = Caller(small)
    assert do("Checkpoint", "Restore", "Unlock", "Lock") == [ILLEGAL_STATE] * 3 + [0]
    assert do("Lock", "Restore", "Checkpoint") == [ILLEGAL_STATE] * 2 + [0]
    assert do("Lock", "Checkpoint", "Unlock") == [ILLEGAL_STATE] * 3
    assert do.probe.call("cuCheckpointProcessGetState", 1, "&")[0] == NOT_INITIALIZED
    stranger, pid = small.probe(), do.target.process.pid
    assert stranger.call("cuCheckpointProcessRestore", pid, 0) == [NOT_INITIALIZED]


def test_a_restore_without_room_fails_for_good(small):
    do = Caller(small)
    assert (do.target.allocate(64 * MIB), do("Lock", "Checkpoint")) == (0, [0, 0])
    other = small.probe(small.environment | SMALL).start()
    assert (other.allocate(64 * MIB), do("Restore")) == (0, [OUT_OF_MEMORY])
    other.kill()
    assert (do("Restore", "Unlock"), do.state) == ([OPERATING_SYSTEM, ILLEGAL_STATE], CHECKPOINTED)


@pytest.mark.parametrize("kind", ["managed", "shared"])
def test_managed_or_shared_memory_breaks_a_checkpoint(small, kind):
    do = Caller(small)
    if kind == "managed":
        do.target.must("cuMemAllocManaged", "&", MIB, 1)
    else:
        do.target.must("cuIpcGetMemHandle", [0] * 8, do.target.must("cuMemAlloc_v2", "&", MIB))
    assert (do("Lock", "Checkpoint", "Unlock"), do.state) == (
        [0, NOT_SUPPORTED, ILLEGAL_STATE],
        FAILED,
    )


def test_a_lock_waits_for_submitted_work_until_its_time_is_up(small):
    do = Caller(small)
    assert ways.launch_for(do.target, ways.load_spin(do.target), 900) == 0
    assert (do("Lock", ms=20), do.state) == ([NOT_READY], RUNNING)
    assert (do("Lock", ms=30_000), do("Unlock")) == ([0], [0])


def test_copies_take_time_by_their_size(small):
    rates = {f"ALIQUOT_SIM_{way}_MIB_PER_SECOND": "200" for way in ("PARK", "RESTORE")}
    do = Caller(small, **rates)
    assert (do.target.allocate(38 * MIB), do("Lock")) == (0, [0])
    began = time.monotonic()
    assert do("Checkpoint", "Restore") == [0, 0] and time.monotonic() - began >= 0.4


def test_a_call_outlasts_its_caller_and_fails_with_its_target(small):
    do, state = Caller(small), small.folder / DEVICES / "state"
    inject(state, [Fault("checkpoint-hangs")])
    first, second = small.probe(), small.probe()
    assert do("Lock") == [0]
    first.send("cuCheckpointProcessCheckpoint", do.target.process.pid, 0)
    assert first.is_blocked(0.5)
    first.kill()
    inject(state, [Fault("recover")])
    eventually(lambda: do.state == CHECKPOINTED)
    assert do("Restore") == [0]
    inject(state, [Fault("checkpoint-hangs")])
    second.send("cuCheckpointProcessCheckpoint", do.target.process.pid, 0)
    assert second.is_blocked(0.5)
    do.target.kill()
    assert second.receive()[0] in (OPERATING_SYSTEM, NOT_INITIALIZED)


def test_mig_and_an_older_driver_refuse(machine_with, tmp_path):
    assert Caller(machine_with(parse_card("A100").with_mig("3g.20gb")))("Lock") == [NOT_SUPPORTED]
    old = machine_with("T4")
    create_driver_root(tmp_path / "old", [parse_card("T4")], "old", Condition(550))
    old.environment = using_driver(tmp_path / "old", {})
    assert Caller(old)("Lock") == [NOT_SUPPORTED]
