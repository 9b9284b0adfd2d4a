"""The node labels that NVIDIA's GPU Feature Discovery would set."""

import re

from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.keys import NVIDIA_PREFIX, SHARED_SUFFIX

# By the least compute capability of each.
_FAMILIES = (
    ((10, 0), "blackwell"),
    ((9, 0), "hopper"),
    ((8, 9), "ada-lovelace"),
    ((8, 0), "ampere"),
    ((7, 5), "turing"),
    ((7, 0), "volta"),
    ((6, 0), "pascal"),
    ((5, 0), "maxwell"),
)
_LONGEST_VALUE = 63
# The keys that it can set. An admission policy lets an agent change no other label.
FEATURE_KEYS = (
    "^nvidia[.]com/(mig[.]strategy|(mig|mps)[.]capable|cuda[.]driver-version[.]full"
    "|gpu[.](family|compute[.](major|minor))"
    "|(gpu|mig-.+)[.](product|count|memory|replicas|sharing-strategy))$"
)


def feature_labels(inventory: Inventory) -> dict[str, str]:
    """Like NVIDIA's, the `gpu.` labels describe the first card of a mixed node."""
    if not inventory.gpus:
        return {}
    first = inventory.gpus[0]
    instances = [gpu for gpu in inventory.gpus if gpu.mig]
    labels: dict[str, object] = {
        "mig.strategy": inventory.mig_strategy,
        "mig.capable": inventory.mig_capable or any(gpu.in_mig_mode for gpu in inventory.gpus),
        "mps.capable": any(gpu.offer.mps for gpu in inventory.gpus),
        "cuda.driver-version.full": inventory.driver_version,
    }
    if instances and inventory.mig_strategy == "single":
        labels |= _describe("gpu", instances)
    else:
        labels |= _describe("gpu", [g for g in inventory.gpus if not g.mig] or [first], cards=True)
        labels["gpu.count"] = len({gpu.index for gpu in inventory.gpus})
    if inventory.mig_strategy == "mixed":
        for profile in {gpu.mig.profile for gpu in instances if gpu.mig}:
            alike = [gpu for gpu in instances if gpu.mig and gpu.mig.profile == profile]
            labels |= _describe(f"mig-{profile.replace('+', '.')}", alike)
    if capability := inventory.compute_capability:
        labels["gpu.compute.major"], labels["gpu.compute.minor"] = capability
        labels["gpu.family"] = family_of(capability)
    return {NVIDIA_PREFIX + key: text for key, value in labels.items() if (text := _text(value))}


def family_of(capability: tuple[int, int]) -> str:
    return next((name for least, name in _FAMILIES if capability >= least), "")


def _describe(prefix: str, gpus: list[Gpu], cards: bool = False) -> dict[str, object]:
    gpu = gpus[0]
    parent = (gpu.mig or gpu.on_demand) if cards else None
    replicas = 1 if parent else gpu.offer.replicas
    product = gpu.model + (f" MIG {gpu.mig.profile}" if gpu.mig and not cards else "")
    if replicas > 1 and not gpu.offer.resource.endswith(SHARED_SUFFIX):
        product += " SHARED"
    strategy = "mps" if gpu.offer.mps else "time-slicing"
    return {
        f"{prefix}.product": product,
        f"{prefix}.count": len(gpus),
        f"{prefix}.memory": parent.card_mib if parent else gpu.memory_mib,
        f"{prefix}.replicas": replicas,
        f"{prefix}.sharing-strategy": strategy if replicas > 1 else "none",
    }


def _text(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    words = re.sub(r"[^A-Za-z0-9._ -]", "", text).split()
    return "-".join(words)[:_LONGEST_VALUE].strip("._-")
