"""Runs the smoke test on nodes of a cluster, whether aliquot or NVIDIA's plugin serves them."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from aliquot.gpu.cuda import LIBRARY
from aliquot.kube.client import ApiError, Client, object_path
from aliquot.kube.nodes import KubeNode
from aliquot.kube.running_config import read_installed_config
from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.model.findings import Check, Findings
from aliquot.probes.pod_log import Tell
from aliquot.tools.pods.pod import Job, NoRoomError, report_of_pod
from aliquot.tools.pods.settings import PodSettings
from aliquot.tools.smoke.asking import Asking, asking_on, lock_down, namespace_for

MOST_AT_ONCE = 16
RUNNING_SECONDS = 120  # a hung driver never answers

_FIX = "see the node's other checks in `aliquot doctor`, and `kubectl get events`"
_NO_DRIVER_FIX = (
    "turn CDI on in the container runtime; under NVIDIA's plugin, pass --runtime-class if GPU pods "
    "need one; the image needs glibc"
)


async def smoke_test(
    client: Client, nodes: Sequence[str], pod: PodSettings, own_namespace: str, tell: Tell
) -> Findings:
    """One check for each node, in order, with the id `smoke/NODE`.

    It is `not-tested` if the node is full or cordoned, or the caller may not make the pod. If it
    is cancelled, it removes its pods first.
    """
    name = pod.namespace or client.context_namespace
    try:
        namespace = await client.get(object_path("namespaces", name))
    except ApiError as error:
        if error.status == 404:
            raise BadInputError(f"there is no namespace {name}; name another with -n") from error
        raise
    config = await read_installed_config(client, own_namespace)
    turns = asyncio.Semaphore(MOST_AT_ONCE)
    reports: list[dict[str, Any]] = []

    async def check(node_name: str) -> Check:
        id = f"smoke/{node_name}"
        try:
            node = KubeNode(await client.get(object_path("nodes", node_name)))
            asking = asking_on(node)
            where = namespace_for(asking, namespace, config, own_namespace)
            adjust = partial(lock_down, wants_mig=asking.wants_mig)
            settings = pod._replace(namespace=where)
            job = Job("smoke", str(asking.limit_mib), asking.limits, settings, adjust)
            async with turns, asyncio.timeout(pod.start_seconds + RUNNING_SECONDS):
                report = await report_of_pod(client, node, job, lambda s: tell(f"{node_name}: {s}"))
        except (UnavailableError, TimeoutError) as error:
            return without_report(id, error)
        reports.append(report)
        return judge(id, asking, report)

    # Unlike `gather`, a group waits for every pod's removal when it is cancelled.
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(check(node)) for node in nodes]
    checks = tuple(task.result() for task in tasks)
    return Findings(simulated=any(report["simulated"] for report in reports), checks=checks)


def without_report(id: str, error: Exception) -> Check:
    if isinstance(error, TimeoutError):
        return Check(id, "fail", "The pod started and never reported: the driver may hang.", _FIX)
    if isinstance(error, NoRoomError):
        return Check(
            id, "not-tested", error.problem, "free a slice or a card there, or uncordon it"
        )
    if isinstance(error, ApiError) and error.status in (401, 403):
        return Check(id, "not-tested", str(error), "pass -n with a namespace that may use GPUs")
    return Check(id, "fail", str(error), _NO_DRIVER_FIX if LIBRARY in str(error) else _FIX)


def judge(id: str, asking: Asking, report: dict[str, Any]) -> Check:
    count, total, refused_at = report["count"], report["totalMiB"], report["refusedAtMiB"]
    if report["wrong"]:
        fix = "cordon the node, and look for Xid errors in its kernel log"
        return Check(id, "fail", f"{report['wrong']} of {count} sums are wrong.", fix)
    seen = f"{count} sums are right, on driver {report['driver'] or 'unknown'}."
    if not asking.limit_mib:
        what = "a MIG instance" if asking.is_ours else f"{min(asking.limits)} from NVIDIA's plugin"
        return Check(
            id, "pass", f"{seen} The pod had {what}, with {total} MiB and no limit of ours."
        )
    seen += f" In a slice of {asking.limit_mib} MiB the pod saw {total} MiB"
    if refused_at is None:
        fix = "the limiter is not at work; look for a LimiterMissing event, and at the agent's log"
        return Check(id, "fail", f"{seen}, and nothing held it to the slice.", fix)
    return Check(id, "pass", f"{seen}, was refused after {refused_at} MiB, and went on working.")
