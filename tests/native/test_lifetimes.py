"""Memory that outlives the call that frees it, or the process that made it."""

import random

import pytest

from tests.support import ways
from tests.support.a30 import CONTEXT_MIB, ESTIMATE_MIB, IDLE_MIB
from tests.support.probe import MIB, NOT_PERMITTED, OUT_OF_MEMORY

ROOM = 640 * MIB
SLICE_MIB = 640 + IDLE_MIB
SIZE = 256 * MIB


@pytest.fixture
def probe(machine):
    return machine.probe(machine.slice(SLICE_MIB)).start()


def test_a_pool_is_charged_what_it_keeps_and_gives_it_up_when_room_is_short(probe):
    pool = ways.default_pool(probe)
    probe.must("cuMemPoolSetAttribute", pool, 4, [2**63])
    ways.WAYS["stream-ordered"](probe, SIZE)[1]()
    assert probe.free_bytes() == ROOM - SIZE
    probe.must("cuMemPoolTrimTo", pool, SIZE // 2)
    assert probe.free_bytes() == ROOM - SIZE // 2
    assert probe.allocate(ROOM) == 0


def test_at_the_limit_streams_reuse_what_they_and_others_have_freed(machine_with):
    """The card is no larger than the slice, so even a moment's overshoot would fail."""
    machine = machine_with("A30:1024")
    probe = machine.probe(machine.slice(SLICE_MIB)).start()
    other = probe.must("cuStreamCreate", "&", 1)
    for stream in (0, 0, other, other, 2, 0):
        probe.must("cuMemFreeAsync", probe.must("cuMemAllocAsync", "&", ROOM, stream), stream)
    probe.must("cuStreamDestroy_v2", other)


def test_a_destroyed_pool_is_charged_until_its_last_free_has_finished(probe):
    pool = probe.must("cuMemPoolCreate", "&", ways.properties())[0]
    other = probe.must("cuStreamCreate", "&", 1)
    address = probe.must("cuMemAllocFromPoolAsync", "&", SIZE, pool, 0)
    probe.must("cuMemPoolDestroy", pool)
    probe.must("cuMemFreeAsync", address, other)
    probe.must("cuStreamSynchronize", 0)
    assert (probe.free_bytes(), probe.allocate(ROOM)) == (ROOM - SIZE, OUT_OF_MEMORY)
    probe.must("cuStreamDestroy", other)
    assert probe.nvml_mib()[2] == IDLE_MIB


@pytest.mark.parametrize("wait", ["cuCtxSynchronize", "cuCtxSynchronize_v2", "cuEventSynchronize"])
def test_a_neighbour_gets_what_a_pool_releases_at_a_synchronisation(machine, wait):
    environment = machine.slice(2048)
    first, second = (machine.probe(environment).start() for _ in range(2))
    room, event = second.free_bytes(), first.must("cuEventCreate", "&", 0)
    first.must("cuMemFreeAsync", first.must("cuMemAllocAsync", "&", room, 0), 0)
    first.must("cuEventRecord", event, 0)
    assert second.allocate(room) == OUT_OF_MEMORY
    first.must(wait, event if "Event" in wait else 0)
    assert second.allocate(room) == 0
    first.must("cuEventDestroy_v2", event)


def test_all_that_is_free_can_be_had_from_a_pool_that_grows_in_steps(machine):
    probe = machine.probe(machine.slice(1030)).start()
    probe.must("cuMemAllocAsync", "&", probe.free_bytes(), 0)
    assert probe.call("cuMemAllocAsync", "&", 32 * MIB, 0)[0] == OUT_OF_MEMORY
    assert machine.probe().nvml_mib()[2] <= 1030


def test_after_100000_pool_allocations_and_a_trim_usage_is_where_it_began(probe):
    pool = probe.must("cuMemPoolCreate", "&", ways.properties())[0]
    for each in (0, pool):
        assert probe.call("churn-pool", each, 50_000, 300 * MIB)[0] == 0
    probe.must("cuCtxSynchronize")
    probe.must("cuMemPoolTrimTo", pool, 0)
    assert probe.free_bytes() == ROOM


def test_pooled_and_physical_memory_outlive_their_context(probe):
    probe.must("cuMemAllocAsync", "&", SIZE, 0)
    ways.create_physical(probe, SIZE)
    for way in ("array", "heap limit"):
        assert ways.WAYS[way](probe, 32 * MIB)[0] == 0
    probe.must("cuDevicePrimaryCtxReset_v2", 0)
    assert probe.nvml_mib()[2] == 2 * SIZE // MIB


def test_physical_memory_is_charged_where_it_lies_with_no_context(machine_with):
    machine = machine_with("A:8000", "B:8000")
    probe = machine.probe(machine.slice(1024, 512))
    probe.must("cuInit", 0)
    probe.must("cuMemRelease", ways.create_physical(probe, 4096 * MIB, location=ways.HOST)[1])
    assert ways.create_physical(probe, 512 * MIB, location=ways.on_device(1))[0] == OUT_OF_MEMORY
    assert ways.create_physical(probe, SIZE, location=ways.on_device(1))[0] == 0
    assert [probe.nvml_mib(index)[2] for index in (0, 1)] == [0, 256]


def test_physical_memory_goes_with_its_last_reference(probe):
    base = probe.must("cuMemAddressReserve", "&", 3 * SIZE, 0, 0, 0)
    places = [None, ways.HOST, None]
    for number, location in enumerate(places):
        _, handle = ways.create_physical(probe, SIZE, location=location)
        probe.must("cuMemMap", base + number * SIZE, SIZE, 0, handle, 0)
        probe.must("cuMemRelease", handle)
    probe.must("cuMemsetD8_v2", base + SIZE - 1, 9, 2)
    assert probe.must("cuMemcpyDtoH_v2", "&", base + SIZE - 1, 2) == 0x0909
    retained = probe.must("cuMemRetainAllocationHandle", "&", base + 5)
    assert probe.call("cuMemUnmap", base, 3 * SIZE - 2 * MIB) == [1]
    assert probe.free_bytes() == ROOM - 2 * SIZE
    probe.must("cuMemUnmap", base, 3 * SIZE)
    assert probe.free_bytes() == ROOM - SIZE
    probe.must("cuMemRelease", retained)
    assert probe.free_bytes() == ROOM


def exported(probe):
    _, handle = ways.create_physical(probe, SIZE, shareable=True)
    return handle, probe.must("cuMemExportToShareableHandle", "&", handle, 1, 0)


def test_an_exported_descriptor_and_then_its_import_keep_the_charge(probe, machine):
    outside = machine.probe()
    idle = outside.nvml_mib()[2]

    def held():
        return ROOM - probe.free_bytes(), (outside.nvml_mib()[2] - idle) * MIB

    handle, descriptor = exported(probe)
    probe.must("cuMemRelease", handle)
    assert held() == (SIZE, SIZE)
    imported = probe.must("cuMemImportFromShareableHandle", "&", descriptor, 1)
    address = ways.map_physical(probe, SIZE, imported)
    assert held() == (SIZE, SIZE)
    probe.must("close", descriptor)
    probe.must("cuMemRelease", imported)
    assert held() == (SIZE, SIZE)
    probe.must("cuMemUnmap", address, SIZE)
    assert held() == (0, 0)


def test_shared_memory_is_charged_once_and_stays_charged_when_its_maker_dies(machine):
    probe = machine.probe(machine.slice(2048)).start()
    handle, descriptor = exported(probe)
    probe.must("cuMemsetD8_v2", ways.map_physical(probe, SIZE, handle), 7, 1)
    probe.must("fcntl", descriptor, 2, 0)  # keeps it across exec
    probe.must("fork")
    probe.must("exec")
    imported = probe.start().must("cuMemImportFromShareableHandle", "&", descriptor, 1)
    assert probe.must("cuMemcpyDtoH_v2", "&", ways.map_physical(probe, SIZE, imported), 1) == 7
    assert probe.nvml_mib()[2] == IDLE_MIB + ESTIMATE_MIB + 256
    probe.kill()  # the parent; the child answers on
    assert probe.nvml_mib()[2] == IDLE_MIB + 256


@pytest.mark.parametrize("call", ["cuIpcOpenMemHandle", "cuIpcOpenMemHandle_v2"])
def test_the_same_holds_for_an_allocation_that_others_open(machine, call):
    environment = machine.slice(2048)
    maker, *readers = (machine.probe(environment).start() for _ in range(3))
    room, address = maker.free_bytes(), maker.must("cuMemAlloc_v2", "&", SIZE)
    maker.must("cuMemsetD8_v2", address, 7, 1)
    handle = maker.must("cuIpcGetMemHandle", [0] * 8, address)
    opened = [ways.open_ipc(reader, handle, call)[1] for reader in readers]
    assert ways.open_ipc(readers[0], handle, call) == [0, opened[0]]
    assert readers[1].must("cuMemcpyDtoH_v2", "&", opened[1], 1) == 7
    assert maker.free_bytes() == room - SIZE

    readers[1].must("cuDevicePrimaryCtxReset_v2", 0)
    maker.kill()
    for _ in range(2):
        assert readers[0].nvml_mib()[2] == IDLE_MIB + 256
        readers[0].must("cuIpcCloseMemHandle", opened[0])
    assert readers[0].nvml_mib()[2] == IDLE_MIB
    assert machine.probe().nvml_mib()[2] == CONTEXT_MIB


def balanced_graph(probe, *sizes):
    graph, last = probe.must("cuGraphCreate", "&", 0), None
    for size in sizes:
        _, node, address = ways.add_allocation_node(probe, graph, size, after=last)
        last = probe.must("cuGraphAddMemFreeNode", "&", graph, [node], 1, address)[0]
    executable = probe.must("cuGraphInstantiateWithFlags", "&", graph, 0)
    probe.must("cuGraphDestroy", graph)
    return executable


def test_graphs_that_reuse_memory_run_at_the_limit_again_and_again(probe, machine):
    graphs = [balanced_graph(probe, ROOM, ROOM, SIZE), balanced_graph(probe, ROOM - SIZE)]
    assert probe.free_bytes() == ROOM
    for executable in [graphs[0], *graphs * 3]:
        probe.must("cuGraphLaunch", executable, 0)
        assert machine.probe().nvml_mib()[2] <= 1024
    probe.must("cuCtxSynchronize")
    assert probe.allocate(ROOM) == 0
    assert probe.call("cuGraphLaunch", graphs[1], 0) == [OUT_OF_MEMORY]
    for executable in graphs:
        probe.must("cuGraphExecDestroy", executable)


def test_a_graph_that_frees_its_own_allocation_at_launch_needs_no_room_for_a_second(probe):
    def leaving(size):
        graph = probe.must("cuGraphCreate", "&", 0)
        ways.add_allocation_node(probe, graph, size)
        executable = probe.must("cuGraphInstantiateWithFlags", "&", graph, 1)
        probe.must("cuGraphDestroy", graph)
        return executable

    large, small, rival = leaving(400 * MIB), balanced_graph(probe, 2 * MIB), leaving(400 * MIB)
    for executable in (large, small, large, small, large):
        probe.must("cuGraphLaunch", executable, 0)
    assert probe.call("cuGraphLaunch", rival, 0) == [OUT_OF_MEMORY]
    for executable in (large, small, rival):
        probe.must("cuGraphExecDestroy", executable)


def test_a_node_larger_than_the_slice_is_refused_at_once(probe):
    graph = probe.must("cuGraphCreate", "&", 0)
    for call in (
        "cuGraphAddMemAllocNode",
        "cuGraphAddNode",
        "cuGraphAddNode_v2",
        "cuGraphAddNode_v3",
    ):
        assert ways.add_allocation_node(probe, graph, 1025 * MIB, call)[0] == OUT_OF_MEMORY
    probe.must("cuGraphDestroy", graph)


def test_small_and_layered_arrays_are_never_charged_less_than_they_take(probe, machine):
    outside, chance = machine.probe(), random.Random(3)
    idle, handles = outside.nvml_mib()[2], []
    for _ in range(300):
        shape = [chance.choice([100, 257]), 100, chance.choice([0, 3]), ways.FLOATS, 0]
        handles.append(probe.must("cuMipmappedArrayCreate", "&", shape, 4)[0])
    chance.shuffle(handles)
    for handle in handles:
        assert (outside.nvml_mib()[2] - idle) * MIB <= ROOM - probe.free_bytes()
        probe.must("cuMipmappedArrayDestroy", handle)
    sparse = probe.must("cuArray3DCreate_v2", "&", [65536, 65536, 0, ways.FLOATS, 0x40])[0]
    assert probe.free_bytes() == ROOM
    probe.must("cuArrayDestroy", sparse)


def test_a_stack_is_charged_for_every_thread(probe):
    assert probe.call("cuCtxSetLimit", ways.STACK, 16384) == [OUT_OF_MEMORY]
    probe.must("cuCtxSetLimit", ways.STACK, 3072)
    assert probe.free_bytes() == ROOM - 2048 * 56 * 2048


def test_a_green_context_keeps_the_primary_one_and_its_memory(machine):
    probe = machine.probe(machine.slice(SLICE_MIB))
    probe.must("cuInit", 0)
    green = probe.must("cuGreenCtxCreate", "&", [0], 0, 1)[0]
    probe.must("cuCtxSetCurrent", probe.must("cuCtxFromGreenCtx", "&", green))
    assert (probe.allocate(ROOM + 1), probe.allocate(ROOM)) == (OUT_OF_MEMORY, 0)
    probe.must("cuGreenCtxDestroy", green)
    assert probe.nvml_mib()[2] == machine.probe().nvml_mib()[2] == 0


MOVES = {
    "cuMemPrefetchAsync": lambda at, device: (at, MIB, device, 0),
    "cuMemPrefetchAsync_v2": lambda at, device: (at, MIB, ways.on_device(device), 0, 0),
    "cuMemPrefetchBatchAsync": lambda at, device: (
        [at],
        [MIB],
        1,
        [ways.on_device(device)],
        [0],
        1,
        0,
        0,
    ),
}
MOVES["cuMemDiscardAndPrefetchBatchAsync"] = MOVES["cuMemPrefetchBatchAsync"]


@pytest.mark.parametrize("suffix", ["", "_ptsz"])
@pytest.mark.parametrize("call", MOVES)
def test_managed_memory_is_charged_on_the_gpu_that_it_is_moved_to(machine_with, call, suffix):
    machine = machine_with("A:8000", "B:8000", "C:8000")
    environment = machine.slice(2048, 512)
    del environment["CUDA_VISIBLE_DEVICES"]
    probe = machine.probe(environment).start()
    small, large = (probe.must("cuMemAllocManaged", "&", size, 1) for size in (SIZE, 4 * SIZE))
    moves = [(large, 0), (small + MIB, 1), (small, 1), (large, 1), (small, 2)]
    statuses = [probe.call(call + suffix, *MOVES[call](*move))[0] for move in moves]
    assert statuses == [0, 0, 0, OUT_OF_MEMORY, NOT_PERMITTED]
    assert probe.nvml_mib(1)[2] == 256
    probe.must("cuMemFree_v2", small)
    assert probe.nvml_mib(1)[2] == 0
    assert "not in this slice" in probe.finish()
