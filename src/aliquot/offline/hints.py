"""Notices mistakes in a manifest that admission passes over."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from aliquot.admission.forms import is_unserved_gpu_key, native, served_keys
from aliquot.model.config import Config
from aliquot.model.errors import FieldPath
from aliquot.model.names import SEAT
from aliquot.model.podspec import field_at
from aliquot.offline.documents import Document

_NEAR_ENOUGH = 0.88
_NOT_REQUESTS = ("nodeSelector", "labels", "matchLabels", "managedFields", "status")
_ANNOTATION_FORMS = ("gpu-fraction", "gpu-memory")
_VALID_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def invalid_names(document: Document) -> Iterator[str]:
    for path in (("metadata", "name"), ("metadata", "namespace")):
        name = field_at(document.value, path)
        if name and not _VALID_NAME.fullmatch(name):
            yield f"{document.place(path)}: Kubernetes refuses the name {name!r}; use a-z, 0-9, -"


def overlooked_keys(document: Document, pod_path: FieldPath, config: Config) -> Iterator[str]:
    said = set()
    for path in _key_paths(document.value, ()):
        key = str(path[-1])
        if key not in said and (hint := _hint(path, _is_resource(path, pod_path), config)):
            said.add(key)
            yield f"{document.place(path)}: {key} {hint}"


def _is_resource(path: FieldPath, pod_path: FieldPath) -> bool:
    match path[len(pod_path) :]:
        case ("spec", "containers" | "initContainers", _, "resources", "limits" | "requests", _):
            return path[: len(pod_path)] == pod_path
    return False


def _hint(path: FieldPath, is_resource: bool, config: Config) -> str | None:
    key, served = str(path[-1]), served_keys(config)
    unserved = f"is not served by this release; ask for {native.MEMORY}"
    if not is_resource:
        if key in served:
            return "is passed over here; put it under a container's resources.limits"
        return unserved if key in _ANNOTATION_FORMS and "annotations" in path else None
    if key in served or key == SEAT:
        return None
    if is_unserved_gpu_key(key, config):
        return unserved
    near = difflib.get_close_matches(key.lower(), served, 1, _NEAR_ENOUGH)
    return f"is no GPU key; did you mean {near[0]}?" if near else None


def _key_paths(value: Any, path: FieldPath) -> Iterator[FieldPath]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield (*path, key)
            if key not in _NOT_REQUESTS:
                yield from _key_paths(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _key_paths(item, (*path, index))
