"""Looks into each started container, to see that the limiter is really there."""

import asyncio
import logging
import os
import stat
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from aliquot.agent.context import Context
from aliquot.agent.monitor.monitor import Monitor
from aliquot.agent.monitor.tenants import who_is
from aliquot.enforce.guard.advice import BYPASSED
from aliquot.enforce.limiter.libraries import LIMITER
from aliquot.enforce.limiter.slice_folder import CONTAINER_FOLDER
from aliquot.host.cgroups import scan_cgroups
from aliquot.host.proc import PROC, Root, folder_of
from aliquot.kube.client import STRATEGIC_MERGE, ApiError, object_path
from aliquot.model.conditions import NODE, Conditions, Reason, withheld
from aliquot.model.enforcement import Enforcement
from aliquot.model.pod import LivePod
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 0.5
RETRY_SECONDS = 5.0
LIMITER_PATH = f"{CONTAINER_FOLDER}/{LIMITER}"
_IGNORES_CDI = withheld(
    Reason.RUNTIME_IGNORES_CDI,
    "the container runtime ignores CDI; enable that, and restart the agent",
)
_WITHOUT_MOUNTS = Enforcement(limiter=False, problem=_IGNORES_CDI.message)


class LimiterCheck:
    def __init__(self, context: Context, monitor: Monitor) -> None:
        self._cdi_worked = self._cdi_failed = False
        self._context = context
        self._monitor = monitor
        self._found: dict[str, Enforcement] = {}  # by container id

    @property
    def cdi_works(self) -> bool:
        return any(found.limiter for found in self._found.values())

    def conditions(self) -> Conditions:
        """One container with our mounts proves the runtime, so a tenant cannot close the node."""
        return {NODE: _IGNORES_CDI} if self._cdi_failed and not self._cdi_worked else {}

    async def run(self) -> None:
        await run_together(*map(self._context.changes.reconcile, (self._look, self._update_pods)))

    async def _look(self) -> float | None:
        limited, earlier = self._limited(), self._found
        self._found = {key: found for key, found in earlier.items() if key in limited}
        unseen = limited.keys() - self._found.keys()
        fresh = await asyncio.to_thread(check_containers, unseen) if unseen else {}
        for container_id, found in fresh.items():
            self._found[container_id] = found
            self._cdi_failed |= found == _WITHOUT_MOUNTS
            self._cdi_worked |= found != _WITHOUT_MOUNTS
            if not found.limiter:
                self._context.events.about_missing_limiter(*limited[container_id], found.problem)
        if self._found != earlier:
            self._context.changes.notify()
        return INTERVAL_SECONDS if len(fresh) < len(unseen) else None

    def _limited(self) -> dict[str, tuple[LivePod, str]]:
        """The running containers that should have the limiter, by their ids."""
        return {
            container_id: (pod, name)
            for pod in map(self._monitor.snapshot().as_admitted, self._context.pods.values())
            for name, container_id in pod.running
            if pod.assignment and any(piece.needs_limiter for piece in pod.assignment.of(name))
        }

    async def _update_pods(self) -> float | None:
        """Not before the guard has looked, or each start of the agent would rewrite them."""
        guard, problem = self._monitor.guard, None
        held, bypassed = guard.held_by_driver, guard.bypassed
        for container_id, (pod, name) in self._limited().items() if self._monitor.statuses else ():
            if found := self._found.get(container_id):
                found = structs.replace(found, driver=who_is(pod, name) in held)
                if who_is(pod, name) in bypassed:
                    found = structs.replace(found, limiter=False, problem=BYPASSED)
            if found and (name, found) not in pod.enforcement:
                path = object_path("pods", pod.name, pod.namespace) + "/status"
                status = {"conditions": [found.as_condition(name)]}
                patch = {"metadata": {"uid": pod.key}, "status": status}
                try:
                    await self._context.client.patch(path, patch, STRATEGIC_MERGE)
                except ApiError as error:
                    problem = problem if error.status == 404 else error
        if problem:  # Without the right, every change would bring as many refusals again.
            log.warning("cannot record in a pod whether the limiter holds it: %s", problem)
            await asyncio.sleep(RETRY_SECONDS)
        return 0 if problem else None


def check_containers(container_ids: set[str], proc: Root = PROC) -> dict[str, Enforcement]:
    """Each is judged by its oldest process. Every runtime has the id in the cgroup's path."""
    checked: dict[str, Enforcement] = {}
    for pid, cgroups in scan_cgroups(proc):
        if "conmon" in cgroups:  # CRI-O's monitor has the id too, and runs outside
            continue
        with suppress(OSError):  # it has ended
            for container_id in container_ids - checked.keys():
                if container_id in cgroups and (found := _check(Path(folder_of(pid, proc)))):
                    checked[container_id] = found
    return checked


def _check(process: Path) -> Enforcement | None:
    """None for a process that is not, or no longer, inside the container's own root."""
    mounts = {line.split()[4] for line in (process / "mountinfo").read_bytes().splitlines()}
    mapped = (process / "maps").read_bytes()
    if b"/proc" not in mounts or not mapped or b"runc" in (process / "comm").read_bytes():
        return None
    if LIMITER_PATH.encode() not in mounts:
        return _WITHOUT_MOUNTS
    if not os.stat(f"{process}/root{LIMITER_PATH}").st_mode & stat.S_IROTH:
        return Enforcement(limiter=False, problem="its file is not readable; check --state-dir")
    uses_glibc = b"/libc.so.6" in mapped or b"/libc-2." in mapped
    if uses_glibc and LIMITER.encode() not in mapped:
        return Enforcement(limiter=False, problem="the loader did not load it; see the pod's log")
    return Enforcement(limiter=True)
