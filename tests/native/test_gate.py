"""The gate, which a slice with `park-after` has ahead of its limiter."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from aliquot.enforce.limiter.live_page import set_gate
from aliquot.enforce.parking.activity import Activity, has_calls_under_way
from aliquot.enforce.parking.obstacles import first_obstacle
from aliquot.enforce.parking.record import Process
from aliquot.local.preload import prepare_slice
from aliquot.model.grant import PARKS, GrantedGpu
from aliquot.model.parking import Obstacle
from native import build
from tests.support import ways
from tests.support.commands import eventually
from tests.support.probe import MIB, OUT_OF_MEMORY, ROUTES


def gated(machine, is_shut=False):
    folder = Path(tempfile.mkdtemp(dir=machine.folder))
    grant = (GrantedGpu(machine.uuids[0], 1024, flags=PARKS),)
    environment = prepare_slice(str(folder), grant, machine.environment)
    if not is_shut:
        set_gate(folder, False)
    return folder, environment


def obstacle_of(folder, *probes):
    processes = [Process(pid=probe.process.pid, started_at=0) for probe in probes]
    return (found := first_obstacle(folder, processes, ())) and found.reason


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("call", [("cuCtxSynchronize",), ("cuCtxGetStreamPriorityRange", 0, 0)])
def test_any_call_waits_at_a_shut_gate_and_says_so(machine, route, call):
    folder, environment = gated(machine)
    probe, activity = machine.probe(environment, route).start(), Activity(folder, 0)
    assert (probe.allocate(2048 * MIB), probe.allocate(MIB)) == (OUT_OF_MEMORY, 0)
    activity.look(1)
    set_gate(folder, True)
    assert probe.nvml_mib()[0] == 1024  # NVML wakes nobody.
    activity.look(2)
    assert (activity.active_at, activity.wished_at) == (0, None)
    probe.send(*call)
    eventually(lambda: activity.look(3) or activity.wished_at == 3)
    assert probe.is_blocked() and not has_calls_under_way(folder)
    set_gate(folder, False)
    assert probe.receive() == [0]
    activity.look(4)
    assert activity.active_at == 4


def test_it_is_shut_at_first_but_a_process_may_ask_what_there_is(machine):
    folder, environment = gated(machine, is_shut=True)
    probe = machine.probe(environment)
    assert (probe.call("cuInit", 0), probe.must("cuDeviceGetCount", "&")) == ([0], 1)
    probe.send("cuDevicePrimaryCtxRetain", "&", 0)
    assert probe.is_blocked()
    set_gate(folder, False)
    assert probe.receive()[0] == 0


def test_a_call_under_way_counts_until_it_or_its_process_ends(machine):
    folder, environment = gated(machine)
    probe = machine.probe(environment).start()
    assert ways.launch_for(probe, ways.load_spin(probe), 60_000) == 0
    assert not has_calls_under_way(folder)
    probe.send("cuCtxSynchronize")
    eventually(lambda: has_calls_under_way(folder))
    probe.kill()
    assert not has_calls_under_way(folder)


def test_what_the_driver_cannot_park_is_known_while_it_lasts(machine):
    folder, environment = gated(machine)
    probe = machine.probe(environment).start()
    assert obstacle_of(folder, probe) is None
    managed = probe.must("cuMemAllocManaged", "&", 4096, 1)
    assert obstacle_of(folder, probe) == Obstacle.MANAGED_MEMORY
    probe.must("cuMemFree_v2", managed)
    assert obstacle_of(folder, probe) is None
    probe.must("cuIpcGetMemHandle", [0] * 8, shared := probe.must("cuMemAlloc_v2", "&", 4096))
    assert obstacle_of(folder, probe) == Obstacle.SHARED_MEMORY
    probe.must("cuMemFree_v2", shared)
    assert obstacle_of(folder, probe, machine.probe().start()) == Obstacle.NO_GATE
    probe.call("cuIpcOpenEventHandle@", 0, 0)
    probe.kill()
    assert obstacle_of(folder) is None


DRIVER = """
#include <stdio.h>
typedef struct { long words[8]; } handle;
int cuTensorMapEncodeIm2colWide(long a, long b, long c, long d, long e, long f, long g, long h,
        long i, long j, long k, long l, long m, long n, long o, long p) {
    printf("%ld\\n", a + b + c + d + e + f + g + h + i + j + k + l + m + n + o + 1000 * p);
    return 7;
}
int cuTexRefSetMipmapLevelClamp(long a, float b, float c) {
    return printf("%ld %g %g\\n", a, b, c);
}
int cuIpcOpenEventHandle(long a, handle b) { return printf("%ld %ld\\n", a, b.words[7]); }
"""
NCCL = """
#include <dlfcn.h>
void *volatile found; /* so that the call is no jump */
void *start(void) {
    return found = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuTexRefSetMipmapLevelClamp");
}
"""
PROGRAM = """
#include <stdio.h>
typedef struct { long words[8]; } handle;
int cuTensorMapEncodeIm2colWide(long, long, long, long, long, long, long, long, long, long, long,
    long, long, long, long, long), cuIpcOpenEventHandle(long, handle);
int cuTexRefSetMipmapLevelClamp(long, float, float);
void *start(void);
int main(int count, char **arguments) {
    if (cuTensorMapEncodeIm2colWide(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16) != 7)
        return 1;
    (*arguments[count - 1] == 'n' ? (__typeof__(&cuTexRefSetMipmapLevelClamp))start()
                                  : cuTexRefSetMipmapLevelClamp)(1, 2.5f, -3.25f);
    if (*arguments[count - 1] == 's')
        cuIpcOpenEventHandle(4, (handle){{[7] = 5}});
    fclose(stdout);
    return getchar() != EOF;
}
"""


@pytest.mark.parametrize("native", ["shipped"], indirect=True)
def test_a_stub_passes_on_any_arguments_and_nccl_counts_only_once_it_is_used(machine, tmp_path):
    built = []
    for name, source in {"libcuda.so.1": DRIVER, "libnccl.so.2": NCCL, "program": PROGRAM}.items():
        (tmp_path / "source.c").write_text(source)
        flags = built if name == "program" else ["-shared", "-fPIC", f"-Wl,-soname,{name}"]
        build.compile_c(
            build.portable_compiler(), tmp_path / name, [f"{tmp_path}/source.c", *flags]
        )
        built = [*built, str(tmp_path / name)]
    for way, obstacle in {
        "plain": None,
        "nccl": Obstacle.NCCL,
        "share": Obstacle.SHARED_MEMORY,
    }.items():
        folder, environment = gated(machine)
        environment["LD_LIBRARY_PATH"] = str(tmp_path)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([tmp_path / "program", way], env=environment, **pipes) as program:
            assert program.stdout.read() == b"16120\n1 2.5 -3.25\n" + b"4 5\n" * (way == "share")
            assert obstacle_of(folder) == obstacle
        assert program.returncode == 0
