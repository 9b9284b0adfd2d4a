"""`aliquot doctor` on a cluster where aliquot runs, with real faults."""

import base64
import json
import tarfile

import pytest
import trustme

from aliquot.model.names import DEFAULT_NAMESPACE
from aliquot.model.quantity import MIB
from tests.cluster.sandbox.node import DRIVER
from tests.support.builders import annotated, claim_template, claiming, container, env, pod
from tests.support.commands import assert_one_message, eventually
from tests.support.doctor import amiss, doctor

GPUS = {"n1": ["NVIDIA A30:24258"], "no-cdi": ["NVIDIA L40S", "--fault=vgpu-guest"]}
CONFIG = {"scope": "labelled"}
PYTHON = "example.com/python:1"
SMOKE = ("--smoke", f"--image={PYTHON}")


@pytest.fixture(scope="module")
def cluster(installed):
    installed.load_python_image(PYTHON)
    return installed


def test_the_smoke_pod_passes_under_the_restricted_level_and_finds_a_runtime_without_cdi(cluster):
    cluster.create_namespace("strict")
    cluster.kubectl("label", "namespace/strict", "pod-security.kubernetes.io/enforce=restricted")
    checks = doctor(cluster.plane.place, *SMOKE, "-n", "strict")
    assert "100000 sums are right" in checks["smoke/n1"]["detail"]
    assert "saw 1024 MiB, was refused after" in checks["smoke/n1"]["detail"]
    assert "n1: containerd://1.7" in checks["runtime-cdi"]["detail"]
    assert "turn CDI on" in checks["smoke/no-cdi"]["fix"]
    assert "no-cdi: a vGPU guest, which lacks Xid events" in checks["vgpu-guest"]["detail"]
    assert amiss(checks).keys() == {"smoke/no-cdi", "runtime-cdi", "vgpu-guest"}, checks
    assert "smoke" not in cluster.kubectl("get", "pods,configmaps", "-A", "-oname").stdout


def test_a_sound_node_passes_and_its_bundle_holds_no_secret(cluster):
    planted = env(DATABASE="PLANTED-1") | {"workingDir": "/PLANTED-2"}
    planted["command"] = ["sh", "-c", "echo PLANTED-3; trap exit TERM; sleep 999 & wait"]
    marks = annotated(note="PLANTED-4") | {"labels": {"key": "PLANTED-5"}}
    spec = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}
    cluster.apply(pod("web", container(extra=planted, memory="2Gi"), metadata=marks, spec=spec))
    cluster.kubectl("annotate", "node/n1", "join-command=PLANTED-6")
    secret = ("secret", "generic", "registry", "--from-literal=key=PLANTED-7")
    cluster.kubectl("create", *secret, "-n", DEFAULT_NAMESPACE)
    talker = {"command": ["sh", "-c", "echo token=PLANTED-8 was refused"]}
    labels = {"labels": {"app.kubernetes.io/name": "aliquot"}}
    once = spec | {"restartPolicy": "Never"}
    cluster.apply(
        pod("talker", container(extra=talker), metadata=labels, spec=once), "-n", DEFAULT_NAMESPACE
    )
    cluster.wait_running(1)
    eventually(lambda: cluster.kubectl("logs", "talker", "-n", DEFAULT_NAMESPACE).stdout)
    eventually(lambda: amiss(doctor(cluster.plane.place, "--node=n1")) == {})

    path = cluster.plane.folder / "support.tar.gz"
    doctor(cluster.plane.place, "--node=n1", "--bundle", path)
    with tarfile.open(path) as archive:
        files = {m.name.partition("/")[2]: archive.extractfile(m).read().decode() for m in archive}
    assert path.stat().st_mode & 0o777 == 0o600
    assert files["logs/talker/main.log"] == "token=[removed] was refused\n"
    assert any("GPU 0, NVIDIA A30" in text for name, text in files.items() if "agent.log" in name)
    (web,) = json.loads(files["gpu-pods.json"])
    assert '"memoryMiB":2048' in web["marks"]["aliquot.dev/assignment"]
    assert json.loads(files["usage.json"])["n1"]["gpus"][0]["bookedMiB"] == 2048
    for secret in ("PLANTED", "PRIVATE KEY", "LS0tLS1CRUdJTi", cluster.plane.admin_token):
        assert [name for name, text in files.items() if secret in text] == []


def test_the_smoke_pod_evicts_nobody(cluster):
    spec = {
        "priorityClassName": "aliquot-preemptible",
        "nodeSelector": {"kubernetes.io/hostname": "n1"},
    }
    cluster.kubectl("delete", "pods", "--all", "--now")
    cluster.apply(pod("filler", memory="24000Mi", spec=spec))
    cluster.wait_running(1)
    checks = doctor(cluster.plane.place, *SMOKE, "--node=n1", "--timeout=3")
    assert amiss(checks) == {"smoke/n1": "not-tested"} and "no room" in checks["smoke/n1"]["detail"]
    cluster.wait_running(1)


def test_a_namespace_that_is_not_aliquots_is_refused(cluster):
    for flags in ((), ("--leaving",)):
        result = cluster.kubectl(
            "aliquot", "doctor", "--aliquot-namespace=gpu", *flags, check=False
        )
        assert_one_message(result, f"pass --aliquot-namespace {DEFAULT_NAMESPACE}")


def test_a_wrong_kubelet_folder_is_named(cluster):
    def agents():
        return doctor(cluster.plane.place, "--node=n1")["agents"]

    usual = cluster.release.values.get("agent", {})
    cluster.release.upgrade(agent=usual | {"kubeletDir": "/run/kubelet-elsewhere"})
    cluster.kubectl("delete", "pod", "-n", DEFAULT_NAMESPACE, "-lapp.kubernetes.io/component=agent")
    try:
        eventually(lambda: "has no folder /run/kubelet-elsewhere/" in agents()["detail"])
        assert "leave agent.kubeletDir" in agents()["fix"]
        cluster.nodes["n1"].place.run("mkdir", "-p", "/run/kubelet-elsewhere/device-plugins")
        eventually(
            lambda: "no kubelet answers its agent in /run/" in agents()["detail"], seconds=90
        )
    finally:
        cluster.upgrade(agent=usual)


def test_another_plugin_is_found_and_the_smoke_pod_goes_through_it(cluster):
    cluster.kubectl("delete", "pods", "--all", "--now")
    cluster.start_other_plugin("n1", "nvidia.com/gpu", replicas=4)
    eventually(lambda: cluster.inspect("n1")["nodes"][0]["gpus"][0]["withheld"])
    checks = doctor(cluster.plane.place, *SMOKE, "--node=n1")
    assert amiss(checks) == {"other-plugins": "fail", "runtime-cdi": "not-tested"}
    assert "had nvidia.com/gpu from NVIDIA's plugin" in checks["smoke/n1"]["detail"]


def test_a_lost_card_and_memory_outside_the_books_are_found(cluster):
    def found():
        return amiss(doctor(cluster.plane.place, "--node=n1"))

    stranger = cluster.host_probe("n1").start()
    assert stranger.allocate(2048 * MIB) == 0
    eventually(lambda: found().get("books") == "warn")
    stranger.finish()
    cluster.inject("n1", "xid-79")
    eventually(lambda: found().get("cards") == "fail")


def test_without_the_gate_claims_are_off_and_everything_says_why(cluster):
    why = "drops a claim's capacity in silence"
    asking = [claim_template(memory="1Gi"), claiming()]
    assert why in doctor(cluster.plane.place)["dra"]["detail"]
    as_text = "\n---\n".join(map(json.dumps, asking))
    assert why in cluster.kubectl("aliquot", "plan", "-", input=as_text, check=False).stdout
    assert why in cluster.apply(asking, check=False).stderr
    assert not cluster.get("resourceslices")["items"]


def test_servers_that_are_down_are_found_with_the_cause(cluster):
    """It comes last, and leaves them down."""

    def found(*failing):
        checks = doctor(cluster.plane.place)
        assert {amiss(checks).get(id) for id in failing} == {"fail"}, amiss(checks)
        return {id: check["detail"] for id, check in checks.items()}

    cluster.control.stop()
    stranger = base64.b64encode(trustme.CA().cert_pem.bytes()).decode()
    patch = [{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": stranger}]
    cluster.kubectl(
        "patch", "mutatingwebhookconfiguration/aliquot", "--type=json", "-p", json.dumps(patch)
    )
    for node, part in (("n1", "cdi.json"), ("no-cdi", "usr")):
        cluster.nodes[node].place.run("mv", f"{DRIVER}/{part}", f"{DRIVER}/aside")
        cluster.agents[node].kill()
    failing = ("webhook", "certificate", "leader", "agents", "base-cdi-spec", "driver")
    details = eventually(lambda: found(*failing), seconds=120)
    assert "failed calling webhook" in details["webhook"]
    assert details["base-cdi-spec"].startswith("n1: ") and "cdi.json" in details["base-cdi-spec"]
    assert details["driver"].startswith("no-cdi: ") and "no NVIDIA driver" in details["driver"]
