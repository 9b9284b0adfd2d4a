"""Runs a check as a pod on one node, brings its report back, and removes what it made."""

import asyncio
import base64
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from aliquot.kube.client import ApiError, Client, Object, object_path
from aliquot.kube.metadata import name_of
from aliquot.kube.nodes import KubeNode
from aliquot.kube.objects import PRIORITY_CLASSES
from aliquot.model.errors import UnavailableError
from aliquot.model.names import GROW_TO_ANNOTATION
from aliquot.probes.pod_log import ERROR, PROGRESS, REPORT, Tell, entries
from aliquot.tools.pods.bundle import bundle
from aliquot.tools.pods.quota import create_within_quota
from aliquot.tools.pods.settings import PodSettings

_FOLDER, _BUNDLE = "/aliquot-check", "aliquot.zip"
_SCRATCH = "/aliquot-tmp"  # an image's own /tmp may be missing, read-only or on overlayfs
_POLL_SECONDS = 0.5
_UNSCHEDULABLE_SECONDS = 15
_OUTAGE_SECONDS = 60
_GRACE_SECONDS = 20
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_HOPELESS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainer")
_IMAGE_FIX = "--image must name one that the node can pull, with python3 3.11 or later"


class Job(NamedTuple):
    probe: str  # the package whose `measure` it runs
    argument: str
    limits: Mapping[str, int | str]
    pod: PodSettings
    adjust: Callable[[Object], None] = lambda manifest: None


class NoRoomError(UnavailableError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}; free a whole card there, or name another node")
        self.problem = problem


async def report_of_pod(client: Client, node: KubeNode, job: Job, tell: Tell) -> Any:
    """If it is cancelled, it removes the pod first."""
    name = f"aliquot-{job.probe}-{os.urandom(4).hex()}"
    namespace = job.pod.namespace or client.context_namespace
    # The loader would pass over a limiter for another processor, and nothing would be limited.
    code = bundle(with_limiter=node.info("architecture") == _ARCHITECTURES.get(os.uname().machine))
    try:
        manifest = pod_manifest(name, node, job)
        manifest["spec"]["priorityClassName"] = await _lowest_priority_class(client)
        job.adjust(manifest)
        pod = await create_within_quota(client, namespace, manifest, tell)
        await client.create("configmaps", namespace, _config_map(pod, code))
        asked = ", ".join(f"{key}: {amount}" for key, amount in job.limits.items())
        tell(f"pod {namespace}/{name} asks for {asked or 'no GPU'}")
        return await _follow(client, object_path("pods", name, namespace), job, tell)
    finally:
        await _remove(client, name, namespace, tell)


async def _lowest_priority_class(client: Client) -> str | None:
    """A check must evict no tenant, and only a class can keep a pod from preempting."""
    with suppress(ApiError):
        classes, _ = await client.list(PRIORITY_CLASSES, dict)
        for found in sorted(classes, key=lambda each: each["value"]):
            if found["value"] <= 0:
                return name_of(found)
    return None


def pod_manifest(name: str, node: KubeNode, job: Job) -> Object:
    """It tolerates what reserves the node for GPU work, but not a cordon or a node in trouble."""
    here = {"key": "metadata.name", "operator": "In", "values": [node.name]}
    terms = {"nodeSelectorTerms": [{"matchFields": [here]}]}
    tolerations = [
        {"key": taint.key, "operator": "Exists", "effect": taint.effect}
        for taint in node.taints
        if not taint.key.startswith("node.kubernetes.io/")
    ]
    module = f"aliquot.probes.{job.probe}.measure"
    container = {
        "name": job.probe,
        "image": job.pod.image,
        # The kubelet would expand $(NAME), and make one $ of two.
        "command": ["python3", f"{_FOLDER}/{_BUNDLE}", module, job.argument.replace("$", "$$")],
        "env": [
            {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"},
            {"name": "TMPDIR", "value": _SCRATCH},
        ],
        "resources": {"limits": job.limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [
            {"name": "code", "mountPath": _FOLDER, "readOnly": True},
            {"name": "scratch", "mountPath": _SCRATCH},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": f"aliquot-{job.probe}"},
            "annotations": {GROW_TO_ANNOTATION: "0"},  # It tests its limit.
        },
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "runtimeClassName": job.pod.runtime_class,
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
            "tolerations": tolerations,
            "containers": [container],
            "volumes": [
                {"name": "code", "configMap": {"name": name}},
                {"name": "scratch", "emptyDir": {}},
                {"name": "shm", "emptyDir": {"medium": "Memory"}},  # MPS outgrows the usual 64 MiB
            ],
        },
    }


def _config_map(pod: Object, code: bytes) -> Object:
    """It belongs to the pod, and so goes with it even if we are killed."""
    owner = {key: pod["metadata"][key] for key in ("name", "uid")}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": owner["name"],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod"} | owner],
        },
        "binaryData": {_BUNDLE: base64.b64encode(code).decode()},
    }


async def _follow(client: Client, path: str, job: Job, tell: Tell) -> Any:
    created_at = answered_at = time.monotonic()
    told = 0
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            status = (await client.get(path))["status"]
            if not {"running", "terminated"} & _container_state(status).keys():
                check_start(status, time.monotonic() - created_at, job.pod.start_seconds)
                answered_at = time.monotonic()
                continue
            log = await client.log(path)
        except ApiError as error:
            # A long run is worth more than a moment without the API server.
            if error.had_no_effect or time.monotonic() - answered_at > _OUTAGE_SECONDS:
                raise
            continue
        answered_at, progress = time.monotonic(), entries(log, PROGRESS)
        for text in progress[told:]:
            tell(text)
        told = len(progress)
        if reports := entries(log, REPORT):
            return reports[0]
        if ended := _container_state(status).get("terminated"):
            raise UnavailableError(_why_ended(ended, log))


def check_start(status: Object, waited: float, patience: float) -> None:
    """Raises once there is no more hope for a pod whose container has not started."""
    if status.get("phase") == "Failed":
        raise UnavailableError(f"the node refused the pod: {status.get('message', 'no reason')}")
    waiting = _container_state(status).get("waiting", {})
    if waiting.get("reason", "").startswith(_HOPELESS):
        problem = waiting.get("message") or waiting["reason"]
        raise UnavailableError(f"the pod cannot start: {problem}; {_IMAGE_FIX}")
    for condition in status.get("conditions", ()):
        is_stuck = condition.get("reason") == "Unschedulable"
        if is_stuck and waited > min(patience, _UNSCHEDULABLE_SECONDS):
            why = condition.get("message", "").rstrip(". ")
            raise NoRoomError(f"the node has no room for the pod: {why}")
    if waited > patience:
        raise UnavailableError(
            f"the pod did not start in {patience:g} s ({waiting.get('reason', 'Pending')}); "
            "see `kubectl get events`, or raise --timeout"
        )


def _container_state(status: Object) -> Object:
    return next((each["state"] for each in status.get("containerStatuses", ())), {})


def _why_ended(state: Object, log: str) -> str:
    if errors := entries(log, ERROR):
        return f"in the pod: {errors[0]}"
    if entries(log, PROGRESS):
        how = f"{state.get('reason')}, status {state.get('exitCode')}"
        return f"the pod ended before its report ({how}): {log.strip().splitlines()[-1][:200]}"
    problem = state.get("message") or log.strip().rpartition("\n")[2] or state.get("reason")
    return f"the pod cannot run the check: {problem}; {_IMAGE_FIX}"


async def _remove(client: Client, name: str, namespace: str, tell: Tell) -> None:
    """Waits for the pod to go, since only then is its card free."""
    for resource in ("pods", "configmaps"):
        try:
            await client.delete(object_path(resource, name, namespace))
        except ApiError as error:
            if error.status != 404:
                tell(f"if it is left, run: kubectl delete {resource} {name} -n {namespace}")
    deadline = time.monotonic() + 2 * _GRACE_SECONDS
    with suppress(ApiError):
        while time.monotonic() < deadline:
            await client.get(object_path("pods", name, namespace))
            await asyncio.sleep(_POLL_SECONDS)
        tell(f"pod {namespace}/{name} is deleted, but its node has yet to end it")
