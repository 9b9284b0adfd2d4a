"""The manual's recipes run on one cluster, and Chromium looks at them on the web page."""

import base64
import hashlib
import json
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from playwright.sync_api import expect

from aliquot.model.names import DEFAULT_NAMESPACE
from tests.cluster.sandbox.cluster import empty_cluster
from tests.cluster.sandbox.isolation import in_network_of
from tests.cluster.sandbox.prometheus import start_prometheus
from tests.support import downloads
from tests.support.browser import chromium, shown, visiting
from tests.support.builders import container, namespace, pod
from tests.support.commands import ROOT, eventually
from tests.support.manual import blocks, commands
from tests.support.probe import MIB, OUT_OF_MEMORY, Probe
from tests.support.ways import launch_for, load_spin

GPUS = {"n1": ["NVIDIA A30:24258", "NVIDIA A30:24258"]}
VALUES = {"console": {"enabled": True, "web": {"enabled": True, "proxySecret": "web-proxy"}}}
MANUAL = ROOT / "docs/users/web.md"
PASSWORD = "only-the-proxy-knows"
FORWARDED = "http://127.0.0.1:8080/"
IN_CLASS = ("-n", "class")
OTHERS = re.compile("embedder|sweep|needs-room|default")


def recipe(name):
    return blocks(ROOT / f"docs/recipes/{name}.md", "yaml")


def from_the_manual(start):
    (line,) = (each for each in commands(MANUAL, start.split()[0]) if each.startswith(start))
    return shlex.split(line.replace("$PASSWORD", PASSWORD))[1:]


def notebook(student):
    """As KubeSpawner makes it from the recipe's values."""
    limits = yaml.safe_load(recipe("jupyterhub")[1])["singleuser"]["extraResource"]["limits"]
    metadata = {"namespace": "class", "labels": {"hub.jupyter.org/username": student}}
    return pod(f"jupyter-{student}", container("notebook", **limits), metadata=metadata)


def total_mib(cluster):
    (cell,) = blocks(ROOT / "docs/recipes/students.md", "text")
    said = cluster.execute("jupyter-ada", *shlex.split(cell[1:]), flags=IN_CLASS).stdout
    return int(said.split()[-2])


@pytest.fixture(scope="module")
def cluster(plane):
    """The service has one card. The class and the batch job share the other."""
    with empty_cluster(plane, GPUS) as it:
        it.apply(namespace(DEFAULT_NAMESPACE))
        it.kubectl(*from_the_manual("kubectl create secret"))
        it.install(VALUES)
        it.apply(recipe("jupyterhub")[0])
        it.kubectl("create", "serviceaccount", "default", *IN_CLASS, check=False)
        it.apply(notebook("ada"))
        eventually(lambda: plane.items("pods", "class")[0]["spec"].get("nodeName"))
        checkpointing = json.dumps(["sh", "-c", "trap 'exit 1' TERM; sleep 86400 & wait"])
        it.apply(recipe("batch")[0].replace("[python, train.py]", checkpointing))
        it.wait_running(1)
        it.apply(recipe("service")[0])
        plane.place.start("forward", "kubectl", *from_the_manual("kubectl port-forward"))
        yield it


@pytest.fixture(scope="module")
def browser(cluster):
    downloads.chromium(), downloads.oauth2_proxy()  # The cluster's network has no way out.
    with in_network_of(cluster.plane.place), chromium() as it:
        eventually(lambda: cluster.fetch(f"{FORWARDED}healthz"))
        yield it


@pytest.fixture(scope="module")
def preempted(cluster, student):
    """The batch job's pod. The notebook grows first, since room is then kept for the job."""
    (victim,) = cluster.plane.items("pods", "default", "job-name=sweep")
    cluster.wait_running(2, labels="app=embedder")
    cluster.apply(pod("needs-room", memory="12Gi"))
    return victim["metadata"]["name"]


@pytest.fixture(scope="module")
def student(cluster):
    """How two allocations of a notebook ended. The first is beyond its request."""
    cluster.wait_running(1, "class")
    place = cluster.plane.place
    command = place.enter("kubectl", "exec", "-i", "jupyter-ada", *IN_CLASS, "--", "/bin/probe")
    probe = Probe(command, place.environment).start()
    assert total_mib(cluster) == 2048
    outcomes = [probe.allocate(mib * MIB) for mib in (3072, 6000)]
    yield outcomes
    probe.finish()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def laptop_link(cluster, name, *flags):
    log = cluster.plane.place.start(name, "aliquot", "web", *flags).log
    return eventually(lambda: re.search(r"http://\S+token=\S+", log.read_text()))[0]


def test_batch_work_gives_way_without_using_up_a_retry(cluster, preempted):
    eventually(lambda: cluster.get("pod/needs-room")["status"]["phase"] == "Running")
    eventually(lambda: not cluster.plane.items("pods", fields=f"metadata.name={preempted}"))
    eventually(lambda: cluster.plane.items("pods", "default", "job-name=sweep"))
    status = cluster.get("job/sweep")["status"]
    assert not (status.get("failed") or status.get("succeeded") or status.get("conditions"))


def test_a_students_share_grows_as_their_page_says(cluster, student):
    assert student == [0, OUT_OF_MEMORY] and 3072 < total_mib(cluster) <= 8192


def test_the_services_metric_is_the_part_of_its_share_that_a_pod_uses(cluster):
    (rule,) = yaml.safe_load(recipe("service")[1])["rules"]["custom"]
    autoscaler = cluster.get("hpa/embedder")
    assert autoscaler["spec"]["metrics"][0]["pods"]["metric"]["name"] == rule["name"]["as"]
    query = start_prometheus(cluster)
    busy, idle = (
        each["metadata"]["name"] for each in cluster.wait_running(2, labels="app=embedder")
    )
    probe = cluster.probe(busy).start()
    spin = load_spin(probe, "/kernel.ptx")

    def used(name):
        """The adapter fills in its template so. A short range saves waiting for two minutes."""
        filled = {"<<.Series>>": rule["seriesQuery"], "<<.GroupBy>>": "pod", "[2m]": "[3s]"}
        filled["<<.LabelMatchers>>"] = f'namespace="default",pod="{name}"'
        expression = rule["metricsQuery"]
        for place, text in filled.items():
            expression = expression.replace(place, text)
        return query(expression)

    def work():
        while not enough.is_set():
            assert launch_for(probe, spin, 50) == 0
            probe.must("cuCtxSynchronize")

    enough = threading.Event()
    with ThreadPoolExecutor() as threads:
        working = threads.submit(work)
        try:
            eventually(lambda: 0.7 < max(used(busy), default=0) < 1.5)
        finally:
            enough.set()
    working.result()
    assert used(idle) == [0]
    probe.finish()


def test_an_administrator_signs_in_and_sees_everyone(cluster, browser, preempted):
    cluster.kubectl("aliquot", "cordon", "n1", "--gpu=1")
    with visiting(browser, FORWARDED) as page:
        shown(page, "status-401")
        sign_in(page, "no-such-token")
        eventually(
            lambda: (
                "not accept" in page.get_by_label("Token").evaluate("it => it.validationMessage")
            )
        )
        sign_in(page, cluster.plane.admin_token)
        fleet = shown(page, "fleet")
        assert cluster.plane.admin_token not in json.dumps(page.context.storage_state())
        expect(fleet.get_by_role("link", name="default/embedder")).to_have_count(2)
        expect(fleet.get_by_role("link", name="1 cordoned")).to_be_visible()
        page.goto(f"{FORWARDED}namespaces/default/pods/{preempted}")
        expect(shown(page, "pod").locator("#incidents")).to_contain_text("Preempted")
        page.goto(f"{FORWARDED}waiting")
        expect(shown(page, "waiting")).to_contain_text(
            re.compile(r"sweep-\w+default\s+1\s.*16384 MiB.*free", re.S)
        )
        page.goto(f"{FORWARDED}usage?by=label:hub.jupyter.org/username")
        with page.expect_download() as saving:
            page.get_by_role("button", name="Download CSV").click()
        assert ",ada," in saving.value.path().read_text()
        page.get_by_role("button", name="Sign out").click()
        shown(page, "status-401")


def as_a_tenant(page, root):
    """With `view` in the class's namespace. The other pods on its card are nameless."""
    fleet = shown(page, "fleet")
    expect(fleet.locator(".bar > *").filter(has_text=re.compile("."))).to_have_text(
        ["jupyter-ada", "others"]
    )
    for path in ("", "waiting", "waste", "usage", "namespaces", "namespaces/class"):
        page.goto(root + path)
        expect(page.locator("main:not(#loading, [id^=status])")).to_be_visible()
        assert not OTHERS.search(page.locator("main").inner_html()), path
    expect(shown(page, "namespace")).to_contain_text(re.compile(r"Quota: gpus.* of 96 GiB", re.S))
    for kind in ("Resized", "Refused"):
        expect(page.locator("#incidents")).to_contain_text(kind)
    page.goto(f"{root}namespaces/default")
    assert "embedder" not in shown(page, "status-403").inner_html()


def test_a_tenant_signs_in_and_sees_only_their_namespace(cluster, browser, preempted):
    cluster.viewer_of("class")
    with visiting(browser, FORWARDED) as page:
        sign_in(page, cluster.token_of("viewer", "class"))
        as_a_tenant(page, FORWARDED)


def test_on_a_laptop_the_kubeconfig_decides(cluster, browser, preempted):
    with visiting(browser, laptop_link(cluster, "admin")) as page:
        grown = re.compile(r"jupyter-ada: 3\.\d GiB used")
        expect(shown(page, "fleet").get_by_role("link", name=grown)).to_be_visible()
        expect(page.get_by_role("link", name="default/embedder")).to_have_count(2)
    kubeconfig = cluster.viewer_of("class")
    link = laptop_link(cluster, "tenant", kubeconfig, *IN_CLASS)
    with visiting(browser, link) as page:
        as_a_tenant(page, link.partition("?")[0])


def test_oauth2_proxy_vouches_for_a_student(cluster, browser, student):
    address = cluster.get("service/aliquot-console", "-n", DEFAULT_NAMESPACE)["spec"]["clusterIP"]
    plain = cluster.plane.place.run(
        cluster.plane.busybox, "wget", "-O-", f"{address}:8080", check=False
    )
    assert "403" in plain.stderr
    users = cluster.plane.folder / "htpasswd"
    users.write_text("ada:{SHA}" + base64.b64encode(hashlib.sha1(b"hers").digest()).decode())
    service = "aliquot-console.aliquot-system"
    cluster.plane.place.start(
        *("oauth2-proxy", downloads.oauth2_proxy()),
        *(flag.replace(service, address) for flag in from_the_manual("oauth2-proxy")),
        *(f"--htpasswd-file={users}", "--htpasswd-user-group=students", "--cookie-secure=false"),
        *("--client-id=none", "--client-secret=none", f"--cookie-secret={'c' * 32}"),
    )
    eventually(lambda: cluster.fetch("127.0.0.1:4180/ping"))
    with visiting(browser, "http://127.0.0.1:4180/") as page:
        page.get_by_label("Username").fill("ada")
        page.get_by_label("Password").fill("hers")
        page.keyboard.press("Enter")
        expect(shown(page, "fleet").get_by_role("link", name="class/jupyter-ada")).to_be_visible()
        page.get_by_role("link", name="Waiting").click()
        expect(shown(page, "status-403")).to_contain_text("may not list pods in namespace class")
