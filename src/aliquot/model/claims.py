"""DRA: the names under which a claim asks aliquot, and where that works."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

API = "resource.k8s.io/v1"
DRIVER = DEVICE_CLASS = "gpu.aliquot.dev"
MEMORY, COMPUTE = "memory", "compute"  # capacities
FORM = "claim"
GATE = "DRAConsumableCapacity"
FIRST_WITH_API, FIRST_WITH_GATE_ON = (1, 34), (1, 36)


class Claims(NamedTuple):
    """What is known of those that a namespace's pods name. Each is a claim's `spec`."""

    templates: Mapping[str, Any] = {}
    shared: Mapping[str, Any] = {}  # ResourceClaims
    absent: frozenset[str] = frozenset()  # templates that are known not to exist
    why_off: str = ""


def release_of(version: str) -> tuple[int, ...]:
    """(1, 34) of `v1.34.1-eks-4096722`, and () of a text with no version."""
    found = re.search(r"([0-9]+)\.([0-9]+)", version)
    return tuple(map(int, found.groups())) if found else ()


def why_off(version: str, keeps_capacity: bool, dra_alpha: bool) -> str:
    """Empty where claims are served. `keeps_capacity` is said of the API server."""
    release = release_of(version)
    name = f"Kubernetes {'.'.join(map(str, release))}"
    if release < FIRST_WITH_API:
        return f"{name} has no capacity requests; upgrade to 1.36"
    if not keeps_capacity:
        fix = f"turn on its feature gate {GATE}"
        if release < FIRST_WITH_GATE_ON:
            fix = f"upgrade to 1.36, or {fix} and set draAlpha in aliquot's config"
        return f"{name} drops a claim's capacity in silence, so that it would take a card; {fix}"
    if release < FIRST_WITH_GATE_ON and not dra_alpha:
        return f"on {name}, aliquot's scheduler lacks the gate {GATE}; set draAlpha in its config"
    return ""
