"""One process in a slice."""

import random

import pytest

from aliquot.model.grant import CONTEXT_MIB
from tests.support.probe import MIB, NOT_PERMITTED, OUT_OF_MEMORY, ROUTES

ROOM = (1024 - CONTEXT_MIB) * MIB

# For a size that is a multiple of 512 or one more, the call that allocates it, and its free.
ALLOCATORS = {
    "plain": lambda size: (("cuMemAlloc_v2", "&", size), "cuMemFree_v2"),
    "managed": lambda size: (("cuMemAllocManaged", "&", size, 1), "cuMemFree_v2"),
    "pitched": lambda size: (
        ("cuMemAllocPitch_v2", "&", "&", 4, -(-size // 512), 4),
        "cuMemFree_v2",
    ),
    "legacy": lambda size: (("cuMemAlloc", "&", size), "cuMemFree"),
    "legacy pitched": lambda size: (
        ("cuMemAllocPitch", "&", "&", 4, -(-size // 512), 4),
        "cuMemFree",
    ),
}
CREATORS = [
    ("cuCtxCreate", "&", 0, 0),
    ("cuCtxCreate_v2", "&", 0, 0),
    ("cuCtxCreate_v3", "&", 0, 0, 0, 0),
    ("cuCtxCreate_v4", "&", 0, 0, 0),
]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ALLOCATORS)
def test_one_byte_too_many_is_refused_and_the_program_goes_on(machine, route, kind):
    probe = machine.probe(machine.slice(1024), route).start()
    too_much, _ = ALLOCATORS[kind](ROOM + 1)
    exact, free = ALLOCATORS[kind](ROOM)
    assert probe.call(*too_much)[:2] == [OUT_OF_MEMORY, 0]
    status, address, *_ = probe.call(*exact)
    assert (status, probe.free_bytes(), probe.allocate(1)) == (0, 0, OUT_OF_MEMORY)
    probe.must(free, address)
    assert probe.free_bytes() == ROOM


@pytest.mark.parametrize("route", ROUTES)
def test_every_total_shows_the_slice(machine_with, route):
    machine = machine_with("A30")
    probe = machine.probe(machine.slice(1024), route).start()
    for suffix in ("", "_v2"):
        assert probe.must(f"cuDeviceTotalMem{suffix}", "&", 0) == 1024 * MIB
        assert probe.must(f"cuMemGetInfo{suffix}", "&", "&") == [ROOM, 1024 * MIB]
    assert probe.nvml_mib() == [1024, 1024 - CONTEXT_MIB, CONTEXT_MIB]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("create", CREATORS, ids=lambda call: call[0])
def test_contexts_are_charged_and_take_their_memory_with_them(machine, route, create):
    probe = machine.probe(machine.slice(1024), route).start()
    probe.must("cuMemAlloc_v2", "&", 1000)
    context = probe.must(*create)
    for size in (300 * MIB, 1000, 3 * MIB):
        probe.must("cuMemAlloc_v2", "&", size)
    assert probe.call(*create)[0] == OUT_OF_MEMORY
    probe.must("cuCtxDestroy" if create[0] == "cuCtxCreate" else "cuCtxDestroy_v2", context)
    assert probe.free_bytes() == ROOM - 2 * MIB


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("suffix", ["", "_v2"])
def test_the_primary_context_is_charged_once_until_it_ends(machine, route, suffix):
    probe = machine.probe(machine.slice(1024), route).start().start()
    assert probe.allocate(100 * MIB) == 0
    probe.must(f"cuDevicePrimaryCtxRelease{suffix}", 0)
    assert probe.nvml_mib()[2] == CONTEXT_MIB + 100
    probe.must(f"cuDevicePrimaryCtxReset{suffix}", 0)
    assert probe.nvml_mib()[2] == 0
    assert probe.start().allocate(ROOM) == 0
    for _ in range(2):
        probe.must(f"cuDevicePrimaryCtxRelease{suffix}", 0)
    assert probe.nvml_mib()[2] == 0


def test_small_allocations_are_charged_by_the_block_and_fill_it(machine):
    probe = machine.probe(machine.slice(1024)).start()
    assert probe.allocate(ROOM - 4 * MIB) == 0
    assert [probe.allocate(700_000) for _ in range(5)] == [0, 0, 0, 0, OUT_OF_MEMORY]
    assert machine.probe().nvml_mib()[2] <= 1024


def test_the_charge_follows_the_card_through_random_calls(machine):
    probe, outside = machine.probe(machine.slice(1024)).start(), machine.probe()
    margin = probe.nvml_mib()[2] - outside.nvml_mib()[2]
    chance, held = random.Random(2), []
    for step in range(3000):
        if held and chance.random() < 0.45:
            probe.must("cuMemFree_v2", held.pop(chance.randrange(len(held))))
        else:
            call, _ = ALLOCATORS[chance.choice(["plain", "managed", "pitched"])](
                int(2 ** chance.uniform(0, 27))
            )
            status, address, *_ = probe.call(*call)
            held += [address] * (status == 0)
        if step % 10 == 0:
            assert probe.nvml_mib()[2] == outside.nvml_mib()[2] + margin <= 1024


def test_many_live_allocations_are_all_found_again(machine):
    probe = machine.probe(machine.slice(1024)).start()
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
        ("cuNoSuchFunction@12000",),
    ]
    limited, bare = machine.probe(machine.slice(1024)), machine.probe()
    assert [limited.call(*call)[0] for call in calls] == [bare.call(*call)[0] for call in calls]
    assert limited.free_bytes() == ROOM


def test_a_failure_on_a_full_card_costs_nothing(machine):
    probe, hog = machine.probe(machine.slice(1024)).start(), machine.probe().start()
    assert hog.allocate(hog.free_bytes() - 10 * MIB) == 0
    assert (probe.free_bytes(), probe.allocate(100 * MIB)) == (10 * MIB, OUT_OF_MEMORY)
    hog.kill()
    assert probe.allocate(ROOM) == 0


def test_each_gpu_has_its_own_limit_by_uuid(machine_with):
    machine = machine_with("T4:8000", "A30:16000", "A100:32000")
    environment = machine.slice(1000, 2000)
    del environment["CUDA_VISIBLE_DEVICES"]
    probe = machine.probe(environment)
    for device, mib in ((2, 1000), (1, 2000)):
        assert probe.start(device).free_bytes() == (mib - CONTEXT_MIB) * MIB
        assert probe.allocate((mib - CONTEXT_MIB) * MIB) == 0
    assert probe.call("cuDevicePrimaryCtxRetain", "&", 0)[0] == NOT_PERMITTED
    assert "not in this slice" in probe.finish()
