import json
import os
import signal
import subprocess
import sys

import pytest

from aliquot.local.sim import create_driver_root, using_driver
from aliquot.local.sim_cards import parse_card
from aliquot.model.grant import HEADROOM_MIB
from tests.support import downloads
from tests.support.a30 import CONTEXT_MIB
from tests.support.commands import ALIQUOT, aliquot, assert_one_message, eventually

SIM = ("sim", "--gpu", "NVIDIA A30:24258", "--")
SLICE = (*SIM, ALIQUOT, "run", "--memory", "2304Mi", "--")
CUDA = """
from cuda.bindings import driver as cu
cu.cuInit(0)
cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(0)[1])
"""


def python(script):
    return sys.executable, "-c", script


def test_the_real_nvidia_smi_shows_the_card_and_the_slice():
    smi = downloads.nvidia_smi()
    assert "0MiB / 24258MiB" in aliquot(*SIM, smi).stdout
    assert "0MiB /  2304MiB" in aliquot(*SLICE, smi).stdout
    result = aliquot(
        *SLICE, smi, "--query-gpu=memory.total,memory.reserved", "--format=csv,noheader"
    )
    assert (result.stdout, result.stderr) == ("2304 MiB, 0 MiB\n", "")
    busy = aliquot(*SIM, *python(f"{CUDA}import subprocess; subprocess.run([{str(smi)!r}])")).stdout
    assert f"{CONTEXT_MIB}MiB / 24258MiB" in busy and " C " in busy
    details = aliquot(*SIM, smi, "-q").stdout
    assert "24258 MiB" in details and "Unknown Error" not in details and "Not Found" not in details


def test_nvidias_python_bindings_run_unchanged():
    script = f"""{CUDA}
import json, os, pynvml
_, address = cu.cuMemAlloc(10 << 20)
cu.cuMemAllocManaged(50 << 20, 1)
back = bytearray(5)
cu.cuMemcpyHtoD(address, b"hello", 5), cu.cuMemcpyDtoH(back, address, 5)
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
(process,) = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
memory = pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2)
sizes = [size >> 20 for size in (process.usedGpuMemory, memory.used, memory.reserved, memory.total)]
name = pynvml.nvmlDeviceGetName(card)
print(json.dumps([back.decode(), name, process.pid == os.getpid(), sizes]))
"""
    result = aliquot("sim", "--gpu", "my A30", "--", *python(script))
    assert json.loads(result.stdout) == ["hello", "my A30", True, [240, 290, 318, 24576]]


def test_a_process_tree_has_one_budget():
    child = f"{CUDA}print(cu.cuMemGetInfo()[1] >> 20, cu.cuMemAlloc(1 << 30)[0].name)"
    parent = f"{CUDA}cu.cuMemAlloc(1 << 30)\nimport subprocess; subprocess.run({python(child)})"
    left = 2304 - 1024 - 2 * CONTEXT_MIB - HEADROOM_MIB
    assert aliquot(*SLICE, *python(parent)).stdout == f"{left} CUDA_ERROR_OUT_OF_MEMORY\n"


@pytest.mark.parametrize(
    ("flags", "variables", "model"),
    [
        ([], {}, "small"),
        (["--gpu", "1"], {}, "large"),
        ([], {"CUDA_VISIBLE_DEVICES": "1"}, "large"),
    ],
)
def test_the_chosen_card_is_the_only_one_that_cuda_shows(flags, variables, model):
    script = f"{CUDA}print(cu.cuDeviceGetCount()[1], cu.cuDeviceGetName(6, 0)[1][:5].decode())"
    cards = ("sim", "--gpu=small:2000", "--gpu=large:4000", "--")
    command = (ALIQUOT, "run", "--memory=1Gi", *flags, "--", *python(script))
    assert aliquot(*cards, *command, env=variables).stdout == f"1 {model}\n"


@pytest.mark.parametrize("prefix", [SIM, SLICE], ids=["sim", "run"])
class TestLikeExec:
    def test_status_streams_and_arguments_pass_through(self, prefix):
        script = 'cat; printf "%s|" "$@"; exit 7'
        result = aliquot(*prefix, "sh", "-c", script, "-", "--", "--gpu", "-1", "a b", input="in ")
        assert (result.returncode, result.stdout, result.stderr) == (7, "in --|--gpu|-1|a b|", "")
        assert aliquot(*prefix, "sh", "-c", "kill -9 $$").returncode == 137
        assert aliquot(*prefix, "sh", "-c", "kill -PIPE $$").returncode == 141

    @pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
    def test_a_signal_ends_the_command_and_nothing_is_left(self, prefix, sent, status, tmp_path):
        command = [ALIQUOT, *prefix, "sh", "-c", "echo started; exec sleep 600"]
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            process.stdout.readline()
            process.send_signal(sent)
            process.communicate(timeout=30)
        assert process.returncode == status
        eventually(lambda: not list(tmp_path.iterdir()))

    def test_a_missing_command_is_named(self, prefix):
        assert_one_message(aliquot(*prefix, "/no/such/program"), "cannot run /no/such/program")
        assert_one_message(aliquot(*prefix), "command after --")


def test_a_descendant_that_outlives_the_command_keeps_its_slice(tmp_path):
    scratch, gate, answer = tmp_path / "scratch", tmp_path / "gate", tmp_path / "answer"
    scratch.mkdir()
    os.mkfifo(gate)
    script = f'(cat {gate}; "$@" > {answer}) >/dev/null 2>&1 &'
    report = python(f"{CUDA}print(cu.cuMemGetInfo()[2] >> 20)")
    result = aliquot(*SLICE, "sh", "-c", script, "-", *report, env={"TMPDIR": str(scratch)})
    assert result.returncode == 0
    gate.write_text("")
    eventually(lambda: not list(scratch.iterdir()))
    assert answer.read_text() == "2304\n"


def test_a_simulated_machine_takes_little_disk(tmp_path):
    aliquot("sim", "--gpu=A30", f"--install={tmp_path}")
    files = (tmp_path / "dev").rglob("*")
    assert sum(file.stat().st_blocks for file in files) * 512 < 4 << 20


def test_a_temporary_folder_that_the_loader_would_split_is_avoided(tmp_path):
    (tmp_path / "a b:c").mkdir()
    report = python(f"{CUDA}print(cu.cuMemGetInfo()[2] >> 20)")
    assert aliquot(*SLICE, *report, env={"TMPDIR": str(tmp_path / "a b:c")}).stdout == "2304\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--memory", "-1Gi"], "--memory: -1Gi is negative"),
        (["--memory", "4GB"], "write 4Gi"),
        (["--memory", "4096"], "write 4096Mi"),
        (["--memory", "lots"], "not a Kubernetes quantity"),
        (["--memory", "64Mi"], "128 MiB or more"),
        (["--memory", "40Gi"], "ask for 24258Mi or less"),
        (["--memory", "1Gi", "--gpu", "3"], "one of: 0 (NVIDIA A30)"),
        ([], "required: --memory"),
    ],
)
def test_bad_flags_of_run(flags, message):
    assert_one_message(aliquot(*SIM, ALIQUOT, "run", *flags, "--", "true"), message)


@pytest.mark.parametrize("card", ["A30:-5", "A30:24Gi", "A30:0", "A30:", ":100", "a\nb"])
def test_bad_cards(card):
    assert_one_message(aliquot("sim", "--gpu", card, "--", "true"), "--gpu: ", ":24258")


def test_slices_do_not_nest():
    assert_one_message(aliquot(*SLICE, ALIQUOT, "run", "--memory=8Gi", "true"), "do not nest")


def test_without_a_driver_the_simulator_is_suggested(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").touch()  # hides a real one
    result = aliquot("run", "--memory=1Gi", "--", "true", env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert_one_message(result, "no NVIDIA driver", "aliquot sim")


def test_a_program_that_takes_all_it_is_told_is_free_and_launches_stays_within_its_slice():
    """Its module is far larger than the headroom, so only a measurement can have shown it."""
    script = f"""{CUDA}
import os
from aliquot.gpu.nvml import read_driver
from aliquot.gpu.observer import Observer
_, module = cu.cuModuleLoadData(b".global .b8 table[500000000]; .entry spin() {{}}\\0")
status, _ = cu.cuMemAlloc(cu.cuMemGetInfo()[1])
(launched,) = cu.cuLaunchKernel(cu.cuModuleGetFunction(module, b"spin")[1], *[1] * 6, 0, 0, 0, 0)
figures = Observer().figures(read_driver().cards[0].uuid)
print(int(status), int(launched), figures[os.getpid()])
"""
    assert aliquot(*SLICE, *python(script)).stdout == f"0 0 {2304 - HEADROOM_MIB + 2}\n"


def test_nvidias_own_structures_mean_the_same_to_the_limiter():
    script = f"""{CUDA}
def located(properties):
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    return properties
pinned, size = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED, 128 << 20
physical, pool = located(cu.CUmemAllocationProp()), located(cu.CUmemPoolProps())
physical.type = pool.allocType = pinned
shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
shape.Width, shape.Height, shape.Depth, shape.NumChannels = 1024, 1024, 32, 1
shape.Format = cu.CUarray_format.CU_AD_FORMAT_FLOAT
node = cu.CUgraphNodeParams()
node.type, node.alloc.bytesize = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEM_ALLOC, size
located(node.alloc.poolProps).allocType = pinned
_, graph = cu.cuGraphCreate(0)
cu.cuGraphAddNode(graph, None, None, 0, node)
_, executable = cu.cuGraphInstantiate(graph, 0)
for take in (
    lambda: cu.cuMemCreate(size, physical, 0),
    lambda: cu.cuMemAllocFromPoolAsync(size, cu.cuMemPoolCreate(pool)[1], 0),
    lambda: cu.cuArray3DCreate(shape),
    lambda: cu.cuGraphLaunch(executable, 0),
    lambda: cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE, size + (8 << 20)),
):
    free = cu.cuMemGetInfo()[1]
    print(int(take()[0]), free - cu.cuMemGetInfo()[1] >> 20)
"""
    result = aliquot(*SLICE, *python(script))
    assert (result.stdout, result.stderr) == ("0 128\n" * 5, "")


def test_a_slice_with_no_room_for_a_context_gets_a_warning():
    result = aliquot(*SIM, ALIQUOT, "run", "--memory=256Mi", "--", "true")
    assert result.returncode == 0 and "no room for a CUDA context" in result.stderr


def test_separate_runs_with_a_share_meet_in_one_status_folder_and_leave_it_empty():
    script = f"""
import glob, os, subprocess
def statuses():
    return len(glob.glob(os.path.join(os.environ["ALIQUOT_BOARDS_DIR"], "aliquot-turns-*", "*")))
command = [{ALIQUOT!r}, "run", "--memory=1Gi", "--compute=30%", "--", "sh", "-c", "echo; cat"]
runs = [subprocess.Popen(command, stdin=-1, stdout=-1) for _ in range(2)]
print([run.stdout.readline() for run in runs], statuses())
for run in runs:
    run.communicate()
print(statuses())
"""
    assert aliquot(*SIM, *python(script)).stdout == "[b'\\n', b'\\n'] 2\n0\n"


@pytest.mark.parametrize("flag", ["--urgent", "--compute=10", "--grow-to=2Gi", "--park-after=1m"])
def test_commands_that_end_at_once_leave_no_file(flag, tmp_path):
    script = f"""
export TMPDIR="$0"
for run in 1 2 3 4 5 6 7 8; do "$1" run --memory=1Gi {flag} -- echo ran & done
wait
find "$ALIQUOT_BOARDS_DIR" -type f
ls -A "$TMPDIR"
"""
    result = aliquot(*SIM, "sh", "-c", script, str(tmp_path), ALIQUOT)
    assert (result.stdout, result.stderr) == ("ran\n" * 8, "")


def test_the_next_command_removes_what_a_killed_one_left_once_nothing_uses_it(tmp_path):
    create_driver_root(root := tmp_path / "driver", [parse_card("A30")], "test")
    (older := tmp_path / "aliquot-older").mkdir()  # The first release locks nothing.
    environment = using_driver(root, dict(os.environ)) | {"TMPDIR": str(tmp_path)}
    run = "run", "--memory=1Gi", "--"

    def left_after_another():
        assert aliquot(*run, "true", env=environment).returncode == 0
        reserved = root.glob("dev/shm/aliquot-room-*/[0-9]*")
        return len(set(tmp_path.glob("aliquot-*")) - {older}), len(list(reserved))

    def start(script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([ALIQUOT, *run, "sh", "-c", script], env=environment, **pipes)

    with start("echo $PPID; exec cat") as killed:
        os.kill(int(killed.stdout.readline()), signal.SIGKILL)  # its keeper
        killed.wait()
        eventually(lambda: left_after_another() == (1, 0))  # `cat` still needs its limiter.
    eventually(lambda: left_after_another() == (0, 0))
    with start("exec 3<&0; env -i /bin/sh -c 'echo; exec /bin/cat' <&3 &") as outlived:
        outlived.stdout.readline(), outlived.wait()
        eventually(lambda: left_after_another() == (1, 1))  # Only its keeper's lock says so.
    eventually(lambda: left_after_another() == (0, 0))
    assert older.exists()


def test_a_running_command_gives_way_for_as_long_as_an_urgent_one_is_there():
    follower = """
import os, time
from aliquot.enforce.limiter.live_page import read_live
for weight in (0, 7000, 0):
    while (page := read_live(os.path.dirname(os.environ["LD_PRELOAD"]))[0]).weight != weight:
        time.sleep(0.01)
    if page.top_rank or not weight:
        print(page.weight, flush=True)
"""
    script = f"""
import subprocess, sys
run = [{ALIQUOT!r}, "run", "--memory=1Gi"]
plain = subprocess.Popen([*run, "--", sys.executable, "-c", {follower!r}], stdout=-1, text=True)
seen = plain.stdout.readline()
urgent = subprocess.Popen([*run, "--urgent", "--compute=30", "--", "cat"], stdin=-1)
seen += plain.stdout.readline()
urgent.communicate()
print(*(seen + plain.communicate()[0]).split())
"""
    assert aliquot(*SIM, *python(script)).stdout == "0 7000 0\n"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--compute=0", "write 1 to 100"),
        ("--compute=abc", "write 1 to 100"),
        ("--burst", "--compute"),
    ],
)
def test_a_bad_share_is_explained(flag, message):
    assert_one_message(aliquot("run", "--memory=1Gi", flag, "--", "true"), message)
