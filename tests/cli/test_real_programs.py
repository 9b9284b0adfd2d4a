"""Programs and cards as they are outside the tests, under `aliquot run`."""

import json
import subprocess
import sys

import pytest

from native import build
from tests.hardware.framework_cases import RUNNER
from tests.support import downloads
from tests.support.commands import ALIQUOT, aliquot, assert_one_message

pytestmark = pytest.mark.slow
CUDA = """
import ctypes, os, subprocess, sys, threading, time
from ctypes import byref, c_size_t, c_void_p
cuda = ctypes.CDLL("libcuda.so.1")
def start(cuda=cuda):
    context = c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
def take(mib): return cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(mib << 20))
"""
H100 = ("sim", "--gpu=H100", "--")


def in_slice(*flags, size="4Gi"):
    return ALIQUOT, "run", f"--memory={size}", *flags, "--"


def python(script):
    return sys.executable, "-c", CUDA + script


@pytest.mark.parametrize("program", ["with_numba:add", "with_cuda_core:add"])
def test_numba_and_cuda_core_see_the_slice_and_raise_their_own_error(program):
    result = aliquot(*H100, *in_slice(), downloads.python_with_numba_cuda(), RUNNER, program, 4096)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout.partition("report: ")[2])
    assert (report["total_mib"], report["overflow"]) == (4096, "out of memory")
    assert report["results"][0] > 0


@pytest.mark.parametrize(
    ("cards", "gpu", "number"),
    [
        (["--gpu=T4", "--gpu=H100", "--gpu=A30"], 0, 0),
        (["--gpu=T4", "--gpu=H100", "--gpu=A30"], 2, 2),
        (["--gpu=A100", "--mig=3g.20gb", "--gpu=T4", "--gpu=A30"], 2, 1),
    ],
)
def test_the_command_gets_a_number_that_names_its_card(cards, gpu, number):
    script = """
start()
name = ctypes.create_string_buffer(96)
cuda.cuDeviceGetName(name, 96, 0)
print(int(os.environ["CUDA_VISIBLE_DEVICES"]), name.value.decode())
"""
    result = aliquot("sim", *cards, "--", *in_slice(f"--gpu={gpu}"), *python(script))
    model = [each for each in cards if each.startswith("--gpu")][gpu].removeprefix("--gpu=")
    assert (result.stdout, result.stderr) == (f"{number} {model}\n", "")


def test_shares_that_would_pass_100_are_refused_until_one_ends():
    script = f"""
def share(percent, *command):
    flags = ["--memory=1Gi", f"--compute={{percent}}", "--"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([{ALIQUOT!r}, "run", *flags, *command], text=True, **pipes)
racers = [share(40, "sh", "-c", "echo in; cat") for _ in range(4)]
running = [each for each in racers if each.stdout.readline()]
print(len(running), share(20, "true").wait(), share(21, "true").communicate()[1], end="")
running[0].communicate()
print(share(60, "true").wait())
"""
    refused, later = aliquot(*H100, *python(script)).stdout.splitlines()
    assert refused.startswith("2 0 aliquot: --compute: other commands have 80% of this GPU")
    assert "ask for 20 or less" in refused and later == "0"


@pytest.mark.parametrize(("card", "is_warned"), [("H100", True), ("T4", False)])
def test_a_slice_is_too_small_by_its_own_cards_context(card, is_warned):
    result = aliquot("sim", f"--gpu={card}", "--", *in_slice(size="512Mi"), "true")
    warning = "512 MiB has no room for a CUDA context on H100, which needs 632 MiB"
    assert (result.returncode, warning in result.stderr) == (0, is_warned)


def test_a_card_with_unified_memory_is_held_and_guarded():
    over = ["env", "-u", "LD_PRELOAD", *python("start(); take(3000); time.sleep(60)")]
    script = f"start(); print(take(1000), take(1000), subprocess.run({over}).returncode)"
    result = aliquot("sim", "--gpu=NVIDIA GB10", "--", *in_slice(size="2Gi"), *python(script))
    assert result.stdout == "0 2 -9\n" and "blind" not in result.stderr
    shown = aliquot("sim", "--gpu=NVIDIA GB10", "--", ALIQUOT, "top", "--local", "-ojson")
    assert "shares the host's" in json.loads(shown.stdout)["nodes"][0]["gpus"][0]["withheld"]


def test_a_process_without_its_main_thread_is_corrected_and_guarded():
    work = """
def work():
    time.sleep(0.3)
    start()
    free = c_size_t()
    cuda.cuMemGetInfo_v2(byref(free), byref(c_size_t()))
    print(free.value >> 20, flush=True)
    if take(12000) == 0: time.sleep(60)
    os._exit(0)
threading.Thread(target=work).start()
ctypes.CDLL(None).pthread_exit(None)
"""
    assert aliquot(*H100, *in_slice(), *python(work)).stdout == f"{4096 - 534 - 64}\n"
    assert aliquot(*H100, *in_slice(), "env", "-u", "LD_PRELOAD", *python(work)).returncode == 137


def over_by(mib, then):
    """Nothing says beforehand what an opaque library takes, and it cannot be unloaded alone."""
    return python(f"""
start()
while take(2) == 0: pass
library, kernel = c_void_p(), c_void_p()
image = b"\\1.global .b8 x[%d];" % ({mib} + 62 << 20)
cuda.cuLibraryLoadData(byref(library), image, None, None, 0, None, None, 0)
cuda.cuLibraryGetKernel(byref(kernel), library, b"work")
print(cuda.cuLaunchKernel(kernel, *[1] * 6, 0, None, None, None), take(2), flush=True)
{then}
""")


def test_a_tenant_with_the_limiter_is_spared_and_told():
    command = [ALIQUOT, *H100, *in_slice(), *over_by(1000, "sys.stdin.read()")]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        said = process.stderr.readline()
        assert (process.communicate(), process.returncode) == (("2 2\n", ""), 0)
    assert "uses 5096 MiB of GPU 0, over its limit of 4096 MiB. It goes on running" in said


def test_past_its_allowance_it_is_ended_with_a_cap_that_is_a_part_of_its_slice():
    result = aliquot(*H100, *in_slice(), *over_by(1100, "time.sleep(60)"))
    assert result.returncode == 137
    assert "set_per_process_memory_fraction(0.845)" in result.stderr  # 4096 less 632, of 4096


PLUGIN = """
int cuInit(unsigned), cuCtxCreate_v2(void **, unsigned, int), cuMemAlloc_v2(void **, unsigned long);
int take(void) {
    void *handle;
    return cuInit(0) || cuCtxCreate_v2(&handle, 0, 0) || cuMemAlloc_v2(&handle, 3600ul << 20);
}
"""
LOADS = {
    "deepbind": "ctypes.CDLL(path, os.RTLD_DEEPBIND)",
    "dlmopen": "ctypes.CDLL(path, handle=libc.dlmopen(ctypes.c_long(-1), path.encode(), 2))",
}


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
def test_code_that_binds_around_the_limiter_is_reported_and_gets_no_allowance(tmp_path, load):
    (tmp_path / "plugin.c").write_text(PLUGIN)
    driver = build.NATIVE.parent / "src/aliquot/_native/libcuda.so.1"
    flags = ["-shared", "-fPIC", str(tmp_path / "plugin.c"), str(driver)]
    build.compile_c(build.portable_compiler(), tmp_path / "plugin.so", flags)
    script = f"""
libc, path = ctypes.CDLL(None), {str(tmp_path / "plugin.so")!r}
libc.dlmopen.restype = c_void_p
start()
time.sleep(0.5)  # The guard has seen it held.
{load}.take()
time.sleep(60)
"""
    result = aliquot(*H100, *in_slice(), *python(script))
    assert result.returncode == 137
    assert "is not held by the limiter: a GPU process has loaded code with" in result.stderr


def test_a_share_without_room_is_one_message():
    inner = [*in_slice("--compute=1"), "true"]
    script = f"os.environ.pop('LD_PRELOAD'); sys.exit(subprocess.run({inner}).returncode)"
    result = aliquot(*H100, *in_slice("--compute=100"), *python(script))
    assert_one_message(result, "have 100% of this GPU", "wait for one to end")
