"""Why a pod does not fit, in the words that events, `why` and `plan` all use."""

from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum, auto
from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple

from aliquot.model.affinity import TOPOLOGY_KEY
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.cards import conditions, is_offered, needed_mib, profile_for, slice_of
from aliquot.model.config import Config
from aliquot.model.cordon import cordon_text
from aliquot.model.inventory import Gpu
from aliquot.model.keys import MIG_PREFIX
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.model.trust import is_between
from aliquot.placement.filter.effort import Checkpoint, no_deadline
from aliquot.placement.filter.profile import profile_of
from aliquot.placement.filter.search import mixes_modes, numa_groups
from aliquot.placement.state.ledger import NodeInfo
from aliquot.placement.state.load import pod_load

Cause = Literal["unavailable", "no-such-gpu", "memory", "compute", "isolation", "quota", "kept"]


class Check(IntEnum):
    """What a node is asked, in order. The later it fails, the nearer it came."""

    OPEN = auto()
    OFFERED = auto()
    KIND = auto()
    COUNT = auto()
    MEMORY = auto()
    COMPUTE = auto()
    ISOLATION = auto()
    ENFORCEMENT = auto()
    TOGETHER = auto()
    QUOTA = auto()


_CAUSES: dict[Check, Cause] = {
    Check.OPEN: "unavailable",
    Check.OFFERED: "unavailable",
    Check.KIND: "no-such-gpu",
    Check.COUNT: "no-such-gpu",
    Check.MEMORY: "memory",
    Check.COMPUTE: "compute",
    Check.ISOLATION: "isolation",
    Check.ENFORCEMENT: "isolation",
    Check.TOGETHER: "memory",
    Check.QUOTA: "quota",
}


class Reason(NamedTuple):
    failed: Check
    closeness: int  # among the nodes that fail the same check
    message: str
    container: str = ""  # empty if the reason holds for any pod
    blockers: tuple[str, ...] = ()  # pods, by their keys in the ledger
    gpu: Gpu | None = None  # for an Assignment: the card that has no room for it

    @property
    def nearness(self) -> tuple[int, int]:
        return self.failed, self.closeness

    def as_text(self, request: Request) -> str:
        ask = next((each.ask for each in request.containers if each.name == self.container), None)
        return f"container {self.container} wants {ask}; {self.message}" if ask else self.message


class Explanation(NamedTuple):
    text: str
    cause: Cause  # for the metrics


_LASTS = " (an init container's MIG instance stays, and passes only to one of its profile)"
_FIXED = "none is made on demand there"
_MOST_ASKS_SHOWN = 4
_MOST_CARDS_SHOWN = 16
_ANTI_AFFINITY = (
    "there is room, but only on cards that its own or another pod's anti-affinity on "
    f"{TOPOLOGY_KEY} rules out"
)


def explain(
    request: Request,
    nodes: Iterable[NodeInfo],
    config: Config,
    known: dict[Hashable, tuple[int, int]] | None = None,
    checkpoint: Checkpoint = no_deadline,
) -> Explanation:
    """Describes the node that came nearest. It names no pod, since other tenants read this.

    `known` keeps the nearness of each sort of node for the next time.
    """
    profile = profile_of(request)
    unalike: dict[Hashable, NodeInfo] = {}
    # The scheduler lists nodes in any order, and patches the pod whenever the text changes.
    for node in sorted(nodes, key=attrgetter("name")):
        unalike.setdefault(profile.signature(node), node)
    if not unalike:
        return Explanation("no node has GPUs", "unavailable")
    order, known = list(unalike), {} if known is None else known
    if len(request.containers) > 1:
        order.sort(key=lambda signature: -_all_free_mib(request, unalike[signature]))
    suspects, reasons, tried = list(profile.hardest), {}, []
    for signature in order:
        if signature not in known:
            checkpoint()
            reasons[signature] = first_obstacle(request, unalike[signature], config, suspects)
            known[signature] = reasons[signature].nearness
        tried.append(signature)
        if known[signature][0] == Check.TOGETHER and len(request.containers) > 1:
            break  # The others have less that is free.
    nearest = max(tried, key=known.__getitem__)
    node = unalike[nearest]
    reason = reasons.get(nearest) or first_obstacle(request, node, config, suspects)
    return Explanation(f"{reason.as_text(request)}, on node {node.name}", _CAUSES[reason.failed])


def first_conflict(assignment: Assignment, node: NodeInfo) -> Reason | None:
    gpus = {gpu.uuid: gpu for gpu in node.gpus}
    for uuid, load in sorted(pod_load(assignment.slices).items()):
        if (gpu := gpus.get(uuid)) is None:
            return Reason(Check.KIND, 0, f"{uuid} is not on this node")
        if bool(load.slots) != bool(gpu.on_demand):
            now = "has been" if gpu.on_demand else "is no longer"
            return Reason(Check.KIND, 0, f"GPU {gpu.label} {now} handed over for MIG on demand")
        if node.load(gpu).clashes(load, gpu):
            message = f"another MIG instance has its place on GPU {gpu.label}"
            return Reason(Check.MEMORY, 0, message, gpu=gpu)
        if not (total := node.load(gpu).beside(load)).fits(gpu):
            failed, amount = Check.MEMORY, f"{total.memory_mib} of {gpu.usable_mib} MiB"
            if total.parkable_mib and gpu.oversell > 1:
                amount += f", of which {total.parkable_mib} can be parked"
            if total.compute_percent > 100:
                failed, amount = Check.COMPUTE, f"{total.compute_percent}% of its compute"
            return Reason(failed, 0, f"GPU {gpu.label} would be overbooked ({amount})", gpu=gpu)
        under_mps = node.has_mps or any(piece.mps for piece in assignment.slices)
        if node.strangers(node.gpus if under_mps else [gpu], assignment.trust_domain):
            place = "this MPS node" if under_mps else f"GPU {gpu.label}"
            message = f"another trust domain is still using {place}"
            return Reason(Check.ISOLATION, 0, message, gpu=gpu)
    return None


def first_obstacle(
    request: Request,
    node: NodeInfo,
    config: Config,
    suspects: list[ContainerRequest] | None = None,
) -> Reason:
    """For a Request for which no cards were found.

    A container that fails moves to the front of `suspects`, as it may on the next node too.
    """
    suspects = suspects or list(profile_of(request).hardest)
    if closed := node.why_closed():
        return Reason(Check.OPEN, len(node.gpus), f"no GPU pod is placed, because {closed}")
    gpus = node.layout.offered_gpus
    cordons = f" ({text})" if (text := cordon_text(node.layout.cordoned)) else ""
    if not gpus:
        why = next((f" ({gpu.withheld})" for gpu in node.gpus if gpu.withheld), "")
        why = cordons if all(gpu.is_cordoned for gpu in node.gpus) else why
        return Reason(Check.OFFERED, len(node.gpus), f"no GPU is on offer{why}")
    for position, wanted in enumerate(suspects):
        if reason := _alone(wanted, request, node, config):
            suspects.insert(0, suspects.pop(position))
            return reason._replace(container=wanted.name, message=reason.message + cordons)
    free = sorted(_free_mib(request, node), reverse=True)
    return Reason(
        Check.TOGETHER,
        sum(free),
        f"the containers want {_all_asks(request)}, which do not fit together; the most that is "
        f"free is {_some(free, ' + ', _MOST_CARDS_SHOWN)} MiB"
        + f" on cards open to its {'anti-affinity' if node.anti_affine else 'trust domain'}"
        * (len(free) < len(gpus))
        + _LASTS * (node.layout.makes_instances and profile_of(request).has_init)
        + cordons,
    )


def _free_mib(request: Request, node: NodeInfo) -> list[int]:
    domain, gpus = request.trust_domain, node.layout.offered_gpus
    if domain or node.may_refuse_unlabelled:
        gpus = [gpu for gpu in gpus if node.is_open(gpu, domain)]
    return [node.free_mib(gpu, request.parks) for gpu in gpus if not node.is_barred(gpu)]


def _all_free_mib(request: Request, node: NodeInfo) -> int:
    is_choosy = request.trust_domain or node.may_refuse_unlabelled or node.anti_affine
    return sum(_free_mib(request, node)) if is_choosy or request.parks else node.all_free_mib


def _all_asks(request: Request) -> str:
    if len(request.containers) <= _MOST_ASKS_SHOWN:
        return " and ".join(str(wanted.ask) for wanted in request.containers)
    asks = profile_of(request).asks
    shown = islice(asks.items(), _MOST_ASKS_SHOWN + 1)
    texts = [f"{ask} ({count} times)" if count > 1 else str(ask) for ask, count in shown]
    return _some(texts, " and ", _MOST_ASKS_SHOWN)


def _some(items: Sequence[object], joint: str, most: int) -> str:
    """A refusal's text is sent once for every node."""
    return joint.join(map(str, items if len(items) <= most else [*items[:most], "more"]))


def _alone(
    wanted: ContainerRequest, request: Request, node: NodeInfo, config: Config
) -> Reason | None:
    ask, choice, gpus = wanted.ask, request.choice, node.layout.offered_gpus
    for passed, condition in enumerate(conditions(ask, choice)):
        before, gpus = gpus, list(filter(condition.holds, gpus))
        if not gpus:
            has_instead = ask.offer and not any(is_offered(ask, gpu) for gpu in before)
            instead = _on_offer_instead(ask, before) if has_instead else ""
            kinship = ask.offer.startswith(MIG_PREFIX) and any(gpu.in_mig_mode for gpu in before)
            return Reason(Check.KIND, 2 * passed + kinship, condition.lack + instead)
    reasons = []
    for group in numa_groups(gpus, choice):
        if not (reason := _among(wanted, request.trust_domain, group, node, config)):
            return None
        reasons.append(reason)
    best = max(reasons, key=lambda reason: reason.nearness)
    if len(reasons) > 1:
        return best._replace(message=f"within one NUMA node, {best.message}")
    return best


def _on_offer_instead(ask: Ask, gpus: list[Gpu]) -> str:
    is_fixed = ask.offer.startswith(MIG_PREFIX) and not any(gpu.on_demand for gpu in gpus)
    gpus = [each for gpu in gpus for each in gpu.offered_as]
    names = sorted({gpu.offer.resource for gpu in gpus} - {""})
    text = f", only {' and '.join(names)}" if names else ""
    if any(not gpu.offer.resource for gpu in gpus):
        return f"{text}; MIG instances have no name while migStrategy is none"
    return text + f"; {_FIXED}" * is_fixed


def _among(
    wanted: ContainerRequest, domain: str, gpus: list[Gpu], node: NodeInfo, config: Config
) -> Reason | None:
    ask = wanted.ask
    pieces = {gpu: piece for gpu in gpus if (piece := slice_of(wanted, gpu))}

    def places(gpu: Gpu) -> int:
        if ask.offer and gpu.on_demand and (profile := profile_for(ask, gpu.on_demand)):
            return gpu.on_demand.most_of(profile)
        return gpu.offer.replicas if ask.offer else 1

    def free_places(gpu: Gpu) -> int:
        if gpu.on_demand and (profile := profile_for(ask, gpu.on_demand)):
            return min(places(gpu), len(profile.free_places(node.load(gpu).taken_slots(gpu))))
        free_mib = node.free_mib(gpu, bool(pieces[gpu].park_after_seconds))
        return min(places(gpu), free_mib // pieces[gpu].memory_mib)

    if (most := sum(map(places, gpus))) < ask.gpus:
        return Reason(
            Check.COUNT, most, f"there {'is' if most == 1 else 'are'} only {most} to choose from"
        )
    if all(needed_mib(ask, gpu) < SMALLEST_SLICE_MIB for gpu in gpus):
        largest = max(gpu.usable_mib for gpu in gpus)
        return Reason(
            Check.COUNT,
            largest,
            f"on a card of {largest} MiB that is under the smallest slice of "
            f"{SMALLEST_SLICE_MIB} MiB",
        )
    roomy = [gpu for gpu in pieces if free_places(gpu)]
    if (free := sum(map(free_places, roomy))) < ask.gpus:
        reason = _short_of_memory(wanted, gpus, node, free)
        unsold_mib = sum(gpu.unsold_mib for gpu in gpus)
        remark = f" ({unsold_mib} MiB is in use unbooked)" if unsold_mib else ""
        return reason._replace(
            message=reason.message + remark, blockers=node.holders_of_whole(gpus)
        )

    def count(cards: Iterable[Gpu]) -> int:
        return sum(map(free_places, cards))

    closed = [gpu for gpu in roomy if not node.is_open(gpu, domain)]
    roomy = [gpu for gpu in roomy if node.is_open(gpu, domain)]
    if count(roomy) < ask.gpus:
        return _of_another_domain(closed, domain, node)
    anti_affine = node.anti_affine_on(roomy) if node.anti_affine else ()
    roomy = [gpu for gpu in roomy if not node.is_barred(gpu)]
    if count(roomy) < ask.gpus:
        return Reason(Check.ISOLATION, -len(anti_affine), _ANTI_AFFINITY, blockers=anti_affine)
    idle = {gpu: max(0, 100 - node.load(gpu).compute_percent) for gpu in roomy}
    if count(gpu for gpu in roomy if idle[gpu] >= (pieces[gpu].compute_percent or 0)) < ask.gpus:
        most = sorted(idle.values())[-min(ask.gpus, len(idle))]
        return Reason(
            Check.COMPUTE,
            most,
            f"where that memory is free, the most compute that is free is {most}%",
        )
    if count(g for g in roomy if not mixes_modes(pieces[g], node.load(g), config)) < ask.gpus:
        return Reason(
            Check.ISOLATION,
            0,
            "there is room, but slices with and without a compute share do not share a card "
            "unless mixIsolationModes is on",
        )
    return _kept_apart(pieces[roomy[0]], node)


def _short_of_memory(
    wanted: ContainerRequest, gpus: list[Gpu], node: NodeInfo, free_places: int
) -> Reason:
    ask, parks = wanted.ask, bool(wanted.park_after_seconds)
    if cards := [gpu for gpu in gpus if gpu.on_demand]:
        return Reason(Check.MEMORY, free_places, _short_of_places(ask, cards, free_places))
    if ask.offer and any(gpu.offer.replicas > 1 or gpu.mig for gpu in gpus):
        total = sum(gpu.offer.replicas for gpu in gpus)
        return Reason(Check.MEMORY, free_places, f"{free_places} of {total} are free")
    if gpus[0].mig:
        sizes = sorted(gpu.usable_mib for gpu in gpus if not node.load(gpu).memory_mib)
        free = f"have {_some(sizes, ', ', _MOST_CARDS_SHOWN)} MiB" if sizes else "are none"
        return Reason(Check.MEMORY, free_places, f"the free MIG instances {free}, and {_FIXED}")
    gpu = sorted(gpus, key=lambda each: node.free_mib(each, parks))[-ask.gpus]
    free_mib = min(gpu.usable_mib, node.free_mib(gpu, parks))
    oversold = f", with the card oversold up to {gpu.oversell:g} times" * (
        parks and gpu.oversell > 1
    )
    where = "one card" if ask.gpus == 1 else f"each of {ask.gpus} cards"
    size = "" if ask.memory_mib else f"that is {needed_mib(ask, gpu)} MiB, and "
    if ask.takes_card == "always":
        size = "that takes a whole card, and "
    text = f"{size}the most that is free on {where} is {free_mib} MiB{oversold}"
    return Reason(Check.MEMORY, free_mib, text)


def _short_of_places(ask: Ask, gpus: list[Gpu], free_places: int) -> str:
    cards = [gpu.on_demand for gpu in gpus if gpu.on_demand]
    profile = next(filter(None, (profile_for(ask, card) for card in cards)), None)
    if profile is None:
        possible = [each for card in cards for each in card.possible]
        largest = max(possible, key=lambda each: (each.memory_mib, each.compute_slices))
        mib = largest.memory_mib
        return f"the largest MIG instance that can be made, {largest.name}, has {mib} MiB"
    text = f"no card has a free place for a {profile.name} instance"
    if free_places:
        text = f"there is room for only {free_places} with the profile {profile.name}"
    return text + " (an ended pod's instance is still there)" * any(card.stuck for card in cards)


def _of_another_domain(closed: list[Gpu], domain: str, node: NodeInfo) -> Reason:
    """Which domain is not said, since other tenants read this."""
    strangers = node.strangers(closed, domain)
    if not strangers:
        why = "a card must be scrubbed for this trust domain, and its last scrub did not succeed"
    elif any(is_between(given.trust_domain) for pod in strangers if (given := node.pods[pod])):
        why = "it is closed until the pods have ended whose namespace changed its trust domain"
    elif node.has_mps:
        why = "another trust domain is on the node, and an MPS node serves one at a time"
    else:
        why = "only on cards that another trust domain is using"
    return Reason(Check.ISOLATION, -len(strangers), f"there is room, but {why}", blockers=strangers)


def _kept_apart(piece: Slice, node: NodeInfo) -> Reason | None:
    opponents = tuple(sorted(node.opponents_of(piece)))
    if not opponents:
        return None
    theirs = "enforced slices" if piece.schedule_only else "schedule-only fractions"
    return Reason(
        Check.ENFORCEMENT,
        -len(opponents),
        f"there is room, but {len(opponents)} of the pods there have {theirs}, and schedule-only "
        "fractions never share a node with enforced slices",
        blockers=opponents,
    )
