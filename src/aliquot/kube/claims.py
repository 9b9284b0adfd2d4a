"""Reads claims and their templates, and finds out whether the cluster honours capacity."""

import asyncio
import time
from collections.abc import Iterable

from aliquot.kube.client import Client, Ignoring, Object, Selection, list_all, object_path
from aliquot.model.claims import API, DEVICE_CLASS, MEMORY, Claims, why_off
from aliquot.model.config import Config
from aliquot.model.podspec import ResourceClaim, field_at

PATH = f"/apis/{API}"
TEMPLATES, SHARED = "resourceclaimtemplates", "resourceclaims"
MOST_LOOKED_UP = 128  # of one pod
POLL_SECONDS = 0.25

_SPEC = {TEMPLATES: ("spec", "spec"), SHARED: ("spec",)}


async def why_claims_are_off(client: Client, own_namespace: str, config: Config) -> str:
    """By a dry run, since nothing else shows a managed cluster's gates."""
    exactly = {"deviceClassName": DEVICE_CLASS, "capacity": {"requests": {MEMORY: "1Gi"}}}
    claim = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    template = {"metadata": {"generateName": "trial-"}, "spec": {"spec": claim}}
    path, kept = Selection(TEMPLATES, namespace=own_namespace, api=PATH).path, None
    with Ignoring(404):
        made = await client.post(f"{path}?dryRun=All", template)
        kept = field_at(made, ("spec", "spec", "devices", "requests", 0, "exactly", "capacity"))
    return why_off((await client.get("/version"))["gitVersion"], bool(kept), config.dra_alpha)


async def look_up(
    client: Client, namespace: str, named: Iterable[ResourceClaim], patience: float = 0
) -> Claims:
    """Helm creates a template just after its workload, so one that is absent is waited for."""
    deadline, absent = time.monotonic() + patience, set()
    found: dict[str, dict[str, Object]] = {TEMPLATES: {}, SHARED: {}}

    async def read(resource: str, name: str) -> None:
        while True:
            with Ignoring(404):
                raw = await client.get(object_path(resource, name, namespace, PATH))
                found[resource][name] = field_at(raw, _SPEC[resource])
                return
            if resource == SHARED or time.monotonic() >= deadline:
                absent.update([name] * (resource == TEMPLATES))
                return
            await asyncio.sleep(POLL_SECONDS)

    pairs = (
        ((TEMPLATES, c.resource_claim_template_name), (SHARED, c.resource_claim_name))
        for c in named
    )
    wanted = list(dict.fromkeys(each for pair in pairs for each in pair if each[1]))
    with Ignoring(400, 403):
        for each in wanted[:MOST_LOOKED_UP]:
            await read(*each)
    return Claims(found[TEMPLATES], found[SHARED], frozenset(absent))


async def read_templates(client: Client) -> dict[str, dict[str, Object]]:
    """By namespace and name, as far as the person may list them."""
    found: dict[str, dict[str, Object]] = {}
    with Ignoring(403, 404):
        for raw in await list_all(client, Selection(TEMPLATES, api=PATH), dict):
            own = found.setdefault(raw["metadata"]["namespace"], {})
            own[raw["metadata"]["name"]] = field_at(raw, _SPEC[TEMPLATES])
    return found
