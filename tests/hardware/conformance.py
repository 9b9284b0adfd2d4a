"""What the simulator claims of a driver, observed on it and on this machine's, with no limiter."""

import os
import struct
import time
from functools import partial
from itertools import pairwise

from aliquot.local.sim import Condition, create_driver_root, using_driver
from aliquot.local.sim_cards import SimulatedCard
from aliquot.local.sim_faults import DRIVER_BRANCHES
from tests.support import code, ways
from tests.support.probe import MIB


def own_mib(probe):
    """NVML's figure for the newest process, as that process is told."""
    probe.must("nvmlInit_v2")
    card = probe.must("nvmlDeviceGetHandleByIndex_v2", 0, "&")
    count, *words = probe.must("nvmlDeviceGetComputeRunningProcesses", card, [16], [0] * 32)
    figures = {words[2 * n] & 0xFFFFFFFF: words[2 * n + 1] // MIB for n in range(count)}
    return figures.get(probe.process.pid, [*figures.values()][-1] if figures else 0)


def cost(probe, action):
    before = own_mib(probe)
    action()
    return own_mib(probe) - before


def context(probe, folder):
    yield "MiB of a context", own_mib(probe)
    for name, number in (("multiprocessors", 16), ("threads on each", 39)):
        yield name, probe.must("cuDeviceGetAttribute", "&", number, 0)
    yield "MiB of a second context", cost(probe, lambda: probe.must("cuCtxCreate_v2", "&", 0, 0))


def modules(probe, folder):
    functions = []
    yield "MiB of a small module", cost(probe, lambda: functions.append(ways.load_spin(probe)))
    yield "MiB of a first launch", cost(probe, lambda: ways.launch(probe, functions[0]))
    large, kernels = code.image(folder, global_mib=100), []
    for name, load in (("module", code.load_module), ("library", code.load_library)):
        loading = cost(probe, lambda load=load: kernels.append(load(probe, large)[1]))
        launching = cost(probe, lambda: code.launch(probe, kernels[-1]))
        yield f"MiB of a {name} of 100, at its load and at its launch", (loading, launching)
    _, kernel = code.load_library(probe, large)
    asking = partial(probe.call, "cuKernelGetAttribute", "&", 3, kernel, 0)
    yield "MiB of a library of 100, when its kernel is asked about", cost(probe, asking)


def stacks(probe, folder):
    for size in (1024, 3072):
        _, kernel = code.load_module(probe, code.image(folder, stack_bytes=size))
        taken = cost(probe, partial(code.launch, probe, kernel))
        limit = probe.must("cuCtxGetLimit", "&", ways.STACK)
        yield f"MiB and limit after a launch with {size} bytes of stack", (taken, limit)
    for size in (5120, 1024):
        taken = cost(probe, partial(probe.must, "cuCtxSetLimit", ways.STACK, size))
        yield f"MiB for setting the stack to {size}", taken


def graphs(probe, folder):
    _, kernel = code.load_module(probe, code.image(folder))
    code.launch(probe, kernel)
    for nodes in (1, 4000):
        (_, graph), figures = code.captured(probe, kernel, nodes), [own_mib(probe)]
        _, executable = code.instantiate(probe, graph)
        figures.append(own_mib(probe))
        for call, *more in (("cuGraphLaunch", 0), ("cuGraphExecDestroy",)):
            probe.must(call, executable, *more)
            probe.must("cuCtxSynchronize")
            figures.append(own_mib(probe))
        steps = [after - before for before, after in pairwise(figures)]
        yield f"MiB to instantiate, launch and destroy {nodes} nodes", steps


def waits(probe, folder):
    spin, address = ways.load_spin(probe), probe.must("cuMemAlloc_v2", "&", 64 * MIB)
    events = [probe.must("cuEventCreate", "&", 0) for _ in range(21)]
    began = time.monotonic()
    ways.launch_for(probe, spin, 300)
    for event in events:
        probe.must("cuEventRecord", event, 0)
    probe.must("cuMemFree_v2", address)
    yield "whether a free waits for the device", time.monotonic() - began > 0.29
    probe.must("cuCtxSynchronize")
    bits = probe.must("cuEventElapsedTime", "&", events[0], events[-1])
    (milliseconds,) = struct.unpack("f", struct.pack("I", bits))
    yield "microseconds of a timed event", round(milliseconds * 100) / 2


def green_streams(probe, folder):
    stream = ways.green_stream(probe)
    yield "the status of cuStreamGetCtx", probe.call("cuStreamGetCtx", stream, "&")[0]


def granularity(probe, folder):
    for size in (1, 700_000, MIB + 1, 2 * MIB + 1):
        yield (
            f"MiB of 8 allocations of {size} bytes",
            cost(probe, lambda s=size: [probe.allocate(s) for _ in range(8)]),
        )
    yield "the pitch for 513 bytes", probe.must("cuMemAllocPitch_v2", "&", "&", 513, 2, 4)[1]
    yield (
        "the granularity of physical memory",
        probe.must("cuMemGetAllocationGranularity", "&", ways.properties(), 0)[0],
    )
    shape = [1001, 1001, 0, ways.FLOATS]
    twin = probe.must("cuArray3DCreate_v2", "&", [*shape, 0x80])[0]
    yield (
        "bytes of a 1001 x 1001 array",
        probe.must("cuArrayGetMemoryRequirements", [0] * 4, twin, 0)[0],
    )


def every_way(probe, folder):
    for name, take in ways.WAYS.items():
        before = own_mib(probe)
        status, give_back = take(probe, 64 * MIB)
        taken = own_mib(probe) - before
        if status == 0:
            give_back()
        yield (
            f"{name}: status, MiB for 64, MiB left after",
            (status, taken, own_mib(probe) - before),
        )


def pools(probe, folder):
    pool = ways.default_pool(probe)

    def reserved():
        return probe.must("cuMemPoolGetAttribute", pool, 5, "&") // MIB

    probe.must("cuMemFreeAsync", probe.must("cuMemAllocAsync", "&", 1, 0), 0)
    yield "MiB of a pool for one byte", reserved()
    probe.must("cuStreamSynchronize", 0)
    yield "MiB of a pool after a synchronisation", reserved()
    probe.must("cuMemPoolSetAttribute", pool, 4, [2**63])
    ways.WAYS["stream-ordered"](probe, 100 * MIB)[1]()
    yield "MiB that a pool with a threshold keeps of 100", reserved()


def errors(probe, folder):
    calls = [
        ("cuMemAlloc_v2", "&", 0),
        ("cuMemAlloc_v2", "&", 2**50),
        ("cuMemFree_v2", 0),
        ("cuMemFree_v2", 4096),
        ("cuMemAllocAsync", "&", 0, 0),
        ("cuMemCreate", "&", MIB, ways.properties(), 0),
        ("cuMemAlloc", "&", 4096),
        ("cuDevicePrimaryCtxReset_v2", 0),
        ("cuMemAlloc_v2", "&", 1),
    ]
    for call in calls:
        yield f"the status of {call}", probe.call(*call)[0]


# For each scenario, the simulator's file that answers it.
SCENARIOS = {
    context: "contexts.c",
    modules: "modules.c",
    stacks: "contexts.c",
    graphs: "graphs.c",
    waits: "events.c",
    green_streams: "streams.c",
    granularity: "heap.c",
    every_way: "memory.c",
    pools: "pools.c",
    errors: "memory.c",
}


def cases(rig, report):
    root = rig.folder / "simulator"
    branch = int(rig.driver_version.partition(".")[0])
    nearest = min(DRIVER_BRANCHES, key=lambda each: abs(each - branch))
    cards = [SimulatedCard(rig.model, rig.total_mib)]
    create_driver_root(root, cards, "conformance", Condition(nearest))
    simulator = using_driver(root, {"PATH": os.defpath})
    for scenario in SCENARIOS:
        name = f"the simulator: {scenario.__name__.replace('_', ' ')}"
        yield name, partial(compare, rig, report, scenario, simulator)


def observe(rig, scenario, environment):
    found = {}
    try:
        found.update(scenario(rig.probe(environment).start(), rig.folder))
    except AssertionError as error:
        found[f"the rest of '{scenario.__name__}'"] = f"stopped: {error}"
    rig.end_probes()
    return found


def compare(rig, report, scenario, simulator):
    simulated, real = (observe(rig, scenario, each) for each in (simulator, rig.unlimited))
    file = f"native/simulator/cuda/{SCENARIOS[scenario]}"
    rows = [(name, simulated.get(name), real.get(name), file) for name in simulated | real]
    changes = [row for row in rows if row[1] != row[2] or "stopped" in str(row[1])]
    report.add_observations(len(rows), changes)
    return "differs" if changes else "pass", f"{len(rows) - len(changes)} of {len(rows)} agree"
