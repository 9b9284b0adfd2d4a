import asyncio
from typing import NamedTuple

import pytest

from aliquot.kube import informer
from aliquot.kube.client import ApiError, Selection


class Item(NamedTuple):
    key: str


class ScriptedApi:
    def __init__(self, lists, watches):
        self.lists, self.watches, self.watched_from = lists, watches, []

    async def list(self, selection, keep):
        names, version = self.lists.pop(0)
        return [Item(name) for name in names], version

    async def watch(self, selection, version):
        self.watched_from.append(version)
        for step in self.watches.pop(0):
            if isinstance(step, Exception):
                raise step
            event, name, version = step
            yield event, {"metadata": {"name": name, "resourceVersion": version}}


def test_a_deletion_missed_during_a_broken_watch_is_reported(monkeypatch):
    monkeypatch.setattr(informer, "RETRY_SECONDS", 0)
    api = ScriptedApi(
        lists=[("ab", "1"), ("bc", "9")],
        watches=[
            [("ADDED", "c", "2"), ("BOOKMARK", "", "5")],
            [ApiError(410, "gone")],
            [EOFError()],
        ],
    )
    changes = []
    watcher = informer.Informer(
        api,
        Selection("pods"),
        lambda raw: Item(raw["metadata"]["name"]),
        lambda key, item: changes.append(("+" if item else "-") + key),
    )
    with pytest.raises(EOFError):
        asyncio.run(watcher.run())
    assert changes == ["+a", "+b", "+c", "-a"]
    assert api.watched_from == ["1", "5", "9"]
