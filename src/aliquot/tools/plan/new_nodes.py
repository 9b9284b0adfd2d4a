"""What a plan's pending pods would have an autoscaler add."""

from collections.abc import Mapping
from functools import cache

from aliquot.model.cluster import Cluster
from aliquot.model.config import Config
from aliquot.model.node import Node
from aliquot.model.podspec import field_at
from aliquot.model.pools import pool_of
from aliquot.placement.placer import Placer
from aliquot.placement.pools.estimate import Estimate, Outcome, Waiting
from aliquot.placement.pools.needs import Needs, needs_of
from aliquot.placement.pools.templates import (
    Resident,
    Template,
    configured_template,
    observed_template,
)
from aliquot.tools.plan.turns import Ticket, Turns
from aliquot.tools.plan.workloads import Replicas


def as_waiting(replicas: Replicas, ticket: Ticket, config: Config) -> Waiting | None:
    if not config.pools:
        return None
    pod = ticket.info
    spec = field_at(replicas.document.value, (*replicas.kind.pod_path, "spec"))
    needs = needs_of(spec, pod.namespace, dict(pod.affinity.labels))
    if spec.get("schedulingGates"):
        needs = Needs(obstacle="it is gated")
    needs = needs._replace(tolerations=needs.tolerations + config.tolerations)
    return Waiting(pod, needs, ticket.gang)


def outcomes_for(
    pending: Mapping[str, Waiting], cluster: Cluster, placer: Placer, turns: Turns
) -> list[Outcome]:
    """`pending` is by the pods' keys, and `placer` has the plan's bookings."""
    members: dict[str, list[Node]] = {pool.name: [] for pool in cluster.config.pools}
    for node in cluster.nodes:
        if pool := pool_of(cluster.config.pools, node.labels):
            members[pool.name].append(node)
    in_use = {name: len(nodes) for name, nodes in members.items()}
    standing_of, keyed = cache(turns.standing_of), []
    for key, pod in pending.items():
        alone = pod._replace(info=pod.info._replace(key=key), gang=None)
        keyed.append(alone.in_gang(pod.gang, *standing_of(pod.gang)) if pod.gang else alone)
    estimate = Estimate(placer, cluster.nodes, _templates(cluster, members), in_use)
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
        templates.append(seen or configured_template(pool, cluster.config.oversell))
    return templates
