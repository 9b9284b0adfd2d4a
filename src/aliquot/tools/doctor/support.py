"""`doctor --bundle`. Objects go in by a list of harmless fields, and never whole."""

import io
import json
import os
import tarfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from aliquot import __version__
from aliquot.kube.agents import in_turns
from aliquot.kube.client import ApiError, Client, Object, Selection, list_all, object_path
from aliquot.kube.metadata import annotations_of, labels_of, name_of
from aliquot.kube.objects import OUR_PODS
from aliquot.model import keys, names
from aliquot.model.cordon import CORDON_ANNOTATIONS
from aliquot.model.errors import BadInputError
from aliquot.model.findings import Findings
from aliquot.tools.doctor.facts import AGENT_ANNOTATIONS, Facts
from aliquot.tools.doctor.redaction import redact, redact_all

FOLDER = "aliquot-support"
LOG_LINES = 2000

# A dotted name goes through lists too. No env, command, argument or container's last message.
_STATES = ("state.running", "state.waiting.reason", "state.terminated.reason")
_STATUS = ("name", "ready", "restartCount", *_STATES, "lastState.terminated.exitCode")
_POD = (
    *("metadata.namespace", "metadata.name", "metadata.uid", "metadata.creationTimestamp"),
    *("spec.nodeName", "spec.schedulerName", "spec.priority", "status.phase", "status.reason"),
    *(f"status.conditions.{key}" for key in ("type", "status", "reason")),
    *(f"spec.{c}.{key}" for c in ("initContainers", "containers") for key in ("name", "resources")),
    *(
        f"status.{c}.{key}"
        for c in ("initContainerStatuses", "containerStatuses")
        for key in _STATUS
    ),
)
_NODE = (
    *("metadata.name", "spec.unschedulable", "spec.taints.key", "spec.taints.effect"),
    *("status.allocatable", "status.conditions.type", "status.conditions.status"),
    *(f"status.nodeInfo.{part}Version" for part in ("kernel", "kubelet", "containerRuntime")),
    *("status.nodeInfo.architecture", "status.nodeInfo.osImage"),
)
_EVENT = ("involvedObject", "reason", "message", "count", "lastTimestamp")
_OUR_ANNOTATIONS = (
    names.REQUEST_ANNOTATION,
    names.ASSIGNMENT_ANNOTATION,
    *AGENT_ANNOTATIONS,
    *CORDON_ANNOTATIONS,
)


async def collect(client: Client, facts: Facts, findings: Findings) -> dict[str, str]:
    """The archive's files. One that cannot be read holds the reason."""
    documents = {
        "doctor": findings.as_report(),
        "versions": {"aliquot": __version__, "kubernetes": facts.version, "at": str(facts.now)},
        "config": msgspec.to_builtins(facts.config),
        "lease": (facts.lease or {}).get("spec"),
        "nodes": [_trimmed(node.raw, _NODE) for node in facts.nodes],
        "usage": {node.name: node.usage for node in facts.nodes},
        "own-pods": [_trimmed(pod, (*_POD, "spec.containers.image")) for pod in facts.own_pods],
        "gpu-pods": await _listed(client, OUR_PODS, _POD),
        "events": await _listed(client, Selection("events", "source=aliquot"), _EVENT),
    }
    files = {
        f"{name}.json": json.dumps(redact_all(content), indent=2) + "\n"
        for name, content in documents.items()
    }
    return files | await _logs(client, facts)


def write_archive(path: Path, files: Mapping[str, str]) -> None:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member, data = tarfile.TarInfo(f"{FOLDER}/{name}"), text.encode()
            member.size, member.mtime = len(data), int(time.time())
            archive.addfile(member, io.BytesIO(data))
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(buffer.getvalue())
    except OSError as error:
        raise BadInputError(f"--bundle: {path}: {error.strerror}; name another file") from error


async def _listed(client: Client, selection: Selection, fields: Sequence[str]) -> object:
    try:
        return await list_all(client, selection, lambda raw: _trimmed(raw, fields))
    except ApiError as error:
        return str(error)


async def _logs(client: Client, facts: Facts) -> dict[str, str]:
    """Of aliquot's own containers, on the chosen nodes, and of their last run if they ended."""

    async def read(pod: str, container: str, previous: bool) -> tuple[str, str]:
        path = object_path("pods", pod, facts.own_namespace)
        query = {"container": container, "tailLines": str(LOG_LINES), "previous": str(previous)}
        try:
            text = await client.log(path, **query)
        except ApiError as error:
            text = f"{error}\n"
        return f"logs/{pod}/{container}{'.previous' * previous}.log", redact(text)

    chosen = {node.name for node in facts.nodes}
    runs = (
        (name_of(pod), status["name"], previous)
        for pod in facts.own_pods
        if pod["spec"].get("nodeName") in chosen or pod in facts.component("control")
        for status in pod.get("status", {}).get("containerStatuses", ())
        for previous in {False, status["restartCount"] > 0}
    )
    return dict(await in_turns(lambda run: read(*run), runs))


def _trimmed(raw: Object, fields: Sequence[str]) -> Object:
    labels, annotations = labels_of(raw), annotations_of(raw)
    kept: Object = _only(raw, [field.split(".") for field in fields])
    marks = {
        key: labels[key] for key in labels if key.startswith((names.PREFIX, keys.NVIDIA_PREFIX))
    }
    marks |= {key: annotations[key] for key in _OUR_ANNOTATIONS if key in annotations}
    return kept | ({"marks": marks} if marks else {})


def _only(value: Any, paths: list[list[str]]) -> Any:
    if [] in paths:
        return value
    if isinstance(value, list):
        return [_only(each, paths) for each in value]
    below = {key: [path[1:] for path in paths if path[0] == key] for key in value or {}}
    return {key: _only(value[key], rest) for key, rest in below.items() if rest}
