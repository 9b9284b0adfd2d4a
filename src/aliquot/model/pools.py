"""Autoscaled pools: which nodes are theirs, and the pods that ask for more."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from aliquot.model.codec import Value
from aliquot.model.config import Pool, Toleration
from aliquot.model.host import Host
from aliquot.model.inventory import Gpu, Inventory, Offer
from aliquot.model.names import PREFIX
from aliquot.model.podspec import Requirement

PLACEHOLDER_LABEL = PREFIX + "placeholder"  # Its value is the pool's name.
PLACEHOLDER_ANNOTATION = PLACEHOLDER_LABEL
PLACEHOLDER_SCHEDULER = "aliquot-placeholder"  # There is no such scheduler.
# Cluster Autoscaler knows the prefix, and counts a node with this taint as still on its way.
STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/aliquot"
HOSTNAME = "kubernetes.io/hostname"

# A node must meet all requirements of one term. With no term, any node will do.
Terms = tuple[tuple[Requirement, ...], ...]


class Placeholder(Value, frozen=True, kw_only=True):
    """Stands for the pods that would share some cards of a new node."""

    pool: str
    labels: tuple[tuple[str, str], ...]  # the pool's
    gpus: int = 1
    terms: Terms = ()
    host: Host = Host()
    tolerations: tuple[Toleration, ...] = ()

    @property
    def shape(self) -> tuple[object, ...]:
        """What cannot differ, if one placeholder is to do for another."""
        return self.pool, self.labels, self.gpus, self.terms


def pool_of(pools: Iterable[Pool], labels: Mapping[str, str]) -> Pool | None:
    return next((pool for pool in pools if pool.labels.items() <= labels.items()), None)


@lru_cache
def inventory_of(pool: Pool) -> Inventory:
    """Of a new node, by the config's word."""
    gpus = (
        Gpu(
            uuid=f"GPU-new-{index}",
            index=index,
            model=pool.model,
            memory_mib=pool.memory_mib,
            offer=Offer(resource=pool.resource, replicas=pool.replicas),
        )
        for index in range(pool.gpus_per_node)
    )
    return Inventory(gpus=tuple(gpus))


def count_cards(gpus: Iterable[Gpu]) -> int:
    """A card's MIG instances count as one."""
    return len({gpu.index for gpu in gpus})
