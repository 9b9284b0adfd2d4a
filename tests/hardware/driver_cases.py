"""Cases that need only the driver."""

from functools import partial

from tests.support import ways
from tests.support.probe import MIB, OUT_OF_MEMORY

SLICE_MIB = 4096
STEP = 32 * MIB


def cases(rig):
    yield "totals", partial(totals, rig)
    for name, take in ways.WAYS.items():
        yield f"limit: {name}", partial(limit_holds, rig, take)
    yield "all that is free, then a launch", partial(launch_when_full, rig)
    yield "three racers, and kill -9", partial(race, rig)


def totals(rig):
    with rig.slice(SLICE_MIB) as (environment, _):
        probe = rig.probe(environment).start()
        shown = [
            probe.must("cuDeviceTotalMem_v2", "&", 0) // MIB,
            probe.must("cuMemGetInfo_v2", "&", "&")[1] // MIB,
            probe.nvml_mib()[0],
        ]
    assert shown == [SLICE_MIB] * 3, shown
    return "pass", f"{SLICE_MIB} MiB"


def limit_holds(rig, take):
    others = rig.figures()
    with rig.slice(SLICE_MIB) as (environment, _):
        probe = rig.probe(environment, "cuGetProcAddress").start()
        free = probe.free_bytes()
        refused = take(probe, free // STEP * STEP + STEP)[0]
        assert refused == OUT_OF_MEMORY, f"too much gave {refused}"
        status, give_back = take(probe, free // STEP * STEP - STEP)
        assert status == 0, f"what fits gave {status}"
        used = rig.used_beside(others)
        assert used <= SLICE_MIB, f"NVML shows {used} MiB"
        give_back()
        kept = (free - probe.free_bytes()) // MIB
        assert kept <= STEP // MIB, f"{kept} MiB did not come back"
    return "pass", f"NVML showed {used} MiB"


def launch_when_full(rig):
    others = rig.figures()
    with rig.slice(SLICE_MIB) as (environment, _):
        probe = rig.probe(environment).start()
        function = ways.load_spin(probe)
        assert probe.allocate(probe.free_bytes()) == 0, "what was called free could not be had"
        ways.launch(probe, function)
        used = rig.used_beside(others)
    assert used <= SLICE_MIB, f"NVML shows {used} MiB"
    return ("pass", f"NVML showed {used} MiB") if used else ("not run", "NVML hides the process")


def race(rig):
    with rig.slice(2 * SLICE_MIB) as (environment, _):
        probes = [rig.probe(environment).start() for _ in range(3)]
        size = probes[0].free_bytes() * 2 // 3
        for probe in probes:
            probe.send("cuMemAlloc_v2", "&", size)
        statuses = [probe.receive()[0] for probe in probes]
        assert sorted(statuses) == [0, OUT_OF_MEMORY, OUT_OF_MEMORY], statuses
        probes.pop(statuses.index(0)).kill()
        assert probes[0].allocate(size) == 0, "a dead process's memory did not come back"
    return "pass", "one won, and a survivor got its memory"
