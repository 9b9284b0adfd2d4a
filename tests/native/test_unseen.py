"""Memory that the driver takes on a program's behalf: contexts, code, stacks and graphs."""

import time

import pytest

from aliquot.local.sim_cards import parse_card
from aliquot.model.chips import chip_of
from aliquot.model.grant import HEADROOM_MIB
from tests.native.measuring import Measured
from tests.support import code, ways
from tests.support.a30 import CONTEXT_MIB, ESTIMATE_MIB, IDLE_MIB
from tests.support.commands import eventually
from tests.support.probe import MIB, OUT_OF_MEMORY

SLICE_MIB = 2048
shipped_only = pytest.mark.parametrize("native", ["shipped"], indirect=True)


@pytest.fixture
def measured(machine):
    with Measured(machine, SLICE_MIB).continually() as measured:
        yield measured


@pytest.fixture
def probe(machine, measured):
    return machine.probe(measured.environment).start()


@shipped_only
@pytest.mark.parametrize(
    ("model", "multiprocessors", "reported_mib"),
    [
        ("NVIDIA GeForce RTX 3090", 82, 256),
        ("NVIDIA A100-SXM4-80GB", 108, 414),
        ("NVIDIA L40S", 142, 426),
        ("NVIDIA H100 80GB HBM3", 132, 534),
        ("NVIDIA RTX PRO 6000 Blackwell", 188, 555),
    ],
)
def test_a_context_is_as_large_as_users_report_and_is_estimated_a_little_above(
    machine_with, model, multiprocessors, reported_mib
):
    machine = machine_with(model)
    probe, outside = machine.probe(machine.slice(4096)).start(), machine.probe()
    assert probe.must("cuDeviceGetAttribute", "&", 16, 0) == multiprocessors
    taken_mib = outside.nvml_mib()[2] - parse_card(model).reserved_mib
    assert taken_mib == pytest.approx(reported_mib, rel=0.06)
    estimate_mib = probe.nvml_mib()[2] - HEADROOM_MIB
    assert reported_mib < estimate_mib == chip_of(model).context_mib < 1.15 * reported_mib


@pytest.mark.parametrize(
    "create", [("cuDevicePrimaryCtxRetain", "&", 0), ("cuCtxCreate_v2", "&", 0, 0)]
)
def test_contexts_that_are_larger_than_their_estimate_come_one_at_a_time(machine, create):
    machine.environment |= {"ALIQUOT_SIM_CONTEXT_MIB": "500", "ALIQUOT_SIM_CONTEXT_MS": "30"}
    with Measured(machine, 1900).continually() as measured:
        workers = [machine.probe(measured.environment) for _ in range(6)]
        for worker in workers:
            worker.must("cuInit", 0)
        for worker in workers:
            worker.send(*create)
        assert sorted(worker.receive()[0] for worker in workers) == [0] * 3 + [OUT_OF_MEMORY] * 3
    # The fourth had room for its estimate, and was undone.
    assert sum(measured.figures().values()) == 1500 and measured.peak_mib <= 2000


@pytest.mark.parametrize(("estimates", "at_once"), [(8, 4), (3, 1)])
def test_a_context_waits_for_the_last_ones_measurement_unless_room_is_ample(
    machine, estimates, at_once
):
    measured = Measured(machine, estimates * ESTIMATE_MIB + HEADROOM_MIB)
    workers = [machine.probe(measured.environment) for _ in range(4)]
    for worker in workers:
        worker.must("cuInit", 0)
    with measured.without_figures():
        for worker in workers:
            worker.send("cuDevicePrimaryCtxRetain", "&", 0)
        eventually(lambda: len(measured.figures()) >= at_once)
        time.sleep(0.3)
        assert len(measured.figures()) == at_once
    with measured.continually():
        assert [worker.receive()[0] for worker in workers].count(0) == min(4, estimates)


def graph_of(probe, kernel):
    status, graph = code.captured(probe, kernel, 1)
    status = status or code.instantiate(probe, graph)[0]
    probe.must("cuGraphDestroy", graph)
    return status


def node_of(call):
    def add(probe, kernel):
        node = [kernel, *[1 | 1 << 32] * 3, 0, 0, 0, 0, 0]
        node = [0, 0, *node] if call == "cuGraphAddNode" else node
        graph = probe.must("cuGraphCreate", "&", 0)
        status = probe.call(call, "&", graph, 0, 0, node)[0]
        probe.must("cuGraphDestroy", graph)
        return status

    return add


def asking(call, *before, after=()):
    return lambda probe, kernel: probe.call(call, *before, kernel, *after)[0]


FIRST_USES = {
    "launch": code.launch,
    "graph": graph_of,
    **{
        call: node_of(call)
        for call in ("cuGraphAddKernelNode", "cuGraphAddKernelNode_v2", "cuGraphAddNode")
    },
    "function": asking("cuKernelGetFunction", "&"),
    "load": asking("cuFuncLoad"),
    "attribute": asking("cuKernelGetAttribute", "&", 0, after=[0]),
    "setting": asking("cuKernelSetAttribute", 8, 0, after=[0]),
    "cache": asking("cuKernelSetCacheConfig", after=[0, 0]),
    "function's attribute": asking("cuFuncGetAttribute", "&", 0),
    "function's setting": asking("cuFuncSetAttribute", after=[8, 0]),
    "occupancy": asking("cuOccupancyMaxActiveBlocksPerMultiprocessor", "&", after=[32, 0]),
}


def test_every_first_use_of_a_library_is_refused_before_the_driver_takes_anything(
    machine, tmp_path
):
    probe, outside = machine.probe(machine.slice(SLICE_MIB)).start(), machine.probe()
    path = code.image(tmp_path, global_mib=500)
    for name, use in FIRST_USES.items():
        library = probe.must("cuLibraryLoadData", "&", f"<{path}", *[0] * 6)
        kernel = probe.must("cuLibraryEnumerateKernels", [0], 1, library)
        address = probe.must("cuMemAlloc_v2", "&", probe.free_bytes() - 400 * MIB)
        before = outside.nvml_mib()
        assert (name, use(probe, kernel), outside.nvml_mib()) == (name, OUT_OF_MEMORY, before)
        assert probe.call("cuLibraryGetModule", "&", library)[0] == OUT_OF_MEMORY
        assert probe.call("cuLibraryGetGlobal", "&", "&", library, "'table")[0] == OUT_OF_MEMORY
        probe.must("cuMemFree_v2", address)
        assert (name, use(probe, kernel), probe.nvml_mib()[2]) == (name, 0, IDLE_MIB + 500)
        probe.must("cuLibraryUnload", library)


@pytest.mark.parametrize("is_opaque", [False, True], ids=["readable", "opaque"])
@pytest.mark.parametrize("load", [code.load_module, code.load_library])
@pytest.mark.parametrize("mode", ["LAZY", "EAGER"])
def test_code_is_counted_before_more_is_granted(machine, tmp_path, load, is_opaque, mode):
    machine.environment["CUDA_MODULE_LOADING"] = mode
    with Measured(machine, SLICE_MIB).continually(pause=0.3) as measured:
        probe = machine.probe(measured.environment).start()
        for mib in (350, 500):
            kernel = load(probe, code.image(tmp_path, mib, is_opaque=is_opaque))[1]
            assert code.launch(probe, kernel) == 0
        code.fill(probe)
    assert sum(measured.figures().values()) == SLICE_MIB - HEADROOM_MIB


def test_small_allocations_wait_for_a_measurement_too(probe, measured, tmp_path):
    assert probe.allocate(1) == probe.allocate(1100 * MIB) == 0
    code.load_module(probe, code.image(tmp_path, 600, is_opaque=True))
    while probe.allocate(MIB) == 0:
        pass
    assert sum(measured.figures().values()) == SLICE_MIB - HEADROOM_MIB


@pytest.mark.parametrize(
    ("load", "mode"), [(code.load_module, "LAZY"), (code.load_library, "EAGER")]
)
def test_an_opaque_image_that_turns_out_too_large_is_unloaded(machine, tmp_path, load, mode):
    machine.environment["CUDA_MODULE_LOADING"] = mode
    with Measured(machine, SLICE_MIB).continually() as measured:
        probe = machine.probe(measured.environment).start()
        assert probe.allocate(1500 * MIB) == 0
        assert load(probe, code.image(tmp_path, 500, is_opaque=True))[0] == OUT_OF_MEMORY
        assert probe.free_bytes() == (SLICE_MIB - 1500 - CONTEXT_MIB - HEADROOM_MIB) * MIB


def test_an_opaque_library_that_turns_out_too_large_fails_its_launch(probe, tmp_path):
    assert probe.allocate(1500 * MIB) == 0
    _, kernel = code.load_library(probe, code.image(tmp_path, 500, is_opaque=True))
    assert [code.launch(probe, kernel) for _ in range(2)] == [OUT_OF_MEMORY] * 2


@pytest.mark.parametrize("variable", ["CUDA_MODULE_LOADING", "CUDA_MODULE_DATA_LOADING"])
def test_an_eager_library_is_reserved_for_every_context_that_there_is_or_will_be(
    machine, tmp_path, variable
):
    machine.environment[variable] = "EAGER"
    large, small = code.image(tmp_path, 900), code.image(tmp_path, 400)
    with Measured(machine, SLICE_MIB).continually(pause=0.001) as measured:
        probe = machine.probe(measured.environment)
        probe.must("cuInit", 0)
        library = probe.must("cuLibraryLoadData", "&", f"<{large}", *[0] * 6)
        probe.start()
        assert probe.free_bytes() == (SLICE_MIB - CONTEXT_MIB - 902 - HEADROOM_MIB) * MIB
        assert probe.call("cuCtxCreate_v2", "&", 0, 0)[0] == OUT_OF_MEMORY
        probe.must("cuLibraryUnload", library)
        probe.must("cuCtxCreate_v2", "&", 0, 0)
        assert code.load_library(probe, large)[0] == OUT_OF_MEMORY
        status, kernel = code.load_library(probe, small)
        code.fill(probe)
        probe.must("cuCtxPopCurrent_v2", "&")
        assert (status, code.launch(probe, kernel)) == (0, 0)
    assert SLICE_MIB - HEADROOM_MIB <= sum(measured.figures().values()) == measured.peak_mib
    assert measured.peak_mib <= SLICE_MIB


def test_a_library_is_charged_again_in_each_context(probe, tmp_path):
    _, kernel = code.load_library(probe, code.image(tmp_path, 800))
    assert [code.launch(probe, kernel) for _ in range(2)] == [0, 0]
    second = probe.must("cuCtxCreate_v2", "&", 0, 0)
    assert code.launch(probe, kernel) == OUT_OF_MEMORY
    probe.must("cuCtxDestroy_v2", second)
    assert code.launch(probe, kernel) == 0


@pytest.mark.parametrize("use", [code.launch, graph_of])
def test_a_larger_stack_is_refused_or_charged_and_stays(machine, tmp_path, use):
    probe, outside = machine.probe(machine.slice(SLICE_MIB)).start(), machine.probe()
    _, kernel = code.load_module(probe, code.image(tmp_path, stack_bytes=5120))
    growth_mib = 4 * 56 * 2048 // 1024
    for _ in range(2):  # The second time, the program has made the stack small again.
        address = probe.must("cuMemAlloc_v2", "&", probe.free_bytes() - (growth_mib - 2) * MIB)
        assert (use(probe, kernel), probe.must("cuCtxGetLimit", "&", 0)) == (OUT_OF_MEMORY, 1024)
        probe.must("cuMemFree_v2", address)
        assert (use(probe, kernel), probe.nvml_mib()[2]) == (0, IDLE_MIB + growth_mib)
        assert outside.nvml_mib()[2] > CONTEXT_MIB + growth_mib
        probe.must("cuCtxSetLimit", ways.STACK, 1024)


@pytest.mark.parametrize("kind", ["kernels", "graphs"])
def test_a_full_slice_lends_its_headroom_and_then_refuses(probe, measured, tmp_path, kind):
    module = probe.must("cuModuleLoadData", "&", f"<{code.image(tmp_path)}")
    first = probe.must("cuModuleGetFunction", "&", module, "'first")
    assert code.launch(probe, first) == 0
    code.fill(probe)
    statuses = [
        graph_of(probe, first)
        if kind == "graphs"
        else code.launch(probe, probe.must("cuModuleGetFunction", "&", module, f"'k{n}"))
        for n in range(40)
    ]
    assert statuses[:20] == [0] * 20 and statuses[-1] == OUT_OF_MEMORY
    assert measured.peak_mib <= SLICE_MIB and code.launch(probe, first) == 0


def test_a_program_that_is_nearly_always_inside_a_free_is_corrected(machine, tmp_path):
    measured = Measured(machine, SLICE_MIB)
    probe = machine.probe(measured.environment).start()
    code.load_module(probe, code.image(tmp_path, 600, is_opaque=True))
    spin, address = ways.load_spin(probe), probe.must("cuMemAlloc_v2", "&", 100 * MIB)
    onlooker = machine.probe(measured.environment)
    ways.launch_for(probe, spin, 60_000)
    probe.send("cuMemFree_v2", address)
    eventually(lambda: measured.frees_under_way() == 1)
    assert measured.unexplained_mib(onlooker) == 0
    probe.kill()


def test_a_destroyed_graphs_room_serves_the_next_in_a_full_slice(probe, tmp_path):
    _, graph = code.captured(probe, code.load_module(probe, code.image(tmp_path))[1], 7000)
    _, executable = code.instantiate(probe, graph)
    code.fill(probe)
    for _ in range(3):
        probe.must("cuGraphExecDestroy", executable)
        status, executable = code.instantiate(probe, graph)
        assert status == 0
    probe.must("cuGraphExecDestroy", executable), probe.must("cuGraphDestroy", graph)


@shipped_only
def test_a_worker_that_is_stuck_in_making_its_context_is_waited_for_once(machine, probe, measured):
    stuck = machine.probe(measured.environment | {"ALIQUOT_SIM_CONTEXT_MS": "600000"})
    stuck.must("cuInit", 0)
    stuck.send("cuDevicePrimaryCtxRetain", "&", 0)
    eventually(lambda: len(measured.figures()) == 2)
    assert probe.allocate(1300 * MIB) == 0
    # At five seconds for each, the probe's patience would run out.
    assert probe.call("churn", 1, 100, 2 * MIB, 2 * MIB) == [0, 0]
    stuck.kill()
