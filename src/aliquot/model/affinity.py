"""Which pods a pod does not want on its cards.

kube-scheduler passes over a term whose topology key is no label of the node, so these are ours.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from aliquot.model.errors import FieldError, FieldPath
from aliquot.model.names import PREFIX
from aliquot.model.podspec import PREFERRED, REQUIRED, Requirement, View, field_at
from aliquot.model.validation import convert

TOPOLOGY_KEY = PREFIX + "gpu"
NEVER = math.inf  # the weight of a required term
MOST_TERMS = 16
MOST_ENTRIES = 256  # of one term: its labels, values and namespaces
ANTI_AFFINITY = "spec", "affinity", "podAntiAffinity"
# As for kube-scheduler's default spread. A Job's pods mostly fail together anyway.
REPLICATING_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")

Selector = tuple[Requirement, ...]


class Term(Struct, frozen=True, cache_hash=True):
    weight: float
    pods: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None

    def reaches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """`labels` are the namespace's."""
        selector = self.namespace_selector
        return namespace in self.namespaces or (selector is not None and selects(selector, labels))

    @property
    def entries(self) -> int:
        requirements = (*self.pods, *(self.namespace_selector or ()))
        return len(self.namespaces) + sum(len(each.values) or 1 for each in requirements)


class Affinity(NamedTuple):
    labels: tuple[tuple[str, str], ...] = ()  # the pod's own, for other pods' terms
    terms: tuple[Term, ...] = ()
    replica_of: str = ""


class LabelSelector(View, kw_only=True):
    match_labels: dict[str, str] = {}
    match_expressions: Selector = ()

    def requirements(self) -> Selector:
        labels = sorted(self.match_labels.items())
        exact = (Requirement(key=key, operator="In", values=(value,)) for key, value in labels)
        return *exact, *self.match_expressions


class _Term(View, kw_only=True):
    label_selector: LabelSelector | None = None  # None selects no pod
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class _Weighted(View, kw_only=True):
    weight: Annotated[int, Meta(ge=1, le=100)]
    pod_affinity_term: _Term


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.holds(labels) for requirement in selector)


def listed_terms(rules: Any) -> Iterator[tuple[FieldPath, Any]]:
    """Those of a `podAffinity` or `podAntiAffinity`, each with its place there and its key."""
    for strength, inner in ((REQUIRED, ()), (PREFERRED, ("podAffinityTerm",))):
        entries = field_at(rules, (strength,))
        for position, entry in enumerate(entries if isinstance(entries, list) else ()):
            yield (strength, position), field_at(entry, (*inner, "topologyKey"))


def card_terms(pod: Any, namespace: str, labels: Mapping[str, str] = {}) -> Iterator[Term]:
    """Give `labels` for a manifest. The API server has merged a stored pod's `matchLabelKeys`."""
    rules = field_at(pod, ANTI_AFFINITY)
    for path, key in listed_terms(rules) if rules else ():
        if key != TOPOLOGY_KEY:
            continue
        try:
            weight, term = _read(field_at(rules, path), path[0] == REQUIRED)
        except FieldError as error:
            raise error.under((*ANTI_AFFINITY, *path)) from error
        if term.label_selector is None:
            continue
        own = [
            Requirement(key=key, operator="In" if is_same else "NotIn", values=(labels[key],))
            for is_same, keys in ((True, term.match_label_keys), (False, term.mismatch_label_keys))
            for key in keys
            if key in labels
        ]
        others = term.namespace_selector.requirements() if term.namespace_selector else None
        named = term.namespaces or [namespace] * (others is None)
        yield Term(weight, (*term.label_selector.requirements(), *own), frozenset(named), others)


def _read(entry: object, is_required: bool) -> tuple[float, _Term]:
    if is_required:
        return NEVER, convert(entry, _Term)
    weighted = convert(entry, _Weighted)
    return weighted.weight, weighted.pod_affinity_term


def stored_terms(pod: Any) -> tuple[Term, ...]:
    """An earlier release admitted any number."""
    if "affinity" not in pod["spec"]:
        return ()
    try:
        return tuple(islice(card_terms(pod, pod["metadata"]["namespace"]), MOST_TERMS))
    except FieldError:  # The API server checks the same.
        return ()


def replica_of(metadata: Mapping[str, Any]) -> str:
    owners = (each for each in metadata.get("ownerReferences", ()) if each.get("controller"))
    return next((f"{o['kind']}/{o['name']}" for o in owners if o["kind"] in REPLICATING_KINDS), "")
