"""`aliquot run --park-after`, on a card that holds one such slice at a time."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from aliquot.enforce.parking.record import FILE, Phase, read_record
from aliquot.local.reservations import CardRoom
from aliquot.local.sim import DEVICES, create_driver_root, using_driver
from aliquot.local.sim_cards import parse_card
from aliquot.local.sim_faults import Fault, inject
from native import build
from tests.support import ways
from tests.support.commands import ALIQUOT, aliquot, assert_one_message, eventually
from tests.support.cycles import KILLS, PLACES, cycles
from tests.support.probe import MIB, Probe, compile_probe

pytestmark = pytest.mark.slow
WORD = 0x0707070707070707


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_probe(tmp_path_factory.mktemp("probe") / "probe", build.portable_compiler())


class Card:
    def __init__(self, root, program):
        (self.uuid,) = create_driver_root(root, [parse_card("T4:700")], "test")
        self.environment = using_driver(root, dict(os.environ))
        self.root, self.program, self.probes = root, program, []
        self._watcher = self.outside()

    def outside(self):
        self.probes.append(Probe([self.program], self.environment))
        return self.probes[-1]

    def run(self, *flags, memory="512Mi"):
        command = [ALIQUOT, "run", f"--memory={memory}", *flags, "--", self.program]
        self.probes.append(Probe(command, self.environment))
        return self.probes[-1]

    def with_data(self):
        probe = self.run("--park-after=1s").start()
        probe.address = probe.must("cuMemAlloc_v2", "&", 64 * MIB)
        probe.must("cuMemsetD8_v2", probe.address, 7, 64 * MIB)
        return probe

    def wait_until_empty(self):
        eventually(lambda: self._watcher.nvml_mib()[2] == 0)

    def inject(self, name):
        inject(self.root / DEVICES / "state", [Fault(name)])

    def top(self, *flags):
        return aliquot("top", "--local", *flags, env=self.environment).stdout

    def parking(self):
        tenants = json.loads(self.top("-ojson"))["nodes"][0]["gpus"][0]["tenants"]
        return [each["parking"] for each in tenants if each["parking"]]

    def states(self):
        return sorted(each["state"] for each in self.parking())


@pytest.fixture
def card(tmp_path, program):
    yield (it := Card(tmp_path, program))
    for probe in it.probes:
        probe.kill()


def test_two_commands_take_turns_on_a_card_that_holds_one_and_top_shows_it(card):
    first, second = card.with_data(), card.with_data()
    assert first.word_at(first.address) == second.word_at(second.address) == WORD
    eventually(lambda: card.states() == ["parked", "parked"])
    assert card.top().count("parked; woken 1x, last in") == 2
    said = first.finish()
    assert "was parked: 150 MiB went to the host" in said and "was woken in" in said


@pytest.mark.parametrize("rival", ["a process outside", "a slice that is not yet in use"])
def test_a_waker_waits_until_the_card_has_room(card, rival):
    tenant = card.with_data()
    card.wait_until_empty()
    other = card.outside().start() if "outside" in rival else card.run()
    assert other.allocate(400 * MIB) == 0 if "outside" in rival else other.call("getpid")
    tenant.send("cuMemcpyDtoH_v2", "&", tenant.address, 8)
    eventually(lambda: card.states() == ["waiting"])
    assert tenant.is_blocked(2.5)
    other.finish()
    assert tenant.receive() == [0, WORD]
    assert "waits until the GPU has 512 MiB free" in tenant.finish()


def test_a_kernel_that_still_runs_is_no_idleness(card):
    tenant = card.with_data()
    function, began = ways.load_spin(tenant), time.monotonic()
    assert ways.launch_for(tenant, function, 3000) == 0
    card.wait_until_empty()
    assert time.monotonic() - began > 3
    assert "cannot be parked" not in tenant.finish()


@pytest.mark.parametrize(("fault", "why"), [(None, "managed memory"), ("checkpoint-fails", "gave")])
def test_one_that_cannot_be_parked_goes_on_and_is_told_why(card, fault, why):
    card.inject(fault or "recover")
    tenant = card.with_data()
    if not fault:
        tenant.must("cuMemAllocManaged", "&", MIB, 1)
    eventually(lambda: why in card.parking()[0]["message"])
    assert (card.states(), tenant.word_at(tenant.address)) == (["running"], WORD)
    assert "cannot be parked, and keeps its room" in tenant.finish()


def test_a_process_that_cannot_be_restored_is_ended_and_not_left_hanging(card):
    tenant = card.with_data()
    card.wait_until_empty()
    card.inject("restore-fails")
    tenant.send("cuCtxSynchronize")
    assert tenant.process.wait(60) == 128 + signal.SIGKILL
    said = tenant.process.stderr.read().partition(b"which the driver could not restore")
    assert said[1] and b"was woken" not in said[2]


GREEDY = """
import ctypes, sys
cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0), cuda.cuCtxSetCurrent(handle)
print(flush=True), input()
look_up = ctypes.CDLL("libc.so.6").dlsym
look_up.restype = ctypes.c_void_p
bare = look_up(ctypes.c_void_p(cuda._handle), b"cuMemAlloc_v2")
cuda.cuCtxSynchronize()
allocate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)(bare)
allocate(ctypes.byref(handle), 1400 << 20)
while True:
    cuda.cuCtxSynchronize()
"""


def test_the_guard_parks_a_restored_process_before_it_ends_it(tmp_path):
    create_driver_root(tmp_path, [parse_card("T4")], "test")
    command = [
        ALIQUOT,
        "run",
        "--memory=256Mi",
        "--park-after=1s",
        "--",
        sys.executable,
        "-c",
        GREEDY,
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = using_driver(tmp_path, dict(os.environ)) | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, bufsize=0, **pipes) as tenant:
        assert b"was parked" in tenant.stderr.readline()
        (folder,) = (file.parent for file in tmp_path.glob(f"aliquot-*/*/{FILE}"))
        inject(tmp_path / DEVICES / "state", [Fault("checkpoint-hangs")])
        tenant.stdin.write(b"\n")
        eventually(lambda: read_record(folder).phase == Phase.ENDING)
        time.sleep(0.5)
        assert tenant.poll() is None
        inject(tmp_path / DEVICES / "state", [Fault("recover")])
        assert tenant.wait(60) == 128 + signal.SIGKILL


def test_an_audit_counts_a_parked_command_and_no_wake_overlaps_it(card):
    tenant = card.with_data()
    card.wait_until_empty()
    assert_one_message(aliquot("bench", env=card.environment), "a command that is parked")
    with CardRoom(card.uuid, card.environment).holding_off_wakes():
        tenant.send("cuCtxSynchronize")
        assert tenant.is_blocked(1)
    assert tenant.receive() == [0]
    card.wait_until_empty()
    report = json.loads(aliquot("audit", "-ojson", env=card.environment).stdout)
    assert "time-sliced" in json.dumps(report) and tenant.word_at(tenant.address) == WORD


def test_a_park_waits_for_one_on_another_card(card):
    with CardRoom("GPU-other", card.environment).turn_to_park():
        tenant = card.with_data()
        time.sleep(2)
        assert card.states() == ["running"]
    card.wait_until_empty()
    assert tenant.word_at(tenant.address) == WORD


def test_an_older_driver_is_refused_at_once():
    run = ALIQUOT, "run", "--memory=1Gi", "--park-after=1m", "--", "true"
    assert_one_message(
        aliquot("sim", "--gpu=T4", "--driver=550", "--", *run), "driver 570 or later"
    )


def test_kills_in_every_phase_change_no_byte_strand_no_waker_and_overbook_no_card():
    outcome = cycles(300)
    assert outcome["cycles"] >= 300 < outcome["checks"] and outcome["mostOnTheCard"] == PLACES
    assert outcome["kills"].keys() >= set(KILLS)
