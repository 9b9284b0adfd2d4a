"""Unprepares the pods that have ended, and of which no process is left."""

import asyncio
import logging
from collections.abc import Mapping, Set

from aliquot.agent.context import Context
from aliquot.agent.state.node_state import NodeState
from aliquot.host.cgroups import container_by_mounts, parse_membership, read_mounts, scan_cgroups
from aliquot.host.proc import PROC, Root
from aliquot.kube.client import ApiError
from aliquot.kube.objects import LivePod, live_pod, pods_on
from aliquot.model.errors import UnavailableError
from aliquot.serving.lifetime import wait_at_most

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0


class Cleanup:
    def __init__(self, context: Context, state: NodeState) -> None:
        self._context = context
        self._state = state

    async def run(self) -> None:
        pods, changed = self._context.pods, self._context.changes.subscribe()
        while True:
            await wait_at_most(
                RETRY_SECONDS if _over(self._state.pod_uids(), pods) else None, changed
            )
            try:
                self._state.mend(pods)
                if await _gone(self._state.pod_uids(), pods):
                    await self.run_round()
            except (ApiError, OSError, UnavailableError) as error:
                log.warning("cannot remove the files of ended pods yet: %s", error)

    async def run_round(self) -> dict[str, LivePod]:
        """Our copy of the pods may be behind, so this lists them afresh, and returns that list."""
        known = self._state.pod_uids()  # One that comes later may be missing from the list.
        listed, _ = await self._context.client.list(pods_on(self._context.settings.node), live_pod)
        pods = {pod.key: pod for pod in listed}
        for uid in await _gone(known, pods):
            self._state.unprepare(uid)
        return pods


def _over(pod_uids: Set[str], pods: Mapping[str, LivePod]) -> set[str]:
    return {uid for uid in pod_uids if uid not in pods or pods[uid].finished}


async def _gone(pod_uids: Set[str], pods: Mapping[str, LivePod]) -> set[str]:
    """A pod that is deleted by force, or failed by a restarted kubelet, runs on for a while."""
    over = _over(pod_uids, pods)
    return over and over - await asyncio.to_thread(pods_with_processes, over)


def pods_with_processes(pod_uids: Set[str], proc: Root = PROC) -> set[str]:
    """A pod's sandbox counts, so this also covers a container that is about to start."""
    found: set[str] = set()
    for pid, cgroups in scan_cgroups(proc):
        member = parse_membership(cgroups)
        if member.pod_uid:
            found.add(member.pod_uid)
        elif member.container_id:  # The kubelet makes no cgroups for pods.
            mounts = read_mounts(pid, proc)
            found.update(uid for uid in pod_uids if container_by_mounts(mounts, uid))
    return found & pod_uids
