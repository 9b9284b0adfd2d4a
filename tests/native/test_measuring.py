"""What the limiter cannot see. Rounds of measurement are run by hand here."""

from pathlib import Path

import pytest

from aliquot.enforce.limiter.correction import MANY_SLICES, QUIET_READS, ROUNDS_BETWEEN_QUIET_READS
from aliquot.model.grant import HEADROOM_MIB
from tests.native.measuring import Measured
from tests.support import code, ways
from tests.support.a30 import CONTEXT_MIB, ESTIMATE_MIB
from tests.support.probe import MIB, OUT_OF_MEMORY

ONE = [1 | 1 << 32] * 3  # a grid and a block of one
LAUNCHES = {
    "cuLaunch": lambda f: (f,),
    "cuLaunchGrid": lambda f: (f, 1, 1),
    "cuLaunchGridAsync": lambda f: (f, 1, 1, 0),
    "cuLaunchCooperativeKernelMultiDevice": lambda f: ([f, *ONE, 0, 0, 0], 1, 0),
    **{
        name + suffix: arguments
        for suffix in ("", "_ptsz")
        for name, arguments in {
            "cuLaunchKernel": lambda f: (f, *[1] * 6, 0, 0, 0, 0),
            "cuLaunchCooperativeKernel": lambda f: (f, *[1] * 6, 0, 0, 0),
            "cuLaunchKernelEx": lambda f: ([*ONE, 0, 0], f, 0, 0),
        }.items()
    },
}
LOADS = {
    "cuModuleLoad": ("'", [], "cuModuleUnload"),
    "cuModuleLoadData": ("<", [], "cuModuleUnload"),
    "cuModuleLoadDataEx": ("<", [0] * 3, "cuModuleUnload"),
    "cuModuleLoadFatBinary": ("<", [], "cuModuleUnload"),
    "cuLibraryLoadData": ("<", [0] * 6, "cuLibraryUnload"),
    "cuLibraryLoadFromFile": ("'", [0] * 6, "cuLibraryUnload"),
}


@pytest.fixture
def measured(machine):
    return Measured(machine, 2048)


@pytest.fixture
def large_module(tmp_path):
    (tmp_path / "large.ptx").write_text(f".global .b8 table[{600 * MIB}];")
    return tmp_path / "large.ptx"


@pytest.mark.parametrize("context_mib", [100, 400])
def test_a_contexts_estimate_is_corrected_both_ways(machine, context_mib):
    machine.environment["ALIQUOT_SIM_CONTEXT_MIB"] = str(context_mib)
    measured = Measured(machine, 2048)
    probe = machine.probe(measured.environment).start()
    probe.must("cuMemAllocManaged", "&", 100 * MIB, 1)
    assert probe.nvml_mib()[2] == ESTIMATE_MIB + HEADROOM_MIB + 100
    measured.measure()
    assert probe.nvml_mib()[2] == context_mib + HEADROOM_MIB + 100
    probe.must("cuDevicePrimaryCtxReset_v2", 0)
    assert probe.start().nvml_mib()[2] == ESTIMATE_MIB + HEADROOM_MIB


def test_every_load_and_first_launch_asks_to_be_measured(machine, measured, large_module):
    probe = machine.probe(measured.environment).start()
    for load, (how, options, unload) in LOADS.items():
        module = probe.must(load, "&", f"{how}{large_module}", *options)
        assert (load, measured.unexplained_mib(probe)) == (load, 0)
        probe.must(unload, module)
        assert (unload, measured.unexplained_mib(probe)) == (unload, 0)
    for launch, arguments in LAUNCHES.items():
        library = probe.must("cuLibraryLoadData", "&", f"<{large_module}", *[0] * 6)
        measured.measure()
        probe.must(launch, *arguments(probe.must("cuLibraryGetKernel", "&", library, "'k")))
        assert (launch, measured.unexplained_mib(probe)) == (launch, 0)
        assert probe.nvml_mib()[2] > 600
        probe.must("cuLibraryUnload", library)


@pytest.mark.parametrize("processes", [1, 4, 12])
def test_programs_that_take_all_that_is_free_and_then_launch_stay_in_the_slice(machine, processes):
    measured = Measured(machine, 6000)
    probes = [machine.probe(measured.environment).start() for _ in range(processes)]
    functions = [ways.load_spin(probe) for probe in probes]
    measured.measure()
    assert probes[0].allocate(probes[0].free_bytes()) == 0
    for probe, function in zip(probes, functions, strict=True):
        ways.launch(probe, function)
    assert 6000 - HEADROOM_MIB * max(4, processes) // 4 <= sum(measured.figures().values()) <= 6000


def test_what_is_free_is_not_told_before_a_due_measurement(machine, measured, large_module):
    probe = machine.probe(measured.environment).start()
    measured.measure()
    ways.load_spin(probe, large_module)
    assert measured.during(probe.free_bytes) == (2048 - CONTEXT_MIB - 602 - HEADROOM_MIB) * MIB


def test_a_slice_that_is_over_loads_no_more(machine, measured, tmp_path):
    probe = machine.probe(measured.environment).start()
    assert probe.allocate(1200 * MIB) == 0
    # Nobody measures yet, so nothing shows that this does not fit.
    assert code.load_module(probe, code.image(tmp_path, 700, is_opaque=True))[0] == 0
    measured.measure()
    assert measured.during(probe.call, "cuModuleLoadData", "&", f"<{ways.SPIN}")[0] == OUT_OF_MEMORY
    assert (probe.free_bytes(), probe.allocate(2 * MIB)) == (0, OUT_OF_MEMORY)


def test_a_figure_from_the_middle_of_a_change_is_not_used(machine, measured):
    probe = machine.probe(measured.environment).start()
    probe.must("cuMemFree_v2", probe.must("cuMemAlloc_v2", "&", MIB))
    measured.meanwhile = lambda: probe.must("cuMemFree_v2", probe.must("cuMemAlloc_v2", "&", MIB))
    measured.measure()
    assert probe.nvml_mib()[2] == ESTIMATE_MIB + HEADROOM_MIB
    measured.meanwhile = lambda: None
    assert measured.unexplained_mib(probe) == 0


def test_a_new_process_does_not_inherit_its_slots_correction(machine, measured, large_module):
    first = machine.probe(measured.environment).start()
    ways.load_spin(first, large_module)
    measured.measure()
    first.kill()
    assert machine.probe(measured.environment).start().nvml_mib()[2] == ESTIMATE_MIB + HEADROOM_MIB


def test_memory_that_a_copied_descriptor_keeps_is_found_before_more_is_taken(machine, measured):
    probe = machine.probe(measured.environment).start()
    _, handle = ways.create_physical(probe, 1000 * MIB, shareable=True)
    descriptor = probe.must("cuMemExportToShareableHandle", "&", handle, 1, 0)
    probe.call("dup", descriptor)
    probe.must("close", descriptor)
    measured.measure()
    probe.must("cuMemRelease", handle)
    assert measured.during(probe.allocate, 1000 * MIB) == OUT_OF_MEMORY


def test_memory_that_only_an_importer_keeps_is_not_charged_twice(machine, measured):
    maker, reader = (machine.probe(measured.environment).start() for _ in range(2))
    address = maker.must("cuMemAlloc_v2", "&", 200 * MIB)
    assert ways.open_ipc(reader, maker.must("cuIpcGetMemHandle", [0] * 8, address))[0] == 0
    maker.must("cuMemFree_v2", address)
    assert (
        measured.unexplained_mib(reader) == ESTIMATE_MIB - CONTEXT_MIB
    )  # the maker's estimate stands


def test_on_a_crowded_node_a_quiet_slice_that_asks_is_answered_within_a_few_rounds(
    machine, measured
):
    folders = [measured.folder]
    folders += (Path(machine.slice(512)["LD_PRELOAD"]).parent for _ in range(MANY_SLICES))
    probe = machine.probe(measured.environment).start()
    for _ in range(3 * QUIET_READS):
        measured.corrector.run_round(folders)
    probe.must("cuCtxCreate_v2", "&", 0, 0)
    for _ in range(ROUNDS_BETWEEN_QUIET_READS):
        measured.corrector.run_round(folders)
    assert probe.nvml_mib()[2] == 2 * CONTEXT_MIB + HEADROOM_MIB
    probe.must("cuCtxCreate_v2", "&", 0, 0)
    measured.corrector.run_round(folders)
    assert probe.nvml_mib()[2] == 3 * CONTEXT_MIB + HEADROOM_MIB
