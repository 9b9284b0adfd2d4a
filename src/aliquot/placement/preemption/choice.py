"""The victims for a pod or a gang: from one card if that will do, and otherwise from any."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from aliquot.model.affinity import NEVER
from aliquot.placement.placer import Place, Placer
from aliquot.placement.preemption.candidates import find_room
from aliquot.placement.preemption.victims import Candidate, is_allowed
from aliquot.placement.queue.clearing import Clearer, Leaver, keys_of, large_enough, reprieve
from aliquot.placement.queue.room import Member, Room, room_for_all
from aliquot.placement.state.ledger import NodeInfo


def hopeful_nodes(
    placer: Placer, members: Iterable[Member], own: Collection[str]
) -> list[NodeInfo]:
    """Where evictions could help at all. `own` are the lesser pods that share their quotas."""
    found: dict[str, NodeInfo] = {}
    for member in {each.sort: each for each in members if each.pod.request}.values():
        nodes = member.gpu_nodes(placer)
        if not (enough := large_enough(placer, member.pod, nodes)) and own:
            with placer.without(own):
                enough = large_enough(placer, member.pod, nodes)
        found |= {node.name: node for node in enough}
    return list(found.values())


def choose_victims(
    placer: Placer, members: Sequence[Member], needed: int, candidates: Mapping[str, Candidate]
) -> Room | None:
    """The fewest, and then the least important. A gang goes whole, or not at all."""
    pod = members[0].pod
    # The search on one card goes by sizes, but an anti-affine pod must leave however small it is.
    if len(members) == 1 and pod.request and NEVER not in placer.neighbours.weights(pod).values():
        with placer.deciding():
            nodes = [n for n in members[0].gpu_nodes(placer) if placer.has_host_for(pod, n.name)]
            alone = {key: each for key, each in candidates.items() if not each.gang}
            if found := find_room(placer, pod, nodes, alone):
                return Room((Place(pod, found.node, found.assignment),), found.victims)
    room = room_for_all(placer, members, needed, _AcrossCards(placer, candidates).find)
    return room if len(room.places) == needed else None


class _AcrossCards:
    def __init__(self, placer: Placer, candidates: Mapping[str, Candidate]) -> None:
        self._placer = placer
        self._candidates = candidates
        self._guarded = [each for each in candidates.values() if each.budgets]
        priorities = sorted({each.priority for each in candidates.values()})
        # Too little, even for many victims, to outweigh one victim more.
        self._surcharge = {p: n / len(priorities) / 1000 for n, p in enumerate(priorities)}
        self._leaver = cache(self._leaver_of)
        self._clearer = Clearer(placer, self._leaver, self._may_leave)

    def find(self, member: Member) -> Room | None:
        placer, pod = self._placer, member.pod
        if pod.request is None or not placer.quotas.limits(pod.namespace):
            return self._clearer.find(member)
        nodes = member.gpu_nodes(placer)
        if large_enough(placer, pod, nodes):
            return self._clearer.find(member)
        # Only its own namespace's pods free quota. If they free room as well, no others go.
        sizes = {
            leaver: sum(piece.memory_mib for piece in given.slices)
            for info, given in placer.quotas.bookings_in(pod.namespace)
            if (leaver := self._leaver(info.key))
        }
        own = sorted(sizes, key=lambda each: (not each.is_protected, -each.cost, sizes[each]))
        if (found := reprieve(placer, pod, nodes, own)) is None:
            with placer.without(keys_of(own)):
                found = self._clearer.cheapest(pod, nodes)
            if found:
                node = placer.ledger.node(found.place.node)
                found = reprieve(placer, pod, [node], found.leavers + own)
        return found.room if found and self._may_leave(found.leavers) else None

    def _leaver_of(self, key: str) -> Leaver | None:
        candidates = self._candidates
        keys = (candidates[key].gang or (key,)) if key in candidates else ()
        if not keys or any(each not in candidates for each in keys):
            return None
        pods = [candidates[each] for each in keys]
        cost = sum(1 + self._surcharge[pod.priority] for pod in pods)
        return Leaver(keys, cost, any(pod.budgets for pod in pods)) if is_allowed(pods) else None

    def _may_leave(self, leavers: list[Leaver]) -> bool:
        """Together with those that leave for earlier members of its gang."""
        earlier = [pod for pod in self._guarded if pod.key not in self._placer.booked]
        return is_allowed([*earlier, *(self._candidates[key] for key in keys_of(leavers))])
