import re
import textwrap
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aliquot.model.errors import BadInputError
from aliquot.tools.links.readers import KINDS
from aliquot.tools.links.report import LinksReport, judge
from aliquot.tools.links.text import links_text
from tests.support.link_outputs import (
    checks,
    machines,
    nvbandwidth,
    nvbandwidth_json,
    nvlink,
    p2p,
    smi_xml,
    topo,
)

PEERS = [[None, 24.0], [23.0, None]]
OUTPUTS = [
    topo(numa=("0", "1")),
    nvlink([25, 25], [25, 0]),
    smi_xml({}, {"width": 8}),
    nvbandwidth(25, 12.5, peers=PEERS),
    nvbandwidth_json(25, 12.5, peers=PEERS),
    p2p(24),
]
PASTINGS = {
    "prompts": lambda text: f"\x1b]0;me\x07\x1b[01;32mme@box\x1b[00m:~$ tool\n{text}\nme@box:~$ ",
    "spaces": lambda text: text.expandtabs(),
    "no-break spaces": lambda text: text.expandtabs().replace(" ", "\xa0"),
    "lost escapes": lambda text: text.replace("\x1b", ""),
    "spelt escapes": lambda text: text.replace("\x1b", "^["),
    "quoted": lambda text: textwrap.indent(text, "> "),
    "fenced": lambda text: f"```\n{text.strip()}\n```\n",
    "logged": lambda text: textwrap.indent(text, "2026-01-02T03:04:05.678Z "),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
}


@pytest.mark.parametrize(("kind", "text"), list(zip(KINDS, OUTPUTS, strict=True)), ids=KINDS)
def test_each_kind_is_told_apart_however_it_was_pasted(kind, text):
    (machine,) = machines(text)
    assert [source.kind for source in machine.sources] == [kind]
    assert (len(machine.gpus), machine.doubts) == (2, ())
    for name, pasted in PASTINGS.items():
        assert machines(pasted(text)) == [machine], name


def test_one_paste_of_every_kind_is_one_machine():
    (machine,) = machines("\n$ next\n".join(reversed(OUTPUTS)))
    gpu = machine.gpus[1]
    assert (gpu.numa, gpu.cpus, gpu.nvlinks, gpu.pcie.width) == ("1", "0-7,16-23", (25, 0), 8)
    assert gpu.paths == {"GPU0": "PHB", "GPU1": "X", "NIC0": "SYS"}
    assert [each.value for each in machine.readings("peer")] == [24, 23, 24, 23, 24, 24]


@pytest.mark.parametrize("other", [smi_xml({}, {}), topo()])
def test_cudas_numbers_give_way_to_nvidia_smis(other):
    (machine,) = machines(nvbandwidth(25, 5, buses=(1, 0)), other)
    assert {r.gpu.index: r.value for r in machine.readings("host-to-device")} == {1: 25, 0: 5}


def test_files_that_contradict_each_other_are_separate_machines():
    found = checks(smi_xml({"width": 8}), smi_xml({"identity": 7}), nvbandwidth(9, model="T4"))
    assert "file0 GPU0: x8" in found["pcie-width"].detail
    assert "file1 GPU0: x16" in found["pcie-width"].detail
    assert found["host-to-device"].detail.startswith("file2 GPU0")


def test_old_releases_are_read():
    old_topo = (
        "\tGPU0\tGPU1\tmlx5_0\tCPU Affinity\nGPU0\t X \tSOC\tPIX\t0-9\nGPU1\tSOC\t X \tSOC\t10-19"
    )
    found = checks(old_topo)
    assert (found["topology"].detail, found["numa"].status) == ("2 GPUs, all SYS.", "pass")
    no_buses = re.sub(r" \(0000.*", "", nvbandwidth(25, 25, peers=[[0, 0], [0, 0]]))
    assert checks(no_buses)["peer-access"].status == "warn"
    lines = "Device=0 CANNOT Access Peer Device=1\nDevice=1 CAN Access Peer Device=0\n"
    assert checks(lines)["peer-access"].detail.startswith("GPU0: no peer access")


def test_a_column_that_a_later_release_adds_is_passed_over():
    assert machines(topo().replace("NUMA ID", "NUMA ID\tFabric ID")) == machines(topo())


def test_memory_is_accounted_for():
    def memory(total, reserved, used):
        sizes = (
            f"<total>{total} MiB</total><reserved>{reserved} MiB</reserved><used>{used} MiB</used>"
        )
        return f"<fb_memory_usage>{sizes}</fb_memory_usage>"

    instance = f"<mig_device>{memory(5952, 0, 9)}</mig_device>"
    process = "<type>C+G</type><process_name>a & b</process_name><used_memory>100 MiB</used_memory>"
    more = (
        f"<mig_mode><current_mig>Enabled</current_mig></mig_mode><mig_devices>{instance * 2}"
        f"</mig_devices>{memory(24576, 318, 350)}"
        f"<processes><process_info>{process}</process_info></processes>"
    )
    assert checks(smi_xml({"more": more}))["cards"].detail.endswith(
        "MIG on, 2 instances of 5952 MiB; 24576 MiB, 318 reserved, 24258 usable; "
        "350 MiB used: 100 by processes (C+G), 250 unattributed."
    )


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        (smi_xml({}, attached=4), "attached_gpus says 4, but the XML describes 1"),
        (nvbandwidth(25, 1, buses=(0,)), "1 device, but host_to_device_memcpy_ce is a 1x2 matrix"),
        (topo().partition("\nGPU1")[0], "columns for 2 GPUs, but rows for 1"),
        (p2p(24).partition("Unidirectional")[0], "no one-way bandwidth"),
        (nvbandwidth(25) + "Error: it broke", "reported an error"),
    ],
)
def test_output_that_contradicts_itself_is_read_with_a_warning(text, doubt):
    found = checks(text)
    assert found["cards"].status == "warn" and doubt in found["cards"].detail
    assert "fail" not in {check.status for check in found.values()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "file0: it is empty; give that of one of: nvidia-smi topo -m, "),
        ("GPU 0: NVIDIA A30 (UUID: GPU-1)\n", "this is no output that links reads"),
        ("\tGPU0\tGPU1\nGPU0\tX\tOK\nGPU1\tOK\tX\n", "this is no output that links reads"),
        (smi_xml({})[:-30], "file0:10: the XML is cut short"),
        (nvbandwidth_json(25)[:-30], "the JSON is cut short"),
        (nvbandwidth_json("fast"), "'fast' is no figure"),
        (nvbandwidth(25, 26).replace("26.00", ""), "file0:10: '0 25.00' is not a row of 2"),
        (nvbandwidth(25).replace("25.00", "25,00"), "file0:9: '25,00' is no figure"),
        (topo().replace("GPU1\tPHB\t X ", "GPU1\tPHB"), "file0:3: "),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(text, message):
    with pytest.raises(BadInputError, match=re.escape(message)):
        machines(text)


@settings(max_examples=200)
@given(st.sampled_from(OUTPUTS), st.data())
def test_damage_gives_a_report_or_a_message(text, data):
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.sampled_from([0, 1, 9, 60, 9999]))
    damaged = text[:start] + data.draw(st.sampled_from(["", "0", "\n", " 9 ", "-"])) + text[end:]
    with suppress(BadInputError):
        found = tuple(machines(damaged, OUTPUTS[0]))
        report = LinksReport(simulated=False, checks=judge(found, False), node=None, machines=found)
        assert all(line.isprintable() for line in links_text(report.as_report()))


def test_a_comment_in_nvbandwidths_json_is_named():
    with pytest.raises(BadInputError, match=r":3: JSON has no //"):
        machines(nvbandwidth_json(25).replace('"GPU Device', '// ours\n"GPU Device'))
