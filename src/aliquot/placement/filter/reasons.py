"""Why a Request does not fit, in the words that events, `why` and `plan` all use."""

from collections.abc import Hashable, Iterable
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from aliquot.model.assignment import Slice
from aliquot.model.cards import conditions, needed_mib, slice_of
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu
from aliquot.model.keys import MIG_PREFIX
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.model.trust import is_between
from aliquot.placement.filter.effort import Checkpoint, no_deadline
from aliquot.placement.filter.fit import mixes_modes, numa_groups, offered_gpus
from aliquot.placement.filter.profile import profile_of
from aliquot.placement.state.ledger import NodeBooks


class Misfit(NamedTuple):
    nearness: tuple[int, int]  # how many tests the node passed, and how well it failed the next
    reason: str
    container: str = ""  # empty if the reason holds for any pod
    blockers: tuple[str, ...] = ()  # pods, by their keys in the ledger
    outsiders: tuple[str, ...] = ()  # pods of another plugin, by name

    @property
    def each_fits_alone(self) -> bool:
        return self.nearness[0] == _TOGETHER

    def as_text(self, request: Request) -> str:
        ask = next((each.ask for each in request.containers if each.name == self.container), None)
        return f"container {self.container} wants {ask}; {self.reason}" if ask else self.reason


class Explanation(NamedTuple):
    text: str
    cause: str  # one word, for the metrics


# By the number of tests passed.
_CAUSES = (
    *["unavailable"] * 2,
    *["no-such-gpu"] * 3,
    "memory",
    "compute",
    *["isolation"] * 2,
    "memory",
)
_TOGETHER = len(_CAUSES) - 1
_MOST_ASKS_SHOWN = 4
_MOST_CARDS_SHOWN = 16


def explain(
    request: Request,
    nodes: Iterable[NodeBooks],
    config: Config,
    known: dict[Hashable, tuple[int, int]] | None = None,
    checkpoint: Checkpoint = no_deadline,
) -> Explanation:
    """Describes the node that came nearest. It names no pod, since other tenants read this.

    `known` keeps the nearness of each sort of node for the next time.
    """
    profile = profile_of(request)
    unalike: dict[Hashable, NodeBooks] = {}
    # The scheduler lists nodes in any order, and patches the pod whenever the text changes.
    for node in sorted(nodes, key=attrgetter("name")):
        unalike.setdefault(profile.signature(node), node)
    if not unalike:
        return Explanation("no node has GPUs", _CAUSES[0])
    order, known = list(unalike), {} if known is None else known
    if len(request.containers) > 1:
        order.sort(key=lambda signature: -_all_free_mib(request, unalike[signature]))
    suspects, misfits, tried = list(profile.hardest), {}, []
    for signature in order:
        if signature not in known:
            checkpoint()
            misfits[signature] = _first_obstacle(request, suspects, unalike[signature], config)
            known[signature] = misfits[signature].nearness
        tried.append(signature)
        if known[signature][0] == _TOGETHER and len(request.containers) > 1:
            break  # The others have less that is free.
    nearest = max(tried, key=known.__getitem__)
    node = unalike[nearest]
    misfit = misfits.get(nearest) or _first_obstacle(request, suspects, node, config)
    return Explanation(
        f"{misfit.as_text(request)}, on node {node.name}", _CAUSES[misfit.nearness[0]]
    )


def on_node(request: Request, node: NodeBooks, config: Config) -> Misfit:
    """For a Request that `fit` has turned down."""
    misfit = _first_obstacle(request, list(profile_of(request).hardest), node, config)
    outsiders = tuple(dict.fromkeys(pod for gpu in node.gpus for pod in gpu.held_by))
    return misfit._replace(outsiders=outsiders)


def _first_obstacle(
    request: Request, suspects: list[ContainerRequest], node: NodeBooks, config: Config
) -> Misfit:
    """A container that fails moves to the front of `suspects`, as it may on the next node too."""
    if closed := node.why_closed():
        return Misfit((0, len(node.gpus)), f"no GPU pod is placed, because {closed}")
    gpus = offered_gpus(node)
    if not gpus:
        why = next((f" ({gpu.withheld})" for gpu in node.gpus if gpu.withheld), "")
        return Misfit((1, len(node.gpus)), f"no GPU is on offer{why}")
    for position, wanted in enumerate(suspects):
        if misfit := _alone(wanted, request, node, config):
            suspects.insert(0, suspects.pop(position))
            return misfit._replace(container=wanted.name)
    free = sorted(_free_mib(request, node), reverse=True)
    return Misfit(
        (_TOGETHER, sum(free)),
        f"the containers want {_all_asks(request)}, which do not fit together; the most that is "
        f"free is {_some(list(map(str, free)), ' + ', _MOST_CARDS_SHOWN)} MiB"
        + " on cards open to its trust domain"
        * (len(free) < len(gpus)),
    )


def _free_mib(request: Request, node: NodeBooks) -> list[int]:
    domain, gpus = request.trust_domain, offered_gpus(node)
    if domain or node.may_refuse_unlabelled:
        gpus = [gpu for gpu in gpus if node.is_open(gpu, domain)]
    return list(map(node.free_mib, gpus))


def _all_free_mib(request: Request, node: NodeBooks) -> int:
    minds_domains = request.trust_domain or node.may_refuse_unlabelled
    return sum(_free_mib(request, node)) if minds_domains else node.all_free_mib


def _all_asks(request: Request) -> str:
    if len(request.containers) <= _MOST_ASKS_SHOWN:
        return " and ".join(str(wanted.ask) for wanted in request.containers)
    asks = profile_of(request).asks
    shown = islice(asks.items(), _MOST_ASKS_SHOWN + 1)
    texts = [f"{ask} ({count} times)" if count > 1 else str(ask) for ask, count in shown]
    return _some(texts, " and ", _MOST_ASKS_SHOWN)


def _some(texts: list[str], joint: str, most: int) -> str:
    """A refusal's text is sent once for every node."""
    return joint.join(texts if len(texts) <= most else [*texts[:most], "more"])


def _alone(
    wanted: ContainerRequest, request: Request, node: NodeBooks, config: Config
) -> Misfit | None:
    ask, choice, gpus = wanted.ask, request.choice, offered_gpus(node)
    for passed, condition in enumerate(conditions(ask, choice)):
        before, gpus = gpus, list(filter(condition.holds, gpus))
        if not gpus:
            has_instead = ask.offer and not any(g.offer.resource == ask.offer for g in before)
            instead = _on_offer_instead(ask, before) if has_instead else ""
            kinship = ask.offer.startswith(MIG_PREFIX) and any(gpu.mig for gpu in before)
            return Misfit((2, 2 * passed + kinship), condition.lack + instead)
    misfits = []
    for group in numa_groups(gpus, choice):
        if not (misfit := _among(wanted, request.trust_domain, group, node, config)):
            return None
        misfits.append(misfit)
    best = max(misfits, key=lambda misfit: misfit.nearness)
    if len(misfits) > 1:
        return best._replace(reason=f"within one NUMA node, {best.reason}")
    return best


def _on_offer_instead(ask: Ask, gpus: list[Gpu]) -> str:
    names = sorted({gpu.offer.resource for gpu in gpus} - {""})
    text = f", only {' and '.join(names)}" if names else ""
    if any(not gpu.offer.resource for gpu in gpus):
        return f"{text}; MIG instances have no name while migStrategy is none"
    return text + "; aliquot does not reconfigure MIG" * ask.offer.startswith(MIG_PREFIX)


def _among(
    wanted: ContainerRequest, domain: str, gpus: list[Gpu], node: NodeBooks, config: Config
) -> Misfit | None:
    ask = wanted.ask
    pieces = {gpu: piece for gpu in gpus if (piece := slice_of(wanted, gpu))}

    def places(gpu: Gpu) -> int:
        return gpu.offer.replicas if ask.offer else 1

    def free_places(gpu: Gpu) -> int:
        return min(places(gpu), node.free_mib(gpu) // pieces[gpu].memory_mib)

    if (most := sum(map(places, gpus))) < ask.gpus:
        return Misfit((3, most), f"there {'is' if most == 1 else 'are'} only {most} to choose from")
    if all(needed_mib(ask, gpu) < SMALLEST_SLICE_MIB for gpu in gpus):
        largest = max(gpu.usable_mib for gpu in gpus)
        return Misfit(
            (3, largest),
            f"on a card of {largest} MiB that is under the smallest slice of "
            f"{SMALLEST_SLICE_MIB} MiB",
        )
    roomy = [gpu for gpu in pieces if free_places(gpu)]
    if (free := sum(map(free_places, roomy))) < ask.gpus:
        misfit = _short_of_memory(ask, gpus, node, free)
        if unsold_mib := sum(gpu.unsold_mib for gpu in gpus):
            misfit = misfit._replace(
                reason=f"{misfit.reason} ({unsold_mib} MiB is in use unbooked)"
            )
        return misfit._replace(blockers=node.holders_of_whole(gpus))

    def count(cards: Iterable[Gpu]) -> int:
        return sum(map(free_places, cards))

    closed = [gpu for gpu in roomy if not node.is_open(gpu, domain)]
    roomy = [gpu for gpu in roomy if node.is_open(gpu, domain)]
    if count(roomy) < ask.gpus:
        return _of_another_domain(closed, domain, node)
    idle = {gpu: max(0, 100 - node.load(gpu).compute_percent) for gpu in roomy}
    if count(gpu for gpu in roomy if idle[gpu] >= (pieces[gpu].compute_percent or 0)) < ask.gpus:
        most = sorted(idle.values())[-min(ask.gpus, len(idle))]
        return Misfit(
            (6, most), f"where that memory is free, the most compute that is free is {most}%"
        )
    if count(g for g in roomy if not mixes_modes(pieces[g], node.load(g), config)) < ask.gpus:
        return Misfit(
            (7, 0),
            "there is room, but slices with and without a compute share do not share a card "
            "unless mixIsolationModes is on",
        )
    return _kept_apart(pieces[roomy[0]], node)


def _short_of_memory(ask: Ask, gpus: list[Gpu], node: NodeBooks, free_places: int) -> Misfit:
    if ask.offer and any(gpu.offer.replicas > 1 or gpu.mig for gpu in gpus):
        total = sum(gpu.offer.replicas for gpu in gpus)
        return Misfit((5, free_places), f"{free_places} of {total} are free")
    if gpus[0].mig:
        sizes = sorted(gpu.usable_mib for gpu in gpus if not node.load(gpu).memory_mib)
        free = (
            f"have {_some(list(map(str, sizes)), ', ', _MOST_CARDS_SHOWN)} MiB"
            if sizes
            else "are none"
        )
        return Misfit(
            (5, free_places), f"the free MIG instances {free}, and aliquot does not reconfigure MIG"
        )
    gpu = sorted(gpus, key=node.free_mib)[-ask.gpus]
    where = "one card" if ask.gpus == 1 else f"each of {ask.gpus} cards"
    size = "" if ask.memory_mib else f"that is {needed_mib(ask, gpu)} MiB, and "
    if ask.takes_card == "always":
        size = "that takes a whole card, and "
    return Misfit(
        (5, node.free_mib(gpu)),
        f"{size}the most that is free on {where} is {node.free_mib(gpu)} MiB",
    )


def _of_another_domain(closed: list[Gpu], domain: str, node: NodeBooks) -> Misfit:
    """Which domain is not said, since other tenants read this."""
    strangers = node.strangers(closed, domain)
    if not strangers:
        reason = "a card must be scrubbed for this trust domain, and its last scrub did not succeed"
    elif any(is_between(given.trust_domain) for pod in strangers if (given := node.pods[pod])):
        reason = "it is closed until the pods have ended whose namespace changed its trust domain"
    elif node.has_mps:
        reason = "another trust domain is on the node, and an MPS node serves one at a time"
    else:
        reason = "only on cards that another trust domain is using"
    return Misfit((7, -len(strangers)), f"there is room, but {reason}", blockers=strangers)


def _kept_apart(piece: Slice, node: NodeBooks) -> Misfit | None:
    opponents = tuple(sorted(node.opponents_of(piece)))
    if not opponents:
        return None
    theirs = "enforced slices" if piece.schedule_only else "schedule-only fractions"
    return Misfit(
        (8, -len(opponents)),
        f"there is room, but {len(opponents)} of the pods there have {theirs}, and schedule-only "
        "fractions never share a node with enforced slices",
        blockers=opponents,
    )
