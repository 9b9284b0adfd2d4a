"""The CPU and memory that the API server adds to a pod: LimitRanges' and its RuntimeClass's."""

from typing import Any

from msgspec import field

from aliquot.model.config import Toleration
from aliquot.model.errors import BadInputError, FieldError, FieldPath
from aliquot.model.node import FITTED_RESOURCES
from aliquot.model.podspec import View
from aliquot.model.quantity import parse_quantity
from aliquot.model.validation import convert

Object = dict[str, Any]


class _Range(View, kw_only=True):
    type: str
    default_request: Object = {}
    default: Object = {}
    max: Object = {}
    min: Object = {}


class _Ranges(View, kw_only=True):
    limits: list[_Range] = []


class _LimitRange(View, kw_only=True):
    spec: _Ranges = field(default_factory=_Ranges)


class _Overhead(View, kw_only=True):
    pod_fixed: Object = {}


class _Scheduling(View, kw_only=True):
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class _RuntimeClass(View, kw_only=True):
    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


class PodDefaults:
    def __init__(self) -> None:
        self._requests: dict[str, Object] = {}  # by namespace
        self._classes: dict[str, _RuntimeClass] = {}

    def see_limit_range(self, namespace: str, raw: Object) -> None:
        requests = self._requests.setdefault(namespace, {})
        for index, each in enumerate(convert(raw, _LimitRange).spec.limits):
            if each.type == "Container":
                # A missing default is taken from the next of these.
                amounts = each.min | each.max | each.default | each.default_request
                for resource, amount in _fitted(amounts, ("spec", "limits", index)).items():
                    requests.setdefault(resource, amount)

    def see_runtime_class(self, name: str, raw: Object) -> None:
        self._classes[name] = convert(raw, _RuntimeClass)
        _fitted(self._classes[name].overhead.pod_fixed, ("overhead", "podFixed"))

    def applied_to(self, pod: Object, namespace: str) -> Object:
        """For a pod that admission has read. A class that is known is taken out of it."""
        spec = pod["spec"]
        if requests := self._requests.get(namespace):
            lists = ("containers", "initContainers")
            spec = spec | {k: [_with_requests(c, requests) for c in spec.get(k, ())] for k in lists}
        if runtime := self._classes.get(str(spec.get("runtimeClassName"))):
            tolerations = [each.as_json() for each in runtime.scheduling.tolerations]
            spec = spec | {
                "runtimeClassName": "",
                "overhead": runtime.overhead.pod_fixed,
                "nodeSelector": spec.get("nodeSelector", {}) | runtime.scheduling.node_selector,
                "tolerations": [*spec.get("tolerations", ()), *tolerations],
            }
        return pod if spec is pod["spec"] else pod | {"spec": spec}


def _with_requests(container: Object, defaults: Object) -> Object:
    resources = container.get("resources", {})
    missing = {k: amount for k, amount in defaults.items() if k not in resources.get("limits", ())}
    requests = missing | resources.get("requests", {})
    return container | {"resources": resources | {"requests": requests}}


def _fitted(amounts: Object, path: FieldPath) -> Object:
    fitted = {key: amounts[key] for key in FITTED_RESOURCES if key in amounts}
    for key, amount in fitted.items():
        try:
            parse_quantity(amount)
        except BadInputError as error:
            raise FieldError(path, f"{key}: {error}") from error
    return fitted
