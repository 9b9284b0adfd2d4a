"""What the limiter reads from a code image before the driver loads it."""

import random
import subprocess
from pathlib import Path

import pytest

from native import build
from tests.support import code, downloads, fatbins
from tests.support.a30 import IDLE_MIB
from tests.support.probe import MIB, OUT_OF_MEMORY

sanitized_only = pytest.mark.parametrize("native", ["sanitized"], indirect=True)
each_compression = pytest.mark.parametrize("how", [fatbins.LZ4, fatbins.ZSTD], ids=["lz4", "zstd"])

PTX = """
.version 7.0
.target sm_80
.address_size 64
// .global .b8 only_a_comment[900000000];
/* .global .b8 another[900000000]; */
.visible .global .align 4 .f32 matrix[1024][25600];
.visible .global .align 16 .v4 .u32 vectors[1310720];
.visible .entry work(.param .u64 .ptr .global .align 4 out)
{
    .reg .u64 %at;
    mov.u64 %at, matrix;
    st.global.u32 [%at+100000], 1;
    mov.u64 %at, vectors;
    st.global.u32 [%at], 1;
    ret;
}
"""


@pytest.fixture
def probe(machine):
    return machine.probe(machine.slice(2048)).start()


def charged_mib(probe, path):
    module = probe.must("cuModuleLoad", "&", f"'{path}")
    mib = probe.nvml_mib()[2] - IDLE_MIB
    probe.must("cuModuleUnload", module)
    return mib


def every_image(folder):
    ptx = folder / "a.ptx"
    ptx.write_text(PTX)
    both = [(80, ptx), (80, fatbins.cubin(ptx, 80))]
    ways = [
        (how, e) for how in (fatbins.PLAIN, fatbins.LZ4, fatbins.ZSTD) for e in (both, both[:1])
    ]
    made = [fatbins.fatbin(folder / str(n), how, *entries) for n, (how, entries) in enumerate(ways)]
    return [ptx, both[1][1], *made]


def test_variables_are_read_from_ptx_and_from_what_nvidias_tools_make_of_it(probe, tmp_path):
    assert [charged_mib(probe, path) for path in every_image(tmp_path)] == [120] * 8


@pytest.mark.parametrize(
    ("entries", "chosen"),
    [
        (["cubin 75", "ptx 80", "cubin 80", "cubin 86"], "cubin 80"),
        (["cubin 75", "ptx 70", "ptx 75", "cubin 90", "ptx 90"], "ptx 75"),
    ],
)
def test_the_entry_for_this_card_is_the_one_that_counts(probe, tmp_path, entries, chosen):
    def entry(name):
        kind, capability = name.split()
        ptx = code.image(tmp_path, 100 if name == chosen else 10)
        return capability, fatbins.cubin(ptx, capability) if kind == "cubin" else ptx

    path = fatbins.fatbin(tmp_path / "a", fatbins.ZSTD, *map(entry, entries))
    assert charged_mib(probe, path) == 100


@each_compression
@pytest.mark.parametrize("load", [code.load_library, code.load_preserved_library])
def test_a_compressed_library_is_refused_before_the_driver_takes_anything(
    machine, probe, tmp_path, how, load
):
    path = fatbins.fatbin(tmp_path / "a", how, (70, code.image(tmp_path, 500)))
    _, kernel = load(probe, path)
    address, outside = probe.must("cuMemAlloc_v2", "&", 1500 * MIB), machine.probe()
    before = outside.nvml_mib()[2]
    assert (code.launch(probe, kernel), outside.nvml_mib()[2]) == (OUT_OF_MEMORY, before)
    probe.must("cuMemFree_v2", address)
    assert (code.launch(probe, kernel), probe.nvml_mib()[2]) == (0, IDLE_MIB + 500)
    assert outside.nvml_mib()[2] >= before - 1500 + 500


def test_a_cubin_whose_section_size_has_overflowed_is_sized_by_its_symbols(machine, tmp_path):
    ptx = tmp_path / "a.ptx"
    ptx.write_text(
        PTX.replace("[1024][25600]", f"[{750 << 20}]").replace("1310720", f"{125 << 20}")
    )
    probe = machine.probe(machine.slice(8192)).start()
    assert charged_mib(probe, fatbins.cubin(ptx, 80)) == 3000 + 2000


@pytest.fixture(scope="session")
def reader(native, tmp_path_factory):
    sources = [Path(__file__).with_name("fuzz_images.c"), build.NATIVE / "limiter/memory/images.c"]
    sources += (build.NATIVE / "fatbin").glob("*.c")
    program = tmp_path_factory.mktemp("reader") / "reader"
    build.compile_c(["gcc", *build.SANITIZER_FLAGS], program, ["-DSTANDALONE", *map(str, sources)])
    return program


def varied_contents():
    chance = random.Random(1)
    source = b"".join(path.read_bytes() for path in sorted(build.NATIVE.rglob("*.c")))
    yield from (source, source[:300], b"a" * 300_000, chance.randbytes(200_000) + source[:9000] * 9)
    yield bytes(chance.choices(range(6), [50, 20, 9, 4, 2, 1], k=400_000))
    words = [chance.randbytes(3) for _ in range(1024)]
    yield b"".join(chance.choices(words, k=200_000))
    yield source[:50_000] + b"".join(source[n : n + 40] + b"!" for n in range(50_000, 0, -7))


@sanitized_only
@pytest.mark.parametrize("level", ["--fast=3", "-1", "-9", "-19"])
@pytest.mark.parametrize("tool", ["lz4", "zstd"])
def test_what_the_real_compressors_write_comes_back(reader, tmp_path, tool, level):
    for contents in varied_contents():
        (tmp_path / "plain").write_bytes(contents)
        # LZ4's legacy frame has eight bytes before its one block.
        command = [downloads.compressors() / tool, level, *["-l"] * (tool == "lz4"), "-qc", "plain"]
        packed = subprocess.check_output(command, cwd=tmp_path)
        (tmp_path / "packed").write_bytes(packed[8 * (tool == "lz4") :])
        for room, wanted in ((len(contents), (0, contents)), (len(contents) - 1, (1, b""))):
            ran = subprocess.run(
                [reader, tool, tmp_path / "packed", str(room)], capture_output=True
            )
            assert (ran.returncode, ran.stdout, ran.stderr) == (*wanted, b"")


@sanitized_only
def test_no_damage_to_an_image_crashes_its_reader(reader, tmp_path):
    environment = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=64"}
    for path in every_image(tmp_path):
        command = [reader, "damage", path, "3000"]
        assert int(subprocess.check_output(command, env=environment)) > 500
