"""Cases that need only the driver."""

import time
from functools import partial

from tests.support import code, ways
from tests.support.probe import MIB, OUT_OF_MEMORY

SLICE_MIB = 4096
STEP = 32 * MIB
# Longer than the guard would take to end a tenant that has the limiter.
GUARD_SECONDS = 1.6


def unseen_memory_cases(rig):
    takers = {
        "lazy loading": partial(_library, rig),
        "a large module": partial(_module, rig),
        "stack growth": partial(_stack, rig),
        "stack growth in a graph": partial(_stack_in_graph, rig),
    }
    for name, take in takers.items():
        yield (
            f"{name}, in a full slice and an empty one",
            partial(refused_then_counted, rig, take),
        )
    yield "CUDA graphs until refused", partial(graphs_until_refused, rig)
    yield "six contexts at once in a tight slice", partial(contexts_at_once, rig)
    yield "the guard ends a process without the limiter", partial(guard_ends_overflow, rig)


def limit_cases(rig):
    yield "totals", partial(totals, rig)
    for name, take in ways.WAYS.items():
        yield f"limit: {name}", partial(limit_holds, rig, name, take)
    yield "all that is free, then a launch", partial(launch_when_full, rig)
    yield "three racers, and kill -9", partial(race, rig)


def _library(rig, probe):
    status, kernel = code.load_library(probe, code.image(rig.folder, global_mib=500))
    return status or code.launch(probe, kernel)


def _module(rig, probe):
    status, kernel = code.load_module(probe, code.image(rig.folder, global_mib=500))
    return status or code.launch(probe, kernel)


def _stack(rig, probe):
    status, kernel = code.load_module(probe, code.image(rig.folder, stack_bytes=6144))
    return status or code.launch(probe, kernel)


def _stack_in_graph(rig, probe):
    _, kernel = code.load_module(probe, code.image(rig.folder, stack_bytes=6144))
    status, executable = code.instantiate(probe, code.captured(probe, kernel, 1)[1])
    return status or probe.call("cuGraphLaunch", executable, 0)[0]


def _has_stayed_inside(probe, peaks):
    time.sleep(GUARD_SECONDS)
    probe.must("cuCtxSynchronize")
    assert peaks[-1] <= SLICE_MIB, f"NVML showed {peaks[-1]} MiB"
    assert (said := probe.finish()) == "", said
    if not peaks[-1]:
        return "in part", "NVML hides the process"
    return "pass", f"NVML showed {peaks[-1]} of {SLICE_MIB} MiB"


def refused_then_counted(rig, take):
    with rig.watching() as peaks:
        probe = rig.probe_in_slice(SLICE_MIB)
        addresses = code.fill(probe)
        assert (status := take(probe)) == OUT_OF_MEMORY, f"in a full slice it gave {status}"
        for address in addresses:
            probe.must("cuMemFree_v2", address)
        assert (status := take(probe)) == 0, f"with room it gave {status}"
        code.fill(probe)
        return _has_stayed_inside(probe, peaks)


def graphs_until_refused(rig):
    with rig.watching() as peaks:
        probe = rig.probe_in_slice(SLICE_MIB)
        _, kernel = code.load_module(probe, code.image(rig.folder))
        code.fill(probe)
        status, count = 0, 0
        while status == 0 and count < 100:
            status, executable = code.instantiate(probe, code.captured(probe, kernel, 1000)[1])
            status, count = status or probe.call("cuGraphLaunch", executable, 0)[0], count + 1
        assert status in (0, OUT_OF_MEMORY), f"graph {count} gave {status}"
        verdict, detail = _has_stayed_inside(probe, peaks)
    outcome = "was refused" if status else "still fitted"
    return verdict, f"graph {count} of 1,000 launches {outcome}; {detail}"


def contexts_at_once(rig):
    with rig.watching() as peaks, rig.joining(SLICE_MIB) as environment:
        trainer = rig.probe(environment).start()
        assert trainer.allocate(trainer.free_bytes() - 1200 * MIB) == 0
        workers = [rig.probe(environment) for _ in range(6)]
        for worker in workers:
            worker.must("cuInit", 0)
        for worker in workers:
            worker.send("cuDevicePrimaryCtxRetain", "&", 0)
        statuses = [worker.receive()[0] for worker in workers]
        assert 0 in statuses and set(statuses) <= {0, OUT_OF_MEMORY}, statuses
        verdict, detail = _has_stayed_inside(trainer, peaks)
    return verdict, f"{statuses.count(0)} got one; {detail}"


def guard_ends_overflow(rig):
    probe = rig.probe(prefix=[*rig.in_slice(1024), "env", "-u", "LD_PRELOAD"]).start()
    began = time.monotonic()
    probe.send("cuMemAlloc_v2", "&", 2048 * MIB)
    assert (status := probe.process.wait(10)) == 137, f"it ended with {status}"
    return "pass", f"after {time.monotonic() - began:.2f} s"


def totals(rig):
    probe = rig.probe_in_slice(SLICE_MIB)
    shown = [
        probe.must("cuDeviceTotalMem_v2", "&", 0) // MIB,
        probe.must("cuMemGetInfo_v2", "&", "&")[1] // MIB,
        probe.nvml_mib()[0],
    ]
    assert shown == [SLICE_MIB] * 3, shown
    return "pass", f"{SLICE_MIB} MiB"


def limit_holds(rig, name, take):
    if "managed" in name and rig.free_mib < 2 * SLICE_MIB:
        return "not run", "more managed memory than is free can hang a card, and this one is busy"
    probe = rig.probe_in_slice(SLICE_MIB, "cuGetProcAddress")
    free = probe.free_bytes()
    refused = take(probe, free // STEP * STEP + STEP)[0]
    assert refused == OUT_OF_MEMORY, f"too much gave {refused}"
    status, give_back = take(probe, free // STEP * STEP - STEP)
    assert status == 0, f"what fits gave {status}"
    used = rig.used_mib()
    assert used <= SLICE_MIB, f"NVML shows {used} MiB"
    give_back()
    kept = (free - probe.free_bytes()) // MIB
    assert kept <= STEP // MIB, f"{kept} MiB did not come back"
    return "pass", f"NVML showed {used} MiB"


def launch_when_full(rig):
    with rig.watching() as peaks:
        probe = rig.probe_in_slice(SLICE_MIB)
        function = ways.load_spin(probe)
        assert probe.allocate(probe.free_bytes()) == 0, "what was called free could not be had"
        ways.launch(probe, function)
        return _has_stayed_inside(probe, peaks)


def race(rig):
    with rig.joining(2 * SLICE_MIB) as environment:
        probes = [rig.probe(environment).start() for _ in range(3)]
        size = probes[0].free_bytes() * 2 // 3
        for probe in probes:
            probe.send("cuMemAlloc_v2", "&", size)
        statuses = [probe.receive()[0] for probe in probes]
        assert sorted(statuses) == [0, OUT_OF_MEMORY, OUT_OF_MEMORY], statuses
        probes.pop(statuses.index(0)).kill()
        assert probes[0].allocate(size) == 0, "a dead process's memory did not come back"
    return "pass", "one won, and a survivor got its memory"
