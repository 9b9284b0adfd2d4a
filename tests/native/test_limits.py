"""One process in a slice."""

import random
from pathlib import Path

import pytest

from aliquot.enforce.limiter.slice_folder import read_refused_mib
from tests.support.a30 import IDLE_MIB
from tests.support.probe import MIB, NOT_PERMITTED, OUT_OF_MEMORY, ROUTES
from tests.support.ways import RARE_WAYS, WAYS

ROOM = 640 * MIB
SLICE_MIB = 640 + IDLE_MIB
CREATORS = [
    ("cuCtxCreate", "&", 0, 0),
    ("cuCtxCreate_v2", "&", 0, 0),
    ("cuCtxCreate_v3", "&", 0, 0, 0, 0),
    ("cuCtxCreate_v4", "&", 0, 0, 0),
]


@pytest.mark.parametrize("route", ROUTES)
def test_on_every_way_one_byte_too_many_is_refused_and_the_program_goes_on(machine, route):
    probe, outside = machine.probe(machine.slice(SLICE_MIB), route).start(), machine.probe()
    WAYS["graph"](probe, MIB)[1]()  # The driver keeps what a first graph has taken for itself.
    idle = outside.nvml_mib()[2]
    for name, take in (WAYS | RARE_WAYS).items():
        assert (name, take(probe, ROOM + 1)[0], probe.free_bytes()) == (name, OUT_OF_MEMORY, ROOM)
        status, give_back = take(probe, ROOM)
        assert (name, status, probe.free_bytes(), probe.allocate(1)) == (name, 0, 0, OUT_OF_MEMORY)
        assert (name, outside.nvml_mib()[2]) == (name, idle + ROOM // MIB)
        give_back()
        assert (name, probe.free_bytes(), outside.nvml_mib()[2]) == (name, ROOM, idle)


def test_on_every_way_a_refusal_leaves_the_size_that_would_have_done(machine):
    environment = machine.slice(SLICE_MIB)
    probe, folder = machine.probe(environment).start(), Path(environment["LD_PRELOAD"]).parent
    WAYS["graph"](probe, MIB)[1]()
    for number, (name, take) in enumerate((WAYS | RARE_WAYS).items(), start=1):
        assert take(probe, ROOM + 64 * number * MIB)[0] == OUT_OF_MEMORY
        assert (name, read_refused_mib(folder)) == (name, SLICE_MIB + 64 * number)


@pytest.mark.parametrize("route", ROUTES)
def test_every_total_shows_the_slice(machine_with, route):
    machine = machine_with("A30")
    probe = machine.probe(machine.slice(SLICE_MIB), route).start()
    for suffix in ("", "_v2"):
        assert probe.must(f"cuDeviceTotalMem{suffix}", "&", 0) == SLICE_MIB * MIB
        assert probe.must(f"cuMemGetInfo{suffix}", "&", "&") == [ROOM, SLICE_MIB * MIB]
    assert probe.nvml_mib() == [SLICE_MIB, ROOM // MIB, IDLE_MIB]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("create", CREATORS, ids=lambda call: call[0])
def test_contexts_are_charged_and_take_their_memory_with_them(machine, route, create):
    probe = machine.probe(machine.slice(SLICE_MIB), route).start()
    probe.must("cuMemAlloc_v2", "&", 1000)
    context = probe.must(*create)
    for size in (200 * MIB, 1000, 3 * MIB):
        probe.must("cuMemAlloc_v2", "&", size)
    assert probe.call(*create)[0] == OUT_OF_MEMORY
    probe.must("cuCtxDestroy" if create[0] == "cuCtxCreate" else "cuCtxDestroy_v2", context)
    assert probe.free_bytes() == ROOM - 2 * MIB


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("suffix", ["", "_v2"])
def test_the_primary_context_is_charged_once_until_it_ends(machine, route, suffix):
    probe = machine.probe(machine.slice(SLICE_MIB), route).start().start()
    assert probe.allocate(100 * MIB) == 0
    probe.must(f"cuDevicePrimaryCtxRelease{suffix}", 0)
    assert probe.nvml_mib()[2] == IDLE_MIB + 100
    probe.must(f"cuDevicePrimaryCtxReset{suffix}", 0)
    assert probe.nvml_mib()[2] == 0
    assert probe.start().allocate(ROOM) == 0
    for _ in range(2):
        probe.must(f"cuDevicePrimaryCtxRelease{suffix}", 0)
    assert probe.nvml_mib()[2] == 0


def test_small_allocations_are_charged_by_the_block_and_fill_it(machine):
    probe = machine.probe(machine.slice(SLICE_MIB)).start()
    assert probe.allocate(ROOM - 4 * MIB) == 0
    assert [probe.allocate(700_000) for _ in range(5)] == [0, 0, 0, 0, OUT_OF_MEMORY]
    assert machine.probe().nvml_mib()[2] <= 1024


def test_the_charge_follows_the_card_through_random_calls(machine):
    probe, outside = machine.probe(machine.slice(SLICE_MIB)).start(), machine.probe()
    margin = probe.nvml_mib()[2] - outside.nvml_mib()[2]
    chance, held = random.Random(2), []
    for step in range(3000):
        if held and chance.random() < 0.45:
            held.pop(chance.randrange(len(held)))()
        else:
            take = WAYS[chance.choice(["plain", "managed", "pitched"])]
            status, give_back = take(probe, int(2 ** chance.uniform(0, 27)))
            held += [give_back] * (status == 0)
        if step % 10 == 0:
            assert probe.nvml_mib()[2] == outside.nvml_mib()[2] + margin <= 1024


def test_many_live_allocations_are_all_found_again(machine):
    probe = machine.probe(machine.slice(SLICE_MIB)).start()
    for address in [probe.must("cuMemAlloc_v2", "&", 20_000) for _ in range(10_000)]:
        probe.must("cuMemFree_v2", address)
    assert probe.free_bytes() == ROOM


def test_bad_calls_get_the_drivers_own_answer_and_cost_nothing(machine):
    calls = [
        ("cuMemAlloc_v2", "&", 1),
        ("cuInit", 0),
        ("cuMemAlloc_v2", "&", 1),
        ("cuCtxCreate_v2", "&", 0, 9),
        ("cuCtxCreate_v2", 0, 0, 0),
        ("cuDevicePrimaryCtxRelease_v2", 0),
        ("cuCtxCreate_v2", "&", 0, 0),
        ("cuMemAlloc_v2", 0, MIB),
        ("cuMemAlloc_v2", "&", 0),
        ("cuMemAlloc_v2", "&", 2**64 - 1),
        ("cuMemAllocPitch_v2", "&", "&", 2**40, 2**40, 4),
        ("cuMemAllocPitch_v2", "&", "&", 512, 1, 3),
        ("cuMemAllocManaged", "&", MIB, 0),
        ("cuMemFree_v2", 0),
        ("cuMemFree_v2", 4096),
        ("cuMemGetInfo_v2", 0, 0),
        ("cuCtxDestroy_v2", 4096),
        ("cuMemAllocAsync", 0, MIB, 0),
        ("cuMemAllocAsync", "&", 0, 0),
        ("cuMemAllocFromPoolAsync", "&", MIB, 0, 0),
        ("cuMemFreeAsync", 4096, 0),
        ("cuMemPoolDestroy", 0),
        ("cuMemCreate", 0, 2 * MIB, [1, 1], 0),
        ("cuMemCreate", "&", MIB, [1, 1], 0),
        ("cuMemCreate", "&", 2 * MIB, 0, 0),
        ("cuMemCreate", "&", 2 * MIB, [1, 1 | 9 << 32], 0),
        ("cuMemUnmap", 2 * MIB, 2 * MIB),
        ("cuArrayCreate_v2", "&", 0),
        ("cuArray3DCreate_v2", "&", [64, 64, 0, 0x20 | 3 << 32, 0]),
        ("cuArrayDestroy", 0),
        ("cuGraphInstantiateWithFlags", "&", 0, 0),
        ("cuGraphLaunch", 0, 0),
        ("cuCtxSetLimit", 99, 1),
        ("cuIpcCloseMemHandle", 4096),
        ("cuGreenCtxCreate", "&", 0, 0, 0),
        ("cuModuleLoadData", "&", 0),
        ("cuGetProcAddress", "'cuNoSuchFunction", "&", 12000, 0),
    ]
    limited, bare = machine.probe(machine.slice(SLICE_MIB)), machine.probe()
    assert [limited.call(*call)[0] for call in calls] == [bare.call(*call)[0] for call in calls]
    assert limited.free_bytes() == ROOM


def test_a_failure_on_a_full_card_costs_nothing(machine):
    probe, hog = machine.probe(machine.slice(SLICE_MIB)).start(), machine.probe().start()
    assert hog.allocate(hog.free_bytes() - 10 * MIB) == 0
    assert (probe.free_bytes(), probe.allocate(100 * MIB)) == (10 * MIB, OUT_OF_MEMORY)
    hog.kill()
    assert probe.allocate(ROOM) == 0


def test_each_gpu_has_its_own_limit_by_uuid(machine_with):
    machine = machine_with("A30:8000", "A30:16000", "A30:32000")
    environment = machine.slice(1000, 2000)
    del environment["CUDA_VISIBLE_DEVICES"]
    probe = machine.probe(environment)
    for device, mib in ((2, 1000), (1, 2000)):
        assert probe.start(device).free_bytes() == (mib - IDLE_MIB) * MIB
        assert probe.allocate((mib - IDLE_MIB) * MIB) == 0
    assert probe.call("cuDevicePrimaryCtxRetain", "&", 0)[0] == NOT_PERMITTED
    assert "not in this slice" in probe.finish()
