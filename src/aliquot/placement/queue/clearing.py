"""The pods whose leaving would make room at the least cost, on any number of cards.

As in kube-scheduler, all who might leave a node are taken off it, and as many as possible are put
back. So whatever `fit` asks is honoured: compute, isolation modes, trust domains and quotas.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import le
from typing import NamedTuple

from aliquot.model.quota import PodInfo
from aliquot.placement.filter.profile import profile_of
from aliquot.placement.placer import Place, Placer
from aliquot.placement.queue.room import Member, Room, free_room
from aliquot.placement.state.ledger import NodeInfo
from aliquot.placement.state.load import pod_load

NODES_AT_A_TIME = 512  # the emptiest first. The next are looked at only if none of these will do.
MOST_COMPARED = 8


class Leaver(NamedTuple):
    """A pod, or all of a gang."""

    keys: tuple[str, ...]
    cost: float
    is_protected: bool = False  # It is spared before any other.


class Clearing(NamedTuple):
    place: Place
    leavers: list[Leaver]

    @property
    def cost(self) -> float:
        return sum(leaver.cost for leaver in self.leavers)

    @property
    def room(self) -> Room:
        return Room((self.place,), tuple(keys_of(self.leavers)))


class _Estimate(NamedTuple):
    """From memory and anti-affinity alone."""

    stamp: object
    cost: float
    leavers: list[Leaver]  # those to be spared first come first


class Clearer:
    """For one decision, in which neither the costs nor the cards change."""

    def __init__(
        self,
        placer: Placer,
        leaver_of: Callable[[str], Leaver | None],
        may_leave: Callable[[list[Leaver]], bool] = lambda leavers: True,
    ) -> None:
        self._placer = placer
        self._leaver_of = leaver_of
        self._may_leave = may_leave
        self._estimates: dict[Hashable, dict[str, _Estimate]] = {}

    def find(self, member: Member) -> Room | None:
        if member.pod.request is None:
            return free_room(self._placer, member)
        clearing = self.cheapest(member.pod, member.gpu_nodes(self._placer))
        return clearing.room if clearing else None

    def cheapest(self, pod: PodInfo, nodes: Iterable[NodeInfo]) -> Clearing | None:
        placer = self._placer
        with placer.deciding():
            nodes = sorted(large_enough(placer, pod, nodes), key=lambda node: -node.all_free_mib)
            for first in range(0, len(nodes), NODES_AT_A_TIME):
                if best := self._among(pod, nodes[first : first + NODES_AT_A_TIME]):
                    return best
        return None

    def _among(self, pod: PodInfo, nodes: list[NodeInfo]) -> Clearing | None:
        known = self._estimates.setdefault((pod.request, self._placer.neighbours.likeness(pod)), {})
        for node in nodes:
            if node.name not in known or known[node.name].stamp is not node.stamp:
                self._placer.checkpoint()
                known[node.name] = self._estimate(pod, node)
        best, compared = None, 0
        for node in sorted(nodes, key=lambda node: known[node.name].cost):
            _, least, leavers = known[node.name]
            if least >= (best.cost if best else math.inf) or compared == MOST_COMPARED:
                break
            found = reprieve(self._placer, pod, [node], leavers)
            if found and self._may_leave(found.leavers):
                compared += 1
                best = found if best is None or found.cost < best.cost else best
        return best

    def _estimate(self, pod: PodInfo, node: NodeInfo) -> _Estimate:
        assert pod.request
        holders: dict[str, list[tuple[float, int, Leaver]]] = {}
        for key, given in node.pods.items():
            if given and (leaver := self._leaver_of(key)):
                loads = pod_load(given.slices)
                share = leaver.cost / len(loads) / len(leaver.keys)
                for uuid, load in loads.items():
                    holders.setdefault(uuid, []).append((share, -load.memory_mib, leaver))
        profile, view = profile_of(pod.request), self._placer.neighbours.seen_by(pod, node)
        least_loads, costs = profile.outline(node.layout).least_loads, {}
        for gpu, kind in node.layout.offered:
            if least_loads[kind] and profile.accepts_uuid(gpu):
                room_mib = node.load(gpu).room_mib(gpu, pod.request.parks)
                lack = least_loads[kind][0].memory_mib - room_mib
                anti_affine = set(
                    map(self._leaver_of, view.anti_affine_on([gpu]) if view.anti_affine else ())
                )
                on_card = holders.get(gpu.uuid, [])
                lack += sum(less_mib for _, less_mib, each in on_card if each in anti_affine)
                cost = sum(each.cost if each else math.inf for each in anti_affine)
                others = [holder for holder in on_card if holder[2] not in anti_affine]
                costs[gpu.uuid] = cost + _cost_of_freeing(lack, others)
        width = max(1 if ask.offer else ask.gpus for ask in profile.asks)
        cheapest = sorted(costs.values())[:width]
        # Sparing one pod may spoil its whole card, so the dearest cards are spoilt first.
        worth: dict[Leaver, tuple[bool, float, float, float, int]] = {}
        for uuid, on_card in holders.items():
            card = costs.get(uuid, math.inf), sum(share for share, _, _ in on_card)
            for share, less_mib, leaver in on_card:
                here = leaver.is_protected, *card, share, less_mib
                worth[leaver] = min(here, worth.get(leaver, here))
        leavers = sorted(worth, key=lambda each: (worth[each], each.keys), reverse=True)
        return _Estimate(node.stamp, sum(cheapest) if len(cheapest) == width else math.inf, leavers)


def _cost_of_freeing(lack_mib: int, holders: list[tuple[float, int, Leaver]]) -> float:
    """At least, since it takes only a part of the last pod."""
    cost = 0.0
    for share, less_mib, _ in sorted(holders, key=lambda each: each[0] / max(1, -each[1])):
        if lack_mib <= 0:
            break
        cost += share * min(1, lack_mib / max(1, -less_mib))
        lack_mib += less_mib
    if lack_mib > 0:
        return math.inf
    return cost and max(cost, min(share for share, _, _ in holders))


def reprieve(
    placer: Placer, pod: PodInfo, nodes: Sequence[NodeInfo], leavers: list[Leaver]
) -> Clearing | None:
    """Those of `leavers` who must go for it to fit one of `nodes`. The first are spared first."""

    def place() -> Place | None:
        placer.checkpoint()
        option = placer.first_option(pod, (n for n in nodes if placer.has_host_for(pod, n.name)))
        return Place(pod, *option) if option else None

    with placer.without(keys_of(leavers)) as gone:
        if (found := place()) is None:
            return None
        needed, undecided = [], [leavers] * bool(leavers)
        while undecided:
            some = undecided.pop()
            back = [gone[key] for key in keys_of(some) if key in gone]
            for each in back:
                placer.put(each)
            if still := place():
                found = still
                continue
            for each in back:
                placer.release(each.pod.key)
            if half := len(some) // 2:
                undecided += some[half:], some[:half]
            else:
                needed += some
    return Clearing(found, needed)


def keys_of(leavers: Iterable[Leaver]) -> Iterator[str]:
    return (key for leaver in leavers for key in leaver.keys)


def large_enough(placer: Placer, pod: PodInfo, nodes: Iterable[NodeInfo]) -> list[NodeInfo]:
    """Those that might take the pod if they were empty. Its quotas count as they stand."""
    assert pod.request
    profile = profile_of(pod.request)
    known: dict[object, bool] = {}
    found = []
    with placer.deciding() as effort:
        for node in nodes:
            if (key := (node.layout.digest, profile.accepted(node.layout))) not in known:
                # After a full search in vain, the pod would be refused there also once it is empty.
                undecided = len(effort.undecided)
                fits = placer.has_room(pod, [node.without(node.pods)])
                known[key] = fits or len(effort.undecided) > undecided
            if known[key] and all(map(le, pod.host, placer.hosts.capacity(node.name))):
                found.append(node)
    return found
