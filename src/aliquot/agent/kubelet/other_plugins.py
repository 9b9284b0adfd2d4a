"""Cards that another device plugin or a DRA driver offers, or has given to a pod still running."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from aliquot.agent.kubelet.checkpoint import FILE_NAME, OtherPlugins, read_other_plugins
from aliquot.kube.client import Client, Object, Selection, field_value
from aliquot.kube.informer import Informer
from aliquot.kube.objects import LivePod
from aliquot.model.errors import FormatError
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.names import DRA_DRIVER
from aliquot.model.podspec import field_at
from aliquot.model.withholding import HELD_BY_PLUGINS_POD, OFFERED_BY_DRA, OFFERED_BY_PLUGIN

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
_UUID_LENGTH = 40


class _ResourceSlice(NamedTuple):
    key: str
    uuids: frozenset[str]


class Rivals:
    def __init__(
        self, client: Client, node: str, plugin_folder: Path, on_change: Callable[[], None]
    ) -> None:
        self._on_change = on_change
        self._written: object = None
        self._checkpoint = plugin_folder / FILE_NAME
        self.plugins = OtherPlugins({}, [])
        fields = f"spec.nodeName={field_value(node)},spec.driver={DRA_DRIVER}"
        selection = Selection("resourceslices", fields, api="/apis/resource.k8s.io/v1")
        self._slices = Informer(
            client, selection, _resource_slice, lambda *_: on_change(), may_be_absent=True
        )

    async def sync_dra(self) -> None:
        await self._slices.sync()

    async def follow_dra(self) -> None:
        await self._slices.run()

    async def follow_kubelet(self) -> None:
        """The kubelet writes its record before it starts a container, which takes it a while."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self.look_at_kubelet()

    def look_at_kubelet(self) -> None:
        try:
            file = os.stat(self._checkpoint)
            if self._written == (file.st_ino, file.st_mtime_ns):
                return
            self._written = file.st_ino, file.st_mtime_ns
            before, self.plugins = self.plugins, read_other_plugins(self._checkpoint.parent)
        except FileNotFoundError:
            return
        except (FormatError, OSError) as error:
            log.warning("cannot see what other device plugins have given out: %s", error)
            return
        if before != self.plugins:
            self._on_change()

    def applied_to(
        self, inventory: Inventory, withdrawn: Set[str], pods: Mapping[str, LivePod]
    ) -> Inventory:
        """`withdrawn` are the names of which the node has none left. The kubelet's own record of
        a plugin outlasts it by five minutes."""
        offers = {
            f"{OFFERED_BY_PLUGIN} as {resource}": ids
            for resource, ids in self.plugins.offered.items()
            if resource not in withdrawn
        }
        published = (uuid for found in self._slices.items.values() for uuid in found.uuids)
        offers[OFFERED_BY_DRA] = frozenset(published)
        every_gpu = {gpu.uuid for gpu in inventory.gpus}
        holders = [
            (f"{pod.namespace}/{pod.name}", given.gpus_in(inventory) or every_gpu)
            for given in self.plugins.given
            if (pod := pods.get(given.pod_uid)) and not pod.finished
        ]
        reasons = {uuid: why for why, ids in offers.items() for uuid in named_gpus(ids, inventory)}

        def judged(gpu: Gpu) -> Gpu:
            held_by = tuple(sorted({name for name, uuids in holders if gpu.uuid in uuids}))
            held = HELD_BY_PLUGINS_POD if held_by else None
            withheld = gpu.withheld or reasons.get(gpu.uuid) or held
            return structs.replace(gpu, withheld=withheld, held_by=held_by)

        return structs.replace(inventory, gpus=tuple(map(judged, inventory.gpus)))


def named_gpus(device_ids: Iterable[str], inventory: Inventory) -> set[str]:
    """Those on offer. Most plugins' ids begin with a UUID; any other id may mean any card."""
    ours = {gpu.uuid for gpu in inventory.gpus}
    named = {device_id[:_UUID_LENGTH] for device_id in device_ids}
    return named if named <= ours else ours


def _resource_slice(raw: Object) -> _ResourceSlice:
    devices = raw["spec"].get("devices", ())
    uuids = (field_at(device, ("attributes", "uuid", "string")) or "" for device in devices)
    return _ResourceSlice(raw["metadata"]["name"], frozenset(uuids))
