"""`aliquot audit` on simulated cards, where each check can be made to fail."""

import json
import re
import shlex
import sys
from html.parser import HTMLParser

import pytest

from aliquot.host.cgroups import own_unified_folder
from aliquot.probes.pod_log import REPORT, entries
from tests.support.commands import ALIQUOT, aliquot, assert_one_message

pytestmark = pytest.mark.slow
IDS = [
    *("residue", "on-chip-residue", "scrub-setting", "rotation", "memory-limit", "visibility"),
    *("driver-surface", "hardware"),
]
MODEL = "NVIDIA H100 <script>alert(1)</script>"
FAULTS = ("no-scrub", "on-chip-residue", "leak", "open-counters", "cc-devtools")
HOLDING = """
import subprocess, sys
from aliquot.gpu.free_memory import FreeMemory
with FreeMemory(1 << 30) as memory:
    memory.fill(0x01020304)
    status = subprocess.call(sys.argv[1:])
    sys.exit(status if memory.count(0x01020304).marker_bytes == 1 << 30 else 99)
"""
LIMITING = """
import os, sys
from aliquot.host.cgroups import own_unified_folder
from aliquot.gpu.nvml import read_driver
from aliquot.gpu.observer import Observer
Observer().set_limit(read_driver().cards[0].uuid, own_unified_folder(), 2048)
os.execv(sys.argv[1], sys.argv[1:])
"""


class Audit:
    def __init__(self, *machine, under=(), flags=(), env=None):
        command = (*under, ALIQUOT, "audit", "-ojson", *flags)
        result = aliquot("sim", *machine, "--", *command, env=env)
        assert result.stdout, result.stderr
        self.exit_status, self.report = result.returncode, json.loads(result.stdout)
        self.status, self.detail, self.fix = (
            {check["id"]: check[key] for check in self.report["checks"]}
            for key in ("status", "detail", "fix")
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("audits")


@pytest.fixture(scope="module")
def healthy(folder):
    return Audit("--gpu", MODEL, "--fault=cc-on", flags=("--json", folder / "before.json"))


@pytest.fixture(scope="module")
def broken(folder, healthy):
    return Audit(
        *("--gpu", MODEL, "--gpu", "T4", *(f"--fault={fault}" for fault in FAULTS)),
        flags=("--compare", folder / "before.json", "--html", folder / "audit.html"),
        env={"NVIDIA_MEMORY_LIMIT": "4Gi", "NVIDIA_VISIBLE_DEVICES": "0"},
    )


def test_a_healthy_card_has_no_failure_and_what_was_not_tested_says_so(healthy):
    assert (healthy.exit_status, healthy.report["simulated"]) == (0, True)
    assert list(healthy.status) == IDS
    assert [healthy.status[name] for name in IDS[:6]] == [*["pass"] * 4, "warn", "not-tested"]
    assert 99 < healthy.report["coveredPercent"] < 100
    assert "found 2097152 of 2097152 bytes of its own marker" in healthy.detail["residue"]
    assert "L2 cache: not-tested, because" in healthy.detail["on-chip-residue"]
    assert "no evidence about contents" in healthy.detail["rotation"]
    assert re.search("Hopper.*whole.*computing: on", healthy.detail["hardware"], re.DOTALL)


@pytest.mark.parametrize("name", IDS)
def test_each_check_can_fail_and_then_gives_a_fix(broken, name):
    assert (broken.exit_status, broken.status[name]) == (1, "fail")
    assert broken.fix[name]


def test_all_of_the_marker_is_counted_after_an_exit_and_after_a_kill(broken):
    rounds = re.findall(r"searched (\d+) MiB, and found (\d+) bytes", broken.detail["residue"])
    assert [int(found) / (int(mib) << 20) for mib, found in rounds] == [1, 1]
    assert "asked for 4112 MiB and got 4112" in broken.detail["memory-limit"]


def test_a_comparison_has_what_changed(healthy, broken):
    changes = broken.report["compared"]["changes"]
    assert {c["id"]: (c["before"], c["after"]) for c in changes} == {
        name: (status, "fail") for name, status in healthy.status.items()
    }


def test_two_audits_of_one_machine_do_not_differ(folder):
    audit = shlex.join([ALIQUOT, "audit"])
    script = f"{audit} -ojson > old.json; {audit} --compare old.json"
    result = aliquot("sim", "--gpu=A30", "--fault=no-scrub", "--", "sh", "-c", script, cwd=folder)
    assert result.returncode == 1 and "\nFAIL        residue\n" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("Nothing has changed since the simulated")


def test_the_page_stands_alone_and_keeps_text_as_text(folder, broken):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed((folder / "audit.html").read_text())
    assert not tags & {"script", "src", "href"}
    assert {*IDS, broken.fix["rotation"], "residue: pass -> fail"} <= set(texts)
    assert any(MODEL in text for text in texts)


def test_without_its_positive_control_a_test_does_not_pass():
    audit = Audit("--gpu=A30", "--fault=no-recycling", "--fault=vgpu-guest")
    assert {audit.status[n] for n in ("residue", "on-chip-residue", "hardware")} == {"not-tested"}


def test_a_slice_holds_and_is_all_that_is_covered():
    audit = Audit("--gpu=T4", "--gpu=A30", under=(ALIQUOT, "run", "--memory=2Gi", "--gpu=1", "--"))
    assert (audit.exit_status, audit.report["gpu"]["model"]) == (0, "A30")
    assert [audit.status[name] for name in IDS[3:5]] == ["not-tested", "pass"]
    assert re.search(r"2048 MiB by aliquot.*limiter.*guard", audit.detail["memory-limit"], re.S)
    assert "of this slice's 2048 MiB" in audit.detail["residue"]
    assert (audit.status["hardware"], audit.report["gpu"]["mode"]) == ("warn", "time-sliced")


def test_a_mig_instance_is_its_own_limit():
    audit = Audit("--gpu=A100", "--mig=1g.5gb,3g.20gb")
    assert {audit.status[name] for name in (*IDS[:5], "hardware")} == {"pass"}
    assert "4864 MiB by the MIG instance" in audit.detail["memory-limit"]


@pytest.mark.skipif(not own_unified_folder(), reason="the driver's limits, which need cgroup v2")
@pytest.mark.parametrize(("faults", "status"), [((), "pass"), (["--fault=ignored-limits"], "fail")])
def test_the_drivers_limit_is_tried(faults, status):
    audit = Audit("--gpu=A30", "--driver=615", *faults, under=(sys.executable, "-c", LIMITING))
    assert audit.status["memory-limit"] == status
    assert "2048 MiB by the driver" in audit.detail["memory-limit"]


def test_a_neighbour_keeps_its_memory_and_most_of_what_is_free():
    audit = Audit("--gpu=A30", "--fault=no-scrub", under=(sys.executable, "-c", HOLDING))
    assert (audit.exit_status, audit.status["residue"]) == (1, "fail")
    assert 20 < audit.report["coveredPercent"] < 25 and "--allow-busy" in audit.detail["residue"]


def test_a_tenant_at_work_in_the_slice_is_not_run_short():
    in_a_slice = (ALIQUOT, "run", "--memory=4Gi", "--", sys.executable, "-c", HOLDING)
    audit = Audit("--gpu=A30", under=in_a_slice)
    assert (audit.exit_status, audit.status["memory-limit"]) == (0, "pass")
    assert "refused after 0." in audit.detail["memory-limit"]


def test_the_pod_that_asks_for_nothing_counts_the_cards_that_it_is_handed():
    program = (sys.executable, "-m", "aliquot.probes.audit.measure", "stranger")
    assert entries(aliquot("sim", "--gpu=T4", "--gpu=T4", "--", *program).stdout, REPORT) == [2]


def test_a_card_without_room_for_a_process_is_not_tested():
    audit = Audit("--gpu=A30:128")
    assert {audit.status[n] for n in ("residue", "on-chip-residue", "rotation")} == {"not-tested"}
    assert "CUDA_ERROR_OUT_OF_MEMORY" in audit.detail["residue"]


@pytest.mark.parametrize(
    ("machine", "flags", "message"),
    [
        ((), ["--gpu=3"], "give --gpu one of: 0"),
        (["--fault=lost"], [], "GPU 0 cannot be read"),
        ((), ["--compare=absent.json"], "absent.json: No such file"),
        ((), ["--timeout=5"], "add --node NAME"),
        ((), ["--node=n1", "--gpu=0"], "the cluster chooses the card"),
    ],
)
def test_what_stops_an_audit_is_explained(machine, flags, message):
    result = aliquot("sim", "--gpu=A30", *machine, "--", ALIQUOT, "audit", *flags)
    assert_one_message(result, message)
