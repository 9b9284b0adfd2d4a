"""The limiter inside other people's programs."""

import ctypes
import os
import subprocess
import sys

import pytest

from aliquot.enforce.libraries import LIMITER, library_path
from native import build
from tests.support import downloads
from tests.support.probe import MIB, OUT_OF_MEMORY

INTERPOSER = """
#include <dlfcn.h>
#include <stdlib.h>
/* If the search began after the limiter, or at this library, it would not find libc's. */
__attribute__((visibility("default"))) int atoi(const char *text) {
    int (*next)(const char *) = (int (*)(const char *))dlsym(RTLD_NEXT, "atoi");
    return next == atoi ? -1 : next(text) + 1;
}
"""


@pytest.mark.parametrize("limiter_first", [True, False])
def test_a_programs_own_rtld_next_works(tmp_path, limiter_first):
    (tmp_path / "interposer.c").write_text(INTERPOSER)
    flags = ["-shared", "-fPIC", "-O0", str(tmp_path / "interposer.c")]
    build.compile_c(build.portable_compiler(), tmp_path / "interposer.so", flags)
    preloads = [library_path(LIMITER), str(tmp_path / "interposer.so")][
        :: 1 if limiter_first else -1
    ]
    script = "import ctypes; print(ctypes.CDLL(None).atoi(b'41'))"
    environment = os.environ | {"LD_PRELOAD": ":".join(preloads)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"42\n"


def test_only_the_wrappers_are_exported():
    limiter = ctypes.CDLL(library_path(LIMITER))
    assert hasattr(limiter, "cuMemAlloc_v2")
    assert not any(hasattr(limiter, name) for name in ("ledger_open", "choose_dlsym", "cuInit"))


@pytest.mark.parametrize("native", ["shipped"], indirect=True)
@pytest.mark.parametrize("route", ["link", "dlsym"])
def test_the_limit_holds_under_glibc_2_17(machine, route):
    glibc, environment = downloads.old_glibc(), machine.slice(1024)
    environment["LD_LIBRARY_PATH"] += f":{glibc}"
    probe = machine.probe(environment, route, wrapper=[glibc / "ld-2.17.so"]).start()
    with open(f"/proc/{probe.process.pid}/maps") as maps:
        assert "libc-2.17.so" in maps.read()
    assert (probe.allocate(1024 * MIB), probe.allocate(100 * MIB)) == (OUT_OF_MEMORY, 0)


LOOK_UPS = """
import ctypes, sys
class Place(ctypes.Structure):
    _fields_ = [(name, ctypes.c_char_p) for name in ("file", "base", "symbol", "address")]
cuda = ctypes.CDLL("libcuda.so.1")
for name in sys.argv[1:]:
    for version in (2000, 3020, 11040, 12020):
        found, place = ctypes.c_void_p(), Place()
        status = cuda.cuGetProcAddress_v2(name.encode(), ctypes.byref(found), version, 0, None)
        ctypes.CDLL(None).dladdr(found, ctypes.byref(place))
        print(name, version, status, place.symbol, b"aliquot.so" in (place.file or b""))
"""


def test_look_ups_in_nvidias_own_libcuda_give_the_same_variant_but_ours():
    wrapped = ["cuMemAlloc", "cuMemFree", "cuCtxCreate", "cuMemAllocManaged", "cuGetProcAddress"]
    command = [sys.executable, "-c", LOOK_UPS, *wrapped, "cuLaunchKernel", "cuNothing"]
    bare = os.environ | {"LD_LIBRARY_PATH": str(downloads.real_libcuda())}
    before, after = (
        [line.split() for line in subprocess.check_output(command, env=env, text=True).splitlines()]
        for env in (bare, bare | {"LD_PRELOAD": library_path(LIMITER)})
    )
    assert [row[:4] for row in after] == [row[:4] for row in before]
    for name, _, _, symbol, is_ours in after:
        assert is_ours == str(name in wrapped and symbol != "None")


def test_the_sources_build_for_arm64(tmp_path):
    build.build_library(build.portable_compiler("aarch64"), tmp_path / LIMITER)
    assert (tmp_path / LIMITER).read_bytes()[18] == 0xB7
