"""Alibaba's syntax and tools, on three nodes."""

import json
import re

import pytest

from tests.support.builders import OPT_OUT, container, namespace, pod
from tests.support.commands import EXAMPLES, eventually

GPUS = {f"v100-{number}": ["Tesla V100-SXM2-16GB:16130"] for number in (1, 2, 3)}


def test_a_slice_is_seen_in_the_pod_and_in_both_plugins(cluster):
    cluster.apply((EXAMPLES / "cgpu.yaml").read_text())
    cluster.wait_running(1)
    assert cluster.total_mib("ranker-0") == [3072]
    variables = cluster.execute("ranker-0", "env").stdout.split()
    assert {"ALIYUN_COM_GPU_MEM_CONTAINER=3", "ALIYUN_COM_GPU_MEM_DEV=15"} <= set(variables)
    assert cluster.kubectl("inspect", "cgpu").stdout.splitlines() == [
        "NAME    IPADDRESS   GPU0(Allocated/Total)  GPU Memory(GiB)",
        "v100-1  192.0.2.21  3/15                   3/15",
        "v100-2  192.0.2.22  0/15                   0/15",
        "v100-3  192.0.2.23  0/15                   0/15",
        "----------------------------------------------",
        "Allocated/Total GPU Memory In Cluster:",
        "3/45 (6%)",
    ]
    assert "ranker-0     default    3" in cluster.kubectl("inspect", "cgpu", "-d").stdout
    shown = cluster.kubectl("aliquot", "inspect", "-d").stdout
    layers = "  enforced   limiter, guard\n"
    eventually(lambda: cluster.kubectl("aliquot", "inspect", "-d").stdout.endswith(layers))
    assert "(simulated)" in shown and "default/ranker-0  v100-1  server" in shown


def test_opting_out_needs_the_namespaces_label_and_is_shown(cluster):
    unlimited = pod("free", container(extra=OPT_OUT, aliyun=3), metadata={"namespace": "trusted"})
    cluster.apply(namespace("trusted"))
    refusal = cluster.apply(unlimited, check=False)
    assert refusal.returncode and "aliquot.dev/allow-unenforced=true" in refusal.stderr

    cluster.apply([namespace("trusted", allow_unenforced="true"), unlimited])
    cluster.wait_running(1, "trusted")
    assert cluster.total_mib("free", "-n", "trusted") == [16130]
    assert "Unenforced: trusted/free" in cluster.kubectl("inspect", "cgpu", "-d").stdout
    assert re.search("3072 MiB .* unenforced", cluster.kubectl("aliquot", "inspect", "-d").stdout)


def test_a_burst_is_packed_as_plan_says_without_a_failed_attempt(cluster, tmp_path):
    pods = [pod(f"burst-{number:02}", aliyun=3) for number in range(12)]
    cluster.apply(pods)
    placed = sorted(pod["spec"]["nodeName"] for pod in cluster.wait_running(12))
    assert "FailedScheduling" not in cluster.kubectl("get", "events").stdout

    nodes = [{"name": name, "gpus": [{"model": "V100", "memoryMiB": 16130}]} for name in GPUS]
    (tmp_path / "cluster.json").write_text(json.dumps({"nodes": nodes}))
    command = ("aliquot", "plan", "-", "--cluster", tmp_path / "cluster.json", "-o", "json")
    planned = cluster.kubectl(*command, input="\n---\n".join(map(json.dumps, pods))).stdout
    assert [pod["node"] for pod in json.loads(planned)["pods"]] == placed
    assert placed == ["v100-1"] * 5 + ["v100-2"] * 5 + ["v100-3"] * 2


def test_a_pods_own_preference_outweighs_the_policy(cluster):
    term = {
        "matchExpressions": [
            {"key": "kubernetes.io/hostname", "operator": "In", "values": ["v100-3"]}
        ]
    }
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
    }
    cluster.apply(pod(aliyun=1, spec={"affinity": {"nodeAffinity": preferred}}))
    assert cluster.wait_running(1)[0]["spec"]["nodeName"] == "v100-3"
    eventually(cluster.assert_books_equal_live_pods)


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_inspect_takes_the_kubeconfigs_that_clouds_write(cluster, tmp_path, version):
    api_version = f"client.authentication.k8s.io/{version}"
    login = tmp_path / "login"
    credential = json.dumps({"status": {"token": cluster.plane.admin_token}})
    told_its_version = f"printenv KUBERNETES_EXEC_INFO | grep -qw {api_version}"
    login.write_text(f"#!/bin/sh\n{told_its_version} && echo '{credential}'\n")
    login.chmod(0o755)
    server = {
        "server": "https://192.0.2.1:6443",
        "tls-server-name": "api.test",
        "certificate-authority": str(cluster.plane.folder / "ca.crt"),
    }
    user = {"exec": {"apiVersion": api_version, "command": "./login", "interactiveMode": "Never"}}
    (tmp_path / "one").write_text(json.dumps({"clusters": [{"name": "c", "cluster": server}]}))
    context = {"name": "cloud", "context": {"cluster": "c", "user": "u"}}
    (tmp_path / "two").write_text(
        json.dumps({"users": [{"name": "u", "user": user}], "contexts": [context]})
    )
    files = f"KUBECONFIG={tmp_path}/one:{tmp_path}/two"
    shown = cluster.plane.place.run("env", files, "aliquot", "inspect", "--context", "cloud")
    assert "0 of 48390 MiB booked" in shown.stdout
