"""What the simulator claims of a driver, observed on it and on this machine's, with no limiter."""

import os

from aliquot.local.sim import create_driver_root, using_driver
from aliquot.local.sim_cards import SimulatedCard
from tests.support import ways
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


def context(probe):
    yield "MiB of a context", own_mib(probe)
    functions = []
    yield "MiB of a small module", cost(probe, lambda: functions.append(ways.load_spin(probe)))
    yield "MiB of a first launch", cost(probe, lambda: ways.launch(probe, functions[0]))


def granularity(probe):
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


def every_way(probe):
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


def pools(probe):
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


def errors(probe):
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


def observe(rig, environment):
    found = {}
    for scenario in (context, granularity, every_way, pools, errors):
        try:
            found.update(scenario(rig.probe(environment).start()))
        except AssertionError as error:
            found[f"the rest of '{scenario.__name__}'"] = f"stopped: {error}"
        rig.end_probes()
    return found


def compare(rig):
    """How many observations there were, and those that differ."""
    root = rig.folder / "simulator"
    create_driver_root(root, [SimulatedCard(rig.model, rig.total_mib)], "conformance")
    simulated = observe(rig, using_driver(root, {"PATH": os.defpath}))
    real = observe(rig, rig.unlimited)
    rows = [(name, simulated.get(name), real.get(name)) for name in simulated | real]
    return len(rows), [row for row in rows if row[1] != row[2] or "stopped" in str(row[1])]
