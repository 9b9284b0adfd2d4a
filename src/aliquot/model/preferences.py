"""What the scheduler's own scores would weigh. Without any of it, our first choice is final."""

from typing import Any

from aliquot.model.affinity import TOPOLOGY_KEY
from aliquot.model.podspec import PREFERRED, REQUIRED, field_at

ANY_NAMESPACE = ""


def prefers_some_nodes(spec: dict[str, Any]) -> bool:
    kinds = spec.get("affinity", {}).values()
    preferred = (each for kind in kinds for each in kind.get(PREFERRED) or ())
    spreads = spec.get("topologySpreadConstraints", ())
    return any(map(_is_about_nodes, preferred)) or any(
        spread["whenUnsatisfiable"] == "ScheduleAnyway" for spread in spreads
    )


def steered_namespaces(spec: dict[str, Any], own_namespace: str) -> tuple[str, ...]:
    """Those whose later pods this one may attract or repel."""
    if "affinity" not in spec:
        return ()
    terms = list(field_at(spec, ("affinity", "podAffinity", REQUIRED)) or ())
    for kind in ("podAffinity", "podAntiAffinity"):
        weighted = field_at(spec, ("affinity", kind, PREFERRED)) or ()
        terms += (each["podAffinityTerm"] for each in weighted if _is_about_nodes(each))
    if any("namespaceSelector" in term for term in terms):
        return (ANY_NAMESPACE,)
    return tuple(sorted({n for term in terms for n in term.get("namespaces") or [own_namespace]}))


def _is_about_nodes(preference: dict[str, Any]) -> bool:
    return bool(field_at(preference, ("podAffinityTerm", "topologyKey")) != TOPOLOGY_KEY)


def is_avoided(node_spec: dict[str, Any]) -> bool:
    return any(taint["effect"] == "PreferNoSchedule" for taint in node_spec.get("taints", ()))
