"""Packs waiting pods onto the room that is left, and then onto imagined nodes.

An autoscaler goes by sums, and nearly every pod that finds no card fits some node's sums.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from aliquot.model.affinity import Affinity
from aliquot.model.assignment import Assignment
from aliquot.model.gang import MOST_MEMBERS, Gang
from aliquot.model.host import Host
from aliquot.model.node import Node
from aliquot.model.pools import Terms
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.quota import PodInfo
from aliquot.placement.filter.reasons import first_obstacle
from aliquot.placement.placer import Placer
from aliquot.placement.pools.needs import Needs
from aliquot.placement.pools.templates import Template
from aliquot.placement.queue.kept_room import PREFIX as KEPT_FOR
from aliquot.placement.state.ledger import NodeInfo

OVER_QUOTA = "it would exceed a quota of its namespace, with the pods ahead of it"
TOO_MANY_AT_ONCE = "the nodes for the pods ahead of it must come first"


class Waiting(NamedTuple):
    info: PodInfo
    needs: Needs = Needs()
    gang: Gang | None = None
    gang_lacks: int = 0  # members that must still be placed, if any is to run
    refused_by: frozenset[str] = frozenset()  # nodes that only seem to have room for it
    unhelpful_pools: frozenset[str] = frozenset()

    def in_gang(self, gang: Gang, size: int | None, lacks: int) -> "Waiting":
        """Without a `size` it has no PodGroup. `lacks` counts only members that ask for GPUs."""
        if size is None or size > MOST_MEMBERS:
            return self._replace(needs=Needs(obstacle="its gang cannot start, whatever the nodes"))
        return self._replace(gang=gang, gang_lacks=lacks) if lacks > 0 else self


class Outcome(NamedTuple):
    """With neither a pool nor a reason, there is room on a node that exists."""

    pool: str = ""
    node: str = ""  # the imagined one
    why_none: str = ""


class Share(NamedTuple):
    pod: Waiting
    given: Assignment
    terms: Terms


@dataclass(eq=False)
class Room:
    """A node, with the pods that it would take."""

    node: NodeInfo
    left: Host
    template: Template | None = None  # Only an imagined node has one.
    shares: list[Share] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._measure()

    def _measure(self) -> None:
        self.widest_mib = max(map(self.node.free_mib, self.node.gpus), default=0)

    def has_room_beside(self, pod: Waiting, terms: Terms) -> bool:
        """By the scheduler's own rules."""
        need, alone_with = pod.info.host, pod.needs.alone_with
        if any(amount > max(0, left) for amount, left in zip(need, self.left, strict=True)):
            return False
        return not (terms or alone_with) or not any(
            (terms and other.terms not in ((), terms)) or alone_with & other.pod.needs.alone_with
            for other in self.shares
        )

    def add(self, share: Share) -> None:
        if not (self.shares or self.template):  # The ledger's own must stay as it is.
            self.node = _copy(self.node)
        self.node.book(share.pod.info.key, share.given)
        self.left = self.left.plus(share.pod.info.host, -1)
        self.shares.append(share)
        self._measure()

    def remove_last(self) -> PodInfo:
        pod = self.shares.pop().pod.info
        self.node.release(pod.key)
        self.left = self.left.plus(pod.host)
        self._measure()
        return pod


class Estimate:
    """It is filled in pod by pod, so one that runs out of time holds for the first pods."""

    def __init__(
        self,
        placer: Placer,
        nodes: Iterable[Node],
        templates: Iterable[Template],
        nodes_in_use: Mapping[str, int],
        most_cards: float = math.inf,
    ) -> None:
        """A pool's empty node is neither among `nodes` nor in use: it stands for a new one."""
        self.outcomes: dict[str, Outcome] = {}
        self.in_hand: Sequence[Waiting] = ()
        self._placer = placer
        self._nodes = {node.name: node for node in nodes}
        self._existing: list[Room] = []
        self._templates = list(templates)
        self._new: dict[str, list[Room]] = {each.pool.name: [] for each in self._templates}
        self._in_use = nodes_in_use
        self._most_cards = most_cards
        self._tried: dict[Hashable, int] = {}  # how many of some rooms are too full for such a pod

    @property
    def new_nodes(self) -> list[Room]:
        return [room for rooms in self._new.values() for room in rooms]

    def add(self, pods: Sequence[Waiting]) -> None:
        """In their order. A gang has the turn of its first member."""
        turns: dict[Hashable, list[Waiting]] = {}
        for pod in pods:
            turns.setdefault(pod.gang or pod.info.key, []).append(pod)
        # What is held or kept for a pod must not count beside the pod itself.
        own = [pod.info.key for pod in pods]
        own += (KEPT_FOR + pod.info.key for pod in pods if not pod.needs.obstacle)
        with self._placer.without(own), ExitStack() as afterwards:
            self._existing = [self._room_on(name) for name in self._nodes]
            for pod in pods:
                afterwards.callback(self._discharge, pod.info)
            for self.in_hand in turns.values():
                self.outcomes |= self._take_turn(self.in_hand)

    def _room_on(self, name: str) -> Room:
        return Room(self._placer.ledger.node(name), self._placer.hosts.left(name))

    def _take_turn(self, pods: Sequence[Waiting]) -> dict[str, Outcome]:
        cards = sum(len(self._new[t.pool.name]) * t.pool.gpus_per_node for t in self._templates)
        outcomes: dict[str, Outcome] = {}
        taken: list[Room] = []
        is_whole = False
        try:
            for pod in pods:
                self._placer.checkpoint()
                found = self._place(pod, may_add=cards < self._most_cards)
                if isinstance(found, str):
                    outcomes[pod.info.key] = Outcome(why_none=found)
                    continue
                taken.append(found)
                is_new = found.template and Outcome(found.template.pool.name, found.node.name)
                outcomes[pod.info.key] = is_new or Outcome()
            is_whole = len(taken) >= pods[0].gang_lacks
        finally:
            if taken and not is_whole:
                self._take_back(taken)
        if is_whole:
            return outcomes
        why = next(filter(None, (each.why_none for each in outcomes.values())), None)
        why = why or f"only {len(pods)} of the {pods[0].gang_lacks} pods that it needs are waiting"
        return dict.fromkeys(outcomes, Outcome(why_none=f"its gang cannot start as a whole: {why}"))

    def _take_back(self, taken: list[Room]) -> None:
        for room in reversed(taken):
            self._discharge(room.remove_last())
        for rooms in self._new.values():
            rooms[:] = [room for room in rooms if room.shares]
        self._tried.clear()

    def _place(self, pod: Waiting, may_add: bool) -> Room | str:
        if pod.needs.obstacle:
            return pod.needs.obstacle
        if room := self._join(pod, "", self._existing, (), partial(self._may_use, pod)):
            return room
        objections, suitable = {}, []
        for template in self._templates:
            name, terms = template.pool.name, template.judge(pod.needs, pod.info.host)
            if name in pod.unhelpful_pools:
                objections[name] = "the scheduler did not put the pod on an empty node there"
            elif isinstance(terms, str):
                objections[name] = terms
            elif room := self._join(pod, name, self._new[name], terms):
                return room
            else:
                suitable.append((template, terms))
        for template, terms in suitable:
            found = self._add_node(pod, template, terms, may_add)
            if isinstance(found, Room) or (found == OVER_QUOTA and len(suitable) == 1):
                return found
            objections[template.pool.name] = found
        return "; ".join(f"pool {name}: {why}" for name, why in objections.items())

    def _may_use(self, pod: Waiting, room: Room) -> bool:
        self._placer.checkpoint()
        name = room.node.name
        return name not in pod.refused_by and pod.needs.allows(self._nodes[name])

    def _join(
        self,
        pod: Waiting,
        pool: str,
        rooms: list[Room],
        terms: Terms,
        may_use: Callable[[Room], bool] = lambda room: True,
    ) -> Room | None:
        """Room only shrinks, so no node is tried twice in vain for alike pods."""
        assert pod.info.request
        anonymous = pod.info._replace(key="", affinity=Affinity())
        barred = self._placer.neighbours.likeness(pod.info)
        key = pool, anonymous, barred, pod.needs, pod.refused_by
        least = max(
            each.ask.memory_mib or SMALLEST_SLICE_MIB for each in pod.info.request.containers
        )
        seen: dict[str, int] = {}

        def candidates() -> Iterable[NodeInfo]:
            for index in range(self._tried.get(key, 0), len(rooms)):
                room = rooms[index]
                if room.widest_mib >= least and room.has_room_beside(pod, terms) and may_use(room):
                    seen[room.node.name] = index
                    yield room.node

        if not (option := self._placer.first_option(pod.info, candidates())):
            self._tried[key] = len(rooms)
            return None
        if len(pod.info.request.containers) == 1:  # For several, the emptiest node is tried first.
            self._tried[key] = seen[option.node]
        return self._book(rooms[seen[option.node]], Share(pod, option.assignment, terms))

    def _add_node(
        self, pod: Waiting, template: Template, terms: Terms, may_add: bool
    ) -> Room | str:
        assert pod.info.request
        pool, placer = template.pool, self._placer
        rooms = self._new[pool.name]
        node = template.new_node(f"{pool.name}/{len(rooms)}")
        if not (option := placer.first_option(pod.info, [node])):
            if placer.why_over_quota(pod.info, node):
                return OVER_QUOTA
            reason = first_obstacle(pod.info.request, node, placer.config)
            return f"even an empty node could not take it: {reason.as_text(pod.info.request)}"
        most = math.inf if pool.max_nodes is None else pool.max_nodes
        if self._in_use.get(pool.name, 0) + len(rooms) >= most:
            return f"maxNodes is {most}, and more than that would be needed"
        if not may_add:
            return TOO_MANY_AT_ONCE
        rooms.append(Room(node, template.room, template))
        return self._book(rooms[-1], Share(pod, option.assignment, terms))

    def _book(self, room: Room, share: Share) -> Room:
        room.add(share)
        self._charge(share.pod.info, room.node.name, share.given)
        return room

    def _charge(self, pod: PodInfo, node: str, given: Assignment) -> None:
        self._placer.quotas.book(pod, given)
        self._placer.neighbours.book(pod, node, given)

    def _discharge(self, pod: PodInfo) -> None:
        self._placer.quotas.release(pod.key)
        self._placer.neighbours.release(pod.key)


def _copy(node: NodeInfo) -> NodeInfo:
    copy = NodeInfo(node.name)
    copy.layout = node.layout
    for key, given in node.pods.items():
        copy.book(key, given)
    return copy
