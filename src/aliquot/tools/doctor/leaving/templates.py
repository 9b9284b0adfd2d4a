"""What in a workload's pod template needs aliquot, and the patch that ends that."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from aliquot.kube.client import Object
from aliquot.model import names
from aliquot.model.config import Config


class Tie(NamedTuple):
    what: str
    patch: Object  # of the template, as a strategic merge; empty if it takes a person


def ties_to_the_chart(template: Object, priority_classes: Set[str]) -> Iterator[Tie]:
    spec = template["spec"]
    if (name := spec.get("priorityClassName")) in priority_classes:
        what = f"Its PriorityClass {name} goes with the chart"
        yield Tie(what, {"spec": {"priorityClassName": None}})
    if names.NODE_LABEL in spec.get("nodeSelector", {}):
        what = f"It selects nodes by {names.NODE_LABEL}"
        yield Tie(what, {"spec": {"nodeSelector": {names.NODE_LABEL: None}}})
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.get("nodeSelectorTerms", ()):
        for rule in term.get("matchExpressions", ()):
            if rule["key"] == names.NODE_LABEL and rule["operator"] in ("In", "Exists"):
                yield Tie(f"Its node affinity needs {names.NODE_LABEL}: take that term out", {})


def missing_tolerations(template: Object, config: Config, taints: Set[str]) -> Iterator[Tie]:
    """The webhook adds them to GPU pods. `taints` are the keys that GPU nodes have."""
    own = template["spec"].get("tolerations", [])
    tolerated = {toleration.get("key", "") for toleration in own}
    lacking = [t for t in config.tolerations if t.key in taints and not tolerated & {t.key, ""}]
    if lacking:
        what = f"Only the webhook lets it tolerate {', '.join(each.key for each in lacking)}"
        yield Tie(what, {"spec": {"tolerations": [*own, *(each.as_json() for each in lacking)]}})


def merged(first: Object, second: Object) -> Object:
    """Two patches as one."""
    both = first | second
    for key in first.keys() & second.keys():
        if isinstance(first[key], dict):
            both[key] = merged(first[key], second[key])
        elif isinstance(first[key], list):
            both[key] = first[key] + second[key]
    return both
