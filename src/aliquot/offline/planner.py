"""Admits and places manifests in order, with the code that the webhook and the extender run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from aliquot.admission.admit import admit
from aliquot.admission.kinds import POD
from aliquot.admission.policy import Namespace
from aliquot.model.assignment import Assignment
from aliquot.model.errors import FieldError, RefusedError
from aliquot.model.grant import why_too_small
from aliquot.model.podspec import field_at
from aliquot.model.request import Request
from aliquot.offline.cluster_file import Cluster, Node
from aliquot.offline.hints import invalid_names, overlooked_keys
from aliquot.offline.manifests import Manifest
from aliquot.offline.scheduling import Constraints
from aliquot.placement.choose import rank
from aliquot.placement.ledger import Ledger
from aliquot.placement.misfit import explain

Status = Literal["placed", "pending", "refused", "ignored"]


class PlannedPod(NamedTuple):
    manifest: Manifest
    namespace: str
    name: str
    status: Status
    reason: str = ""
    warnings: tuple[str, ...] = ()
    request: Request | None = None
    node: Node | None = None
    assignment: Assignment | None = None


def plan(manifests: list[Manifest], cluster: Cluster, default_namespace: str) -> list[PlannedPod]:
    return list(_Planner(cluster, default_namespace).plan(manifests))


class _Planner:
    def __init__(self, cluster: Cluster, default_namespace: str) -> None:
        self._config = cluster.config
        self._default_namespace = default_namespace
        self._nodes = {node.name: node for node in cluster.nodes}
        self._left = {node.name: dict(node.capacity) for node in cluster.nodes}
        self._namespace_labels: dict[str, dict[str, str]] = {}
        self._ledger = Ledger()
        self._placed = 0
        for node in cluster.nodes:
            self._ledger.set_inventory(node.name, node.inventory)

    def plan(self, manifests: list[Manifest]) -> Iterator[PlannedPod]:
        first_seen: dict[tuple[str, str, str], Manifest] = {}
        for manifest in manifests:
            if manifest.kind_name == "Namespace":
                self._namespace_labels[manifest.name] = manifest.metadata.labels
            if manifest.kind is None:
                continue
            namespace = manifest.metadata.namespace or self._default_namespace
            first = first_seen.setdefault((manifest.kind_name, namespace, manifest.name), manifest)
            warnings = list(
                overlooked_keys(manifest.document, manifest.kind.pod_path, self._config)
            )
            warnings += invalid_names(manifest.document)
            if first is not manifest and manifest.metadata.name:
                warnings.append(
                    f"{manifest.document.place()}: {manifest.kind_name} {manifest.name} is also at "
                    f"{first.document.place()}; both are counted, but a cluster would keep one"
                )
            with manifest.document.locating_errors():
                yield from self._plan_one(manifest, namespace, warnings)

    def _plan_one(self, manifest: Manifest, name: str, warnings: list[str]) -> list[PlannedPod]:
        assert manifest.kind
        namespace = Namespace(name, self._namespace_labels.get(name, {}))
        outline = PlannedPod(manifest, name, manifest.name, "ignored")
        try:
            admission = admit(manifest.kind, manifest.document.value, namespace, self._config)
        except RefusedError as error:
            reason = manifest.document.describe(error)
            template = field_at(manifest.document.value, manifest.kind.pod_path)
            pods = [
                pod for pod, _ in self._replicas(manifest, self._constraints(manifest, template))
            ]
            place = (
                f"{manifest.document.place(error.path)}: {error.path[-1] if error.path else ''} "
            )
            others = tuple(warning for warning in warnings if not warning.startswith(place))
            refused = outline._replace(status="refused", reason=reason, warnings=others)
            return [refused._replace(name=pod) for pod in pods or [manifest.name]]

        template = field_at(admission.object, manifest.kind.pod_path)
        if manifest.kind is not POD:
            template = admit(POD, template, namespace, self._config).object
        constraints = self._constraints(manifest, template)
        warnings += admission.warnings
        if admission.request:
            warnings += (f"plan does not model {what}" for what in constraints.unmodelled())
        outline = outline._replace(
            reason=admission.ignored_because, warnings=tuple(warnings), request=admission.request
        )
        return [
            self._place(outline._replace(name=pod), constraints, nodes)
            for pod, nodes in self._replicas(manifest, constraints)
        ]

    def _constraints(self, manifest: Manifest, template: dict[str, Any]) -> Constraints:
        assert manifest.kind
        try:
            return Constraints(template)
        except FieldError as error:
            raise error.under(manifest.kind.pod_path) from error

    def _replicas(
        self, manifest: Manifest, constraints: Constraints
    ) -> list[tuple[str, Iterable[Node]]]:
        """Each pod's name, and the nodes that it may be offered."""
        nodes = self._nodes.values()
        if manifest.kind is POD:
            return [(manifest.name, nodes)]
        if manifest.kind_name == "DaemonSet":
            selected = (node for node in nodes if not constraints.why_not_selected(node))
            return [(f"{manifest.name}-{node.name}", [node]) for node in selected]
        return [(f"{manifest.name}-{index}", nodes) for index in range(manifest.replicas())]

    def _place(
        self, pod: PlannedPod, constraints: Constraints, nodes: Iterable[Node]
    ) -> PlannedPod:
        if pod.request is None:
            return pod
        objections = {
            node.name: constraints.why_not_selected(node)
            or constraints.why_no_room(self._left[node.name])
            for node in nodes
        }
        candidates = [self._ledger.node(name) for name, why in objections.items() if not why]
        options = rank(pod.request, candidates, self._config)
        if not options:
            counts = Counter(filter(None, objections.values()))
            reasons = [f"{n} node{'s' * (n > 1)}: {why}" for why, n in counts.most_common()]
            if candidates or not reasons:
                reasons.insert(0, explain(pod.request, candidates, self._config))
            return pod._replace(status="pending", reason="; ".join(reasons))

        name, assignment = options[0]
        self._placed += 1
        self._ledger.book(str(self._placed), name, assignment)
        for resource in self._left[name]:
            self._left[name][resource] -= constraints.demand[resource]
        # A fraction's size is known only now.
        warnings = pod.warnings + tuple(
            f"container {piece.container}: {problem}"
            for piece in assignment.slices
            if piece.needs_limiter and (problem := why_too_small(piece.memory_mib))
        )
        return pod._replace(
            status="placed",
            warnings=tuple(dict.fromkeys(warnings)),
            node=self._nodes[name],
            assignment=assignment,
        )
