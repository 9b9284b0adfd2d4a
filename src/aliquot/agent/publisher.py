"""Keeps the node's Inventory annotation true."""

import asyncio
import logging

import msgspec

from aliquot.agent.hardware import Hardware
from aliquot.agent.witness import Witness
from aliquot.kube.client import ApiError, Client, Selection, object_path
from aliquot.kube.informer import Informer
from aliquot.kube.objects import live_node
from aliquot.model.codec import encode
from aliquot.model.inventory import Inventory
from aliquot.model.names import INVENTORY_ANNOTATION
from aliquot.serving.lifetime import wait_at_most

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0


class Publisher:
    """A pod that reaches the kubelet while the plugin is away fails for good, so that is said."""

    def __init__(self, client: Client, node: str, hardware: Hardware, witness: Witness) -> None:
        self._client = client
        self._name = node
        self._hardware = hardware
        self._witness = witness
        self._registered = False
        self._stopping = False
        self._changed = asyncio.Event()
        selection = Selection("nodes", f"metadata.name={node}")
        self.node = Informer(client, selection, live_node, lambda *_: self.recheck())

    def recheck(self) -> None:
        self._changed.set()

    def set_registered(self, registered: bool) -> None:
        self._registered = registered
        self.recheck()

    async def run(self) -> None:
        while True:
            await wait_at_most(RETRY_SECONDS, self._changed)
            published = self.node.items.get(self._name)
            if published and published.inventory != self._truth():
                await self._publish()

    async def announce_stop(self) -> None:
        self._stopping = True
        await self._publish()

    def _truth(self) -> Inventory:
        inventory = self._hardware.inventory
        reason = inventory.withheld or self._witness.why_node_is_unfit
        if self._stopping or not self._registered:
            reason = "its agent has stopped" if self._stopping else "its agent is not connected"
        return msgspec.structs.replace(
            inventory, withheld=reason, sightings=self._witness.sightings
        )

    async def _publish(self) -> None:
        annotation = {INVENTORY_ANNOTATION: encode(self._truth())}
        try:
            await self._client.annotate(object_path("nodes", self._name), annotation)
        except ApiError as error:
            log.warning("cannot publish the Inventory: %s", error)
