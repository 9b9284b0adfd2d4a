"""Who learns what from the servers' ports. `tests/unit/test_access.py` has the rules."""

import json
import re
import time
from functools import partial

import pytest

from aliquot.model.calendar import month_of
from aliquot.model.endpoint import HISTORY_PROXY
from aliquot.model.names import DEFAULT_NAMESPACE
from aliquot.model.tokens import (
    METRICS_AUDIENCE,
    USAGE_ACCOUNT,
    USAGE_AUDIENCE,
    USAGE_TOKEN_HEADER,
)
from tests.cluster.sandbox.isolation import in_network_of
from tests.support.builders import pod, workload
from tests.support.commands import CHART, ROOT, assert_one_message, eventually
from tests.support.doctor import doctor
from tests.support.manual import commands
from tests.support.probe import MIB, OUT_OF_MEMORY

GPUS = {"n1": ["NVIDIA A30:24258"], "n2": ["NVIDIA A30:24258"]}
VALUES = {"console": {"enabled": True}}
SECRET = "secret-project"
OURS = ("-n", DEFAULT_NAMESPACE)
TEN_MINUTES = "--duration=10m"


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


@pytest.fixture(scope="module")
def cluster(installed):
    """Namespace `default` has a pod on each node, and shares a card with `other`."""
    installed.create_namespace("other")
    elsewhere = {"namespace": "other"}
    installed.apply(
        [
            *(pod(f"mine-{node}", memory="2Gi", spec=on(node)) for node in GPUS),
            pod(SECRET, memory="12Gi", spec=on("n1"), metadata=elsewhere),
            pod("waits", memory="99Gi", metadata=elsewhere),
        ]
    )
    installed.wait_running(2)
    installed.wait_running(1, "other")
    probe = installed.probe("mine-n1").start()
    assert probe.allocate(512 * MIB) == 0
    yield installed
    probe.process.kill()  # On a busy machine, kubectl may have lost so long a connection.
    probe.process.communicate()


@pytest.fixture(scope="module")
def student(cluster):
    """Has a client certificate, and `view` in one namespace."""
    cluster.kubectl("create", "rolebinding", "student", "--clusterrole=view", "--user=student")
    return f"--kubeconfig={cluster.plane.write_kubeconfig('student')}"


def top(cluster, *flags):
    return cluster.kubectl("aliquot", "top", *flags, check=False)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_a_pod_cannot_read_other_tenants_names_and_use(cluster):
    mounted = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    own_token = cluster.execute("mine-n1", "cat", mounted).stdout
    look_alike = cluster.token_of("default", "default", f"--audience={USAGE_AUDIENCE}", TEN_MINUTES)
    for server in ("n1", None):
        eventually(lambda server=server: 'namespace="other"' in cluster.metrics(server))
        asking = ("mine-n1", "wget", "-qO-")
        url = cluster.address_of(server)
        assert cluster.execute(*asking, f"{url}/healthz").stdout == "ok"
        assert "403" in cluster.execute(*asking, f"{url}/metrics", check=False).stderr
        assert cluster.https_get(server, "metrics").status_code == 401
        assert cluster.https_get(server, "metrics", bearer(own_token)).status_code == 403
    for headers in (bearer(own_token), {USAGE_TOKEN_HEADER: look_alike}):
        assert cluster.https_get("n1", "usage", headers).status_code == 401


def test_a_viewer_is_shown_their_namespace_and_no_other(cluster, student):
    def report():
        result = top(cluster, student, "-n", "default", "-ojson")
        assert result.returncode == 0 and SECRET not in result.stdout, result.stderr
        cards = {node["name"]: node["gpus"] for node in json.loads(result.stdout)["nodes"]}
        assert all(cards.values()) and cards["n1"][0]["usedMiB"] >= 512, result.stdout
        return cards

    # Whichever agent the API server picks answers for one node, and relays for the other.
    cards = eventually(report)
    tenants = {node: [each["name"] for each in card["tenants"]] for node, (card,) in cards.items()}
    assert tenants == {"n1": ["mine-n1"], "n2": ["mine-n2"]}
    assert cards["n1"][0]["bookedMiB"] == 14 * 1024
    assert "a" + "=" * 15 in top(cluster, student, "-n", "default").stdout
    assert_one_message(top(cluster, student, "-n", "other"), 'in the namespace "other"')
    assert_one_message(top(cluster, student), "pass -n")


def usage(cluster, *flags):
    return cluster.kubectl("aliquot", "usage", *flags, check=False)


def hours_of(cluster, *flags):
    result = usage(cluster, "-ojson", *flags)
    assert result.returncode == 0, result.stderr
    return {row["name"]: row for row in json.loads(result.stdout)["rows"]}


def test_the_history_shows_a_viewer_their_namespace_and_no_other(cluster, student):
    eventually(lambda: hours_of(cluster)["default"]["usedMemoryGpuHours"] > 0)
    assert hours_of(cluster).keys() == {"default", "other"}
    assert hours_of(cluster, student, "-n", "default").keys() == {"default"}
    assert hours_of(cluster, student, "-ndefault", "--by=model")["NVIDIA A30"]["pods"] == 2
    assert_one_message(usage(cluster, student, "-n", "other"), "takes get on usage.aliquot.dev")
    assert_one_message(usage(cluster, student), "pass -n")
    own = f"--audience={USAGE_AUDIENCE}/default", TEN_MINUTES, student
    headers = {USAGE_TOKEN_HEADER: cluster.token_of(USAGE_ACCOUNT, DEFAULT_NAMESPACE, *own)}
    history = f"/api/v1/namespaces/{DEFAULT_NAMESPACE}/services/{HISTORY_PROXY}/proxy/history"
    with in_network_of(cluster.plane.place), cluster.plane.client() as api:
        assert api.get(f"{history}/peaks").status_code == 401
        assert api.get(f"{history}/peaks?namespace=other", headers=headers).status_code == 403
        rows = api.get(f"{history}/month?by=namespace", headers=headers).json()["rows"]
    assert [row["name"] for row in rows] == ["default"]


def test_a_viewer_inspects_their_namespace_and_learns_why_it_was_refused(cluster, student):
    report = eventually(lambda: cluster.inspect(student, "-n", "default"))
    card = report["nodes"][0]["gpus"][0]
    assert SECRET not in json.dumps(report) and report["waiting"] == []
    assert card["bookedMiB"] == 14 * 1024 and card["pods"][0]["usedMiB"] >= 512
    assert "wants 101376 MiB, for " in cluster.kubectl("aliquot", "inspect").stdout
    probe = cluster.probe("mine-n2").start()
    assert probe.allocate(3072 * MIB) == OUT_OF_MEMORY
    probe.finish()
    said = "Ask for aliquot.dev/gpu-memory: 4096Mi"
    eventually(lambda: said in cluster.why("mine-n2", student))
    cluster.kubectl("delete", "events", "--field-selector=reason=GpuMemoryRefused")
    eventually(lambda: said in cluster.why("mine-n2", student))  # now from the history


def test_the_chargeback_recipe_works_for_someone_with_no_other_right(cluster):
    recipe, this_month = ROOT / "docs/recipes/chargeback.md", month_of(time.time())
    cluster.plane.place.run("sh", "-c", *commands(recipe, "kubectl"))
    finance = f"KUBECONFIG={cluster.plane.write_kubeconfig('finance')}"

    def typed(command):
        line = command.replace("2026-09", this_month).replace("-n research", "-n other")
        shell = "bash", "-o", "pipefail", "-c", line.replace("-n class", "-n default")
        return cluster.plane.place.run("env", finance, *shell).stdout

    priced, by_model, by_user = (eventually(partial(typed, c)) for c in commands(recipe, "aliquot"))
    assert re.fullmatch(r"other [0-9.]+\ndefault [0-9.]+\n", priced)
    assert f"{this_month},NVIDIA A30," in by_model and re.search("<none> +2 ", by_user)


def test_the_next_tenant_of_a_namespaces_name_inherits_no_history(cluster):
    cluster.create_namespace("lab")
    quick = {"terminationGracePeriodSeconds": 0}
    cluster.apply(pod("old", memory="1Gi", spec=quick, metadata={"namespace": "lab"}))
    tenant = cluster.viewer_of("lab")
    eventually(lambda: hours_of(cluster, tenant, "-n", "lab"))
    cluster.kubectl("delete", "namespace", "lab")
    cluster.create_namespace("lab")
    tenant = cluster.viewer_of("lab")
    eventually(lambda: "No use of namespace lab" in usage(cluster, tenant, "-n", "lab").stdout)
    assert hours_of(cluster, "-n", "lab")["lab"]["pods"] == 1


def test_doctor_sees_that_the_console_records(cluster):
    assert "It has recorded use up to" in doctor(cluster.plane.place)["console"]["detail"]


def test_why_sees_a_rollout_that_its_old_pod_blocks_and_its_remedy_works(cluster, student):
    quick = {"terminationGracePeriodSeconds": 0} | on("n2")
    cluster.apply(workload("Deployment", pod("web", memory="12Gi", spec=quick)))
    cluster.wait_running(3)
    cluster.kubectl("rollout", "restart", "deployment/web")
    eventually(lambda: "may be blocked by its own old pods" in cluster.why("deploy/web", student))
    (new,) = cluster.inspect("-ndefault")["waiting"]
    said = cluster.why(new["name"])
    assert "is blocked by its own old pods" in said
    cluster.plane.place.run("sh", "-c", re.search("kubectl patch .*", said)[0])
    cluster.kubectl("rollout", "status", "deployment/web")
    cluster.kubectl("delete", "deployment/web", "--cascade=foreground")


def test_without_a_storage_class_the_history_stays_with_its_node(cluster):
    before = eventually(lambda: hours_of(cluster)["other"])
    cluster.kubectl("delete", "pod", *OURS, "-lapp.kubernetes.io/component=console")
    after = eventually(lambda: hours_of(cluster)["other"], seconds=120)
    assert after["bookedMemoryGpuHours"] > before["bookedMemoryGpuHours"] and after["pods"] == 1
    assert len(json.loads(usage(cluster, "-ojson").stdout)["gaps"]) == 1  # before the install
    assert cluster.nodes["n1"].place.path("/var/lib/aliquot/usage/usage.db").exists()

    marks = {"storageclass.kubernetes.io/is-default-class": "true"}
    head = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "a.test/b"}
    cluster.apply(head | {"metadata": {"name": "usual", "annotations": marks}})
    trial = ("aliquot", CHART, cluster.release.values_flag(), "--dry-run=server")
    assert "kind: PersistentVolume\n" in cluster.release.helm("template", *trial).stdout
    elsewhere = cluster.plane.place.run(
        "helm", "template", *trial, "--namespace=new", "--take-ownership"
    ).stdout
    assert (
        "kind: PersistentVolumeClaim" in elsewhere and "kind: PersistentVolume\n" not in elsewhere
    )


def test_a_usage_token_is_only_what_its_user_may_have_and_is_no_login(cluster, student):
    def asking(*flags):
        command = ("create", "token", USAGE_ACCOUNT, *OURS, student)
        return cluster.kubectl(*command, *flags, check=False)

    mine, theirs = (f"--audience={USAGE_AUDIENCE}/{name}" for name in ("default", "other"))
    for flags in (
        (theirs, TEN_MINUTES),
        (mine, theirs, TEN_MINUTES),
        (f"--audience={USAGE_AUDIENCE}", TEN_MINUTES),
        (f"--audience={USAGE_AUDIENCE}/", TEN_MINUTES),
        (mine, "--duration=24h"),
        (TEN_MINUTES,),
    ):
        assert "ValidatingAdmissionPolicy" in asking(*flags).stderr, flags
    token = asking(mine, TEN_MINUTES).stdout.strip()
    for asked, path in (("n1", "usage"), ("n2", "usage/n1")):
        answer = cluster.https_get(asked, path, {USAGE_TOKEN_HEADER: token})
        assert "mine-n1" in answer.text and SECRET not in answer.text
    assert cluster.https_get("n1", "metrics", bearer(token)).status_code == 401
    assert (
        "Unauthorized" in cluster.kubectl("auth", "whoami", f"--token={token}", check=False).stderr
    )


def test_a_scrapers_token_may_be_one_that_is_no_login(cluster):
    assert cluster.scraper_token
    token = cluster.token_of("prometheus", "default", f"--audience={METRICS_AUDIENCE}")
    assert SECRET in cluster.https_get("n1", "metrics", bearer(token)).text


def test_the_right_to_reach_the_agents_still_shows_every_namespace(cluster):
    for creation in (
        ("clusterrole", "nodes", "--verb=list", "--resource=nodes"),
        ("clusterrolebinding", "nodes", "--clusterrole=nodes", "--user=operator"),
        ("role", "agents", "--verb=get", "--resource=pods/proxy", *OURS),
    ):
        cluster.kubectl("create", *creation)
    operator = f"--kubeconfig={cluster.plane.write_kubeconfig('operator')}"
    assert_one_message(top(cluster, operator), "pods/proxy")
    cluster.kubectl("create", "rolebinding", "agents", "--role=agents", "--user=operator", *OURS)
    eventually(lambda: f"other/{SECRET}" in top(cluster, operator).stdout)
    cluster.kubectl("create", "clusterrolebinding", "all", "--clusterrole=view", "--user=operator")
    assert "its agent answers" in doctor(cluster.plane.place, operator)["agents"]["detail"]


def test_without_its_policy_no_usage_token_counts(cluster, student):
    """It comes last, and leaves the policy off."""
    cluster.kubectl("delete", "validatingadmissionpolicybinding", USAGE_ACCOUNT)
    everything = (f"--audience={USAGE_AUDIENCE}", TEN_MINUTES, student)
    token = eventually(lambda: cluster.token_of(USAGE_ACCOUNT, DEFAULT_NAMESPACE, *everything))
    answer = cluster.https_get("n1", "usage", {USAGE_TOKEN_HEADER: token})
    assert answer.status_code == 503 and "is not in force" in answer.text
