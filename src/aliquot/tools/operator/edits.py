"""One write to one object, with the difference that it makes."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from aliquot.kube.client import Client, Object, object_path
from aliquot.model.errors import FieldPath, dotted
from aliquot.model.podspec import field_at

Fields = Mapping[FieldPath, str | None]  # None removes a field


class Target(NamedTuple):
    kind: str
    resource: str
    name: str
    namespace: str = ""
    api: str = "/api/v1"

    @property
    def path(self) -> str:
        return object_path(self.resource, self.name, self.namespace, self.api)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}".replace(" /", " ")


class Edit(NamedTuple):
    target: Target
    before: Object | None  # None makes the object
    fields: Fields
    deletes: bool = False

    def differences(self) -> Iterator[dict[str, Any]]:
        for path, new in self.fields.items():
            if (old := field_at(self.before, path)) != new:
                yield {"object": str(self.target), "field": dotted(path), "old": old, "new": new}
        if self.deletes:
            yield {"object": str(self.target), "field": None, "old": "exists", "new": None}

    async def apply(self, client: Client, dry_run: bool) -> None:
        target, body = self.target, _nested(self.fields)
        if self.deletes:
            await client.delete(target.path, dry_run)
        elif self.before is None:
            head = {"apiVersion": "v1", "kind": target.kind, "metadata": {"name": target.name}}
            await client.create(target.resource, target.namespace, head | body, dry_run)
        else:
            await client.patch(target.path, body, dry_run=dry_run)


def label(key: str) -> FieldPath:
    return "metadata", "labels", key


def annotation(key: str) -> FieldPath:
    return "metadata", "annotations", key


def _nested(fields: Fields) -> Object:
    body: dict[Any, Any] = {}
    for (*parents, key), value in fields.items():
        place = body
        for parent in parents:
            place = place.setdefault(parent, {})
        place[key] = value
    return body
