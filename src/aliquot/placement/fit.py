"""Whether, and on which cards, a Request fits one node."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, combinations

from aliquot.model.assignment import Assignment, Slice
from aliquot.model.cards import conditions, slice_of
from aliquot.model.config import Config
from aliquot.model.grant import MAX_GPUS
from aliquot.model.inventory import Gpu
from aliquot.model.keys import SHARED_SUFFIX
from aliquot.model.request import Ask, Choice, ContainerRequest, Request
from aliquot.placement.ledger import NodeBooks
from aliquot.placement.load import IDLE, Load, pod_load
from aliquot.placement.policies import card_key
from aliquot.placement.topology import near_sets

# Packing several containers is bin packing. One awkward pod must not hold up the scheduler.
MOST_STEPS = 2000

Cards = tuple[Slice, ...]
CardCost = Callable[[Ask, Choice, Gpu, int], float]  # given the MiB that the card has free


def fit(
    request: Request,
    node: NodeBooks,
    config: Config,
    is_affordable: Callable[[Assignment], bool] = lambda _: True,
    card_cost: CardCost | None = None,
) -> Assignment | None:
    """`misfit.on_node` says why not. Without `card_cost`, `pack` picks cards as `binpack`."""
    if node.why_closed():
        return None
    return next(
        filter(is_affordable, _Search(request, node, config, card_cost).assignments()), None
    )


def offered_gpus(node: NodeBooks) -> list[Gpu]:
    return [gpu for gpu in node.gpus if not gpu.withheld and gpu.usable_mib > 0]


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


class _Search:
    """Depth first, with the hardest container first and each one's cards in order of preference."""

    def __init__(
        self, request: Request, node: NodeBooks, config: Config, card_cost: CardCost | None
    ) -> None:
        self._card_cost = None if request.choice.card_policy else card_cost
        self._node = node
        self._config = config
        self._choice = request.choice
        self._domain = request.trust_domain
        self._gpus = offered_gpus(node)
        if self._domain or node.may_refuse_unlabelled:
            self._gpus = [gpu for gpu in self._gpus if node.is_open(gpu, self._domain)]
        self._starting_order = [wanted.name for wanted in request.containers]
        largest = max((gpu.usable_mib for gpu in self._gpus), default=0)
        self._queue = sorted(
            request.containers, key=lambda c: (c.role == "init", -c.ask.memory_on(largest))
        )
        self._chosen: dict[str, Cards] = {}

    def assignments(self) -> Iterator[Assignment]:
        choices = [self._choices(self._queue[0])]
        for _ in range(MOST_STEPS + len(self._queue)):
            name = self._queue[len(choices) - 1].name
            self._chosen.pop(name, None)
            if choice := next(choices[-1], None):
                self._chosen[name] = choice
                if len(choices) < len(self._queue):
                    choices.append(self._choices(self._queue[len(choices)]))
                elif not _divided(slices := tuple(self._slices(self._chosen))):
                    yield Assignment(slices=slices, trust_domain=self._domain)
            elif len(choices) > 1:
                choices.pop()
            else:
                return

    def _slices(self, chosen: dict[str, Cards]) -> Iterator[Slice]:
        return (piece for name in self._starting_order for piece in chosen.get(name, ()))

    def _choices(self, wanted: ContainerRequest) -> Iterator[Cards]:
        ask, gpus = wanted.ask, self._gpus
        for condition in conditions(ask, self._choice):
            gpus = list(filter(condition.holds, gpus))
        # What each card has room for, as one replica, as two, and so on.
        rooms = [self._room(wanted, gpus, 1)]
        ranked = self._by_preference(wanted, [gpu for gpu in gpus if gpu.uuid in rooms[0]])
        sliced = ranked if ask.offer else []
        while len(rooms) < ask.gpus and (
            sliced := [g for g in sliced if g.uuid in rooms[-1] and g.offer.replicas > len(rooms)]
        ):
            rooms.append(self._room(wanted, sliced, len(rooms) + 1))
        sets: Iterable[list[Gpu]] = numa_groups(ranked, self._choice)
        # Replicas have an order of their own, and a plain init container keeps to its pod's cards.
        if ask.gpus > 1 and len(rooms) == 1 and wanted.role != "init":
            sets = chain((near for group in sets for near in near_sets(group, ask.gpus)), sets)
        groups = ([gpu.uuid for gpu in group] for group in sets)
        return chain.from_iterable(_spreads(wanted, uuids, rooms) for uuids in groups)

    def _room(self, wanted: ContainerRequest, gpus: list[Gpu], replicas: int) -> dict[str, Slice]:
        """Cards do not affect each other, so one trial with a slice on each tests them all."""
        trial = {gpu.uuid: piece for gpu in gpus if (piece := slice_of(wanted, gpu, replicas))}
        after = pod_load(self._slices(self._chosen | {wanted.name: tuple(trial.values())}))
        return {
            gpu.uuid: piece
            for gpu in gpus
            if (piece := trial.get(gpu.uuid))
            and self._node.load(gpu).beside(after[gpu.uuid]).fits(gpu)
            and not mixes_modes(piece, self._node.load(gpu), self._config)
            and not self._node.opponents_of(piece)
        }

    def _by_preference(self, wanted: ContainerRequest, gpus: list[Gpu]) -> list[Gpu]:
        own = pod_load(self._slices(self._chosen))
        policy = self._choice.card_policy or self._config.placement

        def key(gpu: Gpu) -> tuple[object, ...]:
            booked_mib = self._node.load(gpu).beside(own.get(gpu.uuid, IDLE)).memory_mib
            leaves_own_cards = wanted.role == "init" and gpu.uuid not in own
            size = gpu.usable_mib if self._choice.mig else 0
            free_mib = gpu.usable_mib - gpu.unsold_mib - booked_mib
            cost = (
                self._card_cost(wanted.ask, self._choice, gpu, free_mib) if self._card_cost else 0
            )
            return leaves_own_cards, size, cost, card_key(policy, gpu, booked_mib)

        return sorted(gpus, key=key)


def _spreads(
    wanted: ContainerRequest, uuids: list[str], rooms: list[dict[str, Slice]]
) -> Iterable[Cards]:
    """Replicas under the plain name go to distinct cards where they can, as the manifest may have
    been written for whole ones. Those that are called shared stay together."""
    count = wanted.ask.gpus
    apart = combinations([rooms[0][uuid] for uuid in uuids], count) if count <= MAX_GPUS else ()
    places = [(depth, uuid) for uuid in uuids for depth, room in enumerate(rooms) if uuid in room]
    if len(rooms) == 1 or len(places) < count:
        return apart
    together = [(rooms[-1][uuid],) for uuid in uuids if len(rooms) == count and uuid in rooms[-1]]
    is_shared = wanted.ask.offer.endswith(SHARED_SUFFIX)
    if not is_shared:
        places.sort(key=lambda place: place[0])
    replicas = Counter(uuid for _, uuid in places[:count])
    mixed = [tuple(rooms[n - 1][uuid] for uuid, n in replicas.items())] * (
        len(replicas) <= MAX_GPUS
    )
    return chain(together, mixed, apart) if is_shared else chain(apart, mixed, together)


def _divided(slices: Cards) -> bool:
    return any(s.schedule_only for s in slices) and any(s.needs_limiter for s in slices)
