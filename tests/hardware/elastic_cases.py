"""A slice whose size changes under a running process, and its idle time."""

import time
from functools import partial
from pathlib import Path

from aliquot.enforce.limiter.live_page import change_live
from aliquot.local.owners import owner_of
from aliquot.local.tree_guard import IDLE_FILE, SAMPLE_SECONDS
from tests.hardware.driver_cases import GUARD_SECONDS
from tests.support import ways
from tests.support.probe import MIB, OUT_OF_MEMORY

BLOCK_MIB = 20


def cases(rig):
    yield "resize: down under a process that holds more, and up", partial(resize, rig)
    yield "grow-to: by one call, and by small blocks", partial(growth, rig)
    yield "grow-to: two commands want the same room", partial(rivals, rig)
    yield "idle time: at work, and at rest", partial(idle_time, rig)


def _total_mib(probe):
    return probe.must("cuMemGetInfo_v2", "&", "&")[1] // MIB


def _folder_of(probe):
    return Path(owner_of(probe.call("getpid")[0]).folder)


def resize(rig):
    """It writes the live page, as the agent does."""
    probe = rig.probe_in_slice(4096)
    folder = _folder_of(probe)
    held = probe.must("cuMemAlloc_v2", "&", 2048 * MIB)
    change_live(folder, 0, memory_mib=1536)
    assert (probe.allocate(2 * MIB), _total_mib(probe)) == (OUT_OF_MEMORY, 1536)
    probe.must("cuMemsetD8_v2", held, 1, 2048 * MIB)
    probe.must("cuMemFree_v2", held)
    assert (probe.allocate(2 * MIB), probe.allocate(2048 * MIB)) == (0, OUT_OF_MEMORY)
    change_live(folder, 0, memory_mib=4096)
    assert (probe.allocate(2048 * MIB), probe.nvml_mib()[0]) == (0, 4096)
    return "pass", "it kept what it held, and got nothing more until it fitted"


def growth(rig):
    probe = rig.probe(prefix=rig.in_slice(256, "--grow-to=6Gi")).start()
    began = time.monotonic()
    assert probe.allocate(3072 * MIB) == 0, "one large call was refused"
    seconds, sizes = time.monotonic() - began, set()
    while probe.allocate(BLOCK_MIB * MIB) == 0:
        sizes.add(_total_mib(probe))
    time.sleep(GUARD_SECONDS)
    used_mib = rig.used_mib()
    assert probe.allocate(2048 * MIB) == OUT_OF_MEMORY
    assert 6144 - 256 < used_mib <= 6144, f"it stopped at {used_mib} of 6144 MiB"
    return "pass", f"3 GiB more in {seconds:.2f} s, then {len(sizes)} steps up to {used_mib} MiB"


def rivals(rig):
    wanted_mib = rig.free_mib * 6 // 10
    in_slice = rig.in_slice(2048, f"--grow-to={rig.total_mib}Mi")
    probes = [rig.probe(prefix=in_slice).start() for _ in range(2)]
    for probe in probes:
        probe.send("cuMemAlloc_v2", "&", wanted_mib * MIB)
    statuses = sorted(probe.receive()[0] for probe in probes)
    sizes = sorted(map(_total_mib, probes))
    assert (statuses, sizes[0]) == ([0, OUT_OF_MEMORY], 2048), f"{statuses}, with {sizes} MiB"
    return "pass", f"one grew to {sizes[1]} MiB, and the other was refused"


def idle_time(rig):
    """Whether this card's NVML tells a process that works now and then from one that rests."""
    probe = rig.probe_in_slice(2048)
    figure = _folder_of(probe) / IDLE_FILE
    function, at_work = ways.load_spin(probe), set()
    for _ in range(6):
        assert ways.launch_for(probe, function, 1) == 0
        time.sleep(SAMPLE_SECONDS / 2)
        at_work.add(figure.read_text().strip())
    assert at_work <= {"0", "unknown"}, f"with 1 ms of work a second it was idle for {at_work}"
    time.sleep(3 * SAMPLE_SECONDS)
    at_rest = figure.read_text().strip()
    assert at_rest != "0", "at rest it still counted as working"
    if at_rest == "unknown":
        return "differs", "NVML gives no samples here, so no slice ever counts as idle"
    return "pass", f"never idle with 1 ms of work a second, and for {at_rest} s at rest"
