"""Keeps the node's Inventory annotation and its feature labels true."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import structs

from aliquot.kube.client import ApiError, Client, Object, Selection, field_value, object_path
from aliquot.kube.informer import Informer
from aliquot.kube.objects import live_node
from aliquot.model.codec import encode
from aliquot.model.endpoint import Endpoint
from aliquot.model.features import feature_labels
from aliquot.model.inventory import Inventory
from aliquot.model.names import ENDPOINT_ANNOTATION, INVENTORY_ANNOTATION
from aliquot.model.withholding import AGENT_NOT_CONNECTED, AGENT_STOPPED
from aliquot.serving.lifetime import wait_at_most

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
ANNOUNCING_SECONDS = 300.0
FEATURE_DISCOVERY_LABEL = "nvidia.com/gfd.timestamp"


class OwnNode(NamedTuple):
    key: str
    inventory: Inventory | None
    labels: dict[str, str]
    withdrawn: frozenset[str]  # resources of which it has none left


class Publisher:
    """A pod that reaches the kubelet while the plugin is away fails for good, so that is said."""

    def __init__(self, client: Client, node: str, describe: Callable[[OwnNode], Inventory]) -> None:
        self._client = client
        self._name = node
        self._describe = describe
        self._registered = False
        self._stopping = self._has_failed = False
        self._changed = asyncio.Event()
        selection = Selection("nodes", f"metadata.name={field_value(node)}")
        self.node = Informer(client, selection, _own_node, lambda *_: self.recheck())

    @property
    def why_not_serving(self) -> str:
        if self._stopping:
            return "it is stopping"
        return "" if self._registered else "the kubelet is not connected"

    def recheck(self) -> None:
        self._changed.set()

    def set_registered(self, registered: bool) -> None:
        self._registered = registered
        self.recheck()

    async def run(self) -> None:
        while True:
            await wait_at_most(RETRY_SECONDS if self._has_failed else None, self._changed)
            await self._publish()

    async def announce_stop(self) -> None:
        self._stopping = True
        await self._publish()

    async def _publish(self) -> None:
        node, self._has_failed = self.node.items.get(self._name), False
        if node is None:
            return
        inventory = self._describe(node)
        if self._stopping or not self._registered:
            reason = AGENT_STOPPED if self._stopping else AGENT_NOT_CONNECTED
            inventory = structs.replace(inventory, withheld=reason)
        earlier = node.inventory.labels if node.inventory else {}
        ours, changes = settle_labels(feature_labels(inventory), earlier, node.labels)
        inventory = structs.replace(inventory, labels=ours)
        if inventory == node.inventory and not changes and not self._stopping:
            return
        metadata = {"annotations": {INVENTORY_ANNOTATION: encode(inventory)}, "labels": changes}
        try:
            await self._client.patch(object_path("nodes", self._name), {"metadata": metadata})
        except ApiError as error:
            log.warning("cannot publish the Inventory: %s", error)
            self._has_failed = True


async def keep_announcing(client: Client, node: str, endpoint: Endpoint) -> None:
    """A patch that changes nothing writes nothing, so this only matters to a node made anew."""
    while True:
        pause = ANNOUNCING_SECONDS
        try:
            await client.annotate(
                object_path("nodes", node), {ENDPOINT_ANNOTATION: encode(endpoint)}
            )
        except ApiError as error:
            log.warning("cannot say where `top` finds this agent: %s", error)
            pause = RETRY_SECONDS
        await asyncio.sleep(pause)


def settle_labels(
    wanted: Mapping[str, str], earlier: Mapping[str, str], present: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str | None]]:
    """The labels that are now ours, and the patch. One that somebody else has set is theirs."""
    if FEATURE_DISCOVERY_LABEL in present:
        return {}, {}
    still_ours = {key for key, value in earlier.items() if present.get(key) == value}
    ours = {key: value for key, value in wanted.items() if key in still_ours or key not in present}
    changes = {key: ours.get(key) for key in still_ours | ours.keys()}
    return ours, {key: value for key, value in changes.items() if present.get(key) != value}


def _own_node(raw: Object) -> OwnNode:
    allocatable = raw.get("status", {}).get("allocatable", {})
    return OwnNode(
        key=raw["metadata"]["name"],
        inventory=live_node(raw).inventory,
        labels=raw["metadata"].get("labels", {}),
        withdrawn=frozenset(name for name, amount in allocatable.items() if amount == "0"),
    )
