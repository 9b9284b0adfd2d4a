import json
import shlex
import subprocess
import sys

import pytest

from aliquot.model import codec
from aliquot.model.inventory import Inventory
from aliquot.placement.state.ledger import NodeInfo
from aliquot.probes.pod_log import REPORT, entries
from aliquot.tools.links.joining import machines_measured
from aliquot.tools.pods.bundle import bundle
from tests.support import downloads
from tests.support.builders import place, request
from tests.support.commands import ALIQUOT, aliquot, assert_one_message
from tests.support.link_outputs import machines, nvbandwidth, smi_xml, topo

PAIR = ("sim", "--gpu=NVIDIA A30", "--gpu=NVIDIA A30")


def live(*machine, flags=(), **options):
    result = aliquot(*PAIR, *machine, "--", ALIQUOT, "links", "-ojson", *flags, **options)
    report = json.loads(result.stdout)
    assert report["simulated"]
    assert result.returncode == any(check["status"] == "fail" for check in report["checks"])
    return {check["id"]: check for check in report["checks"]}


def test_a_healthy_machine_passes_and_its_baseline_misses_a_lost_card(tmp_path):
    found = live("--nvlink=0,1", flags=["--save", tmp_path / "before.json"])
    assert {check["status"] for check in found.values()} == {"pass"}
    assert "Gen4 of Gen4" in found["pcie-generation"]["detail"]  # idle, it would be Gen1
    assert "of 300.00 for NV12" in found["peer-bandwidth"]["detail"]
    found = live("--nvlink=0,1", "--fault=lost:1", flags=["--baseline", tmp_path / "before.json"])
    assert (found["cards"]["status"], found["baseline"]["status"]) == ("fail", "fail")
    assert "is missing" in found["baseline"]["detail"]


@pytest.mark.parametrize(
    ("fault", "expected", "cause"),
    [
        ("narrow-link:1", "pcie-width host-to-device device-to-host", "GPU1: x4 of x16"),
        ("slow-link", "pcie-generation HOST-TO-DEVICE DEVICE-TO-HOST", "a slow link, at Gen1"),
        ("remote-numa:1", "numa host-to-device device-to-host", "memory on a remote NUMA node."),
        ("hidden-numa", "numa", "NUMA is hidden"),
        ("no-peer-access", "peer-access peer-bandwidth peer-latency", "pass through host memory"),
        ("nvlink-down", "nvlink", "inactive: 10, 11"),
    ],
)
def test_each_fault_is_found_and_named(fault, expected, cause):
    """A check in capitals fails, and the others warn."""
    found = live("--nvlink=0,1", f"--fault={fault}")
    assert {name: c["status"] for name, c in found.items() if c["status"] != "pass"} == {
        name.lower(): "fail" if name.isupper() else "warn" for name in expected.split()
    }
    assert any(cause in check["detail"] for check in found.values())


def test_a_card_in_mig_mode_is_described_but_not_measured():
    found = live("--gpu=A100", "--mig=3g.20gb")
    assert "MIG on, 1 instance of 19968 MiB" in found["cards"]["detail"]
    assert "GPU2: it was not measured" in found["host-to-device"]["detail"]


def test_a_card_without_room_does_not_keep_the_others_from_being_measured():
    found = live("--gpu=NVIDIA A30:200", "--gpu=NVIDIA A30")
    assert "GPU2 could not be measured: " in found["cards"]["detail"]
    assert "GPU0, GPU1, GPU3: " in found["host-to-device"]["detail"]
    assert "GPU0/GPU3" in found["peer-bandwidth"]["detail"]


def test_nvidias_tools_are_run_where_they_are_installed(tmp_path):
    (tmp_path / "nvidia-smi").symlink_to(downloads.nvidia_smi())
    scripts = {
        "nvbandwidth": f"echo {shlex.quote(nvbandwidth(26.5, 4, buses=(14, 6)))}",
        "p2pBandwidthLatencyTest": "echo no CUDA runtime >&2; exit 3",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    found = live(env={"PATH": str(tmp_path)})
    assert "GPU0: 4.00 GB/s (host_to_device_memcpy_ce)" in found["host-to-device"]["detail"]
    assert "nvidia-smi topo -m, nvbandwidth" in found["cards"]["detail"]
    assert (
        "p2pBandwidthLatencyTest ended with status 3: no CUDA runtime" in found["cards"]["detail"]
    )


def test_a_bare_python_sees_what_the_real_nvidia_smi_does(tmp_path):
    machine = (*PAIR, "--gpu=NVIDIA A30", "--nvlink=0,2", "--fault=nvlink-down")
    smi = '"$0" topo -m; "$0" nvlink -s; "$0" -q -x'
    (theirs,) = machines(aliquot(*machine, "--", "sh", "-c", smi, downloads.nvidia_smi()).stdout)
    (tmp_path / "a.zip").write_bytes(bundle())
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    program = tmp_path / "bare/bin/python", tmp_path / "a.zip", "aliquot.probes.links.measure", 60
    (measured,) = entries(aliquot(*machine, "--", *program).stdout, REPORT)
    (ours,) = machines_measured(measured)

    def facts(gpu):
        return (
            gpu.uuid,
            gpu.bus_id,
            gpu.paths,
            gpu.cpus,
            gpu.numa,
            gpu.nvlinks or (),
            gpu.pcie.width,
        )

    assert list(map(facts, ours.gpus)) == list(map(facts, theirs.gpus))
    assert theirs.gpus[0].paths == {"GPU0": "X", "GPU1": "PIX", "GPU2": "NV10"}
    assert [machine.gpus[0].pcie.generation for machine in (theirs, ours)] == [1, 4]


def test_placement_follows_the_topology_that_the_agent_reads():
    script = (
        "from aliquot.gpu import inventory, nvml; from aliquot.model import codec, inventory as m;"
        "print(codec.encode(m.Inventory(gpus=tuple(inventory.gpus_of(nvml.read_driver())))))"
    )
    machine = "sim", *["--gpu=A30"] * 8, "--nvlink=1,5"
    inventory = codec.decode(
        aliquot(*machine, "--", sys.executable, "-c", script).stdout, Inventory
    )
    one = inventory.gpus[1]
    assert (one.nvlink_peers, one.switch_peers, one.numa_node) == ((5,), (0,), 0)

    def cards_given(node_info, count):
        slices = place(node_info, request(gpus=count)).slices
        return sorted(inventory.gpu(each.uuid).index for each in slices)

    node_info = NodeInfo("n1", inventory)
    assert [cards_given(node_info, 2) for _ in range(4)] == [[1, 5], [2, 3], [6, 7], [0, 4]]
    node_info = NodeInfo("n1", inventory)
    assert [cards_given(node_info, 3) for _ in range(2)] == [[0, 1, 2], [4, 5, 6]]


def test_files_are_judged_and_a_failed_comparison_keeps_its_baseline(tmp_path):
    (tmp_path / "smi.xml").write_text(smi_xml({}), encoding="utf-16", newline="\r\n")
    flags = "links", "--from", "smi.xml", "-", "--save=before.json"
    result = aliquot(*flags, input=nvbandwidth(26), cwd=tmp_path)
    assert result.returncode == 0 and "█ 26.00" in result.stdout and "Simul" not in result.stdout
    stored, again = (tmp_path / "before.json").read_text(), (*flags, "--baseline=before.json")
    assert aliquot(*again, input=nvbandwidth(23), cwd=tmp_path).returncode == 1
    assert (tmp_path / "before.json").read_text() == stored
    assert aliquot(*again, "--tolerance=15%", input=nvbandwidth(23), cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("links --from topo.txt future.json", "future.json: this is no output that links reads"),
        ("links --from topo.txt --baseline future.json", "future.json: the Baseline has version 2"),
        ("links --from topo.txt --save topo.txt", "would overwrite"),
        ("links --from topo.txt --node n1", "leave one of them out"),
        ("links --from /bin/sh", "--from reads the output of nvidia-smi topo -m, "),
        ("links --gpus 2", "add --node"),
        ("sim --gpu A30 --nvlink 0,1 -- true", "--nvlink: there is no GPU 1"),
    ],
)
def test_bad_input_is_one_line(arguments, expected, tmp_path):
    (tmp_path / "topo.txt").write_text(topo())
    (tmp_path / "future.json").write_text('{"version": 2}')
    assert_one_message(aliquot(*arguments.split(), cwd=tmp_path), expected)
