"""Cards that another device plugin or a DRA driver offers, or has given to a pod still running."""

import asyncio
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from aliquot.agent.changes import Changes
from aliquot.agent.kubelet.checkpoint import FILE_NAME, OtherDevices, card_of, read_other_devices
from aliquot.kube.client import Client, Object, Selection, field_value
from aliquot.kube.informer import Informer
from aliquot.model.conditions import Conditions, Reason, withheld
from aliquot.model.errors import FormatError
from aliquot.model.inventory import Inventory
from aliquot.model.names import DRA_DRIVER
from aliquot.model.pod import LivePod
from aliquot.model.podspec import field_at

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
_BY_DRA = withheld(Reason.OFFERED_BY_DRA, "NVIDIA's DRA driver offers it")
_HELD = withheld(Reason.HELD_BY_PLUGINS_POD, "a pod that got it from another plugin still runs")


class _ResourceSlice(NamedTuple):
    key: str
    uuids: frozenset[str]


class OtherPlugins:
    def __init__(self, client: Client, node: str, plugin_folder: Path, changes: Changes) -> None:
        self._changes = changes
        self._written: object = None
        self._checkpoint = plugin_folder / FILE_NAME
        self.record = OtherDevices({}, [])
        fields = f"spec.nodeName={field_value(node)},spec.driver={DRA_DRIVER}"
        selection = Selection("resourceslices", fields, api="/apis/resource.k8s.io/v1")
        self.dra = Informer(client, selection, _resource_slice, changes.notify, may_be_absent=True)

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
            before, self.record = self.record, read_other_devices(self._checkpoint.parent)
        except FileNotFoundError:
            return
        except (FormatError, OSError) as error:
            log.warning("cannot see what other device plugins have given out: %s", error)
            return
        if before != self.record:
            self._changes.notify()

    def held_by(
        self, inventory: Inventory, pods: Mapping[str, LivePod]
    ) -> dict[str, tuple[str, ...]]:
        """The pods on each card that has any."""
        holders: dict[str, set[str]] = {}
        for given in self.record.given:
            if (pod := pods.get(given.pod_uid)) and not pod.finished:
                for uuid in given.gpus_in(inventory) or {gpu.uuid for gpu in inventory.gpus}:
                    holders.setdefault(uuid, set()).add(f"{pod.namespace}/{pod.name}")
        return {uuid: tuple(sorted(names)) for uuid, names in holders.items()}

    def conditions(self, inventory: Inventory, held: Iterable[str], has: Object) -> Conditions:
        """`has` is the node's allocatable. The kubelet's record outlasts a plugin by 5 minutes."""
        conditions = dict.fromkeys(held, _HELD)
        for resource, ids in self.record.offered.items():
            if has.get(resource) != "0":
                why = f"another plugin offers it as {resource}"
                for uuid in named_gpus(ids, inventory):
                    conditions[uuid] = withheld(Reason.OFFERED_BY_PLUGIN, why)
        published = (uuid for found in self.dra.items.values() for uuid in found.uuids)
        return conditions | dict.fromkeys(named_gpus(published, inventory), _BY_DRA)


def named_gpus(device_ids: Iterable[str], inventory: Inventory) -> set[str]:
    """Those on offer. An id that begins with no UUID may mean any card."""
    ours = {gpu.uuid for gpu in inventory.gpus}
    named = set(map(card_of, device_ids))
    return named if named <= ours else ours


def _resource_slice(raw: Object) -> _ResourceSlice:
    devices = raw["spec"].get("devices", ())
    uuids = (field_at(device, ("attributes", "uuid", "string")) or "" for device in devices)
    return _ResourceSlice(raw["metadata"]["name"], frozenset(uuids))
