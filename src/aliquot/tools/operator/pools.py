"""`NVIDIADriver` objects, each of which gives some nodes their driver."""

from typing import NamedTuple

from aliquot.kube.client import Client, Object
from aliquot.model.operator import GPU_PRESENT, POOL_OWNER
from aliquot.model.podspec import field_at
from aliquot.tools.operator.edits import Edit, Fields, Target
from aliquot.tools.operator.nodes import Node
from aliquot.tools.operator.survey import POOLS, Survey, is_enabled, list_if_served


class Pool(NamedTuple):
    name: str
    version: str
    raw: Object

    def has(self, node: Node) -> bool:
        """Releases before 26.7 do not name the owner on the node."""
        if POOL_OWNER in node.labels:
            return node.labels[POOL_OWNER] == self.name
        return node.matches({GPU_PRESENT: "true"} | self.raw["spec"].get("nodeSelector", {}))

    def image(self, version: str) -> str:
        """To a tag, the Operator adds each node's operating system."""
        spec = self.raw["spec"]
        mark = "@" if version.startswith("sha256:") else ":"
        return f"{spec.get('repository', '')}/{spec['image']}{mark}{version}"

    def is_image_of(self, version: str, image: str | None) -> bool:
        return f"{image}-".startswith(f"{self.image(version)}-")

    def edit(self, fields: Fields) -> Edit:
        target = Target("NVIDIADriver", POOLS.resource, self.name, api=POOLS.api)
        return Edit(target, self.raw, fields)


async def read_pools(client: Client, survey: Survey) -> list[Pool]:
    """None, unless the ClusterPolicy leaves the driver to them."""
    uses_pools = field_at(survey.policy, ("spec", "driver", "useNvidiaDriverCRD"))
    if not (uses_pools and is_enabled(survey.policy, "driver")):
        return []
    return [
        Pool(raw["metadata"]["name"], raw["spec"].get("version", ""), raw)
        for raw in await list_if_served(client, POOLS)
    ]
