"""One installation from its first day to its last, by the commands in docs/admin/install.md.

The first test needs it untouched, and the last one removes it.
"""

import base64
import json
import re
import shlex
import ssl
from pathlib import Path

import httpx2
import pytest

from aliquot.cli.options import EXTENDER_PORT, WEBHOOK_PORT
from aliquot.enforce.limiter.libraries import LIMITER, library_path
from aliquot.kube.client import STRATEGIC_MERGE
from aliquot.model.enforcement import Enforcement
from aliquot.model.installation import WEBHOOK_SECRET
from aliquot.model.names import DEFAULT_NAMESPACE, INVENTORY_ANNOTATION
from aliquot.serving.http import LARGEST_BODY_BYTES
from tests.cluster.operator.api import MERGE, NODES, Api
from tests.cluster.sandbox.cluster import empty_cluster, with_test_image
from tests.cluster.sandbox.control_plane import LEASE
from tests.cluster.sandbox.isolation import in_network_of
from tests.cluster.sandbox.traffic import traffic
from tests.support.builders import pod, workload
from tests.support.commands import EXAMPLES, ROOT, eventually
from tests.support.doctor import amiss, commands_in, doctor
from tests.support.manual import commands
from tests.support.probe import MIB, OUT_OF_MEMORY

NODE = "gpu-1"
GPUS = {NODE: ["NVIDIA A30:24258"] * 2}
# So every test here runs while the certificate rotates.
VALUES = {"control": {"replicas": 2}, "certificate": {"rotationSeconds": 8}}
OURS = ("-n", DEFAULT_NAMESPACE)


def in_the_manual(beginning):
    lines = commands(ROOT / "docs/admin/install.md", "helm", "kubectl", "aliquot")
    (found,) = (line for line in lines if line.startswith(beginning))
    return found


def as_typed(cluster, line):
    variables = ("REGISTRY=localhost", f"NODE={NODE}")
    shell = ("env", f"--chdir={cluster.plane.folder}/checkout", *variables, "sh", "-c", line)
    return cluster.plane.place.run(*shell, timeout=400).stdout


@pytest.fixture(scope="module")
def installed(plane):
    folder = plane.folder
    (folder / "checkout/examples").mkdir(parents=True)
    (folder / "checkout/charts").symlink_to(ROOT / "charts")
    example = with_test_image((EXAMPLES / "fraction.yaml").read_text())
    (folder / "checkout/examples/fraction.yaml").write_text(example)
    with empty_cluster(plane, GPUS) as cluster:
        install = in_the_manual("helm install")
        cluster.release.values = VALUES
        as_typed(cluster, f"{install} {cluster.release.values_flag()}")
        yield cluster


@pytest.fixture
def serving(cluster):
    return labelled(cluster)


def labelled(cluster):
    cluster.kubectl("label", "--overwrite", "node", NODE, "aliquot.dev/node=true")
    cluster.kubectl("label", "--overwrite", "namespace", "default", "aliquot.dev/managed=true")
    cluster.wait_until_serving()
    return cluster


def test_nothing_changes_until_the_labels_and_then_a_first_slice_runs(cluster):
    as_written = pod(nvidia=1)
    stored = json.loads(cluster.apply(as_written, "--dry-run=server", "-ojson").stdout)
    assert "aliquot" not in json.dumps(stored)
    assert cluster.release.pods("agent") == []
    steps = ("label node", "label namespace", "apply", "rollout", "exec")
    shown = [as_typed(cluster, in_the_manual(f"kubectl {step}")) for step in steps]
    assert "0MiB /  2304MiB" in shown[-1]


def test_what_control_adds_is_no_drift_from_the_chart(serving):
    manifest = serving.release.helm("get", "manifest", "aliquot").stdout
    as_helm = ("--server-side", "--field-manager=helm", "--force-conflicts")
    # Helm marks its objects as it applies them.
    marks = re.compile(r"^[-+] +(annotations|labels):|meta.helm.sh/|managed-by|generation:")

    def has_no_difference():  # A rotation between its two readings would be one.
        result = serving.kubectl("diff", *as_helm, "-f-", input=manifest, check=False)
        changes = re.findall(r"(?m)^[-+] .*", result.stdout)
        assert result.stderr == "" and [line for line in changes if not marks.search(line)] == []
        return True

    eventually(has_no_difference, seconds=30)


def test_control_is_restricted_and_only_its_scheduler_reaches_the_extender(serving):
    level = "pod-security.kubernetes.io/enforce=restricted"
    warned = serving.kubectl("label", "ns", DEFAULT_NAMESPACE, level, "--dry-run=server").stderr
    assert "aliquot-agent" in warned and "aliquot-control" not in warned and "other" not in warned
    address = f"{serving.leader().control.pod['status']['podIP']}:{EXTENDER_PORT}"
    refusal = serving.plane.place.run(serving.plane.busybox, "wget", address, check=False)
    assert "Connection refused" in refusal.stderr
    assert serving.assert_books_equal_live_pods()  # which asks on the pod's own loopback


def test_the_webhook_limits_its_bodies_and_tells_a_caller_nothing(serving):
    address = serving.control.pod["status"]["podIP"], WEBHOOK_PORT

    def answer_about(namespace):
        question = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE"}
        question |= {"namespace": namespace, "object": pod(nvidia=1)}
        return http.post("/admit", json={"request": question}).text.replace(namespace, "")

    url = "https://{}:{}".format(*address)
    with (
        in_network_of(serving.plane.place),
        httpx2.Client(base_url=url, verify=False, trust_env=False, timeout=60) as http,
    ):
        assert answer_about("kube-public") == answer_about("no-such-namespace")
        assert http.get("/books").status_code == http.get("/metrics").status_code == 404
        assert http.post("/admit", content=b" " * LARGEST_BODY_BYTES).status_code == 400
        assert http.post("/admit", content=b" " * (LARGEST_BODY_BYTES + 1)).status_code == 413


def test_an_agent_can_change_only_its_own_nodes_inventory_and_labels(serving):
    serving.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}})
    its_pod = serving.agents[NODE].pod["metadata"]["name"]
    bound = ("--bound-object-kind=Pod", f"--bound-object-name={its_pod}")
    token = serving.kubectl("create", "token", "aliquot-agent", *bound, *OURS).stdout.strip()

    def refusal(node, change):
        as_agent = MERGE | {"Authorization": f"Bearer {token}"}
        with in_network_of(serving.plane.place), Api(serving.plane).http as http:
            answer = http.patch(f"{NODES}/{node}?dryRun=All", json=change, headers=as_agent)
        return "" if answer.is_success else answer.json()["message"]

    own = {"annotations": {INVENTORY_ANNOTATION: "{}"}, "labels": {"nvidia.com/gpu.count": "9"}}
    try:
        assert refusal(NODE, {"metadata": own}) == ""
        assert "only its own node" in refusal("other", {"metadata": own})
    finally:
        serving.kubectl("delete", "node/other")
    for change in (
        {"spec": {"unschedulable": True}},
        {"metadata": {"labels": {"aliquot.dev/node": None}}},
        {"metadata": {"labels": {"nvidia.com/gpu.deploy.driver": "false"}}},
        {"metadata": {"annotations": {"a": "b"}}},
        {"metadata": {"finalizers": ["example.com/stay"]}},
    ):
        assert "and the GPU feature labels" in refusal(NODE, change), change


def test_an_agent_can_change_only_its_own_conditions_of_its_own_pods(serving):
    its_pod = serving.agents[NODE].pod["metadata"]["name"]
    bound = ("--bound-object-kind=Pod", f"--bound-object-name={its_pod}")
    token = serving.kubectl("create", "token", "aliquot-agent", *bound, *OURS).stdout.strip()
    of_no_pod = serving.kubectl("create", "token", "aliquot-agent", *OURS).stdout.strip()
    serving.apply(
        [
            pod(name, spec={"nodeSelector": {"kubernetes.io/hostname": node}})
            for name, node in (("here", NODE), ("elsewhere", "none"))
        ]
    )
    eventually(lambda: serving.get("pod/here")["status"]["phase"] == "Running")

    def refusal(name, change, token=token):
        as_agent = {"Content-Type": STRATEGIC_MERGE, "Authorization": f"Bearer {token}"}
        path = f"/api/v1/namespaces/default/pods/{name}/status?dryRun=All"
        with in_network_of(serving.plane.place), Api(serving.plane).http as http:
            answer = http.patch(path, json=change, headers=as_agent)
        return "" if answer.is_success else answer.json()["message"]

    own = {"status": {"conditions": [Enforcement(limiter=True).as_condition("main")]}}
    try:
        assert refusal("here", own) == ""
        assert "only the pods of its own node" in refusal("elsewhere", own)
        for change in (
            {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
            {"status": {"phase": "Failed"}},
            {"status": {"message": "new"}},
            {"metadata": {"labels": {"a": "b"}}},
            {"metadata": {"annotations": {"a": "b"}}},
        ):
            assert "only a pod's conditions" in refusal("here", change), change
            assert "only a pod's conditions" in refusal("elsewhere", change, of_no_pod), change
    finally:
        serving.kubectl("delete", "pod/here", "pod/elsewhere", "--now")


def test_the_certificate_rotates_under_load(serving):
    addresses = [each.control.pod["status"]["podIP"] for each in serving.replicas]
    seen = {address: set() for address in addresses}

    def each_replica_has_served_three():
        for address, certificates in seen.items():
            certificates.add(ssl.get_server_certificate((address, WEBHOOK_PORT)))
        return all(len(certificates) >= 3 for certificates in seen.values())

    def all_serve_the_secrets():
        stored = serving.get("secret", WEBHOOK_SECRET, *OURS)["data"]["tls.crt"]
        served = {ssl.get_server_certificate((address, WEBHOOK_PORT)) for address in addresses}
        return served == {base64.b64decode(stored).decode()}

    with traffic(serving.plane) as load:
        eventually(lambda: each_replica_has_served_three() and load.pods >= 3, seconds=180)
        eventually(all_serve_the_secrets)
    assert len(addresses) == 2 and load.calls

    serving.kubectl("patch", "secret", WEBHOOK_SECRET, *OURS, "--type=merge", '-p{"data":null}')
    eventually(lambda: serving.get("secret", WEBHOOK_SECRET, *OURS).get("data"))
    serving.wait_until_serving()


def test_a_hung_control_gives_up_the_lease_and_pods_are_placed_again(serving):
    """Either replica may take the Lease next."""
    hung, holder = serving.leader().control, serving.plane.read(LEASE)["spec"]["holderIdentity"]
    name, restarts = hung.pod["metadata"]["name"], hung.restarts

    def was_restarted():
        statuses = serving.get("pod", name, *OURS)["status"]["containerStatuses"]
        return any(s["name"] == "control" and s["restartCount"] > restarts for s in statuses)

    with hung.paused():
        eventually(lambda: serving.plane.read(LEASE)["spec"].get("holderIdentity") != holder)
        eventually(lambda: serving.apply(pod("next", memory="1Gi")))
        eventually(lambda: serving.get("pod/next")["spec"].get("nodeName"), seconds=120)
        eventually(was_restarted)
    serving.release.wait_until_rolled_out()


def test_an_upgrade_and_a_rollback_under_load_harm_no_tenant(serving):
    cluster, node = serving, serving.nodes[NODE]
    other_limiter = {f"_native/{LIMITER}": Path(library_path(LIMITER)).read_bytes() + b"newer"}
    node.load_image(cluster.images.build("newer", other_limiter))
    upgrade, rollback = map(in_the_manual, ("helm upgrade", "helm rollback"))
    steps = {"older": f"{upgrade} --set image.tag=newer,config.placement=spread", "newer": rollback}

    def limiter_of(name):
        return cluster.execute(name, "sha256sum", f"/.aliquot/{LIMITER}").stdout

    with traffic(cluster.plane) as load:
        probes, limiters = {}, {}
        for name, command in steps.items():
            cluster.apply(pod(name, memory="4Gi", metadata={"labels": {"stays": "yes"}}))
            cluster.wait_running(len(probes) + 1, labels="stays")
            probes[name], limiters[name] = cluster.probe(name).start(), limiter_of(name)
            assert probes[name].allocate(2048 * MIB) == 0
            servers = {each["metadata"]["uid"] for each in cluster.get("pods", *OURS)["items"]}

            as_typed(cluster, command)
            cluster.release.wait_until_rolled_out()
            assert not servers & {p["metadata"]["uid"] for p in cluster.get("pods", *OURS)["items"]}
            before = load.pods
            eventually(lambda before=before: load.pods >= before + 3, seconds=180)
            for old in probes:
                newcomer = cluster.probe(old).start()
                assert (newcomer.allocate(2048 * MIB), newcomer.allocate(MIB)) == (OUT_OF_MEMORY, 0)
                assert newcomer.finish() == "" and limiter_of(old) == limiters[old]
    print(f"{load.pods} pods and {load.calls} calls of the webhook, none of which failed")
    assert limiters["older"] != limiters["newer"]
    assert [(each.allocate(MIB), each.finish()) for each in probes.values()] == [(0, "")] * 2
    for each in cluster.wait_running(2, labels="stays"):
        assert each["status"]["containerStatuses"][0]["restartCount"] == 0


def test_after_doctors_fixes_and_the_uninstall_no_pod_is_blocked(installed):
    cluster = labelled(installed)
    urgent = {"priorityClassName": "aliquot-urgent"}
    cluster.apply(
        [
            workload("Deployment", pod("fraction", nvidia=0.1)),
            workload("StatefulSet", pod("native", memory="1Gi", spec=urgent)),
            pod("bare", memory="1Gi"),
        ]
    )
    cluster.wait_running(3)

    place = cluster.plane.place
    found = doctor(place, "--leaving")
    named = ("deployment/default/fraction", "statefulset/default/native", "pod/default/bare")
    assert amiss(found).keys() >= {*named, f"node/{NODE}"}
    for fix in commands_in(found):
        as_typed(cluster, shlex.join(fix))
    eventually(lambda: amiss(doctor(place, "--leaving")) == {})
    for step in ("helm uninstall", "kubectl delete namespace"):
        as_typed(cluster, in_the_manual(step))

    kinds = "mutatingwebhookconfigurations,validatingadmissionpolicies,clusterroles,priorityclasses"
    assert "aliquot" not in cluster.kubectl("get", f"{kinds},clusterrolebindings", "-oname").stdout
    assert "aliquot.dev" not in json.dumps(cluster.get(f"node/{NODE}")["metadata"])
    cluster.start_other_plugin(NODE, "nvidia.com/gpu", replicas=4)
    cluster.apply(pod("bare", nvidia=1))
    for each in cluster.wait_running(3):
        assert each["spec"]["schedulerName"] == "default-scheduler"
    assert len(cluster.get("pods")["items"]) == 3
