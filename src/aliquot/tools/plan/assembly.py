"""Puts a custom resource's pods together, as its row in `custom_resources` says."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from aliquot.admission.kinds import POD
from aliquot.admission.kueue import is_queued
from aliquot.model.errors import BadInputError, FieldError, FieldPath
from aliquot.model.podspec import field_at
from aliquot.tools.files.documents import Document, parse_documents
from aliquot.tools.plan.custom_resources import Part, Resource, Role
from aliquot.tools.plan.parameters import Parameters, UnknownRequest
from aliquot.tools.plan.workloads import SUSPENDED, Replicas, Workload

MOST_GROWTH = 100

_MERGED_BY_NAME = ("containers", "initContainers", "env")


def custom_workload(document: Document, resource: Resource, name: str) -> Workload:
    spec, why_idle = document.value.get("spec"), ""
    is_suspended = field_at(spec, ("suspend",)) or field_at(spec, ("runPolicy", "suspend"))
    if resource.is_only_a_template:
        why_idle = "it is a template, which makes no pod until a workflow uses it"
    elif is_suspended and not is_queued(POD, document.value):
        why_idle = SUSPENDED
    replicas = list(_assemble(document, resource, name))
    if why_idle:
        replicas = [each._replace(how_many=0) for each in replicas]
    return Workload(replicas, resource.takes_turns(spec), why_idle)


def _assemble(document: Document, resource: Resource, name: str) -> Iterator[Replicas]:
    spec = _steps(resource.spec)
    parameters = Parameters(document.value) if resource.has_parameters else None
    budget = _Budget(document.value)
    for role in resource.roles:
        for at in _entries(document.value, (*spec, *_steps(role.at))):
            entry = _Entry(document, spec, at)
            if role.needs and all(entry.read(key) is None for key in role.needs):
                continue
            try:
                pod, sources = _pod(entry, role, resource, parameters, budget)
            except UnknownRequest:
                continue
            # Without containers, all of it comes from another object, such as KServe's runtime.
            if field_at(pod.value, ("spec", "containers")):
                suffix = role.name or entry.read("name") or entry.read("groupName") or at[-1]
                how_many = role.how_many(entry.number)
                yield Replicas(f"{name}-{str(suffix).lower()}", pod, POD, how_many, sources)


class _Budget:
    """A part that all templates share is copied into each, as an alias is."""

    def __init__(self, resource: Any) -> None:
        self._left = MOST_GROWTH * len(repr(resource))

    def spend(self, part: Any, path: FieldPath) -> None:
        self._left -= len(repr(part))
        if self._left < 0:
            problem = f"its templates together are over {MOST_GROWTH} times the size of the object"
            raise FieldError(path, f"with this in each, {problem}; plan fewer at a time")


class _Entry(NamedTuple):
    document: Document
    spec: FieldPath
    at: FieldPath

    def path(self, text: str) -> FieldPath:
        start = {"/": (), "^": self.spec}.get(text[:1], self.at)
        return *start, *_steps(text.lstrip("/^"))

    def read(self, text: str) -> Any:
        return field_at(self.document.value, self.path(text))

    def number(self, text: str, default: int) -> int:
        value = self.read(text)
        if value is not None and not (isinstance(value, int) and value >= 0):
            raise FieldError(self.path(text), f"must be a whole number >= 0, not {value!r:.80}")
        return default if value is None else value


def _steps(text: str) -> FieldPath:
    return tuple(text.split(".")) if text else ()


def _entries(top: Any, path: FieldPath) -> list[FieldPath]:
    is_several = path[-1] == "*"
    value = field_at(top, path[:-1] if is_several else path)
    if value is None:
        return []
    if not is_several:
        found = [path]
    elif isinstance(value, dict | list):
        found = [(*path[:-1], k) for k in (value if isinstance(value, dict) else range(len(value)))]
    else:
        found = [path[:-1]]
    for at in found:
        if not isinstance(field_at(top, at), dict):
            raise FieldError(at, "must be a mapping, or a list of them; check the indentation")
    return found


def _pod(
    entry: _Entry, role: Role, resource: Resource, parameters: Parameters | None, budget: _Budget
) -> tuple[Document, list[FieldPath]]:
    merger, sources = _Merger(entry.at), []
    pod = msgspec.to_builtins(resource.defaults)
    for part in role.parts:
        value = entry.read(part.source)
        if value is None or (part.beside and entry.read(part.beside) is None):
            continue
        budget.spend(value, entry.path(part.source))
        if parameters:
            value = parameters.filled_in(value)
        if part.is_text and (value := _parsed(value)) is None:
            continue
        sources.append(entry.path(part.source))
        if parameters:
            value = parameters.without_unknown(value)
        pod = merger.add(pod, part, msgspec.to_builtins(value), sources[-1])
    return entry.document._replace(value=pod, origins=merger.origins), sources


def _parsed(text: object) -> Any:
    """None for what cannot be read. If that asks for a GPU, it is named as not planned."""
    try:
        documents = parse_documents(text, "") if isinstance(text, str) else []
    except BadInputError:
        return None
    return documents[0].value if documents and isinstance(documents[0].value, dict) else None


class _Merger:
    """A strategic merge, which keeps track of where each field of the pod came from."""

    def __init__(self, at: FieldPath) -> None:
        self.origins: dict[FieldPath, FieldPath] = {(): at}

    def add(self, pod: Any, part: Part, value: Any, source: FieldPath) -> Any:
        target = _steps(part.target)
        if part.container:
            target = "spec", "containers", _index_of(pod, part.container), *target
            if isinstance(value, dict):
                value.pop("name", None)
        top = {"pod": pod}
        parent: Any = top
        *way, last = "pod", *target
        for step in way:
            parent = parent[step] if isinstance(step, int) else parent.setdefault(step, {})
        earlier = None if part.replaces else field_at(parent, (last,))
        if part.container or earlier == {}:
            self.origins[target] = source
        parent[last] = self._merged(earlier, value, target, source)
        return top["pod"]

    def _merged(self, old: Any, new: Any, path: FieldPath, source: FieldPath) -> Any:
        if isinstance(old, dict) and isinstance(new, dict):
            for key, item in new.items():
                old[key] = self._merged(old.get(key), item, (*path, key), (*source, key))
            return old
        if isinstance(old, list) and isinstance(new, list) and path[-1] in _MERGED_BY_NAME:
            known = {str(field_at(item, ("name",))): index for index, item in enumerate(old)}
            for position, item in enumerate(new):
                if (index := known.get(str(field_at(item, ("name",))), len(old))) == len(old):
                    old.append(None)
                old[index] = self._merged(old[index], item, (*path, index), (*source, position))
            return old
        if isinstance(old, dict | list):
            self.origins = {k: v for k, v in self.origins.items() if k[: len(path)] != path}
        self.origins[path] = source
        return new


def _index_of(pod: Any, name: str) -> int:
    """Adds the container if there is none."""
    containers = pod.setdefault("spec", {}).setdefault("containers", [])
    if not isinstance(containers, list):
        containers = pod["spec"]["containers"] = [containers]
    names = [field_at(container, ("name",)) for container in containers]
    if name not in names:
        containers.append({"name": name})
    return (*names, name).index(name)
