"""A running process takes its size from the live page."""

from pathlib import Path

from aliquot.enforce.limiter.live_page import change_live, read_live, write_live
from aliquot.enforce.limiter.slice_folder import LIVE_FILE, read_grant, write_grant
from aliquot.model.grant import GrantedGpu
from aliquot.model.live import LiveGpu
from tests.support.a30 import IDLE_MIB
from tests.support.probe import MIB, OUT_OF_MEMORY


def folder_of(environment):
    return Path(environment["LD_PRELOAD"]).parent


def test_allocations_and_totals_follow_the_page(machine):
    environment = machine.slice(1024)
    probe = machine.probe(environment).start()
    assert probe.allocate(2000 * MIB) == OUT_OF_MEMORY

    write_live(folder_of(environment), (GrantedGpu(machine.uuids[0], 4096),))
    assert probe.must("cuMemGetInfo_v2", "&", "&") == [(4096 - IDLE_MIB) * MIB, 4096 * MIB]
    assert probe.nvml_mib() == [4096, 4096 - IDLE_MIB, IDLE_MIB]
    held = probe.must("cuMemAlloc_v2", "&", 2000 * MIB)

    change_live(folder_of(environment), 0, memory_mib=1024)
    assert read_live(folder_of(environment)) == (LiveGpu(1024),)
    assert (probe.allocate(2 * MIB), probe.free_bytes()) == (OUT_OF_MEMORY, 0)
    assert probe.must("cuDeviceTotalMem_v2", "&", 0) == 1024 * MIB
    assert probe.nvml_mib()[:2] == [1024, 0]
    probe.must("cuMemFree_v2", held)
    assert probe.allocate(2 * MIB) == 0


def test_a_grant_without_the_flag_needs_no_page(machine):
    environment = machine.slice(1024)
    folder = folder_of(environment)
    write_grant(folder, tuple(gpu._replace(flags=0) for gpu in read_grant(folder)))
    (folder / LIVE_FILE).unlink()
    assert machine.probe(environment).start().free_bytes() == (1024 - IDLE_MIB) * MIB
