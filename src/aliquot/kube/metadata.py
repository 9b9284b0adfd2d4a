"""What every object of the API has."""

from functools import lru_cache
from typing import Any, TypeVar

from aliquot.kube.client import Object
from aliquot.kube.host_demand import KINDS_OF_POD
from aliquot.model.codec import Value, decode
from aliquot.model.errors import FormatError
from aliquot.model.request import Request

V = TypeVar("V", bound=Value)

_decode_request: Any = lru_cache(KINDS_OF_POD)(decode)


def name_of(raw: Object) -> str:
    return str(raw["metadata"]["name"])


def labels_of(raw: Object) -> dict[str, str]:
    return raw["metadata"].get("labels") or {}


def annotations_of(raw: Object) -> dict[str, str]:
    return raw["metadata"].get("annotations") or {}


def conditions_of(raw: Object, status: str = "True") -> dict[str, Object]:
    """Those that have this status, by their type."""
    conditions = raw.get("status", {}).get("conditions") or ()
    return {each["type"]: each for each in conditions if each["status"] == status}


def is_ready(pod_or_node: Object) -> bool:
    return "Ready" in conditions_of(pod_or_node)


def annotation_of(raw: Object, key: str, kind: type[V]) -> tuple[V | None, str]:
    """The value, and what is wrong with it."""
    text = annotations_of(raw).get(key)
    try:
        read = _decode_request if kind is Request else decode
        return None if text is None else read(text, kind), ""
    except FormatError as error:
        return None, f"annotation {key}: {error}"


def problem_of(kind: str, raw: Object, *problems: str) -> str:
    if not any(problems):
        return ""
    name = "/".join(filter(None, map(raw["metadata"].get, ("namespace", "name"))))
    return f"{kind} {name}: {'; '.join(filter(None, problems))}"
