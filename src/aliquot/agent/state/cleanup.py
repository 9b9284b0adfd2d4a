"""Unprepares the pods that have ended, and of which no process is left."""

import asyncio
import logging
from collections.abc import Mapping, Set

from aliquot.agent.context import Context
from aliquot.agent.state.node_state import NodeState
from aliquot.host.cgroups import container_by_mounts, parse_membership, read_mounts, scan_cgroups
from aliquot.host.proc import PROC, Root
from aliquot.kube.client import ApiError
from aliquot.kube.objects import live_pod, pods_on
from aliquot.model.errors import UnavailableError
from aliquot.model.pod import LivePod

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0


async def clean_up(context: Context, state: NodeState) -> float | None:
    try:
        state.mend(context.pods)
        if await _gone(state.pod_uids(), context.pods):
            await list_and_unprepare(context, state)
    except (ApiError, OSError, UnavailableError) as error:
        log.warning("cannot remove the files of ended pods yet: %s", error)
    return RETRY_SECONDS if _over(state.pod_uids(), context.pods) else None


async def list_and_unprepare(context: Context, state: NodeState) -> dict[str, LivePod]:
    """Our copy of the pods may be behind, so nothing is removed on its word alone."""
    known = state.pod_uids()  # One that comes later may be missing from the list.
    listed, _ = await context.client.list(pods_on(context.settings.node), live_pod)
    pods = {pod.key: pod for pod in listed}
    for uid in await _gone(known, pods):
        state.unprepare(uid)
    return pods


def _over(pod_uids: Set[str], pods: Mapping[str, LivePod]) -> set[str]:
    return {uid for uid in pod_uids if uid not in pods or pods[uid].finished}


async def _gone(pod_uids: Set[str], pods: Mapping[str, LivePod]) -> set[str]:
    """A pod that is deleted by force, or failed by a restarted kubelet, runs on for a while."""
    over = _over(pod_uids, pods)
    return over and over - await asyncio.to_thread(pods_with_processes, over)


def is_running(pod_uid: str, container: str, proc: Root = PROC) -> bool:
    """Whether any process has that container's files among its mounts."""
    folder = f"/{pod_uid}/containers/{container}/"
    contained = (pid for pid, cgroups in scan_cgroups(proc) if any(parse_membership(cgroups)))
    return any(folder in read_mounts(pid, proc) for pid in contained)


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
