import json
import socket
import subprocess
import sys

import pytest

from aliquot.cli.main import COMMANDS
from tests.support.builders import OPT_OUT, container, namespace, pod
from tests.support.commands import EXAMPLES, aliquot, assert_one_message

A30 = ("--cluster", EXAMPLES / "clusters/a30.yaml")


def stream(*manifests):
    return "\n---\n".join(map(json.dumps, manifests))


def test_the_demo_shares_a_card_and_stops_one_tenant():
    report = json.loads(aliquot("demo", "-o", "json").stdout)
    (card,) = report["cards"]
    assert report["simulated"] and len(card["tenants"]) == 4
    for tenant in card["tenants"]:
        assert tenant["seesMiB"] == tenant["memoryMiB"] >= tenant["allocatedMiB"]
        assert tenant["refused"] == (tenant["name"] == "greedy")
        assert tenant["refused"] or tenant["allocatedMiB"] == tenant["triedMiB"]
    result = aliquot("demo")
    assert result.returncode == 0 and result.stdout.count("stopped at its limit") == 1
    assert "(simulated)" in result.stdout and "\n[AAAA" in result.stdout


def test_the_demo_has_more_tenants_than_a_card_holds():
    scene = json.loads(aliquot("demo", "-o", "json").stdout)["parking"]
    tenants = scene["tenants"]
    assert len(tenants) * scene["sliceMiB"] == 4 * scene["usableMiB"]
    assert all(each["intact"] and each["parking"]["wakes"] for each in tenants)


def test_the_demo_runs_users_files():
    trusted = namespace("default", allow_unenforced="true")
    staged = pod("staged", nvidia=0.1, spec={"initContainers": [container("first", memory="20Gi")]})
    files = stream(trusted, staged, pod("free", container(extra=OPT_OUT, aliyun=3)), pod(gpus=1))
    result = aliquot("demo", "-", *A30, input=files)
    assert result.returncode == 1
    for text in ("has ended", "unenforced: sees 24258 MiB", "pending: default/tenant"):
        assert text in result.stdout


def test_plan_has_the_promised_keys():
    result = aliquot("plan", EXAMPLES / "fraction.yaml", *A30, "-o", "json")
    (entry,) = json.loads(result.stdout)["pods"]
    assert result.returncode == 0 and "1000100" in entry.pop("warnings")[0]
    piece = {"container": "server", "gpu": 0, "memoryMiB": 2304, "computePercent": None}
    piece |= {"mig": None, "scheduleOnly": False}
    assert entry == {
        "namespace": "default",
        "name": "captioner-0",
        "status": "placed",
        "reason": "",
        "node": "gpu-1",
        "preempts": [],
        "slices": [piece | {"enforced": True, "whole": False, "role": "main"}],
    }


@pytest.mark.parametrize("cluster", sorted(EXAMPLES.glob("clusters/*")), ids=lambda path: path.name)
def test_every_example_is_placed(cluster):
    result = aliquot("plan", EXAMPLES, "--cluster", cluster)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "4 placed")


@pytest.mark.parametrize("value", ["1.5", "-1", "half"])
def test_a_refused_pod_is_a_finding_with_its_line(value):
    text = (EXAMPLES / "fraction.yaml").read_text().replace("gpu: 0.1", f"gpu: {value}")
    result = aliquot("plan", "-", *A30, input=text)
    assert (result.returncode, result.stderr) == (1, "")
    assert "refused: default/captioner-0: standard input:19: spec.template.spec" in result.stdout


def test_users_text_cannot_steer_the_terminal():
    result = aliquot("plan", "-", *A30, input=stream(pod("a\x1b[2J\nb", nvidia=2)))
    assert "a\\x1b[2J\\nb" in result.stdout and "\x1b" not in result.stdout
    assert aliquot(
        "plan", "-", *A30, input=stream(pod("é")), env={"PYTHONIOENCODING": "ascii"}
    ).stdout


def test_bad_input_is_one_line(tmp_path):
    (tmp_path / "broken.yaml").write_text("kind: Pod\nspec: [\n")
    (tmp_path / "config.yaml").write_text("scope: all\nplacment: spread\n")
    assert_one_message(aliquot("plan", tmp_path / "broken.yaml", *A30), "broken.yaml:3: ")
    assert_one_message(aliquot("plan", tmp_path / "absent.yaml", *A30), "No such file")
    assert_one_message(aliquot("plan", EXAMPLES), "no cluster", "--cluster FILE")
    assert_one_message(aliquot("paln"), "paln is no command")
    result = aliquot("control", "--config", tmp_path / "config.yaml")
    assert_one_message(result, "config.yaml:2: placment: unknown key; did you mean placement?")


@pytest.mark.parametrize("command", ["inspect", "control", "agent"])
def test_no_cluster_is_one_line(command, tmp_path):
    assert_one_message(aliquot(command), "no cluster", "--kubeconfig")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        server = {
            "name": "c",
            "cluster": {"server": f"https://127.0.0.1:{silent.getsockname()[1]}"},
        }
        config = {"clusters": [server], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}
        (tmp_path / "config").write_text(json.dumps(config))
        chosen = ("--kubeconfig", tmp_path / "config")
        assert_one_message(aliquot(command, *chosen), "no context is current")
        assert_one_message(aliquot(command, *chosen, "--context", "c"), "no cluster answers at")


@pytest.mark.parametrize("command", ["top", "inspect", "usage", "web"])
def test_kubectls_flag_for_all_namespaces_asks_the_cluster(command):
    assert_one_message(aliquot(command, "-A"), "no cluster")
    assert_one_message(aliquot(command, "-A", "-n", "a"), "not allowed with")


@pytest.mark.parametrize("content", ["[1, 2", "just text", "users: [{user: {token: SECRET}]", "[]"])
def test_a_broken_kubeconfig_is_one_line_without_its_contents(tmp_path, content):
    (tmp_path / "config").write_text(content)
    result = aliquot("inspect", "--kubeconfig", tmp_path / "config")
    assert_one_message(result, str(tmp_path / "config"))
    assert "SECRET" not in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"example:\n  aliquot {command}" in aliquot(command, "--help").stdout


def test_run_and_help_load_no_slow_library():
    script = "import sys, aliquot.cli.main, aliquot.cli.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow = {"msgspec", "yaml", "asyncio", "aiohttp", "grpc", "httpx2", "numpy", "pathlib"}
    assert not {*slow, "argcomplete", "jinja2", "rich"}.intersection(loaded)
