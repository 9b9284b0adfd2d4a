"""What Kubernetes itself makes of our pods' amounts, on nodes that exist only as objects."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from aliquot.admission.kueue import QUEUE_LABEL
from aliquot.model.keys import TOTAL_MEMORY, TOTALS
from aliquot.model.names import MANAGED_LABEL, PREFIX, RESIZE_ANNOTATION, SLICE_LABEL
from aliquot.model.quantity import MIB, parse_quantity
from tests.cluster.sandbox.isolation import in_network_of
from tests.cluster.sandbox.paper import PaperCluster, paper_node
from tests.support.amounts import EVERY_FORM, limit_range, queued, ray_cluster, totals_in
from tests.support.builders import container, inventory, pod, quota
from tests.support.commands import eventually

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(scope="module")
def running(plane):
    paper = PaperCluster(plane)
    paper.create([paper_node("n1", inventory(*[24000] * 16))])
    plane.place.start(
        *("quotas", "kube-controller-manager", "--controllers=resourcequota-controller"),
        *(f"--kubeconfig={plane.folder}/admin.kubeconfig", "--leader-elect=false"),
        "--secure-port=0",
    )
    plane.kubectl("label", "namespace/default", f"{MANAGED_LABEL}=true")
    (config := plane.folder / "config.yaml").write_text("{scope: labelled, kueue: true}")
    with paper.control(f"--config={config}"), paper.our_scheduler():
        yield paper


@pytest.fixture
def cluster(running):
    yield running
    running.clear("namespaces/default/resourcequotas", "namespaces/default/limitranges")


def apply(cluster, manifest, *flags):
    """The object as it is stored, or the refusal."""
    text = json.dumps(manifest)
    result = cluster.kubectl("apply", "-f-", "-ojson", *flags, input=text, check=False)
    return result.stderr if result.returncode else json.loads(result.stdout)


def post(cluster, path, manifest):
    with in_network_of(cluster.plane.place), cluster.plane.client() as http:
        return http.post(path, json=manifest)


def tried(cluster, manifest):
    answer = post(cluster, f"{PODS}?dryRun=All", manifest)
    return answer.text if answer.is_error else answer.json()


def resize(cluster, size):
    return cluster.kubectl(
        "annotate", "pod/tenant", f"{RESIZE_ANNOTATION}={size}", check=False
    ).stderr


def hold_to(cluster, limit):
    cluster.create([limit])
    eventually(lambda: used(cluster))


def used(cluster):
    return cluster.plane.items("resourcequotas", "default")[0]["status"].get("used")


def test_a_stock_quota_shows_and_holds_the_totals_of_every_form(cluster):
    expected = {
        f"requests.{key}": sum(t.get(key.rpartition("-")[2], 0) for _, t in EVERY_FORM.values())
        * (MIB if key == TOTAL_MEMORY else 1)
        for key in TOTALS
    }
    hold_to(cluster, quota(**expected))
    cluster.create([manifest for manifest, _ in EVERY_FORM.values()])
    assert set(cluster.nodes_by_pod().values()) == {"n1"}
    stored = {each["metadata"]["name"]: totals_in(each) for each in cluster.plane.items("pods")}
    assert stored == {name: totals for name, (_, totals) in EVERY_FORM.items()}
    assert {key: parse_quantity(amount) for key, amount in used(cluster).items()} == expected
    assert "exceeded quota" in apply(cluster, pod(gpumem=128))


def test_totals_and_the_label_are_ours_alone(cluster):
    assert "only aliquot may set this" in apply(cluster, pod(memory="8Gi", **{TOTAL_MEMORY: 1}))
    labelled = {"labels": {SLICE_LABEL: "true"}}
    assert "only aliquot may set the label" in apply(cluster, pod(metadata=labelled))
    assert apply(cluster, pod(nvidia=0.1))["metadata"]["labels"] == labelled["labels"]
    assert totals_in(apply(cluster, pod(nvidia=0.1))) == {"slices": 1, "thousandths": 100}
    removal = cluster.kubectl("label", "pod/tenant", f"{SLICE_LABEL}-", check=False)
    assert "cannot change" in removal.stderr


@pytest.mark.parametrize("how", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_queued_jobs_are_stored_in_our_keys_and_can_be_applied_again(cluster, how):
    jobs = [queued("Job", manifest) for manifest, _ in EVERY_FORM.values()]
    jobs = {"apiVersion": "v1", "kind": "List", "items": jobs}
    first, second = (apply(cluster, jobs, *how)["items"] for _ in range(2))
    cluster.kubectl(
        "delete", "--raw=/apis/batch/v1/namespaces/default/jobs?propagationPolicy=Background"
    )
    assert [job["spec"] for job in first] == [job["spec"] for job in second]
    for job in second:
        (main,) = job["spec"]["template"]["spec"]["containers"]
        assert all(key.startswith(PREFIX) for key in main["resources"]["limits"])


def test_a_limit_range_bounds_every_form_and_gives_no_other_container_a_gpu(cluster):
    limits = limit_range(min={"memory": "1Gi"}, max={"memory": "8Gi"})
    assert apply(cluster, limits)["spec"] == apply(cluster, limits)["spec"]
    eventually(lambda: "at most 8Gi" in tried(cluster, pod(gpumem=9000)))
    assert "at least 1Gi" in tried(cluster, pod(memory="512Mi"))
    assert totals_in(tried(cluster, pod(cpu=1))) == {}
    made = apply(cluster, pod("tenant", container(gpumem=4096), container("logs")))
    assert totals_in(made) == {"slices": 1, "memory": 4096}
    cluster.nodes_by_pod()
    assert "at most 8Gi" in resize(cluster, "9Gi") and resize(cluster, "8Gi") == ""


def test_a_limit_ranges_default_is_only_for_who_asks_for_nothing_else(cluster):
    apply(cluster, limit_range(default={"memory": "2Gi"}, max={"memory": "8Gi"}))
    eventually(lambda: "at most 8Gi" in tried(cluster, pod(memory="9Gi")))
    for asked, mib in (({}, 2048), ({"memory": "4Gi"}, 4096), ({"gpumem": 3000}, 3000)):
        assert totals_in(tried(cluster, pod(**asked))) == {"slices": 1, "memory": mib}


def test_a_maximum_from_before_a_namespace_was_managed_is_applied(cluster):
    cluster.kubectl("label", "namespace/default", f"{MANAGED_LABEL}-")
    apply(cluster, limit_range(max={"gpumem": "8k", "nvidia": "1"}))
    cluster.kubectl("label", "namespace/default", f"{MANAGED_LABEL}=true")
    assert len(cluster.plane.items("limitranges")[0]["spec"]["limits"]) == 1
    eventually(lambda: "a LimitRange allows" in tried(cluster, pod(memory="8Gi")))
    assert totals_in(tried(cluster, pod(cpu=1))) == {}
    manifest = pod("tenant", container(nvidia=0.25), container("logs"))
    for _ in range(2):
        assert totals_in(apply(cluster, manifest)) == {"slices": 1, "thousandths": 250}
    assert cluster.nodes_by_pod() == {"tenant": "n1"}


def test_a_queued_pod_cannot_be_enlarged_even_without_its_label(cluster):
    apply(cluster, pod(memory="4Gi", metadata={"labels": {QUEUE_LABEL: "team"}}))
    cluster.nodes_by_pod()
    cluster.kubectl("label", "pod/tenant", f"{QUEUE_LABEL}-")
    assert "at most 4096 MiB: Kueue" in resize(cluster, "5Gi") and resize(cluster, "3Gi") == ""


def test_a_quota_that_is_shared_with_another_plugin_holds_from_both_sides(cluster):
    def theirs(name):
        return pod(name, nvidia=1, spec={"schedulerName": "other"})

    def create(name):
        return post(cluster, PODS, theirs(name))

    hold_to(cluster, quota(nvidia=5))
    cluster.create([pod("ours", nvidia=3)])
    cluster.nodes_by_pod()
    with ThreadPoolExecutor(8) as threads:
        burst = list(threads.map(create, (f"burst-{n}" for n in range(8))))
    refusals = [answer.text for answer in burst if answer.is_error]
    assert len(refusals) >= 6 and all("exceeded quota" in text for text in refusals)
    # The API server admits or refuses a whole batch, so there may be room left.
    cluster.create([theirs(f"late-{n}") for n in range(len(refusals) - 6)])
    eventually(lambda: "aliquot inspect --quota" in tried(cluster, theirs("one-more")))

    cluster.create([pod("waits", nvidia=0.1)])
    eventually(lambda: "5 is in use" in json.dumps(cluster.plane.read(f"{PODS}/waits")["status"]))


def test_whoever_applies_a_ray_cluster_is_warned(cluster):
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "ray.io",
        "scope": "Namespaced",
        "names": {"kind": "RayCluster", "plural": "rayclusters"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.create([head | {"metadata": {"name": "rayclusters.ray.io"}, "spec": spec}])
    path, ray = "/apis/ray.io/v1/namespaces/default/rayclusters", ray_cluster(memory="4Gi")
    eventually(
        lambda: "num-gpus" in post(cluster, f"{path}?dryRun=All", ray).headers.get("warning", "")
    )
