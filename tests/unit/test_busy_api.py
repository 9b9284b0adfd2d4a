"""An API server that is overloaded, ends its watches, or holds JSON that is hard to read."""

import asyncio
import json
from typing import NamedTuple

import pytest
from aiohttp import web

from aliquot.control.scheduler.leadership import Leadership
from aliquot.kube import client as kube_client
from aliquot.kube import informer
from aliquot.kube.client import ApiError, Client, Selection
from aliquot.kube.decoding import decode_object
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.kube.lease import read_term
from aliquot.kube.running_config import publish_config
from aliquot.model.config import Config
from aliquot.serving.http import listening

EMPTY_LIST = {"items": [], "metadata": {"resourceVersion": "1"}, "spec": {}}


class Time:
    """Stands in for `time` and `asyncio` in the modules that wait."""

    def __init__(self):
        self.pauses, self.elapsed = [], 0

    def monotonic(self):
        return sum(self.pauses) + self.elapsed

    async def sleep(self, seconds):
        self.pauses.append(seconds)


class Item(NamedTuple):
    key: str


class Api:
    """Gives the scripted answers in turn, and then ends whatever still runs."""

    def __init__(self, folder):
        self.time, self.calls, self._kubeconfig = Time(), [], folder / "config"

    def play(self, use, *answers):
        return asyncio.run(self._play(use, list(answers)))

    async def _play(self, use, answers):
        async def answer(request):
            self.calls.append("watch" if "watch" in request.query else request.method)
            if not answers:
                using.cancel()
            return answers.pop(0)() if answers else web.Response()

        async with listening([web.route("*", "/{path:.*}", answer)], "127.0.0.1", 0) as port:
            config = {
                "current-context": "a",
                "contexts": [{"name": "a", "context": {"cluster": "a"}}],
                "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            }
            self._kubeconfig.write_text(json.dumps(config))
            async with Client(ClusterChoice(str(self._kubeconfig))) as client:
                using = asyncio.create_task(use(client))
                await asyncio.wait([using])
                return None if using.cancelled() else using.result()


@pytest.fixture
def api(tmp_path, monkeypatch):
    api = Api(tmp_path)
    for module in (kube_client, informer):
        monkeypatch.setattr(module, "time", api.time)
        monkeypatch.setattr(module, "asyncio", api.time)
    return api


def fine():
    return web.json_response(EMPTY_LIST)


def busy(seconds):
    headers = {} if seconds is None else {"Retry-After": str(seconds)}
    return lambda: web.Response(status=429, text="Too many requests", headers=headers)


def follow(client):
    return informer.Informer(client, Selection("pods"), Item, print).run()


def test_a_429_is_tried_again_when_the_server_says(api):
    answers = busy(3), busy(32), busy(None), busy("soon"), fine
    assert api.play(lambda client: client.get("/version"), *answers) == EMPTY_LIST
    assert api.time.pauses == [3, 32, 1, 1]


def test_a_command_gives_up_on_a_server_that_stays_busy(api):
    with pytest.raises(ApiError, match="Too many requests"):
        api.play(lambda client: client.get("/version"), *[busy(16)] * 9)
    assert api.time.pauses == [16, 16]


def test_a_bind_is_not_sent_long_after_its_decision(api):
    with pytest.raises(ApiError) as raised:
        pod = {"name": "a", "namespace": "b"}
        api.play(lambda client: client.bind(pod, "node"), busy(1), busy(8), fine)
    assert raised.value.had_no_effect and api.time.pauses == [1]


def test_a_disruption_budgets_429_is_a_refusal(api):
    status = {"message": "no", "details": {"causes": [{"reason": "DisruptionBudget"}]}}
    with pytest.raises(ApiError) as raised:
        refusal = web.json_response(status, status=429, headers={"Retry-After": "1"})
        api.play(lambda client: client.evict("a", "b", "c"), lambda: refusal, fine)
    assert (raised.value.status, api.calls) == (429, ["POST"])


def test_a_starting_server_outlasts_any_number_of_429s(api):
    async def start(client):
        pods = informer.Informer(client, Selection("pods"), Item, print)
        await Leadership("here", lambda: read_term(client, "own"), [pods], lambda: 0).sync()
        await publish_config(client, "own", Config())
        return "started"

    assert api.play(start, *[*[busy(32)] * 20, fine] * 3) == "started"
    assert api.time.pauses == [32] * 60


def test_a_watch_that_ends_at_once_is_reopened_after_growing_pauses(api):
    def lasting():
        api.time.elapsed += 240
        return web.Response()

    api.play(follow, fine, *[web.Response] * 5, lasting, web.Response)
    assert api.time.pauses == [1, 2, 4, 8, 8, 1] and api.calls.count("GET") == 1


def test_a_watch_that_always_fails_causes_fewer_and_fewer_lists(api):
    api.play(follow, *[fine, lambda: web.Response(status=500)] * 4)
    assert api.time.pauses == [1, 2, 4, 8]


def test_a_throttled_watch_waits_as_asked_and_does_not_list_again(api):
    status = {"code": 429, "message": "busy", "details": {"retryAfterSeconds": 20}}
    midway = json.dumps({"type": "ERROR", "object": status}) + "\n"
    api.play(follow, fine, busy(5), lambda: web.Response(text=midway))
    assert (api.time.pauses, api.calls) == ([5, 20], ["GET", "watch", "watch", "watch"])


@pytest.mark.parametrize(
    "fields",
    [b'{"f:}\\"":' * 9000 + b"{}" + b"}" * 9000, b'{"f:\xff":{}}'],
    ids=["deep", "latin-1"],
)
def test_one_objects_managed_fields_do_not_hide_the_others(fields):
    data = b'{"items": [{"fieldsV1": %s, "name": "odd"}, {"name": "[next]"}]}' % fields
    assert [item["name"] for item in decode_object(data)["items"]] == ["odd", "[next]"]


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ('pods is forbidden: User "a" cannot list resource "pods"', "; ask for that permission"),
        ('admission webhook "resize.pods.aliquot.dev" denied the request: too large', ""),
        ('pods "a" is forbidden: exceeded quota: gpus', ""),
    ],
)
def test_only_a_missing_permission_is_called_one(api, message, fix):
    with pytest.raises(ApiError) as refusal:
        api.play(
            lambda client: client.get("/api"),
            lambda: web.json_response({"message": message}, status=403),
        )
    assert str(refusal.value).endswith(message + fix)
