"""DRA claims, on Kubernetes 1.34 with the alpha gate. `test_doctor.py` has it without."""

import json
import sys
from pathlib import Path

import pytest

from aliquot.kube.objects import live_pod
from aliquot.model.claims import API, DRIVER, GATE
from tests.cluster.sandbox.api_server import running_api_server
from tests.support.builders import claim_template, claiming, pod, quota, workload
from tests.support.commands import eventually
from tests.support.probe import MIB

GPUS = {"n1": ["NVIDIA A30:24258", "NVIDIA A30:24258", "Tesla T4:15000"]}
CONFIG = {"draAlpha": True, "scope": "labelled"}
MODEL = f"device.attributes['{DRIVER}'].model"


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api-server-dra")
    with running_api_server(folder, f"--feature-gates={GATE}=true") as it:
        yield it


def tickets(cluster):
    slices = cluster.plane.items(
        "resourceslices", fields=f"spec.driver={DRIVER}", api=f"/apis/{API}"
    )
    return {each["metadata"]["uid"] for each in slices}


@pytest.fixture
def served(cluster):
    eventually(lambda: len(tickets(cluster)) == 2)
    yield cluster
    cluster.kubectl("delete", "resourceclaimtemplates,resourcequotas", "--all", "-A")


def cards_of(cluster, name):
    return [piece.uuid for piece in live_pod(cluster.get(f"pod/{name}")).assignment.slices]


def test_a_claim_shares_a_card_with_hamis_form_and_is_held_counted_resized_and_explained(served):
    cluster = served
    cluster.apply(
        [claim_template("gpu", f"{MODEL}.contains('T4')", memory="4Gi"), quota(memory="12Gi")]
    )
    cluster.apply(claiming())
    cluster.wait_running(1)
    cluster.kubectl("label", "namespace", "default", "aliquot.dev/managed=true")
    on_t4 = {"annotations": {"nvidia.com/use-gputype": "T4"}}
    cluster.apply(pod("hami", nvidia=1, gpumem=5000, metadata=on_t4))
    cluster.wait_running(2)
    cluster.kubectl("label", "namespace", "default", "aliquot.dev/managed-")
    assert cards_of(cluster, "tenant") == cards_of(cluster, "hami")
    assert cluster.total_mib("tenant") == [4096]
    probe = cluster.probe("tenant").start()
    assert (probe.allocate(3500 * MIB), probe.allocate(600 * MIB)) == (0, 2)
    cluster.kubectl("aliquot", "resize", "tenant", "--memory=5Gi")
    assert (probe.allocate(600 * MIB), probe.finish()) == (0, "")

    cluster.apply(claiming("third"))
    eventually(lambda: "quota" in cluster.events("third") and "quota" in cluster.why("third"))
    planned = cluster.kubectl(
        "aliquot", "plan", "-", input=json.dumps(claiming("new")), check=False
    )
    assert planned.returncode == 1 and "quota" in planned.stdout
    cluster.kubectl("delete", "pod", "hami", "--now")
    eventually(lambda: cards_of(cluster, "third") == cards_of(cluster, "tenant"))
    cluster.apply(claiming())  # Applying it again changes nothing.


def test_a_count_gets_distinct_cards_and_a_deployment_may_come_before_its_template(served):
    cluster = served
    cluster.apply(workload("Deployment", claiming("web")))
    eventually(lambda: "no ResourceClaimTemplate gpu yet" in cluster.why("deployment/web"))
    cluster.apply(
        claim_template("gpu", f"{MODEL} == 'NVIDIA A30'", count=2, memory="2Gi", compute=30)
    )
    (running,) = cluster.wait_running(1)
    slices = live_pod(running).assignment.slices
    assert [(s.card_mib, s.compute_percent) for s in slices] == [(24258, 30)] * 2
    assert cluster.total_mib("deploy/web") == [2048, 2048]


def test_another_drivers_claim_works_beside_ours(served):
    cluster, name = served, "nic.example.com"
    program = Path(__file__).with_name("sandbox") / "other_driver.py"
    command = sys.executable, "-P", program, name, "/var/lib/kubelet/plugins_registry/nic.sock"
    driver = cluster.nodes["n1"].place.start("other-driver", *command)
    pool = {"name": "n1", "generation": 1, "resourceSliceCount": 1}
    devices = {
        "driver": name,
        "nodeName": "n1",
        "pool": pool,
        "devices": [{"name": "a"}, {"name": "b"}],
    }
    selectors = [{"cel": {"expression": f"device.driver == '{name}'"}}]
    head = {"apiVersion": API, "metadata": {"name": name}}
    cluster.apply(head | {"kind": "DeviceClass", "spec": {"selectors": selectors}})
    cluster.apply(head | {"kind": "ResourceSlice", "spec": devices})
    cluster.apply([claim_template("nic", device_class=name), claim_template("gpu", memory="1Gi")])
    cluster.apply([claiming("both", "gpu", "nic"), claiming("native", "nic", memory="2Gi")])
    cluster.wait_running(2)
    assert (cluster.total_mib("both"), cluster.total_mib("native")) == ([1024], [2048])
    assert "both-nic" in driver.log.read_text() and "native-nic" in driver.log.read_text()


def test_a_claim_that_aliquot_never_saw_crashes_no_scheduler_and_starts_no_pod(served):
    cluster = served
    cluster.apply(claim_template("gpu", count=32, memory="1Gi"), "-n", "kube-system")
    cluster.apply(claiming("stray", spec={"schedulerName": "aliquot"}), "-n", "kube-system")
    cluster.apply(claiming("early", "late"))
    cluster.apply(claim_template("late", memory="1Gi"))

    def events():
        return cluster.kubectl("get", "events", "-n", "kube-system").stdout

    eventually(lambda: "aliquot did not admit this pod" in events())
    eventually(lambda: "aliquot did not admit this pod" in cluster.events("early"))
    assert "did not read its claim when it was made" in cluster.why("early")
    assert cluster.leader().scheduler.restarts == 0


def test_tickets_return_after_a_kubelet_restart_and_an_agent_keeps_to_its_own(served):
    cluster, before = served, tickets(served)
    cluster.nodes["n1"].kubelet.stop()
    cluster.nodes["n1"].kubelet.start()
    eventually(lambda: len(tickets(cluster) - before) == 2)
    cluster.wait_until_serving()
    cluster.apply([claim_template("gpu", memory="1Gi"), claiming()])
    cluster.wait_running(1)
    checks = json.loads(cluster.kubectl("aliquot", "doctor", "-ojson", check=False).stdout)[
        "checks"
    ]
    assert [each["status"] for each in checks if each["id"] == "dra"] == ["pass"]

    pool = {"name": "p", "generation": 1, "resourceSliceCount": 1}
    forged = {"driver": "gpu.nvidia.com", "nodeName": "n1", "pool": pool}
    forged = {"apiVersion": API, "kind": "ResourceSlice", "metadata": {"name": "x"}, "spec": forged}
    as_agent = cluster.kubeconfig_of("aliquot-agent")
    refusal = cluster.kubectl("create", "-f-", as_agent, input=json.dumps(forged), check=False)
    assert "only its own node's ResourceSlices" in refusal.stderr
