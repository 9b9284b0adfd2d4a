"""What every request form has in common."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from aliquot.model.errors import BadInputError, FieldPath, RefusedError
from aliquot.model.grant import MAX_GPUS
from aliquot.model.podspec import Member, Pod, annotation_path
from aliquot.model.quantity import parse_count, parse_quantity
from aliquot.model.request import Ask

T = TypeVar("T")


class Limits(NamedTuple):
    """One container's `resources.limits`, read so that a refusal names its key."""

    pod: Pod
    member: Member
    claimed: Ask | None = None

    def path(self, key: str) -> FieldPath:
        return (*self.member.path, "resources", "limits", key)

    def read(self, key: str, parse: Callable[[object], T]) -> T | None:
        resources = self.member.container.resources
        if key not in resources.limits and key not in resources.requests:
            return None
        requested_at = (*self.member.path, "resources", "requests", key)
        if key not in resources.limits:
            if self._requested(key, requested_at):
                raise RefusedError(requested_at, "a GPU is asked for under limits; add it there")
            return None
        with refusing_at(self.path(key)):
            value = parse(resources.limits[key])
            limit = parse_quantity(resources.limits[key])
        if key in resources.requests and self._requested(key, requested_at) != limit:
            raise RefusedError(requested_at, "differs from the limit; make them equal or remove it")
        return value

    def refuse_compute_alone(self, key: str, percent: int | None, memory_key: str) -> None:
        if percent:
            raise RefusedError(self.path(key), f"a compute share needs memory; add {memory_key}")

    def _requested(self, key: str, path: FieldPath) -> object:
        with refusing_at(path):
            return parse_quantity(self.member.container.resources.requests[key])


class Form(NamedTuple):
    name: str
    keys: tuple[str, ...]
    read: Callable[[Limits], Ask | None]
    # The API server takes only whole numbers in a template. Given a valid value that is none,
    # this returns what to store in its place, and a warning or "".
    for_template: Callable[[str, object], tuple[str, str] | None] = lambda key, value: None
    prefix: str | None = None  # of further keys
    annotations: tuple[str, ...] = ()
    annotation_pattern: str | None = None  # of further ones. The API server runs it too, in RE2.
    labels: tuple[str, ...] = ()

    def owns(self, key: str) -> bool:
        return key in self.keys or (self.prefix is not None and key.startswith(self.prefix))

    def may_apply(self, resource_names: list[str]) -> bool:
        """False only if `read` would find nothing."""
        return bool(self.annotations or self.prefix) or not set(resource_names).isdisjoint(
            self.keys
        )

    def owns_annotation(self, key: str) -> bool:
        pattern = self.annotation_pattern
        return key in self.annotations or bool(pattern and re.match(pattern, key))

    def path_in(self, limits: Limits) -> FieldPath:
        """Where a container that uses this form does so."""
        annotations = filter(self.owns_annotation, limits.pod.metadata.annotations)
        keys = filter(self.owns, limits.member.container.resource_names)
        return [*map(limits.path, keys), *map(annotation_path, annotations), limits.member.path][0]


@contextmanager
def refusing_at(path: FieldPath) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise RefusedError(path, str(error)) from error


def parse_gpu_count(value: object) -> int:
    return parse_count(value, "a number of GPUs", MAX_GPUS)


def parse_percent(value: object) -> int:
    return parse_count(value, "a percentage", 100)


def split_evenly(limits: Limits, count_label: str, total: int, unit: str) -> tuple[int, int]:
    """The number of GPUs that the pod's label gives, and each one's part of `total`."""
    with refusing_at(("metadata", "labels", count_label)):
        gpus = parse_gpu_count(limits.pod.metadata.labels.get(count_label, 1))
        if gpus == 0 or total % gpus:
            raise BadInputError(
                f"{total} {unit} in all does not divide evenly among {gpus} GPUs; change either"
            )
    return gpus, total // gpus
