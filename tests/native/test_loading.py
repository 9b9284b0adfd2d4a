"""The limiter inside other people's programs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from aliquot.enforce.limiter.libraries import LIMITER, library_path
from native import build
from tests.support import downloads
from tests.support.probe import MIB, OUT_OF_MEMORY, ROUTES, wrapped_names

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
    with open(library_path(LIMITER), "rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        exported = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
    assert exported == {*wrapped_names(), "dlsym", "dlopen", "dlmopen"}


def test_it_brings_no_other_library_into_a_program():
    with open(library_path(LIMITER), "rb") as file:
        tags = ELFFile(file).get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        assert [tag.needed for tag in tags] == ["libc.so.6"]


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gives_every_wrapper(machine, route):
    probe = machine.probe(machine.slice(1024), route)
    assert [name for name in wrapped_names() if not probe.must("whose", probe.routed(name))] == []
    assert not probe.must("whose", probe.routed("cuInit"))


@pytest.mark.parametrize("native", ["shipped"], indirect=True)
def test_a_program_that_uses_no_gpu_barely_notices(machine):
    def state(probe):
        probe.must("zero")
        folder = Path(f"/proc/{probe.process.pid}")
        fields = dict(line.split(":") for line in (folder / "status").read_text().splitlines())
        resident_kib = int(re.search(r"Rss: *(\d+)", (folder / "smaps_rollup").read_text())[1])
        kept = [fields[key] for key in ("Threads", "SigCgt", "SigIgn", "SigBlk", "Umask")]
        return resident_kib, (kept, sorted(os.listdir(folder / "fd")))

    bare, limited = machine.probe(), machine.probe(machine.slice(1024))
    assert state(limited)[0] - state(bare)[0] < 1024
    assert state(limited)[1] == state(bare)[1]
    for probe in (bare, limited):
        assert probe.start().allocate(MIB) == 0
    assert state(limited)[1] == state(bare)[1]


@pytest.mark.parametrize("native", ["shipped"], indirect=True)
@pytest.mark.parametrize("route", ["link", "dlsym"])
def test_the_limit_holds_under_glibc_2_17(machine, route):
    glibc, environment = downloads.old_glibc(), machine.slice(1024)
    environment["LD_LIBRARY_PATH"] += f":{glibc}"
    probe = machine.probe(environment, route, wrapper=[glibc / "ld-2.17.so"]).start()
    with open(f"/proc/{probe.process.pid}/maps") as maps:
        assert "libc-2.17.so" in maps.read()
    assert (probe.allocate(1024 * MIB), probe.allocate(100 * MIB)) == (OUT_OF_MEMORY, 0)


PLUGIN = """
#include <dlfcn.h>
int works(void) { return dlsym(dlopen("libc.so.6", RTLD_LAZY), "cuserid") != 0; }
"""
HOST = """
__attribute__((weak)) void *__libc_dlopen_mode(const char *, int);
__attribute__((weak)) void *__libc_dlsym(void *, const char *);
int main(int argc, char **argv) {
    return !((int (*)(void))__libc_dlsym(__libc_dlopen_mode(argv[argc - 1], 1), "works"))();
}
"""


def test_dlsym_works_where_only_a_module_of_an_old_libc_has_libdl(tmp_path):
    """This is how NSS and iconv modules arrive in programs that never load anything themselves."""
    for name, source, flags in (("plugin", PLUGIN, ["-shared", "-fPIC"]), ("host", HOST, [])):
        (tmp_path / f"{name}.c").write_text(source)
        build.compile_c(
            build.portable_compiler(), tmp_path / name, [*flags, f"{tmp_path}/{name}.c"]
        )
    glibc = downloads.old_glibc()
    loader = [glibc / "ld-2.17.so", "--library-path", glibc]
    limited = {"LD_PRELOAD": library_path(LIMITER)}
    assert b"libdl" not in subprocess.check_output(
        [*loader, "--list", tmp_path / "host"], env=limited
    )
    assert (
        subprocess.run([*loader, tmp_path / "host", tmp_path / "plugin"], env=limited).returncode
        == 0
    )


@pytest.mark.slow
def test_the_sources_build_for_arm64(tmp_path):
    build.build(tmp_path, build.portable_compiler("aarch64"), "aarch64")
    names = build.LIBRARIES.keys() - {build.GATE}
    assert {(tmp_path / name).read_bytes()[18] for name in names} == {0xB7}
