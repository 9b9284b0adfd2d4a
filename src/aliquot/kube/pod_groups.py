"""The objects that hold gangs' sizes. Each project has a kind named PodGroup."""

from functools import partial
from typing import NamedTuple

from aliquot.kube.client import Client, Ignoring, Object, Selection, list_all
from aliquot.model.gang import API_GROUPS, Gang, least_size

RESOURCE = "podgroups"


class PodGroup(NamedTuple):
    gang: Gang
    size: int

    @property
    def key(self) -> str:
        return self.gang.key


def pod_group(api_group: str, raw: Object) -> PodGroup:
    metadata = raw["metadata"]
    return PodGroup(Gang(metadata["namespace"], metadata["name"], api_group), least_size(raw))


async def served_pod_groups(client: Client, api_group: str) -> Selection | None:
    """Kubernetes' own have had another version in each release."""
    with Ignoring(404):
        for version in (await client.get(f"/apis/{api_group}"))["versions"]:
            api = f"/apis/{version['groupVersion']}"
            if any(each["name"] == RESOURCE for each in (await client.get(api))["resources"]):
                return Selection(RESOURCE, api=api)
    return None


async def read_sizes(client: Client) -> dict[Gang, int]:
    """From every PodGroup that may be read."""
    sizes: dict[Gang, int] = {}
    for api_group in sorted(API_GROUPS):
        with Ignoring(403, 404):
            if selection := await served_pod_groups(client, api_group):
                sizes |= dict(await list_all(client, selection, partial(pod_group, api_group)))
    return sizes
