"""The objects in users' files."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, field

from aliquot.admission.kinds import KINDS, Kind
from aliquot.admission.spelling import nearest
from aliquot.model.errors import BadInputError, FieldError
from aliquot.model.podspec import Metadata, View, field_at
from aliquot.model.validation import convert
from aliquot.tools.files.documents import Document, parse_documents
from aliquot.tools.files.plugin_config import is_plugin_config
from aliquot.tools.files.stray_lines import HELMS_REPORT
from aliquot.tools.files.text import STANDARD_INPUT, display_name, read_text
from aliquot.tools.plan import folders
from aliquot.tools.plan.assembly import custom_workload
from aliquot.tools.plan.custom_resources import RESOURCES, Resource
from aliquot.tools.plan.gpu_keys import requests_in
from aliquot.tools.plan.workloads import MOST_REPLICAS, Workload, built_in_workload

MOST_OBJECTS = 500_000  # in all the files

_BUILT_IN_GROUPS = ("", "apps", "batch", "extensions")
_SETTINGS = ("Namespace", "ResourceQuota")
_LONGEST_KIND = 63
_PULLED = {"Pulled", "Digest"}  # what `helm template` prints first of a chart from a registry


class _Head(View, kw_only=True):
    api_version: str
    kind: Annotated[str, Meta(min_length=1)]
    metadata: Metadata = field(default_factory=Metadata)


class Manifest(NamedTuple):
    document: Document
    kind_name: str
    metadata: Metadata
    kind: Kind | None = None  # for those that the webhook sees
    resource: Resource | None = None  # for the custom ones whose pods we know
    workload: Workload = Workload()

    @property
    def name(self) -> str:
        return self.metadata.name or self.metadata.generate_name.rstrip("-")

    @property
    def hooks(self) -> list[str]:
        """`helm template` prints a chart's hooks too, whenever they would run."""
        return self.metadata.annotations.get("helm.sh/hook", "").replace(",", " ").split()

    @property
    def runs_before_install(self) -> bool:
        """Helm waits for such a pod or Job to end."""
        return "pre-install" in self.hooks and self.kind_name in ("Pod", "Job")

    @property
    def why_not_installed(self) -> str:
        if not self.hooks or "pre-install" in self.hooks or "post-install" in self.hooks:
            return ""
        return f"it is Helm's hook for {', '.join(self.hooks)[:80]}, which an install does not run"


def read_manifests(names: list[str]) -> list[Manifest]:
    documents = list(_documents(names))
    if not documents:
        raise BadInputError(f"{', '.join(map(display_name, names))}: empty; give a manifest")
    manifests, pods = [], 0
    for manifest in (manifest for document in documents for manifest in manifests_in(document)):
        manifests.append(manifest)
        pods += sum(
            1 if each.how_many is None else each.how_many for each in manifest.workload.replicas
        )
        for count, most, what in (
            (pods, MOST_REPLICAS, "pods"),
            (len(manifests), MOST_OBJECTS, "objects"),
        ):
            if count > most:
                problem = f"this makes over {most:,} {what} in all; plan fewer"
                raise BadInputError(f"{manifest.document.place()}: {problem}")
    return manifests


def parse_manifests(text: str, source: str) -> list[Document]:
    """As Helm and kubectl have it, the last of a repeated key counts."""
    documents = parse_documents(text, source, _may_repeat)
    return [d for d in documents if not (isinstance(d.value, dict) and d.value.keys() == _PULLED)]


def _may_repeat(key: str, earlier: Any, later: Any) -> bool:
    """Not where that is a second object, or loses a request."""
    lost = [mention.path for mention in requests_in({key: earlier})]
    is_kept = all(field_at({key: earlier}, path) == field_at({key: later}, path) for path in lost)
    names = {str(field_at(value, ("name",))) for value in (earlier, later)}
    return is_kept and not (key == "metadata" and len(names) > 1)


def _documents(names: list[str]) -> Iterator[Document]:
    # A shell's `app/*` names the kustomization, and the files that it is made of.
    built = {Path(folder).resolve() for folder in map(folders.kustomize_folder, names) if folder}
    named = {Path(name).resolve() for name in names}
    for name in names:
        if folder := folders.kustomize_folder(name):
            yield from parse_manifests(folders.build(folder), folders.build_command(folder))
            continue
        path = Path(name).resolve()
        if name != STANDARD_INPUT and path.parent in built and folders.is_listed(path):
            continue
        notes = tuple(folders.notes_on_subfolders(name, named))
        for file in folders.files_in(name):
            for document in parse_manifests(read_text(file), display_name(file)):
                yield document._replace(notes=(*notes, *document.notes))
                notes = ()


def manifests_in(document: Document) -> Iterator[Manifest]:
    with document.locating_errors():
        head = _head_of(document.value)
        manifest = _manifest(document, head)
        items = document.value.get("items") if head.kind.endswith("List") else None
        if not isinstance(items, list | None):
            raise FieldError(("items",), "must be a list; begin each entry with '- '")
    # A list is no more than its items.
    yield manifest if items is None else manifest._replace(document=document._replace(value={}))
    for index, item in enumerate(items or ()):
        # The API's own typed lists, such as a PodList, leave the kind out of their items.
        implied = {"apiVersion": head.api_version, "kind": head.kind.removesuffix("List")}
        complete = implied | item if implied["kind"] and isinstance(item, dict) else item
        yield from manifests_in(document.part(("items", index), complete))


def _head_of(value: Any) -> _Head:
    fields = value if isinstance(value, dict) else {}
    is_bare = "kind" not in fields and isinstance(
        fields.get("resources", fields.get("bases")), list
    )
    if is_bare or str(fields.get("apiVersion")).startswith(folders.GROUP):
        fix = "name its folder, or run: kubectl kustomize FOLDER | aliquot plan -"
        raise FieldError((), f"this is a kustomization, which must be built first; {fix}")
    if "kind" not in fields:
        fix = "it needs apiVersion, kind and metadata"
        if "LAST DEPLOYED" in fields:
            fix = HELMS_REPORT
        if is_plugin_config(value):
            fix = "name NVIDIA's config as a node's devicePluginConfig in the cluster file"
        raise FieldError((), f"this is no Kubernetes object; {fix}")
    return convert(value, _Head)


def _manifest(document: Document, head: _Head) -> Manifest:
    kind = _pod_kind(head.api_version, head.kind)
    resource = RESOURCES.get((head.api_version.rpartition("/")[0], head.kind))
    manifest = Manifest(document, head.kind, head.metadata, kind, resource)
    if (kind or resource or head.kind in _SETTINGS) and not manifest.name:
        raise FieldError(("metadata", "name"), "is missing; add it")
    if kind:
        return manifest._replace(workload=built_in_workload(document, kind, manifest.name))
    if resource:
        return manifest._replace(workload=custom_workload(document, resource, manifest.name))
    return manifest


@lru_cache
def _pod_kind(api_version: str, written: str) -> Kind | None:
    if len(written) > _LONGEST_KIND:
        raise FieldError(("kind",), f"no kind has over {_LONGEST_KIND} characters; check this line")
    group, plain = api_version.rpartition("/")[0], unicodedata.normalize("NFKC", written).lower()
    if group not in _BUILT_IN_GROUPS:
        # Their projects have further kinds with names much like these, so only a slip is named.
        for name in (name for its_group, name in RESOURCES if its_group == group):
            if name != written and name.lower() == "".join(filter(str.isalnum, plain)):
                raise FieldError(("kind",), f"{written} is no kind; did you mean {name}?")
        return None
    kind, is_known = KINDS.get(written), written in _SETTINGS or written.endswith("List")
    if not (kind or is_known) and (near := nearest(plain.strip(), (*KINDS, *_SETTINGS, "List"))):
        raise FieldError(("kind",), f"{written} is no kind; did you mean {near}?")
    if kind and api_version != kind.api_version:
        raise FieldError(
            ("apiVersion",),
            f"Kubernetes serves no {kind.name} in {api_version}; write {kind.api_version}",
        )
    return kind
