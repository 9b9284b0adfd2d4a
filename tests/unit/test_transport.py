"""The API client behaves the same over httpx's connections and over aiohttp's."""

import asyncio
import json
import ssl

import pytest
import trustme
from aiohttp import web

from aliquot.kube import client
from aliquot.kube.client import ApiError, Client, Selection
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.kube.transport import AiohttpTransport
from aliquot.serving.http import listening

binds, statuses = [], []


async def answer(request):
    if "watch" in request.query:
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b'{"type": "ADDED", "object": {"a": 1}}\n{"type": ')
        request.transport.close()
        return response
    if request.path.endswith("silent"):
        await asyncio.sleep(1.5)
    if request.path.endswith("binding"):
        binds.append((request.headers["Authorization"], (await request.json())["target"]["name"]))
        return web.json_response({"message": "no"}, status=statuses.pop(0))
    seen = {"path": request.raw_path, "body": await request.text(), "message": "not yours"}
    seen["token"] = request.headers["Authorization"]
    response = web.json_response(seen, status=403 if request.path.endswith("secret") else 200)
    response.enable_compression()
    return response


@pytest.fixture(params=[None, AiohttpTransport])
def call(request, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")

    async def run(use, name):
        async with listening(
            [web.route("*", "/api/{rest:.*}", answer)], "127.0.0.1", 0, tls
        ) as port:
            cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.crt"}
            config = {
                "current-context": "a",
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [{"name": "a", "cluster": cluster | {"tls-server-name": name}}],
                "users": [{"name": "a", "user": {"token": "t"}}],
            }
            (tmp_path / "config").write_text(json.dumps(config))
            async with Client(ClusterChoice(str(tmp_path / "config")), request.param) as api:
                return await use(api)

    return lambda use, name="api.test": asyncio.run(run(use, name))


def test_a_call_carries_its_path_body_and_token(call):
    seen = call(lambda api: api.create("events", "a/b c", {"k": "é"}))
    assert (seen["path"], seen["token"]) == ("/api/v1/namespaces/a%2Fb%20c/events", "Bearer t")
    assert json.loads(seen["body"]) == {"k": "é"}


@pytest.mark.parametrize(
    ("path", "name", "status"),
    [("secret", "api.test", 403), ("silent", "api.test", 0), ("pods", "another.test", 0)],
)
def test_a_refusal_silence_and_a_wrong_certificate_are_errors(
    call, monkeypatch, path, name, status
):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.2 if path == "silent" else 60)
    with pytest.raises(ApiError) as raised:
        call(lambda api: api.get(f"/api/v1/{path}"), name)
    assert raised.value.status == status


def test_a_bind_is_sent_once_and_its_refusal_keeps_its_status(call):
    async def bind_twice(api):
        await api.get("/api/v1/pods")
        for node in "ab":
            await api.bind({"name": "p", "namespace": "n"}, node)

    binds[:], statuses[:] = [], [201, 500]
    with pytest.raises(ApiError, match="answered: no") as raised:
        call(bind_twice)
    assert (raised.value.status, binds) == (500, [("Bearer t", "a"), ("Bearer t", "b")])


@pytest.mark.parametrize("call", [AiohttpTransport], indirect=True)
def test_a_bind_with_a_stale_token_goes_the_way_that_renews_it(call):
    async def bind(api):
        await api.get("/api/v1/pods")
        api._http.auth = ("re", "newed")
        await api.bind({"name": "p", "namespace": "n"}, "a")

    binds[:], statuses[:] = [], [401, 201]
    call(bind)
    assert [token.split()[0] for token, _ in binds] == ["Bearer", "Basic"]


def test_a_watch_that_is_cut_is_an_error(call):
    async def follow(api):
        return [event async for event in api.watch(Selection("pods"), "1")]

    with pytest.raises(ApiError, match="no cluster answers"):
        call(follow)
