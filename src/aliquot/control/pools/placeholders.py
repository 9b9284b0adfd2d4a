"""Placeholders as pods. Only the API server has their list, so a new process makes no duplicate."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import count

import msgspec

from aliquot.control.idle_pods import idle_pod
from aliquot.kube.client import ApiError, Client, Ignoring, Object, Selection, list_all, object_path
from aliquot.kube.metadata import annotation_of, conditions_of, name_of
from aliquot.kube.running_config import CONFIG_MAP
from aliquot.model.codec import encode
from aliquot.model.installation import OWN_PRIORITY_CLASS
from aliquot.model.keys import NVIDIA_GPU
from aliquot.model.names import SLICE_LABEL
from aliquot.model.podspec import REQUIRED
from aliquot.model.pools import (
    HOSTNAME,
    PLACEHOLDER_ANNOTATION,
    PLACEHOLDER_LABEL,
    Placeholder,
)
from aliquot.placement.pools.placeholders import Existing, Wanted, changes

log = logging.getLogger(__name__)

LEAST_PRIORITY = -10  # the default of Cluster Autoscaler's --expendable-pods-priority-cutoff
_GONE = 404
# Autoscalers act only on a pod that a scheduler has marked so.
_UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "It asks for a node for GPU pods that wait, and never runs.",
}


class Placeholders:
    def __init__(self, client: Client, namespace: str, clock: Callable[[], float]) -> None:
        self._client = client
        self._namespace = namespace
        self._clock = clock
        self._writing = asyncio.Lock()
        self.withdrawals = 0

    async def bring_to(self, wanted: Sequence[Wanted], withdrawals: int) -> dict[str, ApiError]:
        """Stops at a withdrawal beyond that many, which makes `wanted` old news.

        Returns, by pool, why a placeholder was refused. The others are made all the same.
        """
        existing = await self._list()
        to_delete, to_create = changes(existing, wanted)
        await self._delete(to_delete)
        for unmarked in (old for old in existing if not old.is_marked and old not in to_delete):
            await self._mark(unmarked.name)
        taken, refusals = {old.name for old in existing}, {}
        names = (name for n in count() if (name := f"aliquot-placeholder-{n}") not in taken)
        owner = await self._owner() if to_create else {}
        for placeholder, name in zip(to_create, names, strict=False):
            async with self._writing:
                if self.withdrawals != withdrawals:
                    break
                try:
                    await self._create(placeholder_pod(placeholder, name, owner))
                except ApiError as error:
                    if error.status not in (400, 403, 422):
                        raise
                    refusals[placeholder.pool] = error
                    continue
                await self._mark(name)
        if to_delete or to_create:
            log.info("keeping %d placeholders, in place of %d", len(wanted), len(existing))
        return refusals

    async def withdraw(self, pool: str, most_cards: int | None = None) -> None:
        """The newest first."""
        self.withdrawals += 1
        async with self._writing:
            chosen, cards = [], 0
            for old in sorted(await self._list(f"={pool}"), key=lambda old: old.age):
                if most_cards is None or cards < most_cards:
                    chosen.append(old)
                    cards += old.placeholder.gpus if old.placeholder else 0
            await self._delete(chosen)

    async def _create(self, pod: Object) -> None:
        """A cluster's default PriorityClass may be one that Cluster Autoscaler passes over."""
        made = await self._client.create("pods", self._namespace, pod)
        if made["spec"].get("priority", 0) < LEAST_PRIORITY:
            await self._client.delete(object_path("pods", name_of(pod), self._namespace))
            pod["spec"]["priorityClassName"] = OWN_PRIORITY_CLASS
            await self._client.create("pods", self._namespace, pod)

    async def _list(self, value: str = "") -> list[Existing]:
        selection = Selection("pods", namespace=self._namespace, labels=PLACEHOLDER_LABEL + value)
        now = self._clock()
        return await list_all(self._client, selection, lambda raw: _existing(raw, now))

    async def _delete(self, placeholders: Iterable[Existing]) -> None:
        async def delete(name: str) -> None:
            with Ignoring(_GONE):
                await self._client.delete(object_path("pods", name, self._namespace))

        await asyncio.gather(*(delete(old.name) for old in placeholders))

    async def _mark(self, name: str) -> None:
        path = f"{object_path('pods', name, self._namespace)}/status"
        with Ignoring(_GONE):
            await self._client.patch(path, {"status": {"conditions": [_UNSCHEDULABLE]}})

    async def _owner(self) -> Object:
        """An object of the release, so that no placeholder orders nodes after an uninstall."""
        found = await self._client.get(object_path("configmaps", CONFIG_MAP, self._namespace))
        uid = found["metadata"]["uid"]
        return {"apiVersion": "v1", "kind": "ConfigMap", "name": CONFIG_MAP, "uid": uid}


def _existing(raw: Object, now: float) -> Existing:
    created = datetime.fromisoformat(raw["metadata"]["creationTimestamp"]).timestamp()
    placeholder, _ = annotation_of(raw, PLACEHOLDER_ANNOTATION, Placeholder)
    is_marked = "PodScheduled" in conditions_of(raw, "False")
    return Existing(name_of(raw), placeholder, now - created, is_marked)


def placeholder_pod(placeholder: Placeholder, name: str, owner: Object) -> Object:
    """It fits only a node without slices, and every autoscaler knows what it asks for."""
    cpu, memory = placeholder.host
    resources = {
        "requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"},
        "limits": {NVIDIA_GPU: str(placeholder.gpus)},
    }
    slices = {
        "topologyKey": HOSTNAME,
        "labelSelector": {"matchExpressions": [{"key": SLICE_LABEL, "operator": "Exists"}]},
        "namespaceSelector": {},
    }
    affinity: Object = {"podAntiAffinity": {REQUIRED: [slices]}}
    if placeholder.terms:
        terms = [{"matchExpressions": msgspec.to_builtins(term)} for term in placeholder.terms]
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
    metadata = {
        "name": name,
        "labels": {PLACEHOLDER_LABEL: placeholder.pool},
        "annotations": {PLACEHOLDER_ANNOTATION: encode(placeholder)},
        "ownerReferences": [owner],
    }
    spec = {
        "nodeSelector": dict(placeholder.labels),
        "affinity": affinity,
        "tolerations": [toleration.as_json() for toleration in placeholder.tolerations],
    }
    return idle_pod(metadata, spec, resources)
