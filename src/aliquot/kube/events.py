"""Tells a pod's owner something, where they already look."""

from datetime import UTC, datetime

from aliquot.kube.client import Client
from aliquot.kube.objects import LivePod


async def warn_about(client: Client, pod: LivePod, reason: str, message: str) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name}
    event = {
        "metadata": {"generateName": "aliquot-"},
        "involvedObject": about | {"uid": pod.key},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "aliquot", "host": pod.node},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    await client.create("events", pod.namespace, event)
