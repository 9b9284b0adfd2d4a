"""Who may read a server's port: a real one, beside a stand-in for the API server's reviews."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
import uvloop
from prometheus_client import Gauge

from aliquot.agent.publish.usage_routes import OtherAgents, UsageRoutes
from aliquot.kube.client import ApiError
from aliquot.model.tokens import METRICS_AUDIENCE, USAGE_ACCOUNT, USAGE_AUDIENCE, USAGE_TOKEN_HEADER
from aliquot.serving import access, optional_tls
from aliquot.serving.access import Access
from aliquot.serving.fair_queue import Caller, FairQueue
from aliquot.serving.status import Address, Status
from tests.support.usage import SECRET, node_usage

READER = f"system:serviceaccount:ours:{USAGE_ACCOUNT}"
API = "https://kubernetes.default.svc"
LOOPBACK = "127.0.0.1"


class Api:
    def __init__(self):
        self.owners, self.scrapers, self.calls = {}, {"prometheus"}, []
        self.has_policy = self.is_up = True
        self.agents = {}
        self.now = 0.0

    def token(self, owner, *audiences, seconds=600):
        """It did not sign one that has no owner."""
        claims = {"aud": audiences or [API], "iat": 1000, "exp": 1000 + seconds}
        payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
        token = f"head.{payload}.{len(self.owners)}"
        self.owners[token] = owner, claims["aud"]
        return token

    async def post(self, path, body):
        self.calls.append(body["kind"])
        spec = body["spec"]
        if not self.is_up:
            raise ApiError(0, "no cluster answers")
        if body["kind"] == "TokenRequest":
            if self.has_policy:
                raise ApiError(403, "denied")
            return {"status": {"token": "anything"}}
        if body["kind"] == "SubjectAccessReview":
            assert spec["nonResourceAttributes"] == {"verb": "get", "path": "/metrics"}
            return {"status": {"allowed": spec["user"] in self.scrapers}}
        owner, audiences = self.owners.get(spec["token"], (None, ()))
        common = [each for each in spec["audiences"] or [API] if each in audiences]
        found = {"authenticated": True, "user": {"username": owner}, "audiences": common}
        return {"status": found if owner and common else {}}

    async def list(self, selection, keep):
        self.calls.append("list")
        slices = (
            {
                "addressType": "IPv4",
                "ports": [{"port": port}],
                "endpoints": [{"nodeName": node, "addresses": [LOOPBACK]}],
            }
            for node, port in self.agents.items()
        )
        return list(map(keep, slices)), "1"


@asynccontextmanager
async def agent(api, node="n1"):
    """Yields a function that gives the status and the text of an answer."""
    status, gate = Status(""), Access(api, "ours", lambda: api.now)
    Gauge("use", "Of a pod", ["pod"], registry=status.registry).labels(SECRET).set(1)
    routes = UsageRoutes(gate, node, lambda: node_usage(node), OtherAgents(api, "ours")).routes()
    async with (
        status.serving(Address(LOOPBACK, 0, True), gate, routes) as port,
        aiohttp.ClientSession() as http,
    ):

        async def get(path, token=None, scheme="https"):
            headers = {"Authorization": f"Bearer {token}", USAGE_TOKEN_HEADER: token}
            url = f"{scheme}://{LOOPBACK}:{port}{path}"
            async with http.get(url, headers=headers if token else {}, ssl=False) as answer:
                return answer.status, await answer.text()

        api.agents[node] = port
        yield get


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(access, "REFUSED_PAUSE_SECONDS", 0)
    monkeypatch.setattr(access, "GRANTED_PAUSE_SECONDS", 0)
    return Api()


def ask(api, *question, **how):
    async def run():
        async with agent(api) as get:
            return await get(*question, **how)

    return uvloop.run(run())


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_the_health_checks_are_open(api, path, scheme):
    assert ask(api, path, scheme=scheme) == (200, "ok") and api.calls == []


@pytest.mark.parametrize("path", ["/metrics", "/usage", "/usage/n1", "/usage/n2"])
def test_a_pod_cannot_read_other_tenants_names_and_use(api, path):
    attempts = [
        None,
        "guess",
        "a.\N{SNOWMAN}.c",
        api.token("tenant"),
        api.token("tenant", METRICS_AUDIENCE),
        api.token("tenant", USAGE_AUDIENCE),
        api.token(f"system:serviceaccount:theirs:{USAGE_ACCOUNT}", USAGE_AUDIENCE),
        api.token(None, USAGE_AUDIENCE),
        api.token("prometheus", "another-service"),
        # The policy gives out none of these, but there is a moment of an install without it.
        api.token(READER, USAGE_AUDIENCE, seconds=601),
        api.token(READER, f"{USAGE_AUDIENCE}/mine", USAGE_AUDIENCE),
        api.token(READER, f"{USAGE_AUDIENCE}/"),
        api.token(READER, f"{USAGE_AUDIENCE}-other"),
        api.token(READER),
    ]
    for token in attempts:
        status, text = ask(api, path, token)
        assert status in (401, 403) and SECRET not in text, api.owners.get(token, token)
    assert "list" not in api.calls


@pytest.mark.parametrize("audience", [API, METRICS_AUDIENCE])
def test_a_scraper_reads_the_metrics_and_not_the_usage(api, audience):
    token = api.token("prometheus", audience)
    assert SECRET in ask(api, "/metrics", token)[1]
    assert ask(api, "/usage", token)[0] == 401


def test_a_token_that_came_in_the_clear_opens_nothing(api):
    good = {"/metrics": api.token("prometheus"), "/usage": api.token(READER, USAGE_AUDIENCE)}
    for path, token in good.items():
        status, text = ask(api, path, token, scheme="http")
        assert status == 403 and "https" in text and api.calls == []


def test_a_usage_token_shows_what_its_audience_names(api):
    assert json.loads(ask(api, "/usage", api.token(READER, USAGE_AUDIENCE))[1]) == node_usage("n1")
    _, text = ask(api, "/usage", api.token(READER, f"{USAGE_AUDIENCE}/mine"))
    assert "notebook" in text and SECRET not in text


def test_an_agent_relays_for_another_and_lists_them_once(api, monkeypatch):
    monkeypatch.setattr("aliquot.agent.publish.usage_routes.ADDRESS_SECONDS", 3600)

    async def run():
        token = api.token(READER, f"{USAGE_AUDIENCE}/mine")
        async with agent(api) as get:
            async with agent(api, "n2"):
                _, text = await get("/usage/n2", token)
                assert json.loads(text)["name"] == "n2" and "notebook" in text
                assert SECRET not in text
            assert (await get("/usage/n2", token))[0] == 502
            assert [(await get(f"/usage/guess-{n}", token))[0] for n in range(5)] == [404] * 5

    uvloop.run(run())
    assert api.calls.count("list") == 1


def test_it_fails_closed_without_the_policy_or_the_api_server(api):
    api.has_policy = False
    status, text = ask(api, "/usage", api.token(READER, USAGE_AUDIENCE))
    assert status == 503 and "not in force" in text
    api.is_up = False
    assert ask(api, "/metrics", api.token("prometheus"))[0] == 503


def test_a_verdict_is_kept_for_a_minute_and_a_right_can_be_taken_away(api):
    async def run():
        token = api.token("prometheus")
        async with agent(api) as get:
            answers = await asyncio.gather(*(get("/metrics", token) for _ in range(20)))
            assert {status for status, _ in answers} == {200}
            assert api.calls == ["TokenReview", "SubjectAccessReview"]
            api.scrapers.clear()
            api.now += 61
            status, text = await get("/metrics", token)
            assert status == 403 and "aliquot-metrics-reader" in text

    uvloop.run(run())


def test_a_flood_of_bad_tokens_costs_one_review_for_each_pause(api, monkeypatch):
    async def run():
        token = api.token("prometheus")
        async with agent(api) as get:
            await get("/metrics", token)
            api.calls.clear()
            monkeypatch.setattr(access, "REFUSED_PAUSE_SECONDS", 3600)
            assert (await get("/metrics", "bad"))[0] == 401
            monkeypatch.setattr(access, "WAIT_SECONDS", 0.01)
            answers = await asyncio.gather(*(get("/metrics", f"bad-{n}") for n in range(200)))
            assert {status for status, _ in answers} == {503}
            assert (await get("/metrics", token))[0] == (await get("/healthz"))[0] == 200

    uvloop.run(run())
    assert api.calls == ["TokenReview"]


@pytest.mark.parametrize(
    ("flood", "newcomer"),
    [
        ([Caller("pod", str(n)) for n in range(50)], Caller("prometheus", "")),
        ([Caller("api-server", "tenant")] * 50, Caller("api-server", "administrator")),
    ],
    ids=["from-a-pod", "through-the-proxy"],
)
def test_a_newcomer_does_not_queue_behind_a_flood(flood, newcomer):
    async def run():
        queue, served = FairQueue(), []

        async def call(caller):
            assert await queue.acquire(caller, 60)
            served.append(caller)
            queue.release(0)

        await asyncio.gather(*map(call, [*flood, newcomer]))
        return served

    served = uvloop.run(run())
    assert served.index(newcomer) == 1 and len(served) == 51


@pytest.mark.parametrize("sent", [b"", b"\x16" + b"no handshake" * 9])
def test_a_silent_or_garbled_connection_is_closed_quietly(api, sent, monkeypatch, caplog):
    monkeypatch.setattr(optional_tls, "FIRST_BYTE_SECONDS", 0.5)

    async def run():
        async with agent(api):
            reader, writer = await asyncio.open_connection(LOOPBACK, api.agents["n1"])
            writer.write(sent)
            await asyncio.wait_for(reader.read(), 60)
            writer.close()

    uvloop.run(run())
    assert not caplog.records
