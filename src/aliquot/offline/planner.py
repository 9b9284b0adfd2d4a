"""Admits and places manifests in order, with the code that the webhook and the extender run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from aliquot.admission.admit import Admission, admit, refuse_forgery
from aliquot.admission.kinds import POD
from aliquot.admission.policy import Namespace
from aliquot.model.assignment import Assignment
from aliquot.model.cluster import Booking, Cluster
from aliquot.model.errors import FieldError, RefusedError
from aliquot.model.host import Host
from aliquot.model.node import Node
from aliquot.model.podspec import field_at
from aliquot.model.quota import Claim, parse_quota, traits_of
from aliquot.model.request import Request
from aliquot.model.trust import domain_of
from aliquot.offline.hints import (
    idle_limits,
    invalid_names,
    mistaken_domains,
    overlooked_keys,
    refused_by_kubernetes,
    unplanned_request,
)
from aliquot.offline.manifests import Manifest
from aliquot.placement.placer import Placer
from aliquot.placement.scheduling import Constraints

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


class Plan(NamedTuple):
    pods: list[PlannedPod]
    notes: list[str]


def plan(manifests: list[Manifest], cluster: Cluster, default_namespace: str) -> Plan:
    planner = _Planner(cluster, default_namespace)
    return Plan(list(planner.plan(manifests)), planner.notes)


class _Planner:
    def __init__(self, cluster: Cluster, default_namespace: str) -> None:
        self.notes = list(cluster.notes)
        self._config = cluster.config
        self._default_namespace = default_namespace
        self._nodes = {node.name: node for node in cluster.nodes}
        self._left = {node.name: dict(node.capacity) for node in cluster.nodes}
        self._namespace_labels = dict(cluster.namespace_labels)
        self._live_quotas = {quota.key: quota for quota in cluster.quotas}
        self._running: dict[tuple[str, ...], list[Booking]] = {}
        for booking in cluster.bookings:
            self._running.setdefault((booking.claim.namespace, *booking.maker), []).append(booking)
        self._placer = Placer.of(cluster)
        self._tried = 0

    def plan(self, manifests: list[Manifest]) -> Iterator[PlannedPod]:
        first_seen: dict[tuple[str, str, str], Manifest] = {}
        for manifest in manifests:
            namespace = manifest.metadata.namespace or self._default_namespace
            first = first_seen.setdefault((manifest.kind_name, namespace, manifest.name), manifest)
            with manifest.document.locating_errors():
                if manifest.kind:
                    warnings = list(self._hints(manifest, first))
                    warnings += self._replace_running(manifest, namespace)
                    pods = self._plan_one(manifest, namespace, warnings)
                    yield from pods
                else:
                    self._take_note_of(manifest)
                if not (manifest.kind and pods):
                    self._note_unplanned(manifest)

    def _note_unplanned(self, manifest: Manifest) -> None:
        if manifest.kind_name.endswith("List"):
            return
        if place := unplanned_request(manifest.document, self._config):
            why = (
                "makes no pod now" if manifest.kind else "is a kind whose pods plan cannot foresee"
            )
            self.notes.append(f"{place} is not planned: {manifest.kind_name} {manifest.name} {why}")

    def _replace_running(self, manifest: Manifest, namespace: str) -> Iterator[str]:
        replaced = self._running.pop((namespace, manifest.kind_name, manifest.name), [])
        for booking in replaced:
            self._placer.release(booking.claim.key)
            for resource in self._left.get(booking.node, ()):
                self._left[booking.node][resource] += booking.demand[resource]
        if replaced:
            yield f"it runs already, and is planned in place of its {len(replaced)} there"

    def _take_note_of(self, manifest: Manifest) -> None:
        if manifest.kind_name == "Namespace":
            self._label_namespace(manifest)
        elif manifest.kind_name == "ResourceQuota":
            quota = parse_quota(manifest.document.value, self._default_namespace)
            self._placer.quotas.set(quota.with_counts_of(self._live_quotas.get(quota.key)))
            self.notes += idle_limits(manifest.document, quota, self._config)

    def _label_namespace(self, manifest: Manifest) -> None:
        self.notes += mistaken_domains(manifest.document)
        earlier = self._namespace_labels.get(manifest.name, {})
        self._namespace_labels[manifest.name] = {**earlier, **manifest.metadata.labels}
        domain = domain_of(self._namespace_labels[manifest.name])
        self._placer.set_domain(manifest.name, domain)
        if domain != domain_of(earlier) and self._placer.quotas.bookings_in(manifest.name):
            self.notes.append(
                f"{manifest.document.place()}: namespace {manifest.name} changes its trust "
                "domain while it has pods, so their cards take no new ones; for a new "
                "namespace, put this before its pods"
            )

    def _hints(self, manifest: Manifest, first: Manifest) -> Iterator[str]:
        assert manifest.kind
        yield from overlooked_keys(manifest.document, manifest.kind.pod_path, self._config)
        yield from invalid_names(manifest.document)
        what = f"{manifest.document.place()}: {manifest.kind_name} {manifest.name}"
        if first is not manifest and manifest.metadata.name:
            where = first.document.place()
            yield f"{what} is also at {where}; both are counted, but a cluster would keep one"

    def _admit(self, manifest: Manifest, name: str) -> tuple[Admission, dict[str, Any]]:
        """What the webhook says of the object, and the pod that comes of it."""
        assert manifest.kind
        namespace = Namespace(name, self._namespace_labels.get(name, {}))
        circumstances = namespace, self._config, self._placer.fleet
        refuse_forgery(manifest.kind, manifest.document.value)
        admission = admit(manifest.kind, manifest.document.value, *circumstances)
        pod = field_at(admission.object, manifest.kind.pod_path)
        return admission, pod if manifest.kind is POD else admit(POD, pod, *circumstances).object

    def _plan_one(self, manifest: Manifest, name: str, warnings: list[str]) -> list[PlannedPod]:
        assert manifest.kind
        outline = PlannedPod(manifest, name, manifest.name, "ignored")
        try:
            admission, template = self._admit(manifest, name)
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

        constraints = self._constraints(manifest, template)
        warnings += (each for each in admission.warnings if each != admission.ignored_because)
        if admission.request:
            warnings += (f"plan does not model {what}" for what in constraints.unmodelled())
        else:
            warnings += refused_by_kubernetes(manifest.document, manifest.kind.pod_path)
        outline = outline._replace(
            reason=admission.ignored_because, warnings=tuple(warnings), request=admission.request
        )
        claim = Claim(
            "", name, admission.request, traits_of(template["spec"]), Host.of(constraints.demand)
        )
        planned: list[PlannedPod] = []
        as_written = self._constraints(manifest, field_at(admission.object, manifest.kind.pod_path))
        for pod, nodes in self._replicas(manifest, as_written):
            # Nothing has changed since the last replica found no place.
            if planned and planned[-1].status == "pending" and manifest.kind_name != "DaemonSet":
                planned.append(planned[-1]._replace(name=pod))
            else:
                planned.append(self._place(outline._replace(name=pod), claim, constraints, nodes))
        return planned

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
        self, pod: PlannedPod, claim: Claim, constraints: Constraints, nodes: Iterable[Node]
    ) -> PlannedPod:
        if pod.request is None:
            return pod
        objections = {
            node.name: constraints.why_not_selected(node)
            or constraints.why_no_room(self._left[node.name])
            for node in nodes
        }
        candidates = [self._placer.ledger.node(name) for name, why in objections.items() if not why]
        self._tried += 1
        claim = claim._replace(key=str(self._tried))
        with self._placer.deciding():
            options = self._placer.rank(claim, candidates)
            if not options:
                counts = Counter(filter(None, objections.values()))
                reasons = [f"{n} node{'s' * (n > 1)}: {why}" for why, n in counts.most_common()]
                if candidates or not reasons:
                    reasons.insert(0, self._placer.explain(claim, candidates).text)
                infeasible = self._placer.bounds(claim.namespace).why_infeasible(claim)
                warnings = (*pod.warnings, *map(str, filter(None, [infeasible])))
                return pod._replace(status="pending", reason="; ".join(reasons), warnings=warnings)

        name, assignment = options[0]
        self._placer.book(claim, name, assignment)
        for resource in self._left[name]:
            self._left[name][resource] -= constraints.demand[resource]
        return pod._replace(status="placed", node=self._nodes[name], assignment=assignment)
