"""Keeps the agent off the driver while the GPU Operator replaces it, or changes MIG."""

import asyncio
import logging
from typing import NamedTuple

from aliquot.agent.mps.folder import MpsFolder
from aliquot.kube.client import Client, Object, Selection, field_value
from aliquot.kube.informer import Informer
from aliquot.kube.objects import live_pod, pods_on
from aliquot.model.mps import Wishes
from aliquot.model.operator import why_to_let_go
from aliquot.serving.lifetime import StartAfresh, run_together, wait_at_most

log = logging.getLogger(__name__)


class _Node(NamedTuple):
    key: str
    why_to_let_go: str


class DriverUpgrade:
    def __init__(self, client: Client, node: str) -> None:
        self._changed = asyncio.Event()
        selection = Selection("nodes", f"metadata.name={field_value(node)}")
        self._node = Informer(client, selection, _node, lambda *_: self._changed.set())
        self._pods = Informer(client, pods_on(node), live_pod, lambda *_: self._changed.set())

    async def under_way(self) -> str:
        """What is, if anything."""
        await self._node.sync()
        return self._reason

    async def let_go_at_the_next(self) -> None:
        await run_together(self._node.run(), self._wait_for_start())

    async def sit_out(self, mps: MpsFolder) -> None:
        """Ends with StartAfresh too. MPS daemons hold the driver, so the idle ones are stopped."""
        log.info("%s; keeping off it meanwhile", self._reason)
        await self._pods.sync()
        await run_together(self._node.run(), self._pods.run(), self._wait_for_end(mps))

    @property
    def _reason(self) -> str:
        return next((node.why_to_let_go for node in self._node.items.values()), "")

    async def _wait_for_start(self) -> None:
        while not self._reason:
            await wait_at_most(None, self._changed)
        raise StartAfresh(self._reason)

    async def _wait_for_end(self, mps: MpsFolder) -> None:
        while self._reason:
            if not any(pod.holds_gpus for pod in self._pods.items.values()):
                mps.write(Wishes())
            await wait_at_most(None, self._changed)
        raise StartAfresh("the driver may be used again")


def _node(raw: Object) -> _Node:
    return _Node(raw["metadata"]["name"], why_to_let_go(raw["metadata"].get("labels", {})))
