"""Who must leave, so that an urgent pod fits."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

from aliquot.model.assignment import Assignment
from aliquot.model.cards import slice_of
from aliquot.model.inventory import Gpu
from aliquot.model.quota import Claim
from aliquot.model.request import Request
from aliquot.placement.ledger import NodeBooks
from aliquot.placement.load import Load, load_of, pod_load
from aliquot.placement.placer import Placer
from aliquot.placement.victims import Candidate, Holder, Search, is_allowed, least_harm

MOST_CARDS = 200  # The scheduler waits for the answer.


class Room(NamedTuple):
    node: str
    assignment: Assignment
    victims: tuple[str, ...] = ()


def without(node: NodeBooks, gone: Collection[str]) -> NodeBooks:
    """The node as it would be. Only for reading: if nobody goes, it is `node` itself."""
    staying = [(key, given) for key, given in node.pods.items() if key not in gone]
    if len(staying) == len(node.pods):
        return node
    after = NodeBooks(node.name, node.inventory)
    for key, given in staying:
        after.book(key, given)
    return after


def find_room(
    placer: Placer,
    claim: Claim,
    nodes: Iterable[NodeBooks],
    candidates: Mapping[str, Candidate],
    leaving: Collection[str],
) -> Room | None:
    """The fewest victims, all for one card, and of such sets the least important.

    There are none if it is enough to wait for those `leaving`. Quotas count as they stand.
    """
    later = [without(node, leaving) for node in nodes]
    if options := placer.rank(claim, later):
        return Room(options[0].node, options[0].assignment)

    assert claim.request
    prospects = sorted(
        (least, node.name, gpu.uuid, node, gpu)
        for node in later
        for gpu, least in _prospects(claim.request, node, candidates)
    )
    rooms = (_on_card(placer, claim, node, gpu, candidates) for *_, node, gpu in prospects)
    return min(islice(filter(None, rooms), MOST_CARDS), key=partial(harm, candidates), default=None)


def harm(candidates: Mapping[str, Candidate], room: Room) -> tuple[int, ...]:
    priorities = sorted((candidates[key].priority for key in room.victims), reverse=True)
    return len(priorities), *priorities


def _holders(node: NodeBooks, candidates: Mapping[str, Candidate]) -> dict[str, list[Holder]]:
    """By UUID, those who may be evicted."""
    holders: dict[str, list[Holder]] = {}
    for key, given in node.pods.items():
        if given and key in candidates and is_allowed([candidates[key]]):
            for uuid, load in pod_load(given.slices).items():
                holders.setdefault(uuid, []).append(Holder(candidates[key], load))
    return holders


def _lack(node: NodeBooks, gpu: Gpu, wanted: Load) -> Load:
    total = node.load(gpu).beside(wanted)
    return Load(total.memory_mib - gpu.usable_mib + gpu.unsold_mib, total.compute_percent - 100)


def _prospects(
    request: Request, node: NodeBooks, candidates: Mapping[str, Candidate]
) -> Iterator[tuple[Gpu, tuple[int, int]]]:
    """The cards worth a fit, each with how few victims might do, and their highest priority."""
    by_card = _holders(node, candidates)
    for gpu in node.gpus:
        if not (holders := by_card.get(gpu.uuid)):
            continue
        pieces = filter(None, (slice_of(wanted, gpu) for wanted in request.containers))
        lacks = (_lack(node, gpu, load_of(piece)) for piece in pieces)
        if harms := [harm for lack in lacks if (harm := least_harm(holders, lack))]:
            yield gpu, min(harms)
        elif node.has_mps:  # Its pods may keep a trust domain off the node's other cards.
            yield gpu, (len(holders), max(holder.pod.priority for holder in holders))


def _on_card(
    placer: Placer, claim: Claim, node: NodeBooks, gpu: Gpu, candidates: Mapping[str, Candidate]
) -> Room | None:
    """Every pod of another trust domain must go, however little it holds."""
    assert claim.request
    strangers = node.strangers([gpu], claim.request.trust_domain)
    if not strangers:
        return _among_own(placer, claim, node, gpu, candidates)
    if not all(key in candidates for key in strangers):
        return None
    after = without(node, strangers)
    given = placer.fit(claim, after)
    room = Room(node.name, given) if given else _among_own(placer, claim, after, gpu, candidates)
    victims = (*strangers, *(room.victims if room else ()))
    may_go = is_allowed([candidates[key] for key in victims])
    return room._replace(victims=victims) if room and may_go else None


def _among_own(
    placer: Placer, claim: Claim, node: NodeBooks, gpu: Gpu, candidates: Mapping[str, Candidate]
) -> Room | None:
    def fit_without(victims: Collection[str]) -> Assignment | None:
        return placer.fit(claim, without(node, victims))

    holders = _holders(node, candidates).get(gpu.uuid, [])
    at_best = fit_without({holder.pod.key for holder in holders}) if holders else None
    wanted = pod_load(at_best.slices).get(gpu.uuid) if at_best else None
    if wanted is None or node.load(gpu).beside(wanted).fits(gpu):
        return None  # No eviction helps, or what it lacks is neither memory nor compute.
    for victims in Search(holders, _lack(node, gpu, wanted)).sets():
        if assignment := fit_without(victims):
            # A pod with several containers may need less of this card than it took at best.
            for spared in reversed(victims):
                rest = tuple(key for key in victims if key != spared)
                if found := fit_without(rest):
                    victims, assignment = rest, found
            return Room(node.name, assignment, victims)
    return None
