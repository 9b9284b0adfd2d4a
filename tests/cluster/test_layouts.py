"""One cluster whose nodes have their drivers as the Operator, GKE, Amazon Linux and Debian do.

Here the agents make their own specs. The tests go on from one another.
"""

import json
import random
import shutil
import time
from pathlib import Path

import pytest

from aliquot.kube.objects import live_node
from aliquot.model.names import DEFAULT_NAMESPACE, NODE_LABEL, RETRY_ANNOTATION
from aliquot.model.operator import MIG_STATE
from aliquot.model.sharing import PROFILE_LABEL
from tests.cluster.sandbox.cluster import empty_cluster
from tests.cluster.sandbox.images import PYTHON
from tests.cluster.sandbox.node import DRIVER
from tests.support.builders import namespace, pod
from tests.support.commands import eventually
from tests.support.doctor import doctor
from tests.support.layouts import LAYOUTS, VERSION, Installation, toolkit_programs
from tests.support.probe import MIB, OUT_OF_MEMORY
from tests.support.toolkit_stand_in import SIMULATOR

GPUS = {name: ["A30"] for name in LAYOUTS} | {"amazon": ["A30", "A100", "--mig=3g.20gb"]}
MPS = {"sharing": {"mps": {"resources": [{"name": "nvidia.com/gpu", "replicas": 4}]}}}
LONGEST_WAIT_SECONDS = 5
# In the node's own mount namespace, so that nothing is written to this machine's folders.
OWN_FOLDERS = """
mkdir /run/own; mount -t tmpfs tmpfs /run/own; cd /run/own
for top in usr home; do
    mkdir $top $top.work
    mount -t overlay -o lowerdir=/$top,upperdir=$PWD/$top,workdir=$PWD/$top.work overlay /$top
done
mkdir dev; mount -t tmpfs tmpfs dev; cp -ax /dev/. dev; rm -rf dev/nvidia* dev/dri
for part in pts shm; do mount --rbind /dev/$part dev/$part; done
mount --rbind dev /dev
"""


@pytest.fixture(scope="module")
def cluster(plane):
    with empty_cluster(plane, GPUS) as it:
        programs = {f"/usr/local/bin/{k}": v for k, v in toolkit_programs(PYTHON).items()}
        image = it.images.build("with-toolkit", programs)
        for node in it.nodes.values():
            node.load_image(image)
            node.place.run("bash", "-ec", OWN_FOLDERS)
        it.kubectl("label", "nodes", "--all", f"{NODE_LABEL}=true")
        profiles = {"apiVersion": "v1", "kind": "ConfigMap"} | {
            "metadata": {"name": "profiles", "namespace": DEFAULT_NAMESPACE},
            "data": {"plain": "version: v1", "mps": json.dumps(MPS)},
        }
        it.apply([namespace(DEFAULT_NAMESPACE), profiles])
        source = {"configMap": f"{DEFAULT_NAMESPACE}/profiles", "defaultProfile": "plain"}
        it.release.install(
            {
                "image": {"tag": "with-toolkit"},
                "config": {"scope": "all"},
                "agent": {"driverRoot": "", "cdiSpec": "", "devicePluginConfig": source},
                "mps": {"enabled": True, "nodeSelector": {"kubernetes.io/hostname": "gke"}},
            }
        )
        yield it


def installation(cluster, name):
    place = cluster.nodes[name].place
    return Installation(name, place.path("/"), place.path(DRIVER))


def install_files(cluster, name):
    place, driver = cluster.nodes[name].place, installation(cluster, name)
    if name == "operator":
        place.run("mount", "--mkdir", "-t", "tmpfs", "tmpfs", f"/{driver.layout.root}")
    simulator = Path("/", driver.layout.device_root, SIMULATOR)
    place.run("mount", "--mkdir", "--bind", f"{DRIVER}/{SIMULATOR}", simulator)
    driver.add_files()


def inventory_of(cluster, name):
    return live_node(cluster.get(f"node/{name}")).inventory


def withheld(cluster, name):
    inventory = inventory_of(cluster, name)
    return inventory and inventory.withheld


def tenant(name, node):
    return pod(name, memory="2304Mi", spec={"nodeSelector": {"kubernetes.io/hostname": node}})


def has_node(cluster, name, node):
    return cluster.execute(name, "test", "-c", f"/dev/{node}", check=False).returncode == 0


def container_of(cluster, name):
    """While it runs."""
    status = next(iter(cluster.get(f"pod/{name}")["status"].get("containerStatuses", ())), {})
    return "running" in status.get("state", ()) and status["containerID"]


@pytest.fixture
def assert_starts(cluster, pytestconfig):
    """The container starts unaided once the last device node is there, and with --timed soon."""

    def check(name, node, last_node):
        # By the runtime's log file, since the pod's status comes up to a second later.
        logs = cluster.nodes[node].folder / "log/pods"
        before, began = set(logs.glob(f"default_{name}_*/main/*.log")), time.monotonic()
        installation(cluster, node).add_nodes(last_node)
        eventually(lambda: set(logs.glob(f"default_{name}_*/main/*.log")) - before)
        seconds = time.monotonic() - began
        print(f"{name} started {seconds:.1f} s after /dev/{last_node}")
        eventually(lambda: container_of(cluster, name))
        if pytestconfig.getoption("--timed"):
            assert seconds <= LONGEST_WAIT_SECONDS

    return check


def woken_at(cluster, name):
    return cluster.get(f"pod/{name}")["metadata"]["annotations"].get(RETRY_ANNOTATION)


def assert_held(probe):
    assert [probe.allocate(mib * MIB) for mib in (3000, 100)] == [OUT_OF_MEMORY, 0]


def test_agents_wait_for_a_driver_and_doctor_fails_an_incomplete_spec(cluster):
    for name, agent in cluster.agents.items():
        eventually(lambda agent=agent: agent.pod and "waiting for it" in agent.logged(), 240)
        install_files(cluster, name)
    for name in GPUS:
        eventually(lambda name=name: "/dev/nvidia-uvm" in (withheld(cluster, name) or ""))
    check = doctor(cluster.plane.place)["base-cdi-spec"]
    assert check["status"] == "fail" and "has no /dev/nvidiactl, /dev/nvidia-uvm" in str(check)
    eventually(lambda: not cluster.apply([tenant(n, n) for n in GPUS], check=False).returncode, 240)
    eventually(lambda: all("Unschedulable" in str(cluster.get(f"pod/{n}")) for n in GPUS), 240)


@pytest.mark.parametrize("name", GPUS)
def test_a_slice_starts_with_the_last_device_node_and_not_before(cluster, assert_starts, name):
    driver = installation(cluster, name)
    order = random.Random(name).sample(driver.needed_nodes[:3], 3)
    for node in order[:-1]:
        driver.add_nodes(node)
        eventually(lambda node=node: f"/dev/{node}," not in f"{withheld(cluster, name)},")
    assert "nodeName" not in cluster.get(f"pod/{name}")["spec"]
    assert_starts(name, name, order[-1])
    assert all(has_node(cluster, name, node) for node in order)
    assert_held(probe := cluster.probe(name).start())
    probe.finish()
    said = cluster.execute(name, "nvidia-smi").stdout
    assert "2304MiB" in said and cluster.agents[name].restarts == 0


def test_a_mig_instance_waits_for_its_capabilities_while_the_other_card_serves(
    cluster, assert_starts
):
    driver, mode = installation(cluster, "amazon"), {"nvidia.com/vgpu-mode": "mig"}
    *early, last = driver.needed_nodes[3:]
    driver.add_nodes(*early)
    cluster.apply(pod("mig", gpumem=8000, metadata={"annotations": mode}))
    eventually(lambda: "two nodes in /dev/nvidia-caps" in str(cluster.get("node/amazon")))
    eventually(lambda: "Unschedulable" in str(cluster.get("pod/mig")))
    assert not withheld(cluster, "amazon")
    assert_starts("mig", "amazon", last)
    assert all(has_node(cluster, "mig", node) for node in (*early, last))
    probe = cluster.probe("mig").start()
    assert probe.must("cuMemGetInfo_v2", "&", "&")[1] == 19968 * MIB
    probe.finish()


def test_a_renewed_spec_serves_new_containers_and_leaves_running_ones_held(cluster, assert_starts):
    assert doctor(cluster.plane.place)["base-cdi-spec"]["status"] == "pass"
    driver, first = installation(cluster, "operator"), container_of(cluster, "operator")
    further = ("nvidia-uvm-tools", "gdrdrv", "nvidia-fs0", "infiniband/uverbs0")
    probe = cluster.probe("operator").start()
    driver.add_nodes(*further)
    cluster.apply(tenant("later", "operator"))
    eventually(lambda: container_of(cluster, "later"))
    assert all(has_node(cluster, "later", node) for node in further)

    (driver.dev / "nvidia-uvm").unlink()
    cluster.execute("later", "kill", "1", check=False)
    eventually(lambda: "nvidia-uvm" in (withheld(cluster, "operator") or ""))
    eventually(lambda: "cannot start yet" in cluster.agents["operator"].logged())
    assert not container_of(cluster, "later")  # and the kubelet now backs off
    assert_held(probe)
    earlier = woken_at(cluster, "later")
    assert_starts("later", "operator", "nvidia-uvm")
    assert woken_at(cluster, "later") != earlier and has_node(cluster, "later", "nvidia-uvm")
    assert_held(probe)
    probe.finish()
    assert container_of(cluster, "operator") == first


def test_the_agent_takes_up_new_libraries_and_their_tenants_stay_held(cluster):
    agent, first = cluster.agents["debian"], container_of(cluster, "debian")
    probe = cluster.probe("debian").start()
    for library in installation(cluster, "debian").libraries.glob(f"*.{VERSION}"):
        shutil.copy(library, new := library.with_name("unpacked"))
        new.replace(library)
    eventually(lambda: "starting afresh: there is a new driver in /" in agent.logged())
    cluster.apply(tenant("next", "debian"))
    eventually(lambda: container_of(cluster, "next"))
    assert_held(probe)
    probe.finish()
    assert cluster.total_mib("next") == [2304]
    assert (container_of(cluster, "debian"), agent.restarts) == (first, 0)


def test_the_agent_lets_go_of_the_driver_for_the_mig_manager(cluster):
    agent, first = cluster.agents["amazon"], container_of(cluster, "amazon")
    maps = Path(f"/proc/{agent.pid}/maps")
    assert "libnvidia-ml" in maps.read_text()
    cluster.kubectl("label", "node/amazon", f"{MIG_STATE}=pending")
    eventually(lambda: "MIG manager is changing the cards; keeping off" in agent.logged())
    assert "libnvidia-ml" not in maps.read_text() and withheld(cluster, "amazon")
    cluster.kubectl("label", "node/amazon", "--overwrite", f"{MIG_STATE}=success")
    eventually(lambda: not withheld(cluster, "amazon"))
    assert (container_of(cluster, "amazon"), agent.restarts) == (first, 0)


def test_the_mps_pod_uses_the_driver_that_the_agent_has_found(cluster):
    cluster.kubectl("delete", "pod/gke", "--now")
    cluster.kubectl("label", "node/gke", f"{PROFILE_LABEL}=mps")
    eventually(lambda: all(gpu.offer.mps for gpu in inventory_of(cluster, "gke").gpus))
    cluster.apply(pod("client", nvidia=1, spec={"nodeSelector": {"kubernetes.io/hostname": "gke"}}))
    eventually(lambda: container_of(cluster, "client"))
    cluster.execute("client", "test", "-S", "/tmp/nvidia-mps/control")
    assert cluster.total_mib("client") == [24258 // 4]
