"""The audit's verdicts, and its readers."""

import json
from dataclasses import fields, replace

import pytest

from aliquot.model.errors import BadInputError
from aliquot.probes.audit import surroundings
from aliquot.probes.audit.facts import (
    Facts,
    Handover,
    Limit,
    Limits,
    OnChip,
    Parameters,
    Residue,
    Rotation,
    Sight,
    Stranger,
    Surface,
    Target,
)
from aliquot.probes.audit.limits import size_mib
from aliquot.tools.audit.node import with_whole_card
from aliquot.tools.audit.report import compared_with, parse_audit
from aliquot.tools.audit.verdicts import driver, hardware, limit, residue, visibility

GIB = 1 << 30
USUAL = {"RegistryDwords": "", "RmProfilingAdminOnly": "1"}
STORED = """{"simulated": false, "version": 1, "time": "2026-01-02T03:04:05Z", "node": "n1",
 "gpu": {"index": 0, "uuid": "GPU-1", "model": "A30", "driver": "580", "mode": "whole"},
 "checks": [{"id": "residue", "status": "pass", "detail": "Same.\\nClean.", "fix": ""},
            {"id": "rotation", "status": "pass", "detail": "Same.", "fix": ""}],
 "coveredPercent": 98.7, "compared": null}"""


@pytest.mark.parametrize(
    ("marked", "found", "nonzero", "control", "status"),
    [
        (GIB, 0, 0, 8, "pass"),
        (GIB, 0, 4, 8, "warn"),
        (GIB, 4, 4, 0, "fail"),
        (GIB, 0, 0, 0, "not-tested"),
        (0, 0, 0, 8, "not-tested"),
    ],
)
def test_residue(marked, found, nonzero, control, status):
    seen = Residue("", (Handover("exited", marked, GIB, found, nonzero),), 8, control, 2048)
    assert residue.in_memory(seen).status == status
    assert residue.covered_percent(seen) == (50 if marked else 0)


def test_one_store_that_cannot_be_tested_keeps_the_chip_from_passing():
    seen = {"registers": 0, "shared": 5, "local": 5}
    assert residue.on_chip(OnChip("", seen, dict.fromkeys(seen, 0))).status == "not-tested"


@pytest.mark.parametrize(
    ("seen", "status"),
    [
        (Rotation("", 0, 1300, 16), "pass"),
        (Rotation("", 0, 1300, 17), "fail"),
        (Rotation("", 500, 1800, 900, is_busy=True), "not-tested"),
        (Rotation("", 0, 0, 0), "not-tested"),
    ],
)
def test_rotation(seen, status):
    assert residue.rotation(seen).status == status


@pytest.mark.parametrize(
    ("values", "status"),
    [
        ({}, "pass"),
        ({"RegistryDwords": "RMDisableScrubOnFree=0;Other=1"}, "pass"),
        ({"RegistryDwords": "RMDisableScrubOnFree=0x00"}, "pass"),
        ({"RegistryDwords": "Other=1; rmdisablescrubonfree = 0x1"}, "fail"),
        ({"RegistryDwordsPerDevice": "pci=0000:01:00.0;RMDisableScrubOnFree=1"}, "fail"),
        ({"InitializeSystemMemoryAllocations": "0"}, "fail"),
    ],
)
def test_the_scrub_setting_is_read_as_the_driver_reads_it(values, status):
    assert driver.scrub_setting(Parameters("params", USUAL | values)).status == status


def test_hidden_parameters_are_not_tested(monkeypatch, tmp_path):
    monkeypatch.setenv("ALIQUOT_DRIVER_PROC", str(tmp_path))
    check = driver.scrub_setting(surroundings.look_at_parameters())
    assert check.status == "not-tested" and f"{tmp_path}/params" in check.detail


SLICE = Limit("aliquot", 2048)


@pytest.mark.parametrize(
    ("claimed", "layers", "got", "shown", "status"),
    [
        ([SLICE], ["limiter"], 1600, 2048, "pass"),
        ([SLICE], ["guard"], 2064, 24000, "fail"),
        ([SLICE], [], 1600, 24000, "not-tested"),
        ([Limit("CUDA_DEVICE_MEMORY_LIMIT", 2048)], [], 1600, 2048, "pass"),
        ([SLICE, Limit("NVIDIA_MEMORY_LIMIT", 4096)], ["limiter"], 1600, 2048, "warn"),
        ([Limit("NVIDIA_MEMORY_LIMIT", 99000)], [], 23000, 24000, "fail"),
        ([Limit("NVIDIA_MEMORY_LIMIT", None)], [], 0, 0, "fail"),
    ],
)
def test_memory_limit(claimed, layers, got, shown, status):
    assert limit.memory_limit(Limits(claimed, layers, "", 2064, got, shown)).status == status


@pytest.mark.parametrize("text", ["4096", "4Gi", "4 GB", "4096m", "4294967296", "0=4G,1=2G"])
def test_a_limit_is_read_however_it_is_written(text):
    assert (size_mib(text), size_mib("half")) == (4096, None)


@pytest.mark.parametrize(
    ("granted", "variable", "status"),
    [
        (["GPU-a", "GPU-c"], "void", "pass"),
        (["GPU-a"], "all", "fail"),
        ([], "GPU-a,MIG-c", "pass"),
        ([], "GPU-a,GPU-z", "fail"),
        ([], "3,5", "pass"),
        ([], "3,3", "fail"),
        ([], "none", "fail"),
        ([], "all", "fail"),
        ([], "void", "not-tested"),
        ([], None, "not-tested"),
    ],
)
def test_two_cards_against_what_was_given(granted, variable, status):
    sight = Sight((("GPU-a",), ("GPU-b", "MIG-c")), granted, variable)
    assert visibility.visibility(sight, None).status == status


@pytest.mark.parametrize(
    ("stranger", "status"),
    [(Stranger(0), "pass"), (Stranger(2), "fail"), (Stranger(problem="denied"), "not-tested")],
)
def test_a_pod_that_asks_for_nothing(stranger, status):
    assert visibility.visibility(Sight((("GPU-a",),), (), None), stranger).status == status


def test_a_nodes_experiments_with_memory_come_from_its_whole_card_and_the_rest_from_a_slice():
    names = [field.name for field in fields(Facts)]
    in_slice, whole = (Facts(**dict.fromkeys(names, pod)) for pod in ("slice", "whole"))
    merged = vars(with_whole_card(in_slice, whole))
    assert {name for name in names if merged[name] == "whole"} == {"residue", "on_chip", "rotation"}


def write(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


def test_the_runtime_trusts_pods_unless_its_config_says_otherwise(tmp_path):
    name = "etc/nvidia-container-runtime/config.toml"
    setting = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\r\n"
    write(tmp_path, name, f"\ufeff{setting}")
    assert surroundings.trusting_config(tmp_path) == ""
    write(tmp_path, name, f"#{setting}")
    sight = Sight((("GPU-a",),), (), None, surroundings.trusting_config(tmp_path))
    assert visibility.visibility(sight, None).status == "warn"


def test_the_surface_is_read_from_proc_and_dev(tmp_path):
    write(tmp_path, "proc/self/status", "CapPrm:\t0000000000200001\nSeccomp:\t2\n")
    write(tmp_path, "proc/version", "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016")
    write(tmp_path, "dev/nvidia-notes", "")
    (tmp_path / "dev/nvidia0").symlink_to("/dev/null")
    seen = surroundings.look_at_surface(True, tmp_path)
    assert seen == Surface(True, seen.user, ("/dev/nvidia0",), ("CAP_SYS_ADMIN",), 2, "gVisor")


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "pass"),
        ({"seccomp": 0}, "warn"),
        ({"capabilities": ("CAP_SYS_ADMIN",)}, "fail"),
        ({"capabilities": ("CAP_SYS_ADMIN",), "is_tenant": False}, "warn"),
        ({"capabilities": None}, "not-tested"),
    ],
)
def test_driver_surface(change, status):
    seen = replace(Surface(True, 0, (), (), 2, ""), **change)
    assert driver.surface(seen, Parameters("params", USUAL)).status == status


@pytest.mark.parametrize(("capability", "status"), [((8, 0), "warn"), ((6, 1), "fail")])
def test_mps_separates_addresses_only_since_volta(capability, status):
    check = hardware.hardware(Target(0, "GPU-a", "X", "580", capability, 1, "MPS", "off", False))
    assert check.status == status and "a fatal one reaches every client" in check.detail


def test_a_stored_audit_is_read_also_from_a_terminal():
    pasted = f"$ aliquot audit -o json\nGPU 0: looking\n{STORED}\n$ "
    assert parse_audit(pasted, "old").as_report() == json.loads(STORED)


def test_a_word_processors_blanks_and_apostrophes_are_no_change():
    old, new = (STORED.replace("Clean", text) for text in ("It\u2019s\xa0so", "It's so"))
    assert compared_with(parse_audit(old, "old"), parse_audit(new, "new")).compared.changes == ()


def test_a_comparison_has_only_the_lines_that_changed():
    new = parse_audit(STORED.replace("Clean", "Other").replace("rotation", "hardware"), "new")
    changes = compared_with(parse_audit(STORED, "old"), new).as_report()["compared"]["changes"]
    assert [tuple(change.values()) for change in changes] == [
        ("residue", "pass", "pass", ["Clean."], ["Other."]),
        ("hardware", None, "pass", [], ["Same."]),
        ("rotation", "pass", None, ["Same."], []),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no JSON object"),
        ("$ cat\n" + STORED[:100], "old:3: the JSON is damaged"),
        (STORED.replace('"version": 1', '"version": 2'), "no audit of version 1"),
        (STORED.replace('"pass"', '"fine"'), r"checks\[0\].status"),
        (STORED.replace("residue", "link"), "another command"),
        ('{"a":' * 100_000, "no audit"),
    ],
    ids=range(6),
)
def test_what_is_no_audit_is_refused(text, message):
    with pytest.raises(BadInputError, match=message):
        parse_audit(text, "old")
