"""The objects in users' files, and the pods that their controllers would make."""

import difflib
import unicodedata
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from msgspec import Meta, field

from aliquot.admission.kinds import KINDS, Kind
from aliquot.model.errors import BadInputError, FieldError
from aliquot.model.podspec import Metadata, View, field_at
from aliquot.model.validation import convert
from aliquot.offline.documents import Document, read_documents
from aliquot.offline.plugin_config import is_plugin_config
from aliquot.offline.text import display_name, expand_folders

MOST_REPLICAS = 100_000  # of one workload, and of all together
Count = Annotated[int, Meta(ge=0, le=MOST_REPLICAS)]

_BUILT_IN_GROUPS = ("", "apps", "batch", "extensions")
_SETTINGS = ("Namespace", "ResourceQuota")
_NEAR_ENOUGH = 0.85
_LONGEST_KIND = 63


class _Head(View, kw_only=True):
    api_version: str
    kind: Annotated[str, Meta(min_length=1)]
    metadata: Metadata = field(default_factory=Metadata)


class _Counts(View, kw_only=True):
    replicas: Count = 1
    parallelism: Count = 1
    completions: Annotated[int, Meta(ge=0)] = MOST_REPLICAS
    suspend: bool = False


class Manifest(NamedTuple):
    document: Document
    kind_name: str
    kind: Kind | None  # None for whatever holds no pod
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name or self.metadata.generate_name.rstrip("-")

    def replicas(self) -> int:
        """How many pods run at once. A CronJob counts as one of its Jobs."""
        assert self.kind
        path = self.kind.pod_path[:-1]
        try:
            counts = convert(field_at(self.document.value, path), _Counts)
        except FieldError as error:
            raise error.under(path) from error
        if self.kind.group == "batch":
            return 0 if counts.suspend else min(counts.parallelism, counts.completions)
        return counts.replicas


def read_manifests(names: list[str]) -> list[Manifest]:
    documents = [doc for name in expand_folders(names) for doc in read_documents(name)]
    if not documents:
        raise BadInputError(f"{', '.join(map(display_name, names))}: empty; give a manifest")
    manifests = [manifest for document in documents for manifest in manifests_in(document)]
    pods = 0
    for manifest in (manifest for manifest in manifests if manifest.kind):
        with manifest.document.locating_errors():
            pods += manifest.replicas() if manifest.kind_name != "Pod" else 1
            if pods > MOST_REPLICAS:
                raise FieldError((), f"this makes over {MOST_REPLICAS:,} pods in all; plan fewer")
    return manifests


def manifests_in(document: Document) -> Iterator[Manifest]:
    with document.locating_errors():
        if not isinstance(document.value, dict) or "kind" not in document.value:
            fix = "it needs apiVersion, kind and metadata"
            if is_plugin_config(document.value):
                fix = "name NVIDIA's config as a node's devicePluginConfig in the cluster file"
            raise FieldError((), f"this is no Kubernetes object; {fix}")
        head = convert(document.value, _Head)
        manifest = Manifest(document, head.kind, _pod_kind(head), head.metadata)
        if (manifest.kind or head.kind in _SETTINGS) and not manifest.name:
            raise FieldError(("metadata", "name"), "is missing; add it")
        items = document.value.get("items", []) if head.kind.endswith("List") else []
        if not isinstance(items, list):
            raise FieldError(("items",), "must be a list; begin each entry with '- '")
    yield manifest
    for index, item in enumerate(items):
        # The API's own typed lists, such as a PodList, leave the kind out of their items.
        implied = {"apiVersion": head.api_version, "kind": head.kind.removesuffix("List")}
        complete = implied | item if implied["kind"] and isinstance(item, dict) else item
        yield from manifests_in(document.part(("items", index), complete))


def _pod_kind(head: _Head) -> Kind | None:
    if len(head.kind) > _LONGEST_KIND:
        raise FieldError(("kind",), f"no kind has over {_LONGEST_KIND} characters; check this line")
    if head.api_version.rpartition("/")[0] not in _BUILT_IN_GROUPS:
        return None
    kind = KINDS.get(head.kind)
    if kind is None and head.kind not in _SETTINGS and not head.kind.endswith("List"):
        plain = unicodedata.normalize("NFKC", head.kind).strip().lower()
        for name in (*KINDS, *_SETTINGS):
            if difflib.SequenceMatcher(a=plain, b=name.lower()).ratio() >= _NEAR_ENOUGH:
                raise FieldError(("kind",), f"{head.kind} is no kind; did you mean {name}?")
    if kind and head.api_version != kind.api_version:
        raise FieldError(
            ("apiVersion",),
            f"Kubernetes serves no {kind.name} in {head.api_version}; write {kind.api_version}",
        )
    return kind
