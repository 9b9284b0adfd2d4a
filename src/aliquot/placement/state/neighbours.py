"""Which booked pods a pod must not, or would rather not, share a card with."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from aliquot.model.affinity import NEVER, Affinity, Term, selects
from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu
from aliquot.model.quota import PodInfo
from aliquot.placement.filter.effort import Checkpoint
from aliquot.placement.state.ledger import NodeInfo

MOST_FOLLOWED = 64  # terms whose pods are kept up to date
_NAME_LABEL = "kubernetes.io/metadata.name"

Replicas = Counter[tuple[str, str]]  # by node and UUID


class _Booked(NamedTuple):
    namespace: str
    affinity: Affinity
    cards: tuple[tuple[str, str], ...]  # only of a replica


class Neighbours:
    """As in Kubernetes, a term holds both ways: for its pod, and against pods that come later."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._pods: dict[str, _Booked] = {}
        self._holders: dict[Term, set[str]] = {}
        self._selected: dict[Term, set[str]] = {}  # The one that was last used comes last.
        self._replicas: dict[tuple[str, str], Replicas] = {}
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._latest: tuple[PodInfo, dict[str, float]] | None = None

    def label_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """None for one that is gone."""
        if labels is None:
            self._namespaces.pop(name, None)
        else:
            self._namespaces[name] = {**labels, _NAME_LABEL: name}
        self._selected.clear()
        self._latest = None

    def book(self, pod: PodInfo, node: str, assignment: Assignment | None) -> None:
        self.release(pod.key)
        key, affinity = pod.key, pod.affinity
        uuids = assignment.uuids if assignment and affinity.replica_of else ()
        cards = tuple((node, uuid) for uuid in uuids)
        self._pods[key] = _Booked(pod.namespace, affinity, cards)
        if cards:
            self._replicas.setdefault((pod.namespace, affinity.replica_of), Counter()).update(cards)
        for term in affinity.terms:
            self._holders.setdefault(term, set()).add(key)
        for term, keys in self._selected.items():
            if self._selects(term, pod.namespace, affinity):
                keys.add(key)

    def release(self, key: str) -> None:
        self._latest = None
        if (pod := self._pods.pop(key, None)) is None:
            return
        if pod.cards:
            replicas = self._replicas[workload := (pod.namespace, pod.affinity.replica_of)]
            for card in pod.cards:
                if left := replicas.pop(card) - 1:
                    replicas[card] = left
            if not replicas:
                del self._replicas[workload]
        for term in set(pod.affinity.terms):
            self._holders[term].remove(key)
            if not self._holders[term]:
                del self._holders[term]
        for keys in self._selected.values():
            keys.discard(key)

    def is_current(self, pod: PodInfo) -> bool:
        """A booked pod's labels can change."""
        return pod.key in self._pods and self._pods[pod.key].affinity == pod.affinity

    def replicas(self, pod: PodInfo) -> Replicas | None:
        """Where the others of its workload are."""
        return self._replicas.get((pod.namespace, pod.affinity.replica_of))

    def likeness(self, pod: PodInfo) -> Hashable:
        """The same for pods that are barred from the same cards now, whatever their labels."""
        if not (pod.affinity.terms or self._holders):
            return None
        own, others = (
            frozenset(term for term in terms if term.weight == NEVER)
            for terms in (pod.affinity.terms, self._against(pod))
        )
        return (own, others) if own or others else None

    def weights(self, pod: PodInfo) -> Mapping[str, float]:
        """By their keys, the pods that it avoids or that avoid it, and how much."""
        if not (pod.affinity.terms or self._holders):
            return {}
        if self._latest is None or self._latest[0] != pod:
            found = [(term, self._pods_of(term)) for term in pod.affinity.terms]
            found += ((term, self._holders[term]) for term in self._against(pod))
            weights: dict[str, float] = defaultdict(float)
            for term, keys in found:
                for key in keys:
                    weights[key] += term.weight
            weights.pop(pod.key, None)
            self._latest = pod, dict(weights)
        return self._latest[1]

    def seen_by(self, pod: PodInfo, node: NodeInfo) -> NodeInfo:
        return node.avoiding(self.weights(pod))

    def _against(self, pod: PodInfo) -> Iterator[Term]:
        for term in self._holders:
            if self._selects(term, pod.namespace, pod.affinity):
                yield term

    def _pods_of(self, term: Term) -> set[str]:
        if (keys := self._selected.pop(term, None)) is None:
            self._checkpoint()
            pods = self._pods.items()
            keys = {key for key, pod in pods if self._selects(term, pod.namespace, pod.affinity)}
            if len(self._selected) >= MOST_FOLLOWED:
                del self._selected[next(iter(self._selected))]
        self._selected[term] = keys
        return keys

    def _selects(self, term: Term, namespace: str, affinity: Affinity) -> bool:
        labels = self._namespaces.get(namespace) or {_NAME_LABEL: namespace}
        return term.reaches(namespace, labels) and selects(term.pods, dict(affinity.labels))


def replicas_on(replicas: Replicas, node: NodeInfo, gpu: Gpu) -> int:
    """A fault of a card reaches all of its MIG instances."""
    parts = [part for part in node.gpus if part.index == gpu.index] if gpu.in_mig_mode else [gpu]
    return sum(replicas.get((node.name, part.uuid), 0) for part in parts)
