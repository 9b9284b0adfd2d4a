import asyncio

import pytest

from aliquot.kube import events
from aliquot.kube.client import ApiError
from aliquot.kube.events import Event, Recorder, Subject
from tests.support.agent import in_a_loop, until

POD, OTHER = (Subject("Pod", "team", name, name) for name in "ab")


class Api:
    def __init__(self, *statuses):
        self.sent, self.statuses = [], list(statuses)
        self.recorder = Recorder(self)

    async def create(self, resource, namespace, event):
        if self.statuses:
            raise ApiError(self.statuses.pop(0), "no")
        self.sent.append((event["involvedObject"]["name"], event["reason"], event["count"]))

    def record(self, about, reason):
        self.recorder.record(Event(about, reason, "message", "n1"))


@in_a_loop
async def test_repeats_go_out_as_one_event_with_their_count(monkeypatch):
    monkeypatch.setattr(events, "REPEAT_SECONDS", 1)
    api = Api()
    for _ in range(5):
        api.record(POD, "Ended")
        for _ in range(5):
            await asyncio.sleep(0)
    await api.recorder.flush(60)
    assert api.sent == [("a", "Ended", 1), ("a", "Ended", 4)]


@in_a_loop
async def test_only_a_repeat_of_a_subjects_last_event_is_held_back(monkeypatch):
    monkeypatch.setattr(events, "REPEAT_SECONDS", 3600)
    api = Api()
    news = [(POD, "Unhealthy"), (OTHER, "Unhealthy"), (POD, "Recovered"), (POD, "Unhealthy")]
    for count, (about, reason) in enumerate(news, start=1):
        if count > 2:
            api.record(OTHER, "Unhealthy")
        api.record(about, reason)
        await until(lambda count=count: len(api.sent) >= count)
    assert api.sent == [(about.name, reason, 1) for about, reason in news]


@pytest.mark.parametrize(("statuses", "is_sent"), [((429, 429), True), ((403,), False)])
@in_a_loop
async def test_a_busy_api_is_asked_again_and_a_refusing_one_is_not(monkeypatch, statuses, is_sent):
    monkeypatch.setattr(events, "RETRY_SECONDS", 0)
    api = Api(*statuses)
    api.record(POD, "Ended")
    await api.recorder.flush(60)
    assert api.sent == [("a", "Ended", 1)] * is_sent


@in_a_loop
async def test_what_waits_is_bounded(monkeypatch):
    monkeypatch.setattr(events, "MOST_WAITING", 3)
    api = Api()
    for reason in "abcde":
        api.record(POD, reason)
    await api.recorder.flush(60)
    assert [reason for _, reason, _ in api.sent] == ["a", "b", "c"]
