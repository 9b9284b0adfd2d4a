"""Publishes tickets: devices that stand for a kind of card, and never run out.

Kubernetes' allocator then judges only a claim's selectors, and the room stays in aliquot's books.
"""

import hashlib
import json
import logging
from collections.abc import Callable
from typing import NamedTuple

from aliquot.agent.context import Context, OwnNode
from aliquot.kube.claims import PATH
from aliquot.kube.client import ApiError, Ignoring, Object, Selection, field_value, object_path
from aliquot.kube.informer import Informer
from aliquot.model.claims import COMPUTE, DRIVER, MEMORY
from aliquot.model.inventory import Inventory
from aliquot.model.selectors import attributes_of
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

# For a claim's nth device, the allocator of 1.34 reads the slice's nth, and crashes if there is
# none. A claim may have 32, and one that aliquot has never seen can reach any scheduler.
TICKETS = 32
RETRY_SECONDS = 5.0

_SLICES = "resourceslices"
_ANY_AMOUNT = {"default": "0", "validRange": {"min": "0"}}
_CAPACITY = {name: {"value": "1Ei", "requestPolicy": _ANY_AMOUNT} for name in (MEMORY, COMPUTE)}


class _Published(NamedTuple):
    key: str


def resource_slices(node: OwnNode, inventory: Inventory) -> dict[str, Object]:
    """By name, which follows the contents. 1.34 mixes up a slice's devices: all are alike."""
    slices = {}
    for model, card_mib in {(gpu.model, gpu.card_mib) for gpu in inventory.gpus}:
        attributes = {
            name: {"string" if isinstance(value, str) else "int": value}
            for name, value in attributes_of(model, card_mib).items()
        }
        ticket = {"attributes": attributes, "capacity": _CAPACITY, "allowMultipleAllocations": True}
        devices = [{"name": f"ticket-{number}", **ticket} for number in range(TICKETS)]
        digest = hashlib.sha256(json.dumps([node.name, devices]).encode()).hexdigest()[:16]
        name = f"aliquot-{node.name[:200].rstrip('.-')}-{digest}"
        owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        slices[name] = {
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {"driver": DRIVER, "nodeName": node.name, "pool": pool, "devices": devices},
        }
    return slices


class Tickets:
    def __init__(self, context: Context, is_registered: Callable[[], bool]) -> None:
        self._context = context
        self._is_registered = is_registered
        fields = f"spec.nodeName={field_value(context.settings.node)},spec.driver={DRIVER}"
        self._selection = Selection(_SLICES, fields, api=PATH)
        self._informer = Informer(
            context.client,
            self._selection,
            lambda raw: _Published(raw["metadata"]["name"]),
            context.changes.notify,
            may_be_absent=True,
        )

    async def run(self) -> None:
        """A kubelet that starts deletes them."""
        await run_together(self._informer.run(), self._context.changes.reconcile(self._publish))

    async def _publish(self) -> float | None:
        context, present = self._context, set(self._informer.items)
        if context.node is None or (context.config.serves_claims and not self._is_registered()):
            return None
        is_on = context.config.serves_claims
        wanted = resource_slices(context.node, context.hardware.inventory) if is_on else {}
        try:
            for name in wanted.keys() - present:
                with Ignoring(409):
                    await context.client.post(self._selection.path, wanted[name])
            for name in present - wanted.keys():
                with Ignoring(404):
                    await context.client.delete(object_path(_SLICES, name, api=PATH))
        except ApiError as error:
            log.warning("cannot publish the tickets for claims: %s", error)
            return RETRY_SECONDS
        return None
