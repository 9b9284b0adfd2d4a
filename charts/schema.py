"""The schema of the chart's values, from their defaults and the config's type."""

from typing import Any

import msgspec

from aliquot.control.certificates.secret import LONGEST_TURN
from aliquot.history.store import LONGEST_INTERVAL_SECONDS
from aliquot.model.config import Config

Schema = dict[str, Any]


def _only(*keys: str, **described: Schema) -> Schema:
    properties: Schema = {key: {} for key in keys} | described
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _affinity(required: Schema, preferred: Schema) -> Schema:
    return _only(
        requiredDuringSchedulingIgnoredDuringExecution=required,
        preferredDuringSchedulingIgnoredDuringExecution=_list_of(preferred),
    )


_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_FOLDER = {"type": "string", "pattern": "^/"}
_AMOUNTS = {"type": "object", "additionalProperties": {"type": ["string", "number", "null"]}}
_EXPRESSIONS = _list_of(_only("key", "operator", "values"))
_SELECTOR = _only(matchLabels=_TEXTS, matchExpressions=_EXPRESSIONS)
_NODE_TERM = _only(matchExpressions=_EXPRESSIONS, matchFields=_EXPRESSIONS)
_POD_TERM = _only(
    *("topologyKey", "namespaces", "matchLabelKeys", "mismatchLabelKeys"),
    labelSelector=_SELECTOR,
    namespaceSelector=_SELECTOR,
)
_POD_AFFINITY = {"$ref": "#/definitions/PodAffinity"}
_PROFILE = _only("type", "localhostProfile")

# By key, wherever the default in values.yaml does not say enough.
_SCHEMAS: dict[str, Schema] = {
    # The product's own default scope is every namespace, which nobody should get by omission.
    "config": {"allOf": [{"$ref": "#/definitions/Config"}], "required": ["scope"]},
    "tag": {"type": ["string", "integer"]},
    "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "imagePullSecrets": _list_of(_only("name")),
    "replicas": {"type": "integer", "minimum": 0},
    "resources": _only(requests=_AMOUNTS, limits=_AMOUNTS),
    "tolerations": _list_of({"$ref": "#/definitions/Toleration"}),
    "affinity": _only(
        nodeAffinity=_affinity(
            _only(nodeSelectorTerms=_list_of(_NODE_TERM)), _only("weight", preference=_NODE_TERM)
        ),
        podAffinity=_POD_AFFINITY,
        podAntiAffinity=_POD_AFFINITY,
    ),
    "podSecurityContext": _only(
        *("runAsNonRoot", "runAsUser", "runAsGroup", "fsGroup", "fsGroupChangePolicy"),
        *("supplementalGroups", "supplementalGroupsPolicy", "seLinuxChangePolicy"),
        seLinuxOptions=_only("user", "role", "type", "level"),
        seccompProfile=_PROFILE,
        appArmorProfile=_PROFILE,
        sysctls=_list_of(_only("name", "value")),
    ),
    "configMap": {"type": "string", "pattern": "^([a-z0-9-]+/[a-z0-9.-]+)?$"},
    "rotationSeconds": {
        "type": "integer",
        "minimum": 1,
        "maximum": int(LONGEST_TURN.total_seconds()),
    },
    "intervalSeconds": {"type": "integer", "minimum": 1, "maximum": LONGEST_INTERVAL_SECONDS},
    "issuerRef": _only("name", "kind", "group"),
    "tenants": {"type": "object", "additionalProperties": {"type": "integer"}},
    **dict.fromkeys(("nodeSelector", "labels"), _TEXTS),
    "driverRoot": {"type": "string", "pattern": "^(/|$)"},
    **dict.fromkeys(("kubeletDir", "cdiDir", "stateDir", "runDir"), _FOLDER),
}
_TYPES = {str: "string", bool: "boolean"}
# Helm takes a key with no value for the removal of its default. These can do without theirs.
_REMOVABLE = {"resources", "podSecurityContext", "tolerations", "tenants", "labels"}


def values_schema(defaults: dict[str, Any]) -> Schema:
    _, definitions = msgspec.json.schema_components([Config], ref_template="#/definitions/{name}")
    definitions["PodAffinity"] = _affinity(
        _list_of(_POD_TERM), _only("weight", podAffinityTerm=_POD_TERM)
    )
    schema = _schema_of(defaults)
    schema["properties"]["global"] = {"type": "object"}  # Helm gives that to a subchart
    head = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return head | schema | {"definitions": definitions}


def _schema_of(default: object) -> Schema:
    if not isinstance(default, dict):
        return {"type": _TYPES[type(default)]}
    schema = _only(**{key: _SCHEMAS.get(key) or _schema_of(v) for key, v in default.items()})
    needed = [key for key, value in default.items() if value and key not in _REMOVABLE]
    return schema | {"required": needed}
