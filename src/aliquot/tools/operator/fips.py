"""Which nodes are in FIPS mode, and whether an image is listed as fit for them."""

from collections.abc import Collection

from aliquot.kube.client import Client, Selection
from aliquot.model.errors import BadInputError
from aliquot.model.podspec import field_at
from aliquot.tools.operator.nodes import Node
from aliquot.tools.operator.pools import Pool
from aliquot.tools.operator.survey import list_if_served

_MACHINE_CONFIGS = Selection("machineconfigs", api="/apis/machineconfiguration.openshift.io/v1")
_FEATURE = "feature.node.kubernetes.io/"
_TAGGED_BY_MAJOR_VERSION = ("ol", "rocky", "rhel")


async def require_listed_image(
    client: Client, pool: Pool, nodes: list[Node], version: str, listed: Collection[str]
) -> None:
    configs = await list_if_served(client, _MACHINE_CONFIGS)
    everywhere = any(field_at(config, ("spec", "fips")) for config in configs)
    image = pool.image(version)
    for node in nodes:
        sign = fips_sign(node) or "OpenShift's MachineConfig" * everywhere
        if sign and image not in listed and image + _tag_suffix(pool, node) not in listed:
            raise BadInputError(
                f"{node.name} is in FIPS mode, by {sign}, and {image} is not listed as fit for "
                "that; if it is, list it with --fips-image"
            )


def fips_sign(node: Node) -> str | None:
    """Kubernetes has no field for it."""
    for key, value in node.labels.items():
        if "fips" in key.lower() and value.lower() in ("true", "1", "enabled", "on", "yes"):
            return f"its label {key}"
    for field, meaning in (("kernelVersion", "kernel"), ("osImage", "system")):
        if "fips" in (text := node.info(field)).lower():
            return f"its {meaning} {text}"
    return None


def _tag_suffix(pool: Pool, node: Node) -> str:
    system, release, kernel = (
        node.labels.get(_FEATURE + key, "")
        for key in ("system-os_release.ID", "system-os_release.VERSION_ID", "kernel-version.full")
    )
    if system in _TAGGED_BY_MAJOR_VERSION:
        release = release.partition(".")[0]
    return f"-{kernel}" * bool(pool.raw["spec"].get("usePrecompiled")) + f"-{system}{release}"
