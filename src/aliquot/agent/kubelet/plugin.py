"""The device plugin's service. It offers seats, and leaves the work to the hand-off."""

import asyncio
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc

from aliquot.agent.devices import cdi
from aliquot.agent.kubelet.api import VERSION, decode, encode
from aliquot.agent.kubelet.checkpoint import read_seatings
from aliquot.agent.kubelet.handoff import HandOff
from aliquot.model.errors import AliquotError
from aliquot.model.variables import VISIBLE_DEVICES

log = logging.getLogger(__name__)

# One for each GPU container. Far more than a node runs, so that ids are seldom used again.
SEATS = 1000
OPTIONS = {"pre_start_required": True, "get_preferred_allocation_available": True}


class DevicePlugin:
    def __init__(self, folder: Path, handoff: HandOff) -> None:
        self.folder = folder
        self.is_registered = False
        self.kubelet_came = asyncio.Event()
        self.kubelet_left = asyncio.Event()
        self._handoff = handoff

    def handler(self) -> Any:
        unary = grpc.unary_unary_rpc_method_handler
        methods = {
            "GetDevicePluginOptions": unary(self._options),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
            "GetPreferredAllocation": unary(self._prefer),
            "Allocate": unary(self._allocate),
            "PreStartContainer": unary(self._pre_start),
        }
        return grpc.method_handlers_generic_handler(f"{VERSION}.DevicePlugin", methods)

    async def _options(self, request: bytes, context: Any) -> bytes:
        return encode("DevicePluginOptions", **OPTIONS)

    async def _list_and_watch(self, request: bytes, context: Any) -> AsyncIterator[bytes]:
        self.kubelet_came.set()
        try:
            seats = [{"id": f"seat-{number}", "health": "Healthy"} for number in range(SEATS)]
            yield encode("ListAndWatchResponse", devices=seats)
            await asyncio.Future()
        finally:
            self.kubelet_left.set()

    async def _prefer(self, request: bytes, context: Any) -> bytes:
        """An error here or in Allocate would fail the pod for good."""
        try:
            recorded = {seat for seating in read_seatings(self.folder) for seat in seating.seats}
        except (AliquotError, OSError):
            recorded = set()
        answers = []
        for wish in decode("PreferredAllocationRequest", request).containers:
            fresh_first = sorted(wish.available, key=recorded.__contains__)
            seats = list(dict.fromkeys([*wish.required, *fresh_first]))
            answers.append({"ids": seats[: wish.size]})
        return encode("DeviceIdsByContainer", containers=answers)

    async def _allocate(self, request: bytes, context: Any) -> bytes:
        """The kubelet does not say for which pod, so this only names a device that is yet to be."""
        answers = [
            {
                "cdi_devices": [{"name": cdi.new_device_name()}],
                # Also here, for a runtime that ignores CDI but obeys an image's `all`.
                "envs": {VISIBLE_DEVICES: cdi.NO_DEVICES},
            }
            for _ in decode("DeviceIdsByContainer", request).containers
        ]
        return encode("AllocateResponse", containers=answers)

    async def _pre_start(self, request: bytes, context: Any) -> bytes:
        """After an error the kubelet shows it in an event, and tries again."""
        try:
            await self._handoff.prepare(set(decode("DeviceIds", request).ids))
        except (AliquotError, OSError) as error:
            log.warning("a container cannot start yet: %s", error)
            await context.abort(grpc.StatusCode.UNAVAILABLE, f"aliquot: {error}")
        return encode("Empty")
