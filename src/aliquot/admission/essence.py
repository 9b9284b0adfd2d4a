"""An object without what admission never reads. Objects that are alike in it get one answer."""

from functools import cache
from typing import Any

from aliquot.admission import kueue
from aliquot.admission.forms import known_forms
from aliquot.admission.kinds import Kind
from aliquot.admission.policy import OPT_OUT_VARIABLES
from aliquot.model.config import Config
from aliquot.model.errors import FieldPath
from aliquot.model.gang import MARKS, SIZE_MARK
from aliquot.model.node import FITTED_RESOURCES
from aliquot.model.variables import BELIEVED_LIMIT, DRIVER_LIMIT, VISIBLE_DEVICES

Object = dict[str, Any]

_VARIABLES = frozenset((*OPT_OUT_VARIABLES, BELIEVED_LIMIT, DRIVER_LIMIT, VISIBLE_DEVICES))


def essence(kind: Kind, manifest: Object, config: Config) -> Object | None:
    """None for one that is malformed in what would be left out."""
    try:
        return _of_level(manifest, kind.pod_path, _labels_read(config))
    except (AttributeError, LookupError, TypeError):
        return None


@cache
def _labels_read(config: Config) -> frozenset[str]:
    of_forms = (label for form in known_forms(config) for label in form.labels)
    return frozenset((*of_forms, *kueue.LABELS, *MARKS, SIZE_MARK))


def _of_level(holder: Object, path: FieldPath, read: frozenset[str]) -> Object:
    """Each level has its `metadata`, and its `spec` has the next level or the containers."""
    metadata, spec = holder.get("metadata", {}), holder["spec"].copy()
    labels = metadata.get("labels", {}).items()
    if path:
        spec.pop("selector", None)
        spec[path[1]] = _of_level(spec[path[1]], path[2:], read)
    else:
        spec["containers"] = list(map(_of_container, spec["containers"]))
    return holder | {
        "spec": spec,
        "metadata": metadata
        | {
            "name": type(metadata.get("name")) is str,
            "labels": [(k, value) for k, value in labels if k in read or type(value) is not str],
        },
    }


def _of_container(container: Object) -> Object:
    variables = container.get("env", [])
    if type(variables) is not list:
        raise TypeError
    kept = [each for each in variables if not _is_unread(each)]
    resources = {
        section: amounts
        if section == "claims"
        else {key: amount for key, amount in amounts.items() if key not in FITTED_RESOURCES}
        for section, amounts in container.get("resources", {}).items()
    }
    return container | {
        "resources": resources,
        "env": kept,
        "image": None,
        "command": None,
        "args": None,
    }


def _is_unread(variable: Object) -> bool:
    name, value = variable["name"], variable.get("value")
    return len(variable) == 2 and type(name) is type(value) is str and name not in _VARIABLES
