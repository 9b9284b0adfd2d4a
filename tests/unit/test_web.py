"""Who is shown what on the web page: the real routes, beside a stand-in for the API's reviews."""

import asyncio
import base64
import csv
import io
import json
import re
import time
from contextlib import asynccontextmanager
from html.parser import HTMLParser
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request
from msgspec import structs

from aliquot.history.reading import LocalHistory
from aliquot.kube.client import ApiError
from aliquot.model.codec import encode
from aliquot.model.endpoint import Endpoint
from aliquot.model.inventory import Instance, Inventory
from aliquot.model.names import ENDPOINT_ANNOTATION
from aliquot.model.on_demand import MigPlace
from aliquot.model.parking import Obstacle, Parking, not_parkable
from aliquot.model.pod import LivePod
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.model.resize import Elastic, InForce
from aliquot.queries.pods import SeenPod
from aliquot.serving.http import listening
from aliquot.tools.web import cache, sign_in
from aliquot.tools.web.cluster import KubeconfigSource
from aliquot.tools.web.routes import Site
from aliquot.tools.web.sign_in import ClusterGate
from aliquot.tools.web.sources import Snapshot, Source
from aliquot.tools.web.viewers import LOOPBACK, SESSION_HEADER, LoopbackGate
from tests.cluster.sandbox.paper import eight_cards, paper_node
from tests.support.history import HOUR, NODE, Played, booked, tenant_of

SECRET, MARKUP = "secret", '"><img src=x onerror=alert(1)>'
FORMULA = "=1+1"
OF_ALL = ("fleet", "waiting", "waste", "usage")
VIEWS = (*OF_ALL, "namespaces", "namespaces/team", "namespaces/team/pods/mine")
VIEW = ("usage.aliquot.dev", "pods", "resourcequotas")
RIGHTS = {
    "admin": {(resource, None) for resource in (*VIEW, "nodes")},
    "auditor": {(resource, None) for resource in VIEW},
    "tenant": {(resource, "team") for resource in VIEW},
    "students": {("usage.aliquot.dev", "team")},
    "system:masters": {(resource, None) for resource in (*VIEW, "nodes")},
    "stranger": set(),
}


def waiting(name, namespace, created, priority=0, why="no card has room"):
    wanted = ContainerRequest(name="main", form="native", ask=Ask(memory_mib=9000))
    live = LivePod(name, namespace, name, "", False, Request(containers=(wanted,)), False, None)
    live = live._replace(created_at=f"2026-09-01T00:00:{created:02}Z", priority=priority)
    return SeenPod(name, live, "", why)


class Fleet(Source):
    """`team` and a secret namespace share the first card, and each has a pod that waits."""

    def __init__(self, folder, mark=""):
        played = Played(folder / "history.db", time.time() - 2 * HOUR)
        super().__init__(LocalHistory(played.history))
        labels = {"user": mark or FORMULA}
        running = [
            booked("mine", 8000, labels=labels, workload=f"job/{mark}"),
            booked(f"{SECRET}-pod", 12000, SECRET, labels={SECRET: SECRET}, compute_percent=30),
            booked(f"{SECRET}-alone", 1000, SECRET, "GPU-b", name=f"{SECRET}{mark}"),
        ]
        used = (1000, 7777, 500)
        tenants = [
            tenant_of(played.start(pod), mib, 10, idleSeconds=2 * HOUR)
            for pod, mib in zip(running, used, strict=True)
        ]
        for pod in running:
            played.recorder.note(pod.key, played.now + 60, "refused", f"{pod.key} asked {mark}")
        played.run(2 * HOUR, *tenants)
        gpus = [
            structs.replace(gpu, model=gpu.model + mark, withheld=mark or None, held_by=held)
            for gpu, held in zip(NODE.inventory.gpus, ((), (f"{SECRET}/whole",)), strict=True)
        ]
        inventory = Inventory(gpus=tuple(gpus), notes=(SECRET + mark,))
        self.nodes = [NODE._replace(inventory=inventory, address=SECRET)]
        self.pods = [
            *running,
            waiting("my-turn", "team", 1, why=f"no room{mark} in `{mark}`"),
            waiting(f"{SECRET}-later", SECRET, 2, why="full; it is number 2 in the queue [Queued]"),
            waiting(f"{SECRET}-urgent", SECRET, 3, priority=9),
        ]
        cards = [
            {"uuid": gpu.uuid, "tenants": here, "usedComputePercent": 10 * len(here)}
            | {"usedMiB": sum(each["usedMiB"] for each in here)}
            for gpu in gpus
            for here in [[each for each in tenants if each["card"] == gpu.uuid]]
        ]
        node = {"name": "n1", "problem": "", "gpus": cards, "endings": []}
        self.usage = {"simulated": False, "nodes": [node]}

    async def snapshot(self, namespace):
        return Snapshot(self.nodes, self.pods, self.usage)

    async def quotas(self, namespace):
        key = {"namespace": namespace, "name": "gpus", "key": "gpu-memory", "unit": "MiB"}
        return [key | {"used": 8000, "hard": 16000}]


class Api:
    """A token is its owner's name."""

    def __init__(self):
        self.rights, self.calls, self.is_up = dict(RIGHTS), 0, True

    async def post(self, path, body):
        self.calls += 1
        spec = body["spec"]
        if not self.is_up:
            raise ApiError(0, "no cluster answers")
        if body["kind"] == "TokenReview":
            name = spec["token"]
            return {"status": {"authenticated": name in self.rights, "user": {"username": name}}}
        asked = spec["resourceAttributes"]
        resource = ".".join(filter(None, (asked["resource"], asked["group"])))
        names = (spec["user"], *(spec["groups"] or ()))
        rights = set().union(*(self.rights.get(name, ()) for name in names))
        allowed = not rights.isdisjoint({(resource, None), (resource, asked["namespace"])})
        return {"status": {"allowed": allowed}}


@asynccontextmanager
async def site(source, gate):
    async with (
        listening(Site(source, gate).routes(), LOOPBACK, 0) as port,
        aiohttp.ClientSession(f"http://{LOOPBACK}:{port}") as http,
    ):

        async def call(path, token=None, headers=(), method="GET", data=None, **query):
            headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
            path = path if path.startswith("/") else f"/api/v1/{path}"
            async with http.request(method, path, headers=headers, params=query, data=data) as got:
                text = await got.text()
            parsed = json.loads(text) if got.content_type == "application/json" else None
            return SimpleNamespace(status=got.status, text=text, json=parsed, headers=got.headers)

        yield call


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(sign_in, "REFUSED_PAUSE_SECONDS", 0)
    return Api()


def visit(source, gate, errand):
    async def run():
        async with site(source, gate) as call:
            return await errand(call)

    return asyncio.run(run())


def get(source, path, **query):
    gate = LoopbackGate()
    return visit(source, gate, lambda call: call(path, gate.secret, **query))


def test_only_who_may_see_all_sees_an_earlier_namespace_of_that_name(fleet, api):
    fleet.tenants_history = LocalHistory(fleet.history._history, lambda namespace: time.time())

    async def errand(call):
        for who, sees in (("tenant", False), ("auditor", True)):
            usage = (await call("usage", who, namespace="team")).json
            past = (await call("namespaces/team", who)).json["timeline"]
            assert {bool(usage["rows"]), bool(past["pods"]), bool(past["incidents"])} == {sees}

    visit(fleet, ClusterGate(api), errand)


def test_the_totals_and_the_queue(fleet):
    report = get(fleet, "fleet").json
    assert report["totals"] == {
        "nodes": 1,
        "cards": 2,
        "withheld": 0,
        "cordoned": 0,
        "pods": 3,
        "slices": 3,
        "usableMiB": 104000,
        "bookedMiB": 100000,
        "usedMiB": 9277,
        "waiting": 3,
        "waitingForRoom": 0,
        "bookedComputePercent": 30,
        "usedComputePercent": 30,
    }
    teams = [(each["namespace"], each["bookedMiB"], each["usedMiB"]) for each in report["teams"]]
    assert teams == [(SECRET, 13000, 8277), ("team", 8000, 1000)]
    queue = [(each["place"], each["name"]) for each in report["waiting"]]
    assert queue == [(1, f"{SECRET}-urgent"), (2, "my-turn"), (3, f"{SECRET}-later")]
    assert report["waiting"][2]["reason"] == "full"


def test_a_young_pods_chart_begins_with_its_booking(fleet):
    text = get(fleet, "namespaces/team/pods/mine", format="html").text
    steps = re.findall(r"<title>\d+ \w+ [\d:]+: (.*?)</title>", text)
    assert 2 * 24 <= len(steps) <= 2 * 26 and steps[1] == "1000 MiB used of 7.8 GiB"


def test_the_pages_show_who_is_parked_and_how_long_a_wake_took(fleet):
    def page(path):
        return get(fleet, path, format="html").text

    mine, parked = fleet.pods[0], Parking(state="parked", wakes=2, last_wake_seconds=1.5)
    elastic = Elastic("1", mine.live.assignment, in_force=InForce(parking={"main": parked}))
    fleet.pods[0] = mine._replace(live=mine.live._replace(elastic=elastic))
    assert re.findall(r"(\d+) parked", page("fleet")) == ["1"]  # of the three pods
    assert "parked; woken 2x, last in 1.5 s" in page("namespaces/team")
    assert "the last wake took 1.5 s" in page("namespaces/team/pods/mine")


@pytest.mark.parametrize(
    ("parking", "mark"),
    [
        (Parking(state="waiting"), "waiting for room"),
        (Parking(state="empty"), "holding no room"),
        (Parking(state="running", obstacle=not_parkable(Obstacle.NCCL, "NCCL")), "not parkable"),
    ],
)
def test_the_fleet_tells_a_stuck_wake_from_a_parked_pod(fleet, parking, mark):
    mine = booked("mine", NODE.inventory.gpus[0].usable_mib, park_after_seconds=60)
    elastic = Elastic("1", mine.live.assignment, in_force=InForce(parking={"main": parking}))
    fleet.pods = [mine._replace(live=mine.live._replace(elastic=elastic)), fleet.pods[1]]
    page, waits = get(fleet, "fleet", format="html").text, parking.state == "waiting"
    assert f">1 {mark}<" in page and ">Oversold<" in page and "1 parked" not in page
    assert ("None waiting" in page) != waits
    assert get(fleet, "fleet").json["totals"]["waitingForRoom"] == waits


def test_an_instance_made_on_demand_counts_as_its_part_of_the_card(fleet):
    quarter = NODE.inventory.gpus[0].usable_mib // 4
    fleet.pods = [
        booked(name, quarter * n, whole=True, place=MigPlace(profile=name, start=4 * n - 4, size=n))
        for n, name in enumerate(("small", "large"), 1)
    ]
    assert get(fleet, "fleet").json["totals"]["bookedComputePercent"] == 75
    for path in ("namespaces/team", "namespaces/team/pods/large"):
        assert "GPU 0:4 (large)" in get(fleet, path, format="html").text


def test_mig_instances_count_as_parts_of_one_card(fleet):
    parts = (Instance(profile="3g", number=number, card_mib=48000) for number in range(2))
    halves = [
        structs.replace(gpu, index=0, memory_mib=24000, mig=part)
        for gpu, part in zip(NODE.inventory.gpus, parts, strict=True)
    ]
    fleet.nodes = [NODE._replace(inventory=Inventory(gpus=tuple(halves)))]
    totals = get(fleet, "fleet").json["totals"]
    assert (totals["cards"], totals["bookedComputePercent"]) == (1, 15)


@pytest.mark.parametrize("viewer", ["tenant", "students"])
def test_a_tenant_is_shown_nothing_of_others_but_their_room(fleet, api, viewer):
    async def errand(call):
        for path in VIEWS:
            scope = {"namespace": "team"} if path in OF_ALL else {}
            for form in ("json", "html", "csv")[: 2 + (path == "usage")]:
                got = await call(path, viewer, format=form, **scope)
                assert got.status == (403 if (viewer, path) == ("students", "waiting") else 200)
                assert SECRET not in got.text and not re.search(r"\b[78]777\b", got.text), path
                assert viewer == "tenant" or "my-turn" not in got.text
        for path in OF_ALL:
            assert (await call(path, viewer)).status == 403
            assert (await call(path, viewer, namespace=SECRET)).status == 403
            assert SECRET not in (await call(path, viewer, format="html")).text
        for path in (f"namespaces/{SECRET}", f"namespaces/{SECRET}/pods/{SECRET}-pod"):
            assert (await call(path, viewer, namespace="team")).status == 403
        assert (await call(f"namespaces/team/pods/{SECRET}-pod", viewer)).status == 404
        (node,) = (await call("fleet", viewer, namespace="team")).json["nodes"]
        assert [(gpu["bookedMiB"], gpu["usedMiB"]) for gpu in node["gpus"]] == [(20000, 1000)]
        assert "11.7 GiB is taken by others" in (await call("fleet", viewer, format="html")).text
        report = (await call("namespaces/team", viewer)).json
        places = [each["place"] for each in report["waiting"]]
        assert (bool(report["quotas"]), places) == (
            (True, [2]) if viewer == "tenant" else (False, [])
        )

    visit(fleet, ClusterGate(api), errand)


def test_each_view_takes_its_own_rights(fleet, api):
    async def errand(call):
        async def statuses(token):
            return [(await call(path, token)).status for path in VIEWS]

        assert await statuses("admin") == [200] * 7
        assert await statuses("auditor") == [403, *[200] * 6]
        assert await statuses("stranger") == [403, 403, 403, 403, 200, 403, 403]
        assert (await call("namespaces", "stranger")).json["teams"] == []
        assert await statuses(None) == await statuses("nobody") == [401] * 7
        calls = api.calls
        await statuses("admin")
        assert api.calls == calls
        api.is_up = False
        assert await statuses("tenant") == [503] * 7

    visit(fleet, ClusterGate(api), errand)


def test_a_session_is_no_token_and_ends_with_its_token_or_its_rights(fleet, api, monkeypatch):
    async def errand(call):
        for text in ("nobody", "", "two words", "é", "x" * 20000):
            refused = await call("session", method="POST", data=text)
            assert refused.status == 401 and list(refused.json) == ["error"]
        session = (await call("session", method="POST", data="admin")).json["session"]
        assert b"admin" not in base64.urlsafe_b64decode(session)
        assert (await call("fleet", session)).status == 401
        assert (await call("fleet", headers={SESSION_HEADER: session[:-8]})).status == 401
        assert (await call("fleet", headers={SESSION_HEADER: session})).status == 200
        for change, status in (
            (lambda: api.rights.update(admin=set()), 403),
            (api.rights.clear, 401),
        ):
            change()
            clock.now += 61
            assert (await call("fleet", headers={SESSION_HEADER: session})).status == status

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(cache, "time", clock)
    visit(fleet, ClusterGate(api), errand)


def test_a_proxy_is_believed_only_with_its_password(fleet, api):
    def vouching(name, password, groups=""):
        basic = base64.b64encode(f"{name}:{password}".encode()).decode()
        return {"Authorization": f"Basic {basic}", "X-Forwarded-Groups": groups}

    async def errand(call):
        async def status(headers, path="fleet"):
            return (await call(path, headers=headers)).status

        assert await status({"X-Forwarded-User": "admin"}) == 401
        assert await status({"Authorization": "Basic !"}) == 401
        assert (
            await status(vouching("admin", "wrong")) == await status(vouching("admin", "")) == 401
        )
        assert await status({"X-Forwarded-Access-Token": "admin"}) == 200
        assert await status(vouching("ada", "open", "a, students"), "namespaces/team") == 200
        assert await status(vouching("ada", "open", "system:masters")) == 403
        assert await status(vouching("system:masters", "open")) == 403

    visit(fleet, ClusterGate(api, "open"), errand)
    without_one = visit(
        fleet, ClusterGate(api), lambda call: call("fleet", None, vouching("admin", ""))
    )
    assert without_one.status == 401


def test_in_the_cluster_plain_http_is_only_for_a_port_forward(api):
    request = make_mocked_request("GET", "/")
    ClusterGate(api).check_connection(request.clone(remote="::1"))
    ClusterGate(api).check_connection(request.clone(remote="192.0.2.7", scheme="https"))
    with pytest.raises(web.HTTPForbidden):
        ClusterGate(api).check_connection(request.clone(remote="192.0.2.7"))


def test_on_loopback_only_the_link_opens_the_data(fleet):
    async def errand(call):
        for path in VIEWS:
            assert SECRET not in (await call(f"/{path}")).text
            for wrong in ({}, {"token": "guess"}, {"headers": {SESSION_HEADER: "é"}}):
                assert (await call(path, **wrong)).status == 401
            assert (await call(path, gate.secret, {"Host": "site.example"})).status == 403
            assert (await call(path, gate.secret, method="POST")).status == 405
        got = await call(
            "fleet", gate.secret, {"Host": "localhost:1", "Origin": "http://a.example"}
        )
        assert got.status == 200 and got.headers["Cache-Control"] == "no-store"
        assert not {"Set-Cookie", "Access-Control-Allow-Origin"} & set(got.headers)
        assert "frame-ancestors 'none'" in got.headers["Content-Security-Policy"]

    gate = LoopbackGate()
    visit(fleet, gate, errand)


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.attributes, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_names_labels_and_messages_stay_text(tmp_path):
    async def errand(call):
        asked = [(path, {}) for path in VIEWS if path not in ("usage", "namespaces")]
        asked += [("usage", {"by": by}) for by in ("label:user", MARKUP)]
        asked += [("fleet", {"find": MARKUP, "by": "team"}), ("fleet", {"namespace": MARKUP})]
        for path, query in asked:
            got = await call(path, gate.secret, format="html", **query)
            assert "onerror" not in Parsed(got.text).attributes
            assert MARKUP in Parsed(got.text).text or "find" in query, (path, query)
        frame = await call("/namespaces/a/pods/" + MARKUP)
        assert MARKUP in Parsed(frame.text).text and "onerror" not in Parsed(frame.text).attributes

    gate = LoopbackGate()
    visit(Fleet(tmp_path, MARKUP), gate, errand)


def test_a_formula_stays_text_in_the_csv(fleet):
    got = get(fleet, "usage", format="csv", by="label:user", namespace="team")
    assert [row["label:user"] for row in csv.DictReader(io.StringIO(got.text))] == [f"'{FORMULA}"]


@pytest.mark.parametrize(
    ("path", "query", "fix"),
    [
        ("fleet", {"by": "colour"}, "write node or team"),
        ("fleet", {"page": "-1"}, "write one like 2"),
        ("fleet", {"namespace": "../x"}, "is no namespace"),
        ("usage", {"month": "May"}, "write one like 2026-09"),
        ("namespaces/team", {"window": "year"}, "write one of day, week, month"),
    ],
)
def test_a_bad_address_is_explained(fleet, path, query, fix):
    got = get(fleet, path, format="html", **query)
    assert got.status == 400 and fix in Parsed(got.text).text


def test_every_card_is_on_exactly_one_page(fleet):
    fleet.nodes += (NODE._replace(key=f"node-{number}") for number in range(150))

    def nodes(**query):
        return re.findall(r"<h2>(n\S+) ", get(fleet, "fleet", format="html", **query).text)

    first, last = nodes(), nodes(page=2)
    assert len(first) == 100 and first + last == sorted(node.key for node in fleet.nodes)
    assert nodes(page=99) == last and nodes(find="TEAM/mine a30") == ["n1"]


def test_empty_and_failed_views_say_what_to_do(fleet):
    async def fail(*_):
        raise ApiError(503, "the history cannot be read; see its pod")

    def told(path, **query):
        Source.__init__(fleet, fleet.history)
        return Parsed(get(fleet, path, format="html", **query).text).text

    assert "aliquot.dev/gpu-memory" in told("fleet", namespace="empty")
    assert "Choose another month" in told("usage", month="2020-01")
    fleet.usage = {
        "simulated": False,
        "nodes": [{"name": "n1", "problem": "no answer", "gpus": []}],
    }
    assert "The use on node n1 is not known: no answer." in told("fleet")
    fleet.usage["nodes"], fleet.history = [], SimpleNamespace(month=fail, timeline=fail)
    assert "see its pod" in told("usage") and "No agent has told" in told("waste")
    assert all(text in told("namespaces/team") for text in ("see its pod", "mine"))
    fleet.pods = []
    fleet.nodes = [NODE._replace(inventory=Inventory(gpus=(), withheld="it has no driver"))]
    assert "It has no driver." in told("fleet")
    fleet.nodes = []
    assert "kubectl label node" in told("fleet") and "aliquot why" in told("waiting")
    assert "look again later" in told("waste") and "enter its name" in told("namespaces")


def test_a_report_is_shared_and_stands_in_only_for_a_while(monkeypatch):
    async def make():
        calls.append(clock.now)
        return await answers.get()

    async def run():
        reports = cache.Cache(2, stale_seconds=60)
        answers.put_nowait("first")
        assert await asyncio.gather(*(reports.get(1, make) for _ in "ab")) == ["first"] * 2
        clock.now = 3
        assert await reports.get(1, make) == "first"
        answers.put_nowait("second")
        assert await reports.get(1, make) == "second"
        clock.now = 200
        asyncio.get_running_loop().call_later(2 * cache.PATIENCE_SECONDS, answers.put_nowait, "new")
        assert await reports.get(1, make) == "new" and calls == [0, 3, 200]

    calls, answers = [], asyncio.Queue()
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(cache, "time", clock)
    asyncio.run(run())


def test_a_laptop_says_when_it_may_not_see_use_and_when_the_cluster_is_gone(monkeypatch):
    node = paper_node("n1", eight_cards(1))
    node["metadata"]["annotations"][ENDPOINT_ANNOTATION] = encode(Endpoint(port=1, tls=True))

    async def listing(selection, keep):
        if clock.now:
            raise ApiError(0, "no cluster answers")
        return [keep(node)] if selection.resource == "nodes" else [], "1"

    async def refuse(*_):
        raise ApiError(403, "ValidatingAdmissionPolicy: it takes pods/proxy")

    async def errand(call):
        await source.start()
        report = (await call("fleet", gate.secret)).json
        assert report["totals"]["cards"] == 8 and "pods/proxy" in report["skipped"][0]
        clock.now = 1000
        gone = await call("fleet", gate.secret)
        assert (gone.status, gone.json) == (503, {"error": "no cluster answers"})

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(cache, "time", clock)
    source = KubeconfigSource(SimpleNamespace(list=listing, post=refuse), "ours")
    gate = LoopbackGate()
    visit(source, gate, errand)
