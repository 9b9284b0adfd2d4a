"""Compute shares. A busy machine can only lower what a tenant completes, so these tests bound that
from above, or very loosely. `make bench ARGS=shares` measures how close it comes."""

import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from aliquot.enforce.limiter.live_page import write_part
from aliquot.enforce.limiter.share_status import TIME_FILE
from aliquot.local.sim_faults import create_state
from aliquot.model import turns
from aliquot.model.time_division import Member, divide
from native import build
from tests.hardware import priority_cases, share_cases
from tests.support.commands import eventually
from tests.support.probe import NOT_PERMITTED
from tests.support.shares import MS, SECOND, US, Card, Tenant, compile_busy
from tests.support.ways import green_stream, launch_for, load_spin

NOT_READY = 600
shipped_only = pytest.mark.parametrize("native", ["shipped"], indirect=True)


@pytest.fixture(scope="session")
def busy(native, tmp_path_factory):
    compiler = ["gcc", *build.SANITIZER_FLAGS] if native.runtime else build.portable_compiler()
    return compile_busy(tmp_path_factory.mktemp("busy") / "busy", compiler)


@pytest.fixture
def card(machine, busy, tmp_path):
    class WithRuntime(Card):
        def environment(self, tenant):
            plain = super().environment(tenant)
            preload = f"{machine.native.runtime} {plain.get('LD_PRELOAD', '')}"
            # Like most programs, `busy` ends without destroying its streams.
            return plain | {"LD_PRELOAD": preload, "ASAN_OPTIONS": "detect_leaks=0"}

    return WithRuntime(tempfile.mkdtemp(dir=tmp_path), busy, machine.uuids[0], machine.environment)


@pytest.fixture
def tenant(machine, card):
    probe = machine.probe(card.environment(Tenant(10))).start()
    return probe, load_spin(probe)


def test_no_way_of_launching_gets_more_than_the_share(card):
    tenants = [
        Tenant(10, 50 * US),
        Tenant(10, 20 * MS),
        Tenant(10, processes=3),
        Tenant(10, options={"threads": 3, "streams": 2, "depth": 2}),
        Tenant(10, 500 * US, options={"graph": 1, "depth": 5}),
    ]
    got = [work.percent(0.5, 2.5) for work in card.run(tenants, 2.5)]
    assert all(1 < each < 14 for each in got), got


@shipped_only
@pytest.mark.parametrize("options", [share_cases.SOMETIMES_LONG, share_cases.SELDOM_LONG])
def test_a_short_kernel_that_is_sometimes_long_gets_no_more_than_the_share(card, options):
    (work,) = card.run([Tenant(10, 20 * US, options=options)], 3.5)
    assert 1 < work.percent(1.5, 3.5) < 14


@shipped_only
@pytest.mark.parametrize("waiting", [{}, {"by_copy": 1}, {"by_query": 1}], ids=str)
def test_long_runs_that_came_before_a_sample_found_one_are_paid_for(card, waiting):
    tenants = [Tenant(5, 20 * US, options=share_cases.SOMETIMES_VERY_LONG | waiting)]
    (work,) = card.run(tenants, 2)
    # It may still be paying. Without those runs, it would have paid for about a third.
    paid = paid_seconds(card, time.monotonic_ns()) + 2
    assert paid * 0.05 > 0.7 * sum(seconds for _, seconds, _ in work.batches) > 0.05


@shipped_only
def test_a_copy_between_short_kernels_is_not_charged(card):
    """Charged for its copies, it would get less than half."""
    tenant = Tenant(5, 100 * US, options={"depth": 8, "copy_kib": 32 << 10})
    assert any(card.run([tenant], 2)[0].percent(0.5, 2) > 3.7 for _ in range(3))


@shipped_only
def test_without_shares_more_processes_get_more(card):
    one, three = card.run([Tenant(None, 20 * MS), Tenant(None, 20 * MS, processes=3)], 0.6)
    assert three.percent(0, 0.6) > 1.5 * one.percent(0, 0.6)


@shipped_only
def test_burst_uses_idle_time(card):
    assert share_cases.percents(card, [Tenant(5, 20 * MS, burst=True)], 0.6)[0] > 25


@shipped_only
@pytest.mark.parametrize("harm", share_cases.HARMS)
def test_a_neighbour_cannot_stall_a_tenant(card, harm):
    _, detail = share_cases.neighbour_stalls_nobody(card, share_cases.HARMS[harm], 1.4)
    assert float(detail.partition("%")[0]) > 10


@shipped_only
def test_the_measured_cases_run_and_can_fail(card):
    cases = dict(share_cases.conduct_cases(card, 0.9))
    assert "of the work with no limits" in cases["4 tenants together"]()[1]
    assert cases["a light tenant"]()[1].startswith("p95 ")
    assert share_cases.shares_hold(card, [Tenant(5, 20 * MS, burst=True)], 0.4)[0] == "FAIL"
    beside_long_kernels = [priority_cases.service(), Tenant(None, 20 * MS, processes=3)]
    assert priority_cases.goes_first(card, beside_long_kernels, 0.4)[1].startswith("p99 ")
    assert not any(priority_cases.Outcome(*each).is_on_target for each in ((1.2, 1), (1, 0.8)))


def test_a_running_process_is_paced_only_while_its_page_says_so(machine, card):
    """Its context goes while it runs free, with events that were made while it did not."""
    probe = machine.probe(card.environment(Tenant(1))).start()

    def is_charged(percent):
        member = Member("own", percent)
        write_part(card.slice_folders[0], 0, member, divide([member]))
        before = paid_seconds(card, 0)
        assert [launch_for(probe, spin, 0.2) for _ in range(2)] == [0, 0]
        probe.must("cuCtxSynchronize")
        return paid_seconds(card, 0) > before

    for _ in range(2):
        spin = load_spin(probe)
        assert [is_charged(percent) for percent in (0, 10, 0, 20, 0)] == [False, True] * 2 + [False]
        probe.must("cuDevicePrimaryCtxReset_v2", 0)
        probe.start()


def test_a_capture_is_not_disturbed_by_work_in_another_stream(tenant):
    probe, spin = tenant
    captured, other = (probe.must("cuStreamCreate", "&", 1) for _ in range(2))
    assert launch_for(probe, spin, 5, other) == 0
    probe.must("cuStreamBeginCapture_v2", captured, 0)
    assert [launch_for(probe, spin, 1, stream) for stream in (captured, other, captured)] == [0] * 3
    graph = probe.must("cuStreamEndCapture", captured, "&")
    probe.must("cuGraphLaunch", probe.must("cuGraphInstantiateWithFlags", "&", graph, 0), captured)
    probe.must("cuCtxSynchronize")


def test_launches_do_not_wait_for_a_persistent_kernel(tenant):
    """As when one half of a collective waits on the card for the other to be launched."""
    probe, spin = tenant
    waiting, other = (probe.must("cuStreamCreate", "&", 1) for _ in range(2))
    assert launch_for(probe, spin, 600_000, waiting) == 0
    assert [launch_for(probe, spin, 0.5, other) for _ in range(20)] == [0] * 20
    probe.must("cuStreamSynchronize", other)
    assert probe.call("cuStreamQuery", waiting) == [NOT_READY]
    probe.kill()


@pytest.mark.parametrize("ending", ["exit", "poll, then kill"])
def test_a_process_that_never_synchronises_leaves_its_debt_to_the_next(machine, card, ending):
    began = time.monotonic_ns()
    environment = card.environment(Tenant(1))
    probe = machine.probe(environment).start()
    assert launch_for(probe, load_spin(probe), 50) == 0
    if ending == "exit":
        probe.must("usleep", 60_000)
        assert probe.finish() == ""
    else:
        eventually(lambda: probe.call("cuStreamQuery", 0) == [0])
        probe.kill()
    assert paid_seconds(card, began) > 4


def test_whatever_is_in_the_status_folder_does_no_harm(card, tenant):
    probe, spin = tenant
    statuses, dice = Path(card.slice_folders[0], "board0"), random.Random(6)
    os.mkfifo(statuses / "pipe")
    (statuses / "folder").mkdir()
    (statuses / "link").symlink_to("/dev/zero")
    (statuses / "short").write_bytes(turns.empty_status(2)[:20])
    for number, extreme in enumerate((2**63 - 1, -(2**63))):
        (statuses / str(number)).write_bytes(
            turns.SHARE_STATUS.pack(turns.STATUS_MAGIC, 1, 3, *[extreme] * 5)
        )
    (statuses / "noise").write_bytes(turns.empty_status(4)[:24] + dice.randbytes(40))
    assert [launch_for(probe, spin, 4) for _ in range(10)] == [0] * 10
    probe.must("cuCtxSynchronize")


def test_a_share_whose_file_is_missing_refuses_the_gpu(machine, card):
    environment = card.environment(Tenant(10))
    (file,) = Path(card.folder).glob(f"*/{TIME_FILE}")
    file.unlink()
    probe = machine.probe(environment)
    probe.must("cuInit", 0)
    assert probe.call("cuDevicePrimaryCtxRetain", "&", 0)[0] == NOT_PERMITTED
    assert "/time" in probe.finish()


def paid_seconds(card, since):
    (file,) = Path(card.folder).glob(f"*/{TIME_FILE}")
    return (struct.unpack_from("<q", file.read_bytes(), turns.TIME_HEADER.size)[0] - since) / SECOND


STREAM = """
import ctypes, sys, time
from ctypes import byref, c_void_p
cuda, context, module, spin = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(context), 0), cuda.cuCtxSetCurrent(context)
cuda.cuModuleLoadData(byref(module), b""), cuda.cuModuleGetFunction(byref(spin), module, b"spin")
ns, every = ctypes.c_uint64(int(sys.argv[1])), int(sys.argv[2])
arguments = (c_void_p * 1)(ctypes.addressof(ns))
for count in range(1, 3001):
    assert not cuda.cuLaunchKernel(spin, *[1] * 6, 0, None, arguments, None)
    count % every or cuda.cuCtxSynchronize()
print(ctypes.c_uint64.in_dll(cuda, "aliquot_simulated_timed_events").value)
"""


@shipped_only
@pytest.mark.parametrize(
    ("kernel_ns", "between_waits"),
    [(2 * US, 3000), (50 * US, 3000), (50 * US, 200), (20 * US, 1), (20 * US, 7)],
)
def test_ten_short_launches_record_at_most_one_timed_event(card, kernel_ns, between_waits):
    """A process that loses the CPU looks like a long kernel, so the best of many runs counts."""
    program = [sys.executable, "-c", STREAM, str(kernel_ns), str(between_waits)]
    command, environment = ["nice", "-n", "-20", *program], card.environment(Tenant(90))
    counts = (int(subprocess.check_output(command, env=environment)) for _ in range(20))
    assert any(100 < count <= 300 for count in counts)


def test_a_short_kernel_that_becomes_long_is_soon_timed_again(card, tenant):
    probe, spin = tenant
    for milliseconds in [0.01] * 30 + [20]:
        launch_for(probe, spin, milliseconds), probe.must("cuCtxSynchronize")
    began = time.monotonic_ns()
    launch_for(probe, spin, 300), probe.must("cuCtxSynchronize")
    assert paid_seconds(card, began) > 2.5


@pytest.mark.parametrize(("driver", "status"), [(570, 801), (580, 0)])
def test_a_green_contexts_own_stream_is_timed_and_can_allocate(machine, card, driver, status):
    create_state(machine.folder / "dev/aliquot-sim/state", driver, [], [])
    probe = machine.probe(card.environment(Tenant(1))).start()
    stream, began = green_stream(probe), time.monotonic_ns()
    assert probe.call("cuStreamGetCtx", stream, "&")[0] == status
    probe.must("cuMemFreeAsync", probe.must("cuMemAllocAsync", "&", 1 << 20, stream), stream)
    assert launch_for(probe, load_spin(probe), 50, stream) == 0
    probe.must("cuStreamSynchronize", stream)
    assert paid_seconds(card, began) > 4
    probe.must("cuStreamDestroy_v2", stream)
