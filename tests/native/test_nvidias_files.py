"""Our table of entry points, against NVIDIA's headers and libraries. None needs a GPU."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from importlib.metadata import files

import pytest
from elftools.elf.elffile import ELFFile

from aliquot.enforce.limiter.libraries import GATE, LIMITER, library_path
from tests.support import downloads
from tests.support.probe import wrapped_names

MAY_TAKE_MEMORY = re.compile(
    "Alloc|Create|Import|Load|Launch|Instantiate|Upload|Prefetch|Map|Open|Retain|Bind|Pool"
)
LEFT_ALONE = {
    "it only asks or sets": r"\w*(Get|Set|Is)[A-Z]\w*|cuTensorMap\w+",
    "it takes host memory": "cuMemAllocHost|cuMemHostAlloc|cuLaunchHostFunc|cuLinkCreate",
    "it is small, and left to the measurement": (
        r"cu(Event|Graph|GraphConditionalHandle|Stream|GreenCtxStream|SurfObject|TexObject|TexRef)Create"
        r"|cuStreamCreateWithPriority|cuUserObject\w+|cuGraphRetainUserObject|cuIpcOpenEventHandle"
    ),
    "it uses memory that was charged when it was made": (
        r"cuMemMapArrayAsync|cuMulticast\w+|cuLogicalEndpoint\w+|cuMemPool(Import|Export)\w+"
    ),
    "it is another API's memory": r"cuImportExternal\w+|cuGraphicsMapResources",
}


def runtime_file(name):
    return next(file for file in files("nvidia-cuda-runtime") if file.name == name).locate()


def header(name):
    return re.sub(r"/\*.*?\*/", "", runtime_file(name).read_text(), flags=re.DOTALL)


def base_of(symbol):
    return symbol.partition("_")[0]


def typedefs():
    """For each base name, the versions of its plain and its per-thread variants."""
    found = defaultdict(lambda: defaultdict(set))
    for name, version, stream in re.findall(
        r"PFN_(cu[^\W_]+)_v(\d+)(_pt\w\w)?\)", header("cudaTypedefs.h")
    ):
        found[name][bool(stream)].add(int(version))
    return found


def symbols_in_the_header():
    cuda_h = header("cuda.h")
    symbols = set(re.findall(r"CUDAAPI\s+(cu\w+)\s*\(", cuda_h))
    symbols |= set(re.findall(r"#\s*define cu\w+\s+(?:__CUDA_API_PT\w\w\()?(cu\w+)", cuda_h))
    symbols |= {
        f"{name}_ptsz" for name in re.findall(r"define cu\w+\s+__CUDA_API_PTSZ\((\w+)\)", cuda_h)
    }
    symbols.discard("cuGetProcAddress_v2_ptsz")  # an inline function
    return symbols


def gaps_in(wrapped):
    bases = {base_of(name) for name in wrapped if name.startswith("cu")}
    yield from sorted(
        name for name in symbols_in_the_header() - set(wrapped) if base_of(name) in bases
    )
    for base, variants in typedefs().items():
        ours = sum(base_of(name) == base for name in wrapped)
        if base in bases and ours != sum(map(len, variants.values())):
            yield f"{base} has the versions {dict(variants)}"
        is_excused = any(re.fullmatch(pattern, base) for pattern in LEFT_ALONE.values())
        if base not in bases and MAY_TAKE_MEMORY.search(base) and not is_excused:
            yield f"{base} may take memory"


def test_every_variant_in_the_headers_is_wrapped_or_excused():
    assert list(gaps_in(wrapped_names())) == []


@pytest.mark.parametrize(
    "name", ["cuCtxCreate_v4", "cuMemAllocAsync_ptsz", "cuMemAlloc", "cuMemCreate"]
)
def test_a_missing_variant_would_be_noticed(name):
    assert any(base_of(name) in gap for gap in gaps_in([n for n in wrapped_names() if n != name]))


PRELUDE = """
import ctypes, json, sys
class Place(ctypes.Structure):
    _fields_ = [("file", ctypes.c_char_p), ("base", ctypes.c_void_p),
                ("symbol", ctypes.c_char_p), ("address", ctypes.c_void_p)]
def describe(address):
    place = Place()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(place))
    exact = place.symbol.decode() if place.symbol and place.address == address else None
    return exact, b"libaliquot" in (place.file or b"")
"""
LOOK_UPS = """
cuda, rows = ctypes.CDLL("libcuda.so.1"), []
for name, version, flags in json.load(sys.stdin):
    new, old, outcome = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int(-1)
    asked = (name.encode(), ctypes.byref(new), version, ctypes.c_uint64(flags))
    status = cuda.cuGetProcAddress_v2(*asked, ctypes.byref(outcome))
    old_status = cuda.cuGetProcAddress(asked[0], ctypes.byref(old), *asked[2:])
    rows.append([status, outcome.value, old_status, old.value == new.value, *describe(new.value)])
print(json.dumps(rows))
"""
RUNTIMES_TABLE = """
runtime = ctypes.CDLL(sys.argv[1])
runtime.cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))
maps = [line.split() for line in open("/proc/self/maps")]
spans = [[int(end, 16) for end in row[0].split("-")] for row in maps]
last = max(n for n, row in enumerate(maps) if "libcudart" in row[-1])
data = range(spans[last][0], spans[last + (len(maps[last + 1]) == 5)][1], 8)[: 1 << 16]
names = ("libcuda.so", "libaliquot")
drivers = [span for span, row in zip(spans, maps) if any(name in row[-1] for name in names)]
words = (ctypes.c_uint64.from_address(at).value for at in data)
print(json.dumps([describe(word) for word in words if any(a <= word < b for a, b in drivers)]))
"""


def without_and_with_the_limiter(driver, script, *arguments, given=None, preloads=(LIMITER,)):
    bare = os.environ | {"LD_LIBRARY_PATH": str(downloads.real_libcuda(driver))}
    command = [sys.executable, "-c", PRELUDE + script, *arguments]
    return [
        json.loads(
            subprocess.check_output(command, env=environment, input=json.dumps(given).encode())
        )
        for environment in (bare, bare | {"LD_PRELOAD": ":".join(map(library_path, preloads))})
    ]


@pytest.mark.parametrize("driver", [535, 595])
def test_every_look_up_in_the_real_libcuda_gives_the_same_but_for_our_wrappers(driver):
    known = {name: set().union(*variants.values()) for name, variants in typedefs().items()}
    asked = [
        (name, version, flags)
        for name, since in (known | {"cuNothing": set()}).items()
        for version in sorted({*since, *(first - 10 for first in since), 12020, 13020, 99000})
        for flags in (0, 1, 2, 7)
    ]
    before, after = without_and_with_the_limiter(driver, LOOK_UPS, given=asked)
    assert len(asked) > 10_000 and [row[:-1] for row in after] == [row[:-1] for row in before]
    bases = {base_of(name) for name in wrapped_names()}
    for (name, _, _), (*_, symbol, is_ours) in zip(asked, after, strict=True):
        assert is_ours == (name in bases and symbol is not None), (name, symbol)


def test_the_real_runtime_ends_up_with_our_wrappers():
    library = str(runtime_file("libcudart.so.13"))
    before, after = without_and_with_the_limiter(595, RUNTIMES_TABLE, library)
    assert dict(before).keys() - {None} == dict(after).keys() - {None, "dlsym", "dlopen", "dlmopen"}
    ours = {symbol for symbol, is_ours in after if is_ours}
    assert {"cuMemAlloc_v2", "cuMemAllocAsync_ptsz", "cuLaunchKernel", "cuGraphLaunch"} <= ours
    assert not {symbol for symbol, is_ours in after if not is_ours} & set(wrapped_names())


def exported_by(path):
    with open(path, "rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        defined = (each.name for each in symbols if each["st_shndx"] != "SHN_UNDEF")
        return {name for name in defined if re.match("cu[A-Z]", name)}


def test_the_gate_has_a_stub_for_every_name_and_room_for_every_argument():
    real = exported_by(downloads.real_libcuda(595) / "libcuda.so.1")
    assert len(real) > 600 and real | symbols_in_the_header() <= exported_by(library_path(GATE))
    parameters = re.findall(r"CUDAAPI\s+cu\w+\s*\(([^)]*)\)", header("cuda.h"))
    assert max(each.count(",") + 1 for each in parameters) <= 6 + 16
    assert max(len(re.findall(r"(float|double) \w", each)) for each in parameters) <= 2


def test_behind_the_gate_the_real_runtime_keeps_no_way_around_it():
    library = str(runtime_file("libcudart.so.13"))
    before, after = without_and_with_the_limiter(
        595, RUNTIMES_TABLE, library, preloads=(GATE, LIMITER)
    )
    assert len({symbol for symbol, _ in before}) > 300
    assert {symbol for symbol, _ in after} <= {None, "dlsym", "dlopen", "dlmopen"}
    assert sum(is_ours for _, is_ours in after) >= sum(bool(symbol) for symbol, _ in before)
