"""Whether, and on which cards, a Request fits one node."""

from collections.abc import Iterator
from itertools import combinations

from aliquot.model.assignment import Assignment, Slice
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.request import ContainerRequest, Request
from aliquot.placement.ledger import NodeBooks
from aliquot.placement.load import IDLE, Load, pod_load
from aliquot.placement.policies import card_key

# Packing several containers is bin packing. One awkward pod must not hold up the scheduler.
MOST_STEPS = 2000


def fit(request: Request, node: NodeBooks, config: Config) -> Assignment | None:
    """`misfit.explain` says why not."""
    return None if node.why_closed() else _Search(request, node, config).run()


def offered_gpus(node: NodeBooks) -> list[Gpu]:
    return [gpu for gpu in node.gpus if not gpu.withheld and gpu.usable_mib > 0]


def mixes_modes(wanted: ContainerRequest, others: Load, config: Config) -> bool:
    """A slice with no compute share could take the time that its neighbours have booked."""
    if config.mix_isolation_modes:
        return False
    return others.has_memory_only if wanted.ask.compute_percent else others.has_compute_share


class _Search:
    """Depth first, with the hardest container first and each one's cards in order of preference."""

    def __init__(self, request: Request, node: NodeBooks, config: Config) -> None:
        self._node = node
        self._config = config
        self._gpus = offered_gpus(node)
        self._starting_order = [wanted.name for wanted in request.containers]
        largest = max((gpu.usable_mib for gpu in self._gpus), default=0)
        self._queue = sorted(
            request.containers, key=lambda c: (c.role == "init", -c.ask.memory_on(largest))
        )
        self._chosen: dict[str, tuple[Slice, ...]] = {}

    def run(self) -> Assignment | None:
        choices = [self._choices(self._queue[0])]
        for _ in range(MOST_STEPS + len(self._queue)):
            name = self._queue[len(choices) - 1].name
            self._chosen.pop(name, None)
            if choice := next(choices[-1], None):
                self._chosen[name] = choice
                if len(choices) == len(self._queue):
                    return Assignment(slices=tuple(self._slices(self._chosen)))
                choices.append(self._choices(self._queue[len(choices)]))
            elif len(choices) > 1:
                choices.pop()
            else:
                break
        return None

    def _slices(self, chosen: dict[str, tuple[Slice, ...]]) -> Iterator[Slice]:
        return (piece for name in self._starting_order for piece in chosen.get(name, ()))

    def _choices(self, wanted: ContainerRequest) -> Iterator[tuple[Slice, ...]]:
        # Cards do not affect each other, so one trial with a slice on every card tests them all.
        trial = tuple(_slice(wanted, gpu) for gpu in self._gpus)
        before = pod_load(self._slices(self._chosen))
        after = pod_load(self._slices(self._chosen | {wanted.name: trial}))
        ranked = []
        for gpu, piece in zip(self._gpus, trial, strict=True):
            others = self._node.load(gpu)
            if (
                piece.memory_mib >= SMALLEST_SLICE_MIB
                and others.beside(after[gpu.uuid]).fits(gpu)
                and not mixes_modes(wanted, others, self._config)
            ):
                booked_mib = others.beside(before.get(gpu.uuid, IDLE)).memory_mib
                leaves_own_cards = wanted.role == "init" and gpu.uuid not in before
                preference = card_key(self._config.placement, gpu, booked_mib)
                ranked.append(((leaves_own_cards, preference, gpu.index), piece))
        ranked.sort(key=lambda entry: entry[0])
        return combinations([piece for _, piece in ranked], wanted.ask.gpus)


def _slice(wanted: ContainerRequest, gpu: Gpu) -> Slice:
    return Slice(
        container=wanted.name,
        role=wanted.role,
        uuid=gpu.uuid,
        memory_mib=wanted.ask.memory_on(gpu.usable_mib),
        compute_percent=wanted.ask.compute_percent,
        whole=wanted.ask.whole,
        enforced=wanted.enforced,
    )
