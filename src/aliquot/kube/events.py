"""Tells an object's owner something, where they already look."""

from datetime import UTC, datetime
from typing import NamedTuple

from aliquot.kube.client import Client
from aliquot.model.reasons import GOOD_NEWS


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str
    uid: str  # kubectl finds a node's events by its name here


async def record_event(
    client: Client, about: Subject, reason: str, message: str, node: str
) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"generateName": "aliquot-"},
        "involvedObject": {"apiVersion": "v1", **about._asdict()},
        "type": "Normal" if reason in GOOD_NEWS else "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "aliquot", "host": node},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    await client.create("events", about.namespace or "default", event)
