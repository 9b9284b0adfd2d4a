"""What a pod needs of a node besides GPUs, CPU and memory."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from msgspec import field

from aliquot.model.affinity import LabelSelector, Selector, selects
from aliquot.model.config import Taint, Toleration
from aliquot.model.errors import FieldError
from aliquot.model.node import Node
from aliquot.model.podspec import REQUIRED, Requirement, View, field_at
from aliquot.model.pools import HOSTNAME, Terms
from aliquot.model.validation import convert

NODE_NAME = "metadata.name"  # A term's one field counts as a label.
MOST_TERMS = 64
MOST_WORDS = 1024  # keys and values, in all of a pod's terms
MOST_TOLERATIONS = 32
MOST_CLAIMS = 32

_TOO_MANY = (
    f"a pod may have {MOST_TERMS} terms of node affinity with {MOST_WORDS} keys and values, "
    f"{MOST_TOLERATIONS} tolerations and {MOST_CLAIMS} volume claims, and this one has more"
)
_KUBERNETES_TAINTS = "node.kubernetes.io/"


class Needs(NamedTuple):
    terms: Terms = ()
    tolerations: tuple[Toleration, ...] = ()
    alone_with: frozenset[Hashable] = frozenset()  # A node takes one pod with each of these.
    claims: tuple[str, ...] = ()  # PersistentVolumeClaims, whose volumes have yet to narrow `terms`
    obstacle: str = ""  # why no new node would help

    def untolerated(self, taints: tuple[Taint, ...]) -> Taint | None:
        return next((taint for taint in taints if taint.keeps_off(self.tolerations)), None)

    def allows(self, node: Node) -> bool:
        if self.untolerated(node.taints):
            return False
        labels = node.labels | {NODE_NAME: node.name} if self.terms else {}
        return any(selects(term, labels) for term in self.terms or [()])

    def within(self, terms: Terms) -> "Needs":
        if not terms:
            return self
        if len(self.terms or [()]) * len(terms) <= MOST_TERMS:
            both = tuple(ours + theirs for ours, theirs in product(self.terms or [()], terms))
            if sum(1 + len(each.values) for term in both for each in term) <= MOST_WORDS:
                return self._replace(terms=both)
        return Needs(obstacle=_TOO_MANY)


class _NodeTerm(View, kw_only=True):
    match_expressions: Selector = ()
    match_fields: Selector = ()


class _NodeTerms(View, kw_only=True):
    node_selector_terms: list[_NodeTerm] = []


class _PodTerm(View, kw_only=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None

    def selects(self, labels: Mapping[str, str]) -> bool:
        selector = self.label_selector
        return selector is not None and selects(selector.requirements(), labels)


class _Port(View, kw_only=True):
    host_port: int = 0
    protocol: str = "TCP"


class _Container(View, kw_only=True):
    ports: list[_Port] = []


class _Claim(View, kw_only=True):
    claim_name: str


class _Volume(View, kw_only=True):
    claim: _Claim | None = field(default=None, name="persistentVolumeClaim")


class _Spec(View, kw_only=True):
    containers: list[_Container] = []
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    volumes: list[_Volume] = []
    affinity: dict[str, Any] = {}


def needs_of(spec: dict[str, Any], namespace: str, labels: Mapping[str, str]) -> Needs:
    try:
        return _needs_of(convert(spec, _Spec), namespace, labels)
    except FieldError as error:
        return Needs(obstacle=f"its spec cannot be read: {error}")


def node_terms(selector: object) -> Terms:
    """From a NodeSelector, in which an empty term selects no node."""
    nothing = (Requirement(key=NODE_NAME, operator="DoesNotExist"),)
    terms = convert(selector or {}, _NodeTerms).node_selector_terms
    return tuple(term.match_expressions + term.match_fields or nothing for term in terms)


def _needs_of(spec: _Spec, namespace: str, labels: Mapping[str, str]) -> Needs:
    # The API server gives every pod some of these, and a new node has none of their taints.
    tolerations = [each for each in spec.tolerations if not _is_added_to_all(each)]
    claims = {volume.claim.claim_name for volume in spec.volumes if volume.claim}
    if len(tolerations) > MOST_TOLERATIONS or len(claims) > MOST_CLAIMS:
        return Needs(obstacle=_TOO_MANY)
    if not all(term.selects(labels) for term in _on_one_node(spec, "podAffinity")):
        return Needs(obstacle="its podAffinity ties it to the node of another pod")
    alone_with = frozenset(_alone_with(spec, namespace, labels))
    selector = LabelSelector(match_labels=spec.node_selector).requirements()
    needs = Needs((), tuple(tolerations), alone_with, tuple(sorted(claims)))
    needs = needs.within((selector,) if selector else ())
    return needs.within(node_terms(field_at(spec.affinity, ("nodeAffinity", REQUIRED))))


def _is_added_to_all(toleration: Toleration) -> bool:
    return toleration.key.startswith(_KUBERNETES_TAINTS) and toleration.effect == "NoExecute"


def _on_one_node(spec: _Spec, kind: str) -> list[_PodTerm]:
    terms = convert(field_at(spec.affinity, (kind, REQUIRED)) or [], list[_PodTerm])
    return [term for term in terms if term.topology_key == HOSTNAME]


def _alone_with(spec: _Spec, namespace: str, labels: Mapping[str, str]) -> Iterator[Hashable]:
    for container in spec.containers:
        yield from ((port.protocol, port.host_port) for port in container.ports if port.host_port)
    for term in _on_one_node(spec, "podAntiAffinity"):
        if term.label_selector and term.selects(labels):
            yield namespace, term.label_selector.requirements()
