"""Looks into each started container, to see that the limiter is really there."""

import asyncio
import logging
import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from aliquot.enforce.limiter.libraries import LIMITER
from aliquot.enforce.limiter.slice_folder import CONTAINER_FOLDER
from aliquot.host.cgroups import scan_cgroups
from aliquot.host.proc import PROC, Root, folder_of
from aliquot.kube.client import ApiError, Client
from aliquot.kube.events import Subject, record_event
from aliquot.kube.objects import LivePod
from aliquot.model.inventory import Sighting, sighting_key
from aliquot.model.reasons import LIMITER_MISSING
from aliquot.model.withholding import IGNORES_CDI
from aliquot.serving.lifetime import wait_at_most

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 0.5
LIMITER_PATH = f"{CONTAINER_FOLDER}/{LIMITER}"


class Witness:
    def __init__(self, client: Client) -> None:
        self.sightings: dict[str, Sighting] = {}
        self._client = client
        self._by_container_id: dict[str, Sighting] = {}
        self._cdi_worked = self._cdi_failed = False
        self._has_unseen = True
        self._pods_changed = asyncio.Event()

    def recheck(self) -> None:
        self._pods_changed.set()

    @property
    def why_node_is_unfit(self) -> str | None:
        """One container with our mounts proves the runtime, so a tenant cannot close the node."""
        return IGNORES_CDI if self._cdi_failed and not self._cdi_worked else None

    async def run(self, pods: Mapping[str, LivePod], on_change: Callable[[], None]) -> None:
        while True:
            await wait_at_most(INTERVAL_SECONDS if self._has_unseen else None, self._pods_changed)
            if self.sightings != (sightings := await self._look(pods)):
                self.sightings = sightings
                on_change()

    async def _look(self, pods: Mapping[str, LivePod]) -> dict[str, Sighting]:
        limited = {
            container_id: (pod, name)
            for pod in pods.values()
            for name, container_id in pod.running
            if pod.assignment and any(piece.needs_limiter for piece in pod.assignment.of(name))
        }
        seen = {key: found for key, found in self._by_container_id.items() if key in limited}
        unseen = limited.keys() - seen.keys()
        fresh = await asyncio.to_thread(sight_containers, unseen) if unseen else {}
        for container_id, sighting in fresh.items():
            self._cdi_failed |= sighting.problem == IGNORES_CDI
            self._cdi_worked |= sighting.problem != IGNORES_CDI
            if not sighting.limiter:
                await self._report(*limited[container_id], sighting)
        self._by_container_id = seen | fresh
        self._has_unseen = len(fresh) < len(unseen)
        return {
            sighting_key(limited[key][0].key, limited[key][1]): sighting
            for key, sighting in self._by_container_id.items()
        }

    async def _report(self, pod: LivePod, container: str, sighting: Sighting) -> None:
        message = f"container {container} runs without the limiter: {sighting.problem}"
        log.warning("%s/%s: %s", pod.namespace, pod.name, message)
        try:
            subject = Subject("Pod", pod.namespace, pod.name, pod.key)
            await record_event(self._client, subject, LIMITER_MISSING, message, pod.node)
        except ApiError as error:
            log.warning("cannot tell the pod's owner: %s", error)


def sight_containers(container_ids: set[str], proc: Root = PROC) -> dict[str, Sighting]:
    """Each is judged by its oldest process. Every runtime has the id in the cgroup's path."""
    sightings: dict[str, Sighting] = {}
    for pid, cgroups in scan_cgroups(proc):
        if "conmon" in cgroups:  # CRI-O's monitor has the id too, and runs outside
            continue
        with suppress(OSError):  # it has ended
            for container_id in container_ids - sightings.keys():
                if container_id in cgroups and (sighting := _sight(Path(folder_of(pid, proc)))):
                    sightings[container_id] = sighting
    return sightings


def _sight(process: Path) -> Sighting | None:
    """None for a process that is not, or no longer, inside the container's own root."""
    mounts = {line.split()[4] for line in (process / "mountinfo").read_bytes().splitlines()}
    mapped = (process / "maps").read_bytes()
    if b"/proc" not in mounts or not mapped or b"runc" in (process / "comm").read_bytes():
        return None
    if LIMITER_PATH.encode() not in mounts:
        return Sighting(limiter=False, problem=IGNORES_CDI)
    if not os.stat(f"{process}/root{LIMITER_PATH}").st_mode & stat.S_IROTH:
        return Sighting(limiter=False, problem="its file is not readable; check --state-dir")
    uses_glibc = b"/libc.so.6" in mapped or b"/libc-2." in mapped
    if uses_glibc and LIMITER.encode() not in mapped:
        return Sighting(limiter=False, problem="the loader did not load it; see the pod's log")
    return Sighting(limiter=True)
