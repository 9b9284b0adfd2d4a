"""What a plan's pending pods would have an autoscaler add."""

from collections.abc import Sequence

from aliquot.model.cluster import Cluster
from aliquot.model.config import Config
from aliquot.model.node import Node
from aliquot.model.podspec import field_at
from aliquot.model.pools import pool_of
from aliquot.model.quota import PodInfo
from aliquot.placement.placer import Placer
from aliquot.placement.pools.estimate import Estimate, Outcome, Waiting
from aliquot.placement.pools.needs import Needs, needs_of
from aliquot.placement.pools.templates import (
    Resident,
    Template,
    configured_template,
    observed_template,
)
from aliquot.tools.plan.workloads import Replicas


def as_waiting(replicas: Replicas, pod: PodInfo, config: Config) -> Waiting | None:
    if not config.pools:
        return None
    spec = field_at(replicas.document.value, (*replicas.kind.pod_path, "spec"))
    needs = needs_of(spec, pod.namespace, dict(pod.affinity.labels))
    if spec.get("schedulingGates"):
        needs = Needs(obstacle="it is gated")
    return Waiting(pod, needs._replace(tolerations=needs.tolerations + config.tolerations))


def outcomes_for(pending: Sequence[Waiting], cluster: Cluster, placer: Placer) -> list[Outcome]:
    """`placer` has the plan's bookings, and the pods have failed on all of the cluster's nodes."""
    members: dict[str, list[Node]] = {pool.name: [] for pool in cluster.config.pools}
    for node in cluster.nodes:
        if pool := pool_of(cluster.config.pools, node.labels):
            members[pool.name].append(node)
    in_use = {name: len(nodes) for name, nodes in members.items()}
    keyed = [p._replace(info=p.info._replace(key=f"pending-{n}")) for n, p in enumerate(pending)]
    # A gang that is pending as a whole may still have room for some of its members.
    nodes = cluster.nodes if any(pod.gang for pod in pending) else ()
    everywhere = frozenset(node.name for node in nodes)
    keyed = [pod if pod.gang else pod._replace(refused_by=everywhere) for pod in keyed]
    estimate = Estimate(placer, nodes, _templates(cluster, members), in_use)
    estimate.add(keyed)
    return [estimate.outcomes[pod.info.key] for pod in keyed]


def remark_on(outcome: Outcome) -> str:
    if outcome.why_none:
        return f"; no node would be asked for: {outcome.why_none}"
    return f"; a node of pool {outcome.pool} would be asked for" if outcome.pool else ""


def _templates(cluster: Cluster, members: dict[str, list[Node]]) -> list[Template]:
    before = Placer.of(cluster)
    residents = {
        each.info.key: Resident(each.info.host, each.maker[0] == "DaemonSet")
        for each in cluster.bookings
    }
    emptied = {node.name: dict(node.capacity) for node in cluster.nodes}
    for booking in cluster.bookings:
        for resource in emptied.get(booking.node, ()):
            emptied[booking.node][resource] += booking.demand.get(resource, 0)
    templates = []
    for pool in cluster.config.pools:
        nodes = [node._replace(capacity=emptied[node.name]) for node in members[pool.name]]
        seen = observed_template(pool, nodes, before, residents)
        templates.append(seen or configured_template(pool))
    return templates
