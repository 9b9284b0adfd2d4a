"""Stands in for kube-scheduler: taints, node selectors, required node affinity, CPU and memory."""

from collections.abc import Iterator
from copy import copy
from fractions import Fraction
from typing import Any

from msgspec import field, json

from aliquot.model.affinity import ANTI_AFFINITY, TOPOLOGY_KEY, listed_terms
from aliquot.model.config import Toleration
from aliquot.model.errors import BadInputError
from aliquot.model.keys import TOTALS
from aliquot.model.node import CORDON, FITTED_RESOURCES, Node
from aliquot.model.podspec import PREFERRED, REQUIRED, Pod, Requirement, View, field_at
from aliquot.model.validation import convert

_UNMODELLED = (
    ("affinity", "podAffinity"),
    ("affinity", "nodeAffinity", PREFERRED),
    ("topologySpreadConstraints",),
    ("schedulingGates",),
    ("runtimeClassName",),
)


class _Term(View, kw_only=True):
    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []

    def selects(self, node: Node) -> bool:
        results = [requirement.holds(node.labels) for requirement in self.match_expressions]
        results += [wanted.holds({"metadata.name": node.name}) for wanted in self.match_fields]
        return bool(results) and all(results)


class _Terms(View, kw_only=True):
    node_selector_terms: list[_Term]


class _NodeAffinity(View, kw_only=True):
    required: _Terms | None = field(default=None, name=REQUIRED)


class _Affinity(View, kw_only=True):
    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)


class _Spec(View, kw_only=True):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    affinity: _Affinity = field(default_factory=_Affinity)


class _Template(View, kw_only=True):
    spec: _Spec


class Constraints:
    def __init__(self, pod: dict[str, Any]) -> None:
        self._raw = pod["spec"]
        self._spec = convert(pod, _Template).spec
        self._pod = convert(pod, Pod)
        self.demand = _demand_of(self._pod)
        self.selection = json.encode(self._spec)  # Pods that are alike in this select alike.

    def with_demand_of(self, pod: dict[str, Any]) -> "Constraints":
        other = copy(self)
        other.demand = _demand_of(convert(pod, Pod))
        return other

    def why_not_selected(self, node: Node) -> str | None:
        """Completes the sentence "N nodes: ..."."""
        if objection := self.why_not_wanted(node):
            return objection
        for taint in node.taints:
            if taint.keeps_off(self._spec.tolerations):
                return "cordoned" if taint == CORDON else f"untolerated taint {taint.key}"
        return None

    def why_not_wanted(self, node: Node) -> str | None:
        """Leaves out the taints, which come and go."""
        required = self._spec.affinity.node_affinity.required
        if self._spec.node_name not in ("", node.name):
            return "not the pod's nodeName"
        for key, value in self._spec.node_selector.items():
            if node.labels.get(key) != value:
                return f"no label {key}={value}"
        if required and not any(term.selects(node) for term in required.node_selector_terms):
            return "outside the pod's node affinity"
        return None

    def why_no_room(self, left: dict[str, Fraction]) -> str | None:
        short = (resource for resource in left if self.demand[resource] > left[resource])
        return next((f"too little {resource}" for resource in short), None)

    def unmodelled(self) -> Iterator[str]:
        present = (path for path in _UNMODELLED if path[0] in self._raw)
        yield from (".".join(path) for path in present if field_at(self._raw, path))
        rules = field_at(self._raw, ANTI_AFFINITY[1:])
        if any(key != TOPOLOGY_KEY for _, key in listed_terms(rules)):
            yield "affinity.podAntiAffinity"
        for key in ("persistentVolumeClaim", "ephemeral"):
            if _any_has(self._raw.get("volumes"), key):
                yield f"{key} volumes"
        if any(_any_has(c.get("ports"), "hostPort") for c in self._raw["containers"]):
            yield "hostPort"
        others = {key for m in self._pod.members() for key in m.container.resource_names}
        yield from sorted(key for key in others - {*self.demand, *TOTALS} if "gpu" not in key)


def constraints_in(node_rules: bytes) -> Constraints | None:
    """Of a LivePod. None for rules that only a later Kubernetes knows."""
    try:
        return Constraints({"spec": json.decode(node_rules) | {"containers": [{"name": ""}]}})
    except BadInputError:
        return None


def _demand_of(pod: Pod) -> dict[str, Fraction]:
    return {resource: pod.demand(resource) for resource in FITTED_RESOURCES}


def _any_has(entries: object, key: str) -> bool:
    return isinstance(entries, list) and any(field_at(entry, (key,)) for entry in entries)
