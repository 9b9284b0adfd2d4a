"""The room that `control` keeps for a cluster's queue, worked out anew by the same rules."""

from collections import Counter
from functools import partial

from aliquot.model.cluster import Cluster
from aliquot.model.pod import LivePod
from aliquot.placement.filter.scheduling import constraints_in
from aliquot.placement.placer import Placer
from aliquot.placement.queue.draining import Drainer, Running
from aliquot.placement.queue.keeper import Keeper, Waiter
from aliquot.placement.queue.kept_room import KeptRoom
from aliquot.placement.queue.order import Turn, in_turn
from aliquot.placement.queue.room import Member


def keep_room(cluster: Cluster, placer: Placer) -> tuple[KeptRoom, dict[str, Turn]]:
    """Books it in `placer`. Also gives each waiting pod's turn, by its UID."""
    sizes = {p.gang: p.gang.size_by(cluster.gang_sizes) for p in cluster.queued if p.gang}
    running = Counter(pod.gang for pod in cluster.queued if pod.holds_gpus)
    lifetimes = {each.info.key: Running(each.lifetime) for each in cluster.bookings}
    now = max((each.lifetime.placed_at or 0 for each in cluster.bookings), default=0)
    waiters, turns = [], dict[str, Turn]()
    for place, pods in enumerate(in_turn(cluster.queued, {g for g in sizes if sizes[g] == 1})):
        first, turn, needed = pods[0], Turn(0, True, "", place), 1
        turns |= dict.fromkeys((pod.key for pod in pods), turn)
        if first.gang and (size := sizes[first.gang]) != 1:
            needed = max(1, size - running[first.gang]) if size else 0
        if 0 < needed <= len(pods):
            sort = first.gang, first.namespace, first.request, first.host, first.node_rules
            members = partial(_members, pods, cluster, placer)
            waiters.append(Waiter(first.key, turn, now, sort, members, needed))
    kept = KeptRoom(placer)
    drainer = Drainer(placer, lambda key: lifetimes.get(key, Running()))
    Keeper(placer, kept, drainer).review(waiters, now)
    return kept, turns


def _members(pods: list[LivePod], cluster: Cluster, placer: Placer) -> list[Member]:
    def nodes(rules: bytes) -> frozenset[str]:
        if (constraints := constraints_in(rules)) is None:
            return frozenset()
        return frozenset(n.name for n in cluster.nodes if not constraints.why_not_selected(n))

    selected = {rules: nodes(rules) for rules in {pod.node_rules for pod in pods}}
    return [Member(placer.domains.brought_up_to_date(p.info), selected[p.node_rules]) for p in pods]
