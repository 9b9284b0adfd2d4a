"""The guard of `aliquot run`, the simulator's faults, and `top` for this machine."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest

from aliquot.enforce.limiter.slice_folder import GRANT_FILE
from tests.support.a30 import CONTEXT_MIB
from tests.support.commands import ALIQUOT, ROOT, aliquot, assert_one_message, eventually

CARD = ("sim", "--gpu=A30:24258")
CUDA = """
import os, subprocess, sys, time
from cuda.bindings import driver as cu
cu.cuInit(0)
cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(0)[1])
def take(mib): return int(cu.cuMemAlloc(mib << 20)[0])
"""
CALLS = sorted(
    {
        name
        for source in (ROOT / "src/aliquot/gpu").glob("*.py")
        for name in re.findall(r"pynvml\.(nvml(?:Device|System)[A-Za-z]+)", source.read_text())
    }
    | {f"nvmlDeviceGet{kind}RunningProcesses" for kind in ("Compute", "Graphics", "MPSCompute")}
)


def python(script):
    return sys.executable, "-c", CUDA + script


def in_slice(*command, flags=(), mib=2048):
    return ALIQUOT, "run", f"--memory={mib}Mi", *flags, "--", *command


def unlimited(script):
    return "env", "-u", "LD_PRELOAD", *python(script)


@pytest.mark.parametrize("faults", [[], ["--fault=vgpu-guest"]], ids=["card", "vgpu"])
def test_a_notebook_loses_its_kernel_and_not_its_server(faults):
    kernel = unlimited("take(5000); time.sleep(60)")
    server = python(f"print(subprocess.run({kernel}).returncode, take(1000), take(1000))")
    result = aliquot(*CARD, *faults, "--", *in_slice(*server))
    assert (result.returncode, result.stdout) == (0, "-9 0 2\n")
    warning, ending = result.stderr.splitlines()
    assert "No limiter holds it" in warning
    assert "used 5460 MiB of GPU 0, over its limit of 2048 MiB, so aliquot ended" in ending
    for advice in ("--memory 6656Mi", "PyTorch", "TensorFlow", "JAX", "vLLM"):
        assert advice in ending


def test_a_process_outside_the_tree_is_left():
    inner = in_slice(*unlimited("take(5000); time.sleep(60)"))
    result = aliquot(*CARD, "--", *python(f"take(9000); print(subprocess.run({inner}).returncode)"))
    assert result.stdout == "137\n"


@pytest.mark.parametrize(
    ("fault", "flags", "said"),
    [
        ("xid-13", ["--guard=observe"], "would have ended its GPU process"),
        ("hidden-figures", [], "blind, and ends nothing: NVML hides"),
        (
            "hidden-processes",
            [],
            "blind, and ends nothing: NVML shows memory in use, but no process",
        ),
        ("nvml-fails", [], "blind, and ends nothing: NVML fails"),
        ("nvml-hangs", [], "blind, and ends nothing: NVML does not answer"),
    ],
)
def test_a_guard_that_observes_or_is_blind_says_so_and_ends_nothing(fault, flags, said):
    strike = f"subprocess.run({(ALIQUOT, 'sim', '--fault', fault)}, check=True)"
    command = in_slice(*unlimited(f"{strike}; take(5000); sys.stdin.read()"), flags=flags)
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([ALIQUOT, *CARD, "--", "timeout", "60", *command], **pipes) as process:
        assert any(said in line for line in process.stderr)
        process.communicate()
    assert process.returncode == 0


def test_any_one_call_that_is_not_supported_degrades_with_a_reason():
    script = f"""
from aliquot.model.errors import UnavailableError
from aliquot.local.sim import inject_while_running
from aliquot.local.sim_faults import parse_fault
from aliquot.local.usage import LocalUsage
from aliquot.gpu.nvml import read_driver
from aliquot.gpu.observer import Observer
(card,) = read_driver().cards
for call in {CALLS}:
    inject_while_running(None, [parse_fault("unsupported:" + call)])
    try:
        (node,) = LocalUsage(read_driver()).report()["nodes"]
    except UnavailableError as error:
        node = {{"problem": str(error)}}
    observer = Observer()
    observer.listen_for_xids(card.uuid), observer.take_xids(), observer.needs_reset(card.uuid)
    observer.has_limits(card.uuid, "/")
    reason = node["problem"] or node["gpus"][0]["blind"] or node["gpus"][0]["withheld"]
    assert reason or node["gpus"][0]["tenants"][0]["usedMiB"] == {CONTEXT_MIB}, call
    print(call if reason else "")
"""
    result = aliquot(*CARD, "--", *python(script))
    assert result.stderr == "" and len(CALLS) > 20
    assert {"nvmlDeviceGetMemoryInfo", "nvmlDeviceGetComputeRunningProcesses"} < set(
        result.stdout.split()
    )


def test_top_shows_slices_outsiders_and_a_size_that_would_do():
    top = f"""
outer = {{k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}}
address = cu.cuMemAlloc(1000 << 20)[1]
peak = os.path.join(os.path.dirname(os.environ["LD_PRELOAD"]), "peak")
while not os.path.exists(peak) or int(open(peak).read()) < {1000 + CONTEXT_MIB}: time.sleep(0.05)
cu.cuMemFree(address)
os.utime(peak.replace("/peak", "/{GRANT_FILE}"), (time.time() - 3600,) * 2)
for flags in ([], ["-ojson"]): subprocess.run([{ALIQUOT!r}, "top", *flags], env=outer)
"""
    inner = in_slice(*python(top), mib=8192)
    outsider = f"take(3000); cu.cuMemAllocManaged(500 << 20, 1); subprocess.run({inner})"
    text, _, rest = aliquot(*CARD, "--", *python(outsider)).stdout.partition("{")
    assert "1 simulated card: 3960 MiB used and 8192 booked of 24258" in text
    assert "[Aaaaaaaaaaaaaa######..." in text and "2304Mi would do" in text
    (gpu,) = json.loads("{" + rest)["nodes"][0]["gpus"]
    assert (gpu["unmanagedMiB"], gpu["unattributedMiB"]) == (3000 + CONTEXT_MIB, 500)
    assert [(t["usedMiB"], t["peakMiB"], t["enoughMiB"]) for t in gpu["tenants"]] == [
        *((CONTEXT_MIB, 1000 + CONTEXT_MIB, 2304), (3000 + CONTEXT_MIB, 3000 + CONTEXT_MIB, None))
    ]


def test_on_a_terminal_top_redraws_until_q_and_restores_the_screen():
    terminal, other_end = pty.openpty()
    card = "--gpu=[red]A[/]:24258"  # which is no markup
    command = [ALIQUOT, "sim", card, "--", ALIQUOT, "top", "--local", "--interval=0.1"]
    streams = {"stdin": other_end, "stdout": other_end}
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams) as process:
        os.close(other_end)  # so that reading fails, should it end early
        shown = b""
        while shown.count(b"[red]A[/]") < 3:
            shown += os.read(terminal, 4096)
        os.write(terminal, b"s\x1b[Bs")  # in one read
        while b"(by booked)" not in shown:
            shown += os.read(terminal, 4096)
        os.write(terminal, b"jq")
        while not shown.endswith(b"\x1b[?1049l"):
            shown += os.read(terminal, 4096)
    assert process.returncode == 0
    os.close(terminal)


def test_faults_at_the_start():
    def node(*flags):
        result = aliquot("sim", "--gpu=L40S", "--gpu=T4", *flags, "--", ALIQUOT, "top", "-ojson")
        return json.loads(result.stdout)["nodes"][0]

    lost = node("--fault=lost:1")
    assert "GPU 1 cannot be read: GPU is lost" in lost["problem"] and len(lost["gpus"]) == 1
    assert node("--fault=vgpu-guest")["gpus"][0]["usableMiB"] < node()["gpus"][0]["usableMiB"]
    assert_one_message(aliquot(*CARD, "--fault=lost:1", "--", "true"), "there is no GPU 1")
    assert_one_message(aliquot(*CARD, "--fault=melted", "--", "true"), "is no fault", "xid-N")
    assert_one_message(aliquot("sim", "--fault=lost"), "no simulated machine", "--into")
    assert_one_message(aliquot(*CARD, "--fault=unsupported:nvmlTypo", "--", "true"), "nvmlTypo")


@pytest.mark.parametrize(
    ("fault", "said"), [("lost", "GPU 0 cannot be read"), ("nvml-fails", "does not answer")]
)
def test_run_blames_a_faulty_driver_and_not_its_user(fault, said):
    result = aliquot(*CARD, f"--fault={fault}", "--", *in_slice("true"))
    assert_one_message(result, said, "nvidia-smi")
    assert "--gpu" not in result.stderr and "install" not in result.stderr


def test_run_and_top_say_that_they_wait_for_nvml_and_go_on_when_it_answers():
    script = f"""
import subprocess
commands = {in_slice("true")}, {(ALIQUOT, "top", "--local")}
waiting = [subprocess.Popen(command, stderr=subprocess.PIPE) for command in commands]
assert all(b"NVML does not answer; waiting" in each.stderr.readline() for each in waiting)
subprocess.run({(ALIQUOT, "sim", "--fault=recover")})
assert [each.wait() for each in waiting] == [0, 0]
"""
    result = aliquot(*CARD, "--fault=nvml-hangs", "--", sys.executable, "-c", script)
    assert (result.returncode, result.stderr) == (0, "") and "A30" in result.stdout


def test_run_reports_the_use_of_another_card():
    stray = "env", "-u", "CUDA_VISIBLE_DEVICES", *unlimited("sys.stdin.read()")
    command = [ALIQUOT, *CARD, "--gpu=T4", "--", "timeout", "60"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *in_slice(*stray, flags=["--gpu=1"])], **pipes) as process:
        assert f"{CONTEXT_MIB} MiB of GPU 0 without having asked" in process.stderr.readline()
        process.communicate()


def test_the_end_of_a_descendant_that_outlived_the_command_is_still_told(tmp_path):
    go, log = tmp_path / "go", tmp_path / "log"
    orphan = unlimited(
        f"while not os.path.exists({str(go)!r}): time.sleep(0.05)\ntake(5000); time.sleep(60)"
    )
    inner = in_slice("sh", "-c", '"$@" >/dev/null 2>&1 &', "sh", *orphan)
    aliquot(*CARD, "--", "sh", "-c", f'"$@" 2>{log}', "sh", *inner)
    go.touch()
    eventually(lambda: "so aliquot ended its GPU process" in log.read_text())
