"""Finds what asks for a GPU in an object of any shape."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from aliquot.admission.forms import is_known_key, is_unserved_gpu_key
from aliquot.admission.forms.kai import KAI
from aliquot.model.config import Config
from aliquot.model.errors import FieldPath
from aliquot.model.names import SEAT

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
# How Spark, Run:ai and the charts of model servers count GPUs, in fields of their own.
_COUNT_NAME = r"(?:num|request)?(?:gpu|Gpu|GPU)s?(?:Count|[A-Z][a-z]{1,20}Request)?"
_COUNT = re.compile(rf"{_COUNT_NAME}|.*gpu\.(?:amount|number|value)")
_COUNT_IN_TEXT = re.compile(rf'(?<![^\s"])({_COUNT_NAME})"?: *+"?(?:0\.)?[1-9]')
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
            if asked := _asked(str(path[-1]) if path else "", key, value):
                yield Mention((*path, key), asked)
            elif key not in _NOT_REQUESTS:
                yield from requests_in(item, (*path, key))


def _asked(parent: str, key: str, fields: dict[str, Any]) -> str | None:
    """What to call it, if this field asks for a GPU."""
    item = fields[key]
    if item in (0, "0", [], {}):
        return None
    if is_request_key(key) or key == "resourceClaims":
        return key
    if parent in _AMOUNTS and (key in ("gpu", "gpus") or is_unserved_gpu_key(key, _ANY_CONFIG)):
        return key
    # A DRA claim, a device of KubeVirt's, and the GPU of Spark's operator.
    if key in ("deviceClassName", "deviceName") or (key == "name" and "quantity" in fields):
        return str(item) if "nvidia.com" in str(item) or is_request_key(str(item)) else None
    name = f"gpu.{key}" if parent == "gpu" else key
    is_count = _COUNT.fullmatch(name) and str(item)[:1].isdigit()
    return name if is_count and fields.get("enabled", True) else None


def _key_in_text(text: str) -> str | None:
    """The first."""
    for match in _IN_TEXT.finditer(text):
        before = text[max(0, match.start() - _LONGEST_PREFIX) : match.start()]
        prefix: str = _BACKWARDS.findall(before[::-1])[0][::-1].replace("\\", "")
        _, is_path, key = (prefix + match["name"]).rpartition("limits.")
        if is_request_key(key) and (is_path or match["end"] is None):
            return key
    return count[1] if (count := _COUNT_IN_TEXT.search(text)) else None
