"""The CPU and memory that a pod takes, and that a node has, as the scheduler counts them."""

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import msgspec

from aliquot.kube.client import Object
from aliquot.model.errors import BadInputError
from aliquot.model.host import Host
from aliquot.model.node import FITTED_RESOURCES
from aliquot.model.podspec import Pod
from aliquot.model.quantity import parse_quantity
from aliquot.model.validation import convert

KINDS_OF_POD = 1024  # A workload's pods are alike, so they are read once.
# Past these the scheduler's integers overflow, and it places the pod as if it took next to nothing.
_UNCOUNTABLE = {"cpu": Fraction(2**63 - 1, 1000), "memory": Fraction(2**63 - 1)}


class Amounts(NamedTuple):
    """They only steer packing and forecasts, so what cannot be read is left out."""

    known: dict[str, Fraction]
    host: Host
    problems: tuple[str, ...]


def demand_of(pod: Object) -> Amounts:
    spec, status = pod["spec"], pod.get("status", {})
    statuses = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    running = {each["name"]: each for each in statuses if each.get("resources")}
    is_stuck = any(
        (each["type"], each.get("reason")) == ("PodResizePending", "Infeasible")
        for each in status.get("conditions", ())
    )
    needs = {key: spec[key] for key in ("resources", "overhead") if key in spec}
    for kind in ("containers", "initContainers"):
        needs[kind] = []
        for container in spec.get(kind, ()):
            need = {
                k: container[k] for k in ("name", "resources", "restartPolicy") if k in container
            }
            can_resize = kind == "containers" or need.get("restartPolicy") == "Always"
            if can_resize and need["name"] in running:
                need["resources"] = _while_resized(need, running[need["name"]], is_stuck)
            needs[kind].append(need)
    return _demand_of_spec(msgspec.json.encode(needs))


def _while_resized(container: Object, status: Object, is_stuck: bool) -> Object:
    """It counts for the most of what it asks, what it was given and what it has."""
    resources: Object = container.get("resources", {})
    asked = resources.get("requests", {})
    held = [status["resources"].get("requests", {}), status.get("allocatedResources", {})]
    if all(each.get(r) == asked.get(r) for each in held if each for r in FITTED_RESOURCES):
        return resources
    lists = held if is_stuck else [asked, *held]
    try:
        most = {
            r: max((each.get(r, 0) for each in lists), key=parse_quantity) for r in FITTED_RESOURCES
        }
    except BadInputError:
        return resources
    return {"requests": most}


@lru_cache(KINDS_OF_POD)
def _demand_of_spec(spec: bytes) -> Amounts:
    known, problems = dict.fromkeys(FITTED_RESOURCES, Fraction(0)), []
    for resource in FITTED_RESOURCES:
        try:
            amount = convert({"spec": msgspec.json.decode(spec)}, Pod).demand(resource)
            if amount >= _UNCOUNTABLE[resource]:
                raise BadInputError("it is more than Kubernetes can count; ask for less")
            known[resource] = amount
        except BadInputError as error:
            problems.append(f"its {resource} is left out: {error}")
    return Amounts(known, Host.of(known), tuple(problems))


def capacity_of(allocatable: Object) -> Amounts:
    known, problems = {}, []
    for resource in filter(allocatable.__contains__, FITTED_RESOURCES):
        try:
            known[resource] = parse_quantity(allocatable[resource])
        except BadInputError as error:
            problems.append(f"its {resource} is left out: {error}")
    return Amounts(known, Host.of_node(known), tuple(problems))
