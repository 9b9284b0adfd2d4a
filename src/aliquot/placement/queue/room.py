"""Room for a pod or a gang, which is free now or will be once some pods have left."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import NamedTuple

from aliquot.model.quota import PodInfo
from aliquot.placement.filter.fit import fit
from aliquot.placement.placer import Place, Placer
from aliquot.placement.state.ledger import NodeInfo

MOST_ORDERS = 3  # in which a gang's members are tried
_ANY_CARD_MIB = 1 << 16


class Member(NamedTuple):
    """A pod that waits, with the nodes on which the scheduler's own rules let it run."""

    pod: PodInfo
    nodes: frozenset[str]
    most_on_a_node: int = 0  # of its sort, if there is a limit

    @property
    def sort(self) -> Hashable:
        pod = self.pod
        return pod.request, pod.traits, pod.host, pod.affinity.terms, self.nodes

    def gpu_nodes(self, placer: Placer) -> list[NodeInfo]:
        nodes = placer.ledger.nodes
        return [nodes[name] for name in _in_order(self.nodes) if name in nodes]


class Room(NamedTuple):
    places: tuple[Place, ...] = ()
    leaving: tuple[str, ...] = ()  # by their keys

    @property
    def nodes(self) -> list[str]:
        return sorted({place.node for place in self.places})


FindRoom = Callable[[Member], Room | None]


def room_for_all(placer: Placer, members: Sequence[Member], needed: int, find: FindRoom) -> Room:
    """Places for `needed` of them, or as many as could be found. Nothing stays booked.

    The first members are preferred, and of those the hardest to place goes first.
    """
    order = [*sorted(members[:needed], key=_ease), *members[needed:]]
    best = Room()
    for _ in range(MOST_ORDERS):
        room, failed = _one_by_one(placer, order, needed, find)
        best = max(best, room, key=lambda each: len(each.places))
        if len(room.places) == needed or failed <= {order[0].sort}:
            break
        order.sort(key=lambda member: member.sort not in failed)
    return best


def _one_by_one(
    placer: Placer, members: Sequence[Member], needed: int, find: FindRoom
) -> tuple[Room, set[Hashable]]:
    places: list[Place] = []
    leaving: list[str] = []
    failed: set[Hashable] = set()
    counts: dict[Hashable, Counter[str]] = {}
    with ExitStack() as undo:
        for member in members:
            if len(places) == needed:
                break
            if (sort := member.sort) in failed:
                continue
            placer.checkpoint()
            on_node = counts.setdefault(sort, Counter())
            if member.most_on_a_node:
                full = {node for node, count in on_node.items() if count >= member.most_on_a_node}
                member = member._replace(nodes=member.nodes - full)
            if (room := find(member)) is None:
                failed.add(sort)
                continue
            undo.enter_context(placer.without(room.leaving))
            undo.enter_context(placer.counting(room.places))
            places += room.places
            leaving += room.leaving
            on_node.update(room.nodes)
    return Room(tuple(places), tuple(leaving)), failed


def _ease(member: Member) -> tuple[bool, int, int]:
    asks = (each.ask for each in member.pod.request.containers) if member.pod.request else ()
    mib = sum(ask.gpus * ask.memory_on(_ANY_CARD_MIB) for ask in asks)
    return not mib, len(member.nodes), -mib


def free_room(placer: Placer, member: Member) -> Room | None:
    """Where the policy would put it now. A node without GPUs is the best for a pod without any."""
    pod = member.pod
    for name in () if pod.request else _in_order(member.nodes):
        if name not in placer.ledger.nodes and placer.has_host_for(pod, name):
            return Room((Place(pod, name),))
    table = placer.survey(pod)
    best = placer.best(pod, table.among(member.nodes) & table.has_room_for(pod.host))
    return Room((Place(pod, *best),)) if best else None


def why_too_few(placer: Placer, members: Sequence[Member], needed: int, room: Room) -> str:
    """For a gang that has found only `room`. Idle cards would not explain these two causes."""
    text = f"{needed} members must start together, and there is room for {len(room.places)}"
    placed = {place.pod.key for place in room.places}
    if left := next((m for m in members if m.pod.request and m.pod.key not in placed), None):
        if infeasible := placer.bounds(left.pod.namespace).why_infeasible(left.pod):
            return f"{text}: for one of them, {infeasible.verdict}"
        if placer.quotas.limits(left.pod.namespace):
            with placer.counting(room.places):
                if placer.why_over_quota(left.pod, *left.gpu_nodes(placer)):
                    return f"{text} within the quota of namespace {left.pod.namespace}"
    return text


def is_free(placer: Placer, places: Iterable[Place]) -> bool:
    with ExitStack() as undo:
        for place in places:
            pod, node = place.pod, placer.ledger.node(place.node)
            if not placer.has_host_for(pod, place.node):
                return False
            # An Assignment is checked only for room. Cordons, modes and affinity need the Request.
            its_cards = [node.only(place.assignment.uuids)]
            if pod.request and not (
                fit(place.assignment, node) and placer.has_room(pod, its_cards)
            ):
                return False
            undo.enter_context(placer.counting([place]))
    return True


def is_within_quota(placer: Placer, places: Iterable[Place]) -> bool:
    with ExitStack() as undo:
        for place in places:
            if place.pod.request and placer.quotas.limits(place.pod.namespace):
                if placer.quotas.why_over(place.pod, place.assignment):
                    return False
                undo.enter_context(placer.counting([place]))
    return True


@lru_cache(16)
def _in_order(nodes: frozenset[str]) -> list[str]:
    return sorted(nodes)
