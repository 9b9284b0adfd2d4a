"""Notices mistakes in a manifest that admission passes over."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from aliquot.admission.annotations import is_known_annotation, is_meant_for_a_gpu, known_annotations
from aliquot.admission.forms import is_known_key, is_unserved_gpu_key, known_forms, known_keys
from aliquot.admission.quotas import idle_quota_keys, is_gpu_quota_key
from aliquot.admission.spelling import nearest
from aliquot.model.config import Config
from aliquot.model.errors import BadInputError, FieldPath, dotted
from aliquot.model.keys import NVIDIA_GPU, WRITTEN_BY_US
from aliquot.model.podspec import field_at
from aliquot.model.quantity import parse_quantity
from aliquot.model.quota import KNOWN_SCOPES, Quota
from aliquot.model.trust import DOMAIN_LABEL
from aliquot.model.validation import suggestion
from aliquot.tools.files.documents import Document

_NEAR_ENOUGH = 0.88
_NOT_REQUESTS = ("nodeSelector", "matchLabels", "selector", "managedFields", "status")
_CONTAINERS = ("containers", "initContainers")
_VALID_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_VALID_LABEL = re.compile(r"([A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)?")


def invalid_names(document: Document) -> Iterator[str]:
    for path in (("metadata", "name"), ("metadata", "namespace")):
        name = field_at(document.value, path)
        if name and not _VALID_NAME.fullmatch(name):
            yield f"{document.place(path)}: Kubernetes refuses the name {name!r}; use a-z, 0-9, -"


def mistaken_domains(document: Document) -> Iterator[str]:
    """In a Namespace. A slip here would leave it sharing cards with the unlabelled ones."""
    for section in ("labels", "annotations"):
        for key, value in (field_at(document.value, ("metadata", section)) or {}).items():
            place = document.place(("metadata", section, key))
            if (section, key) != ("labels", DOMAIN_LABEL):
                if _nearest(key, (DOMAIN_LABEL,)):
                    yield f"{place}: {key} names no trust domain; write the label {DOMAIN_LABEL}"
            elif not _VALID_LABEL.fullmatch(value):
                yield (
                    f"{place}: Kubernetes refuses the label value {value!r}; use up to 63 letters "
                    "and digits, with - _ or . between them"
                )


def idle_limits(document: Document, quota: Quota, config: Config) -> Iterator[str]:
    for key, warning in idle_quota_keys(document.value, config):
        yield f"{document.place(('spec', 'hard', key))}: {warning}"
    hard = field_at(document.value, ("spec", "hard")) or ()
    if others := [key for key in hard if not is_gpu_quota_key(key)]:
        yield f"{document.place()}: plan models only a quota's GPU keys, not {', '.join(others)}"
    for scope in (scope.scope_name for scope in quota.scopes):
        if scope not in KNOWN_SCOPES:
            fix = suggestion(scope, KNOWN_SCOPES)
            yield f"{document.place(('spec',))}: {scope} is no scope; {fix}"


def refused_by_kubernetes(document: Document, pod_path: FieldPath) -> Iterator[str]:
    """For a pod that aliquot leaves alone."""
    for path in _suspect_paths(field_at(document.value, pod_path), pod_path, []):
        if path[-2:] == ("limits", NVIDIA_GPU):
            with suppress(BadInputError):
                if parse_quantity(field_at(document.value, path)).denominator != 1:
                    yield f"{document.place(path)}: without aliquot, Kubernetes refuses a fraction"


def overlooked_keys(document: Document, pod_path: FieldPath, config: Config) -> Iterator[str]:
    if document.has_nulls:
        yield from _empty_limits(document, pod_path, config)
    said = set()
    for path in _suspect_paths(document.value, (), []):
        key = str(path[-1])
        if key not in said and (hint := _hint(document.value, path, pod_path, config)):
            said.add(key)
            yield f"{document.place(path)}: {key} {hint}"


def _empty_limits(document: Document, pod_path: FieldPath, config: Config) -> Iterator[str]:
    for section in _CONTAINERS:
        containers = field_at(document.value, at := (*pod_path, "spec", section))
        for index in range(len(containers) if isinstance(containers, list) else 0):
            path = (*at, index, "resources", "limits")
            for key in (k for k in document.keys_without_value(path) if is_known_key(k, config)):
                yield f"{document.place((*path, key))}: {key} has no value, and asks for nothing"


def _hint(manifest: Any, path: FieldPath, pod_path: FieldPath, config: Config) -> str | None:
    key = str(path[-1])
    if _admission_warns_of(path, pod_path, config):
        return None
    is_resource = _is_resource(path[len(pod_path) :]) and path[: len(pod_path)] == pod_path
    if is_resource and (is_known_key(key, config) or key in WRITTEN_BY_US):
        return None
    for section, known in _pod_marks(config).items():
        home = (*pod_path, "metadata", section)
        if key in known or (section == "annotations" and is_known_annotation(key, config)):
            is_there = field_at(manifest, (*home, key)) is not None
            return None if is_there else f"is passed over here; put it under {dotted(home)}"
        if path[:-1] == home and (near := _nearest(key, known)):
            return f"has no effect; did you mean {near}?"
    if is_resource:
        near = _nearest(key, tuple(known_keys(config)))
        kind = "is not served" if is_unserved_gpu_key(key, config) else "is no GPU key"
        return f"{kind}; did you mean {near}?" if near else None
    if is_known_key(key, config) and "labels" not in path:
        return "is passed over here; put it under a container's resources.limits"
    return None


def _is_resource(path_in_pod: FieldPath) -> bool:
    match path_in_pod:
        case ("spec", section, int(), "resources", "limits" | "requests", _):
            return section in _CONTAINERS
    return False


def _admission_warns_of(path: FieldPath, pod_path: FieldPath, config: Config) -> bool:
    key = str(path[-1])
    if path[:-1] == (*pod_path, "metadata", "annotations"):
        return is_meant_for_a_gpu(key)
    return path[:-1] == ("metadata", "annotations") and is_known_annotation(key, config)


@cache
def _pod_marks(config: Config) -> dict[str, tuple[str, ...]]:
    forms = known_forms(config)
    return {
        "annotations": tuple(known_annotations(config)),
        "labels": tuple(key for form in forms for key in form.labels),
    }


@lru_cache(4096)
def _nearest(key: str, known: tuple[str, ...]) -> str | None:
    return nearest(key, known, least=_NEAR_ENOUGH)


def _suspect_paths(value: Any, path: FieldPath, found: list[FieldPath]) -> list[FieldPath]:
    """Of the keys that might be meant for a GPU. It adds them to `found`."""
    for step, item in value.items() if type(value) is dict else enumerate(value):
        if type(step) is str and ("/" in step or "gpu" in step.lower()):
            found.append((*path, step))
        if type(item) in (dict, list) and step not in _NOT_REQUESTS:
            _suspect_paths(item, (*path, step), found)
    return found
