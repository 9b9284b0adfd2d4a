import re
from pathlib import Path

from aliquot.local.sim_cards import parse_card
from tests.support import code, ways
from tests.support.a30 import CONTEXT_MIB
from tests.support.probe import MIB, OUT_OF_MEMORY


def test_processes_share_a_card_and_a_dead_ones_memory_comes_back(machine):
    first, second = machine.probe().start(), machine.probe().start()
    assert first.allocate(20000 * MIB) == 0
    assert second.free_bytes() == (24258 - 20000 - 2 * CONTEXT_MIB) * MIB
    assert second.allocate(20000 * MIB) == OUT_OF_MEMORY
    first.kill()
    assert second.nvml_mib() == [24258, 24258 - CONTEXT_MIB, CONTEXT_MIB]
    assert second.allocate(20000 * MIB) == 0


def test_mig_instances_have_memory_of_their_own_and_can_be_sliced(machine_with):
    machine = machine_with(parse_card("A100").with_mig("3g.20gb,1g.5gb"))
    large, small = machine.probe().start(0), machine.probe().start(1)
    assert large.must("cuDeviceGetCount", "&") == 2
    assert (large.allocate(19000 * MIB), small.allocate(5000 * MIB)) == (0, OUT_OF_MEMORY)
    assert small.free_bytes() == (4864 - 66) * MIB  # A context follows the instance's size.
    del machine.uuids[:2]
    sliced = machine.probe(machine.slice(1024)).start()
    assert (sliced.allocate(1024 * MIB), sliced.allocate(512 * MIB)) == (OUT_OF_MEMORY, 0)


def test_separate_machines_share_nothing(machine_with):
    machine_with("T4").probe().start()
    assert machine_with("T4").probe().nvml_mib() == [15360, 15360 - 388, 388]


def test_a_large_card_costs_the_host_only_what_is_written(machine_with):
    probe = machine_with("H200").probe().start()

    def resident_mib():
        status = Path(f"/proc/{probe.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1024

    before = resident_mib()
    address = probe.must("cuMemAlloc_v2", "&", 139 * 1024 * MIB)
    assert resident_mib() - before < 4
    last = address + (139 * 1024 - 64) * MIB
    probe.must("cuMemsetD8_v2", address, 7, 139 * 1024 * MIB)
    probe.must("cuMemsetD8_v2", last + 1, 9, 1)
    assert 2 <= resident_mib() - before < 32
    assert probe.must("cuMemcpyDtoH_v2", "&", last, 3) == 0x070907
    assert probe.call("cuMemsetD8_v2", last, 7, 64 * MIB + 1) == [1]


def test_small_allocations_share_blocks_and_rows_are_padded(machine):
    probe = machine.probe().start()
    free = probe.free_bytes()
    addresses = [probe.must("cuMemAlloc_v2", "&", 1000) for _ in range(100)]
    assert len(set(addresses)) == 100
    assert probe.free_bytes() == free - 2 * MIB
    for address in addresses:
        probe.must("cuMemFree_v2", address)
    assert probe.free_bytes() == free
    assert probe.call("cuMemFree_v2", addresses[0]) == [1]
    assert probe.must("cuMemAllocPitch_v2", "&", "&", 513, 4096, 4)[1] == 1024
    assert probe.free_bytes() == free - 4 * MIB


def test_nvml_lists_a_process_once_it_has_a_context_and_without_its_managed_memory(machine):
    probe = machine.probe()
    probe.must("cuInit", 0)
    probe.must("nvmlInit_v2")
    handle = probe.must("nvmlDeviceGetHandleByIndex_v2", 0, "&")
    listing = ("nvmlDeviceGetComputeRunningProcesses_v3", handle, "&", 0)
    assert probe.call(*listing) == [0, 0]
    probe.start().must("cuMemAllocManaged", "&", 100 * MIB, 1)
    assert probe.call(*listing) == [7, 1]
    assert probe.nvml_mib()[2] == CONTEXT_MIB + 100


def test_cuda_and_nvml_number_cards_differently(machine_with):
    machine = machine_with("T4:1000", "A30:2000")

    def totals(**variables):
        probe = machine.probe(machine.environment | variables)
        if probe.call("cuInit", 0) != [0]:
            return []
        devices = range(probe.must("cuDeviceGetCount", "&"))
        return [probe.must("cuDeviceTotalMem_v2", "&", device) // MIB for device in devices]

    assert machine.probe().nvml_mib(0)[0] == 1000
    assert totals() == [2000, 1000]
    assert totals(CUDA_DEVICE_ORDER="PCI_BUS_ID") == [1000, 2000]
    assert totals(CUDA_VISIBLE_DEVICES="1,7,0") == [1000]
    assert totals(CUDA_VISIBLE_DEVICES=machine.uuids[1][:12]) == [2000]
    assert totals(CUDA_VISIBLE_DEVICES="") == []


def test_calls_out_of_order_get_the_drivers_errors(machine):
    probe = machine.probe()
    assert probe.allocate(1) == 3
    probe.must("cuInit", 0)
    assert probe.allocate(1) == 201
    assert probe.call("cuDevicePrimaryCtxRetain", "&", 1)[0] == 101
    probe.start().must("fork")
    assert probe.call("cuInit", 0) == [3]
    probe.send("exit")
    probe.receive()
    assert probe.allocate(1) == 0


def test_managed_memory_gives_way_to_a_neighbours_plain_memory(machine):
    greedy, calm = machine.probe().start(), machine.probe().start()
    greedy.must("cuMemAllocManaged", "&", greedy.free_bytes(), 1)
    assert (calm.free_bytes(), calm.allocate(20000 * MIB)) == (0, 0)
    assert calm.nvml_mib() == [24258, 0, 24258]
    assert calm.allocate(4000 * MIB) == OUT_OF_MEMORY


def test_launches_and_graphs_take_memory_and_keep_it(machine, tmp_path):
    probe, figures = machine.probe().start(), []
    _, kernel = code.load_library(probe, code.image(tmp_path, 100, stack_bytes=2048))
    figures.append(probe.nvml_mib()[2])
    assert code.launch(probe, kernel) == 0
    figures.append(probe.nvml_mib()[2])
    _, graph = code.captured(probe, kernel, 1)
    probe.must("cuGraphExecDestroy", code.instantiate(probe, graph)[1])
    probe.must("cuGraphDestroy", graph)
    figures.append(probe.nvml_mib()[2])
    assert [mib - CONTEXT_MIB for mib in figures] == [0, 104 + 112, 104 + 112 + 4]


def test_a_free_waits_for_the_device(machine):
    probe = machine.probe().start()
    address = probe.must("cuMemAlloc_v2", "&", MIB)
    ways.launch_for(probe, ways.load_spin(probe), 200)
    probe.must("cuMemFree_v2", address)
    assert probe.call("cuStreamQuery", 0) == [0]
