"""The best victims for an urgent pod that needs only one more card."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from aliquot.model.assignment import Assignment
from aliquot.model.inventory import Gpu
from aliquot.model.quota import PodInfo
from aliquot.placement.filter.profile import Profile, profile_of
from aliquot.placement.placer import Placer
from aliquot.placement.preemption.victims import Candidate, Holder, is_allowed, least_harm, search
from aliquot.placement.queue.clearing import large_enough
from aliquot.placement.state.ledger import NodeInfo
from aliquot.placement.state.load import Load, pod_load

MOST_CARDS = 200  # The scheduler waits for the answer.


class Nomination(NamedTuple):
    node: str
    assignment: Assignment
    victims: tuple[str, ...] = ()


def _promising_nodes(placer: Placer, pod: PodInfo, nodes: Iterable[NodeInfo]) -> list[NodeInfo]:
    """Leaves out nodes where no card's pods could help, without looking at them."""
    assert pod.request
    profile = profile_of(pod.request)
    parks, known = pod.request.parks, dict[object, bool]()

    def is_promising(node: NodeInfo) -> bool:
        if (key := (node.signature, reach := node.widest_reach)) not in known:
            placer.checkpoint()
            free = sorted(node.free_mib(gpu, parks) for gpu in node.layout.offered_gpus)
            at_best = [node.layout.largest_mib] * min(reach, len(free)) + free[reach:]
            known[key] = profile.outline(node.layout).may_fit(at_best) or node.has_mps
        return known[key]

    return list(filter(is_promising, large_enough(placer, pod, nodes)))


def find_room(
    placer: Placer, pod: PodInfo, nodes: Iterable[NodeInfo], candidates: Mapping[str, Candidate]
) -> Nomination | None:
    """The fewest victims, all for one card, and of such sets the least important.

    There are none if it fits. Quotas count as they stand.
    """
    assert pod.request
    with placer.deciding() as effort:
        nodes = _promising_nodes(placer, pod, nodes)
        if options := placer.rank(pod, nodes):
            return Nomination(options[0].node, options[0].assignment)

        profile = profile_of(pod.request)
        prospects = sorted(_prospects(placer, profile, nodes, candidates))
        best, compared, seen = None, 0, set[object]()

        @cache
        def looked_into(node: NodeInfo) -> tuple[dict[str, list[Holder]], dict[str, object]]:
            by_card = _holders(node, candidates)
            return by_card, _likenesses(profile, node, by_card)

        for least, _, uuid, node, gpu in prospects:
            is_enough = compared == MOST_CARDS or effort.has_compared_enough
            if best and (is_enough or harm(candidates, best.victims) <= least):
                break
            placer.checkpoint()
            by_card, likenesses = looked_into(node)
            if likenesses[uuid] in seen:
                continue
            seen.add(likenesses[uuid])
            free_mib = _free_without(node, by_card[uuid], pod.request.parks)
            may_fit = node.has_mps or profile.outline(node.layout).may_fit(free_mib)
            if may_fit and (room := _on_card(placer, pod, node, gpu, candidates)):
                compared += 1
                best = min(best or room, room, key=lambda each: harm(candidates, each.victims))
        return best


def harm(candidates: Mapping[str, Candidate], victims: Iterable[str]) -> tuple[int, ...]:
    priorities = sorted((candidates[key].priority for key in victims), reverse=True)
    return len(priorities), *priorities


def _holders(node: NodeInfo, candidates: Mapping[str, Candidate]) -> dict[str, list[Holder]]:
    """By UUID, those who may be evicted."""
    holders: dict[str, list[Holder]] = {}
    for key, given in node.pods.items():
        if given and (pod := candidates.get(key)) and (not pod.budgets or is_allowed([pod])):
            loads = pod_load(given.slices)
            for uuid, load in loads.items():
                holders.setdefault(uuid, []).append(Holder(pod, load, loads))
    return holders


def _lack(node: NodeInfo, gpu: Gpu, wanted: Load, parks: bool) -> Load:
    """On an oversold card, more than this may have to go."""
    booked = node.load(gpu)
    memory_mib = wanted.memory_mib - booked.room_mib(gpu, parks)
    return Load(memory_mib, booked.compute_percent + wanted.compute_percent - 100)


def _prospects(
    placer: Placer, profile: Profile, nodes: list[NodeInfo], candidates: Mapping[str, Candidate]
) -> Iterator[tuple[tuple[int, int], str, str, NodeInfo, Gpu]]:
    """The cards worth a look, each with how few victims might do, and their highest priority."""
    for node in nodes:
        placer.checkpoint()
        by_card, least_loads = _holders(node, candidates), profile.outline(node.layout).least_loads
        for gpu, kind in node.layout.offered if by_card else ():
            if not (holders := by_card.get(gpu.uuid)):
                continue
            lacks = (_lack(node, gpu, load, profile.request.parks) for load in least_loads[kind])
            harms = [least_harm(holders, lack) for lack in lacks]
            least = min(filter(None, harms), default=None)
            if not least and node.has_mps:  # Its pods may keep a trust domain off the other cards.
                least = len(holders), max(holder.pod.priority for holder in holders)
            if least:
                yield least, node.name, gpu.uuid, node, gpu


def _likenesses(
    profile: Profile, node: NodeInfo, by_card: Mapping[str, list[Holder]]
) -> dict[str, object]:
    """By UUID. It is the same for alike cards of alike nodes, with alike pods on them."""
    positions: dict[str, list[int]] = {}
    for position, gpu in enumerate(node.gpus):
        for holder in by_card.get(gpu.uuid, ()):
            positions.setdefault(holder.pod.key, []).append(position)

    def likeness(holder: Holder) -> object:
        key, priority, budgets, _ = holder.pod
        given = node.pods[key]
        assert given
        spans = tuple(positions[key]) if len(positions[key]) > 1 else ()
        modes = frozenset((s.needs_limiter, s.schedule_only, s.mps) for s in given.slices)
        return priority, budgets, holder.load, given.trust_domain, modes, spans

    marks = {
        gpu.uuid: (
            (kind, gpu.numa_node, gpu.unsold_mib, gpu.oversell, gpu.unscrubbed),
            profile.accepts_uuid(gpu),
            node.load(gpu),
            node.domains.get(gpu.uuid) if node.may_refuse_unlabelled else None,
            frozenset(Counter(map(likeness, by_card.get(gpu.uuid, ()))).items()),
        )
        for gpu, kind in node.layout.offered
    }
    whole_node = profile.signature(node), frozenset(enumerate(marks.values()))
    return {uuid: (whole_node, mark) for uuid, mark in marks.items()}


def _free_without(node: NodeInfo, holders: list[Holder], parks: bool) -> list[int]:
    freed: Counter[str] = Counter()
    for holder in holders:
        for uuid, load in holder.loads.items():
            freed[uuid] += load.memory_mib
    return [node.free_mib(gpu, parks) + freed[gpu.uuid] for gpu in node.layout.offered_gpus]


def _on_card(
    placer: Placer, pod: PodInfo, node: NodeInfo, gpu: Gpu, candidates: Mapping[str, Candidate]
) -> Nomination | None:
    """Every pod of another trust domain must go, however little it holds."""
    assert pod.request
    strangers = node.strangers([gpu], pod.request.trust_domain)
    if not strangers:
        return _among_own(placer, pod, node, gpu, candidates)
    if not all(key in candidates for key in strangers):
        return None
    after = node.without(strangers)
    given = placer.fit(pod, after)
    room = (
        Nomination(node.name, given) if given else _among_own(placer, pod, after, gpu, candidates)
    )
    victims = (*strangers, *(room.victims if room else ()))
    may_go = is_allowed([candidates[key] for key in victims])
    return room._replace(victims=victims) if room and may_go else None


def _among_own(
    placer: Placer, pod: PodInfo, node: NodeInfo, gpu: Gpu, candidates: Mapping[str, Candidate]
) -> Nomination | None:
    assert pod.request

    def fit_without(victims: Collection[str]) -> Assignment | None:
        placer.checkpoint()
        return placer.fit(pod, node.without(set(victims))) or None

    holders = _holders(node, candidates).get(gpu.uuid, [])
    at_best = fit_without({holder.pod.key for holder in holders}) if holders else None
    wanted = pod_load(at_best.slices).get(gpu.uuid) if at_best else None
    booked = node.load(gpu)
    if wanted is None or (booked.beside(wanted).fits(gpu) and not booked.clashes(wanted, gpu)):
        return None  # No eviction helps, or what it lacks is no room on this card.
    for victims in search(holders, _lack(node, gpu, wanted, pod.request.parks), placer.checkpoint):
        if assignment := fit_without(victims):
            # A pod with several containers may need less of this card than it took at best.
            for spared in reversed(victims):
                rest = tuple(key for key in victims if key != spared)
                if found := fit_without(rest):
                    victims, assignment = rest, found
            return Nomination(node.name, assignment, victims)
    return None
