"""The search for cards of one node that hold all the containers of a Request."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from msgspec import structs

from aliquot.model.assignment import Assignment, Slice
from aliquot.model.cards import slice_of
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu
from aliquot.model.request import Ask, Choice, Request
from aliquot.placement.filter.cards import Card, Held, Pick, has_replicas, picks
from aliquot.placement.filter.effort import Effort
from aliquot.placement.filter.mig_card import MigCard
from aliquot.placement.filter.profile import Outline, Profile, Wanted, profile_of
from aliquot.placement.filter.topology import near_sets
from aliquot.placement.score.policies import card_key, oversold_by
from aliquot.placement.state.ledger import NodeInfo
from aliquot.placement.state.load import Load

CardCost = Callable[[Ask, Choice, Gpu, int], float]  # given the MiB that the card has free
Affordable = Callable[[Assignment], bool]


def find_cards(
    request: Request,
    node: NodeInfo,
    config: Config,
    is_affordable: Affordable | None,
    card_cost: CardCost | None,
    effort: Effort,
) -> Assignment | None:
    if node.why_closed():
        return None
    profile = profile_of(request)
    outline = profile.outline(node.layout)
    if not outline.is_possible:
        return None
    cards = _open_cards(profile, outline, node, config)
    if len(request.containers) > 1 and not (
        outline.may_fit([card.mib for card in cards])
        and outline.compute.may_fit(sorted((card.percent for card in cards), reverse=True))
    ):
        return None
    return _Search(profile, node, cards, config, is_affordable, card_cost).run(effort)


def mixes_modes(piece: Slice, others: Load, config: Config) -> bool:
    """A slice with no compute share could take the time that its neighbours have booked."""
    if config.mix_isolation_modes:
        return False
    return others.has_memory_only if piece.compute_percent else others.has_compute_share


def numa_groups(gpus: list[Gpu], choice: Choice) -> list[list[Gpu]]:
    """The sets from which one container's cards may come, in the order of their first cards."""
    groups: dict[int | None, list[Gpu]] = {}
    for gpu in gpus:
        groups.setdefault(gpu.numa_node if choice.one_numa_node else None, []).append(gpu)
    return list(groups.values())


def _open_cards(profile: Profile, outline: Outline, node: NodeInfo, config: Config) -> list[Card]:
    """Those that have something left, which some container of the pod may use."""
    domain, cards, seen = profile.request.trust_domain, [], set()
    minds_domains = domain or node.may_refuse_unlabelled
    parks = profile.request.parks
    wants_one = len(profile.wanted) == 1 and profile.wanted[0].container.ask.gpus == 1
    for gpu, kind in node.layout.offered:
        load = node.load(gpu)
        if load.room_mib(gpu, parks) < outline.smallest_mib or load.compute_percent > 100:
            continue
        if not profile.accepts_uuid(gpu) or (minds_domains and not node.is_open(gpu, domain)):
            continue
        if node.aversion and node.is_barred(gpu):
            continue
        if wants_one:  # Of alike cards, it would take the first.
            aversion = node.aversion.get(gpu.uuid)
            if (alike := (id(kind), load, gpu.unsold_mib, gpu.oversell, aversion)) in seen:
                continue
            seen.add(alike)
        if not all(mixes_modes(piece, load, config) for piece in outline.samples[kind]):
            cards.append((MigCard if gpu.on_demand else Card)(gpu, load, outline.pieces[kind]))
    return cards


class _Step(NamedTuple):
    wanted: Wanted
    slices: list[Slice]
    before: list[tuple[Card, int, int, int, int, Held]]  # each one's family, room and peak


class _Search:
    """Depth first, with the hardest container first and each one's cards in order of preference.

    A state from which nothing came is not entered again, whichever containers and cards led to it.
    """

    def __init__(
        self,
        profile: Profile,
        node: NodeInfo,
        cards: list[Card],
        config: Config,
        is_affordable: Affordable | None,
        card_cost: CardCost | None,
    ) -> None:
        self._profile = profile
        self._outline = profile.outline(node.layout)
        self._choice = profile.choice_of_kinds
        self._node = node
        self._cards = cards
        self._config = config
        self._is_affordable = is_affordable
        self._card_cost = None if self._choice.card_policy else card_cost
        self._steps: list[_Step] = []
        self._dead: set[object] = set()
        self._families: dict[object, int] = {}
        for card in cards:
            numa_node = card.gpu.numa_node if self._choice.one_numa_node else None
            # An init container runs before the others have taken anything.
            others = (card.mib, card.percent) if profile.has_init else None
            modes = card.load.has_memory_only, card.load.has_compute_share, card.load.slots
            aversion = node.aversion.get(card.gpu.uuid)
            card.family = self._family(id(card.pieces), numa_node, others, modes, aversion)

    def run(self, effort: Effort) -> Assignment | None:
        queue = self._outline.queue
        if effort.culprit and not self._fits_alone(effort.culprit):
            return None
        if not effort.may_search(len(queue)):
            effort.abandoned += 1
            return None
        first_try = backtracking = 0
        levels, given = [self._picks(queue[0])], None
        while levels and not given:
            effort.checkpoint()
            depth = len(levels) - 1
            if len(self._steps) > depth:
                self._undo()
            if (pick := next(levels[-1], None)) is None:
                self._dead.add(self._state())
                levels.pop()
                continue
            if backtracking >= effort.backtracking_left and depth < first_try:
                effort.abandoned += 1
                break
            if depth < first_try:
                backtracking += 1
            else:
                first_try += 1
            self._take(queue[depth], pick)
            if depth + 1 == len(queue):
                given = self._finish()
                backtracking += 0 if given else depth
            elif self._may_go_on():
                levels.append(self._picks(queue[depth + 1]))
                if depth + 1 == first_try and not self._goes_on(levels):
                    effort.culprit = queue[depth + 1]
                    break
        effort.note_search(first_try, backtracking, bool(given))
        return given

    def _goes_on(self, levels: list[Iterator[Pick]]) -> bool:
        """False if no other way to place the earlier containers can help the next one."""
        if pick := next(levels[-1], None):
            levels[-1] = chain([pick], levels[-1])
            return True
        return self._fits_alone(self._outline.queue[len(self._steps)])

    def _fits_alone(self, wanted: Wanted) -> bool:
        bare = [type(card)(card.gpu, card.load, card.pieces) for card in self._cards]
        room = self._room(wanted, bare)
        groups = self._numa_groups(list(room))
        return any(any(picks(wanted.container.ask, group, room)) for group in groups)

    def _family(self, *traits: object) -> int:
        return self._families.setdefault(traits, len(self._families))

    def _state(self) -> object:
        return len(self._steps), *sorted(card.state for card in self._cards)

    def _may_go_on(self) -> bool:
        if len(self._steps) < len(self._outline.rest):
            total, smallest = self._outline.rest[len(self._steps)]
            if sum(card.mib for card in self._cards if card.mib >= smallest) < total:
                return False
        return not self._dead or self._state() not in self._dead

    def _take(self, wanted: Wanted, pick: Pick) -> None:
        role = wanted.container.role
        before = [(c, c.family, c.mib, c.percent, c.peak_mib, c.held) for c, _ in pick]
        step = _Step(wanted, [], before)
        for card, replicas in pick:
            piece = slice_of(wanted.container, card.gpu, replicas)
            assert piece
            step.slices.append(piece)
            card.give(wanted, piece, replicas)
            # What is left does not show these, but an init container's room or a quota may.
            if self._profile.has_init and (
                role == "sidecar" or (role == "init" and self._is_affordable)
            ):
                card.family = self._family(card.family, wanted.position, replicas)
        self._steps.append(step)

    def _undo(self) -> None:
        for before in self._steps.pop().before:
            card = before[0]
            _, card.family, card.mib, card.percent, card.peak_mib, card.held = before

    def _finish(self) -> Assignment | None:
        steps = sorted(self._steps, key=lambda step: step.wanted.position)
        slices = tuple(
            each
            for wanted, pieces, before in steps
            for piece, (card, *_) in zip(pieces, before, strict=True)
            for each in card.slices_of(wanted, piece)
        )
        if any(s.schedule_only for s in slices) and any(s.needs_limiter for s in slices):
            return None
        if self._profile.request.parks:
            slices = _parking_together(slices)
        given = Assignment(slices=slices, trust_domain=self._profile.request.trust_domain)
        return given if not self._is_affordable or self._is_affordable(given) else None

    def _picks(self, wanted: Wanted) -> Iterator[Pick]:
        if self._steps and len(self._steps) == len(self._outline.rest):
            self._mark_sidecars()
        ask = wanted.container.ask
        room = self._room(wanted, self._cards)
        ranked = self._by_preference(wanted, list(room))
        groups: Iterable[list[Card]] = self._numa_groups(ranked)
        # Replicas have an order of their own, and a plain init container keeps to its pod's cards.
        if ask.gpus > 1 and not has_replicas(ask, ranked) and wanted.container.role != "init":
            near = _near_sets(groups, ask.gpus)
            if self._node.aversion:  # What the pod says that it prefers goes before links.
                least = self._aversion_to(ranked[: ask.gpus])
                near = (cards for cards in near if self._aversion_to(cards) <= least)
            groups = chain(near, groups)
        return chain.from_iterable(picks(ask, group, room) for group in groups)

    def _aversion_to(self, cards: list[Card]) -> float:
        return sum(self._node.aversion_to(card.gpu) for card in cards)

    def _mark_sidecars(self) -> None:
        """Comes before the first init container, when all the others have their cards."""
        held: dict[Card, list[tuple[int, int, int]]] = {card: [] for card in self._cards}
        for wanted, slices, before in self._steps:
            for piece, (card, *_) in zip(slices, before, strict=True):
                held[card].append((wanted.position, piece.memory_mib, piece.compute_percent or 0))
        for card, sidecars in held.items():
            card.mark_sidecars(sidecars)

    def _room(self, wanted: Wanted, cards: list[Card]) -> dict[Card, int]:
        """The cards that can take the container, and for how many replicas."""
        return {
            card: replicas
            for card in cards
            if (piece := card.pieces[wanted.variety])
            and (replicas := card.replicas_for(wanted, piece)) > 0
            and not mixes_modes(piece, card.load, self._config)
            and not self._node.opponents_of(piece)
        }

    def _numa_groups(self, cards: list[Card]) -> list[list[Card]]:
        if not self._choice.one_numa_node:
            return [cards]
        by_uuid = {card.gpu.uuid: card for card in cards}
        groups = numa_groups([card.gpu for card in cards], self._choice)
        return [[by_uuid[gpu.uuid] for gpu in group] for group in groups]

    def _by_preference(self, wanted: Wanted, cards: list[Card]) -> list[Card]:
        choice, ask = self._choice, wanted.container.ask
        policy = choice.card_policy or self._config.placement
        known: dict[object, tuple[object, ...]] = {}

        def key(card: Card) -> tuple[object, ...]:
            gpu, booked_mib = card.gpu, card.load.memory_mib + card.peak_mib
            leaves_own_cards = wanted.container.role == "init" and not card.peak_mib
            aversion = self._node.aversion.get(gpu.uuid, 0)
            lost = card.loss_by(wanted) if gpu.on_demand and policy != "spread" else 0
            alike = id(card.pieces), booked_mib, gpu.unsold_mib, leaves_own_cards, aversion, lost
            if alike not in known:
                piece = card.pieces[wanted.variety]
                size = piece.memory_mib if piece and choice.mig else 0
                free_mib = gpu.usable_mib - gpu.unsold_mib - booked_mib
                cost = self._card_cost(ask, choice, gpu, free_mib) if self._card_cost else 0
                by_policy = card_key(policy, gpu, booked_mib)
                beyond = oversold_by(gpu, booked_mib + (piece.memory_mib if piece else 0))
                known[alike] = leaves_own_cards, aversion, beyond, size, lost, cost, by_policy
            return known[alike]

        return sorted(cards, key=key)


def _parking_together(slices: tuple[Slice, ...]) -> tuple[Slice, ...]:
    """A pod that keeps one slice on a card is booked there for all of them."""
    fixed = {piece.uuid for piece in slices if not piece.park_after_seconds}
    kept = (structs.replace(s, park_after_seconds=None) if s.uuid in fixed else s for s in slices)
    return tuple(kept)


def _near_sets(groups: Iterable[list[Card]], count: int) -> Iterator[list[Card]]:
    for group in groups:
        by_uuid = {card.gpu.uuid: card for card in group}
        for near in near_sets([card.gpu for card in group], count):
            yield [by_uuid[gpu.uuid] for gpu in near]
