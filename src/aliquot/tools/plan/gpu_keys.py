"""Finds what asks for a GPU in an object of any shape."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from aliquot.admission.forms import is_known_key, is_unserved_gpu_key
from aliquot.admission.forms.kai import KAI
from aliquot.model.config import Config
from aliquot.model.errors import FieldPath
from aliquot.model.names import DRA_DRIVER, SEAT

_ANY_CONFIG = Config()  # The keys are the same under each.
_NOT_REQUESTS = (
    *("nodeSelector", "matchLabels", "selector", "labels", "managedFields", "status"),
    "kubectl.kubernetes.io/last-applied-configuration",
)
_AMOUNTS = ("limits", "requests", "resources")
# The last part of a key that has a value, or that ends a path as Helm's `--set` takes it.
_IN_TEXT = re.compile(
    r"""(?P<name>/(?:v?gpu|mig-|container\.)[\w.-]{0,80}+|gpu-(?:fraction|memory))"""
    r"""(?:\\?["']?\s*+[:=]\s*+(?!\\?["']?0\\?["']?[ \t]*+(?:[,}\n]|\Z))|(?P<end>["']?\Z))"""
)
_BACKWARDS = re.compile(r"[\w.\\-]*")
_LONGEST_PREFIX = 80


class Mention(NamedTuple):
    path: FieldPath
    key: str


def is_request_key(key: str) -> bool:
    if "gpu" not in key and "/" not in key:
        return False
    return key == SEAT or is_known_key(key, _ANY_CONFIG) or KAI.owns_annotation(key)


def requests_in(value: Any, path: FieldPath = ()) -> Iterator[Mention]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from requests_in(item, (*path, index))
    elif isinstance(value, str):
        if named := _key_in_text(value):
            yield Mention(path, named)
    elif isinstance(value, dict):
        for key, item in value.items():
            if _asks(path, key, item, value):
                yield Mention((*path, key), key if is_request_key(key) else _named(key, item))
            elif key not in _NOT_REQUESTS:
                yield from requests_in(item, (*path, key))


def _asks(path: FieldPath, key: str, item: Any, beside: dict[str, Any]) -> bool:
    if item in (0, "0", [], {}):
        return False
    is_amount = bool(path) and path[-1] in _AMOUNTS
    return (
        is_request_key(key)
        or (is_amount and (key in ("gpu", "gpus") or is_unserved_gpu_key(key, _ANY_CONFIG)))
        or key == "resourceClaims"
        or (key == "deviceClassName" and str(item).endswith(DRA_DRIVER.partition(".")[2]))
        # As Spark's operator has it.
        or (key == "name" and "quantity" in beside and is_request_key(str(item)))
    )


def _named(key: str, item: Any) -> str:
    return str(item) if key in ("name", "deviceClassName") else key


def _key_in_text(text: str) -> str | None:
    """The first."""
    for match in _IN_TEXT.finditer(text):
        before = text[max(0, match.start() - _LONGEST_PREFIX) : match.start()]
        prefix: str = _BACKWARDS.findall(before[::-1])[0][::-1].replace("\\", "")
        _, is_path, key = (prefix + match["name"]).rpartition("limits.")
        if is_request_key(key) and (is_path or match["end"] is None):
            return key
    return None
