"""What the API server adds to a pod: LimitRanges' defaults, and its RuntimeClass's."""

from copy import deepcopy
from typing import Any

from msgspec import field

from aliquot.admission.limit_ranges import take_bounds
from aliquot.admission.policy import Namespace
from aliquot.model.config import Config, Toleration
from aliquot.model.errors import BadInputError, FieldError, FieldPath
from aliquot.model.limit_range import gpu_rules, items_of
from aliquot.model.node import FITTED_RESOURCES
from aliquot.model.podspec import Pod, View, field_at
from aliquot.model.quantity import parse_quantity
from aliquot.model.validation import convert

Object = dict[str, Any]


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
        self._ranges: dict[str, list[Object]] = {}
        self._classes: dict[str, _RuntimeClass] = {}

    def see_limit_range(self, namespace: str, raw: Object) -> None:
        requests = self._requests.setdefault(namespace, {})
        if any(gpu_rules(raw)):
            self._ranges.setdefault(namespace, []).append(raw)
        for index, each in enumerate(items_of(raw)):
            if each.type == "Container":
                # A missing default is taken from the next of these.
                amounts = each.min | each.max | each.default | each.default_request
                for resource, amount in _fitted(amounts, ("spec", "limits", index)).items():
                    requests.setdefault(resource, amount)

    def with_ranges(self, namespace: Namespace, config: Config) -> Namespace:
        """With their rules on GPUs, as the webhook would have stored them."""
        stored = [deepcopy(raw) for raw in self._ranges.get(namespace.name, ())]
        for raw in stored:
            take_bounds(raw, namespace, config)
        return namespace._replace(ranges=tuple(r for raw in stored for r in gpu_rules(raw)))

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


def with_gpu_defaults(pod: Object, namespace: Namespace) -> Object:
    """These come before the webhook."""
    rules = (rule for rule in reversed(namespace.ranges) if rule.section == "default")
    defaults, pod = {rule.key: rule.text for rule in rules}, deepcopy(pod)
    for member in convert(pod, Pod).members():
        resources = field_at(pod, member.path).setdefault("resources", {})
        resources["limits"] = defaults | resources.get("limits", {})
    return pod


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
