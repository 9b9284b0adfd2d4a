"""What is worked out once for a Request, however many nodes it is tried on."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

from aliquot.model.assignment import Slice
from aliquot.model.cards import conditions, slice_of
from aliquot.model.grant import MAX_GPUS
from aliquot.model.inventory import Gpu
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.placement.filter.capacity import Sizes
from aliquot.placement.state.layout import Kind, Layout
from aliquot.placement.state.ledger import NodeInfo
from aliquot.placement.state.load import Load, load_of

_MOST_PROFILES = 128
_MOST_OUTLINES = 64  # for each


class Wanted(NamedTuple):
    container: ContainerRequest
    position: int  # in the order of starting
    variety: int  # Containers of one variety get the same slices.


class Profile:
    def __init__(self, request: Request) -> None:
        self.request = request
        numbers: dict[object, int] = {}
        self.wanted = [
            Wanted(c, n, numbers.setdefault((c.ask, c.enforced, c.schedule_only), len(numbers)))
            for n, c in enumerate(request.containers)
        ]
        firsts = {each.variety: each.container for each in reversed(self.wanted)}
        self.varieties = [firsts[number] for number in range(len(firsts))]
        self.has_init = any(each.role == "init" for each in request.containers)
        choice = request.choice
        self._uuids, self._not_uuids = frozenset(choice.uuids), frozenset(choice.not_uuids)
        self._listed = self._uuids | self._not_uuids
        self.choice_of_kinds = choice.of_kinds()
        self._outlines: dict[frozenset[Kind], Outline] = {}

    def accepts_uuid(self, gpu: Gpu) -> bool:
        return gpu.uuid not in self._not_uuids and (not self._uuids or gpu.uuid in self._uuids)

    def signature(self, node: NodeInfo) -> Hashable:
        """Nodes that are alike in this give the Request the same answer."""
        return (node.signature, self.accepted(node.layout)) if self._listed else node.signature

    def accepted(self, layout: Layout) -> tuple[bool, ...]:
        """Which of its cards the lists of UUIDs accept. Empty if they name none of them."""
        if self._listed.isdisjoint(layout.uuids):
            return ()
        return tuple(map(self.accepts_uuid, layout.gpus))

    def outline(self, layout: Layout) -> "Outline":
        if (outline := self._outlines.get(layout.kinds)) is None:
            if len(self._outlines) >= _MOST_OUTLINES:
                self._outlines.clear()
            cards = {kind: gpu for gpu, kind in layout.offered}
            pieces = {kind: self._pieces(gpu) for kind, gpu in cards.items()}
            outline = self._outlines[layout.kinds] = Outline(self, pieces, layout.largest_mib)
        return outline

    def options(self, kinds: Iterable[Gpu]) -> list[list[Slice]] | None:
        """For each container, the slices that these cards could give. None if one gets nothing."""
        by_kind = [self._pieces(gpu) for gpu in kinds if gpu.usable_mib > 0]
        by_variety = [list(filter(None, each)) for each in zip(*by_kind, strict=True)]
        if not by_variety or not all(by_variety):
            return None
        return [by_variety[wanted.variety] for wanted in self.wanted]

    @cached_property
    def asks(self) -> Counter[Ask]:
        return Counter(each.ask for each in self.request.containers)

    @cached_property
    def hardest(self) -> list[ContainerRequest]:
        """In starting order. A node that could take each of these alone could take any other."""
        kept, most_compute = set(), dict[object, int]()
        for each in sorted(self.varieties, key=_amounts, reverse=True):
            ask, (_, compute) = each.ask, _amounts(each)
            is_plain = ask.memory_mib and ask.takes_card == "never"
            family = (ask.gpus, bool(compute), each.enforced, ask.selectors) if is_plain else each
            if compute > most_compute.get(family, -1):
                most_compute[family] = compute
                kept.add(each.name)
        return [each for each in self.varieties if each.name in kept]

    def _pieces(self, gpu: Gpu) -> list[Slice | None]:
        """Of all that a container asks, the conditions on a card read only these things."""
        accepted: dict[object, bool] = {}
        pieces = []
        for each in self.varieties:
            ask = each.ask
            key = ask.offer, ask.gpus > 1, ask.gpus > MAX_GPUS, ask.selectors
            if key not in accepted:
                accepted[key] = all(
                    test.holds(gpu) for test in conditions(ask, self.choice_of_kinds)
                )
            pieces.append(slice_of(each, gpu) if accepted[key] else None)
        return pieces


def _amounts(wanted: ContainerRequest) -> tuple[int, int]:
    return wanted.ask.memory_mib or 0, wanted.ask.compute_percent or 0


class Outline:
    """A Request on the nodes that have certain kinds of card."""

    def __init__(
        self, profile: Profile, pieces: Mapping[Kind, list[Slice | None]], largest_mib: int
    ) -> None:
        self.pieces = pieces  # of each kind, the slice for each variety
        # The hardest container comes first, and those that run alone come last.
        self.queue = sorted(
            profile.wanted,
            key=lambda w: (w.container.role == "init", -w.container.ask.memory_on(largest_mib)),
        )
        possible = [list(filter(None, each)) for each in zip(*pieces.values(), strict=True)]
        self.is_possible = bool(possible) and all(possible)
        self.samples = {
            kind: list({bool(piece.compute_percent): piece for piece in each if piece}.values())
            for kind, each in pieces.items()
        }  # a slice with a compute share and one without, as far as there are any
        mib = [min((piece.memory_mib for piece in each), default=0) for each in possible]
        self.smallest_mib = min(mib, default=0)
        percent = [min((p.compute_percent or 0 for p in each), default=0) for each in possible]
        self._widths: dict[int, int] = {}  # the most that is needed of each of so many cards
        together = []
        for wanted in self.queue if self.is_possible else ():
            ask = wanted.container.ask
            width = 1 if ask.offer else ask.gpus
            self._widths[width] = max(self._widths.get(width, 0), mib[wanted.variety])
            if wanted.container.role != "init":
                together.append((mib[wanted.variety], percent[wanted.variety], ask.gpus))
        self._memory = Sizes(size for size, _, count in together for _ in range(count))
        self.compute = Sizes(size for _, size, count in together for _ in range(count))
        # By position in the queue: the sum and the smallest of the slices from there on.
        totals = accumulate(size * count for size, _, count in reversed(together))
        smallest = accumulate((size for size, _, _ in reversed(together)), min)
        self.rest = list(zip(totals, smallest, strict=True))[::-1]

    @cached_property
    def least_loads(self) -> dict[Kind, list[Load]]:
        """On each kind, those of the slices than which none takes less of both things."""
        least: dict[Kind, list[Load]] = {kind: [] for kind in self.pieces}
        for kind, loads in least.items():
            for load in sorted(map(load_of, filter(None, self.pieces[kind]))):
                if not loads or load.compute_percent < loads[-1].compute_percent:
                    loads.append(load)
        return least

    def may_fit(self, free_mib: list[int]) -> bool:
        """Given what is free on each card. True promises nothing."""
        gaps = sorted(free_mib, reverse=True)
        widths = self._widths.items()
        return (
            self.is_possible
            and all(width <= len(gaps) and mib <= gaps[width - 1] for width, mib in widths)
            and self._memory.may_fit(gaps)
        )


@lru_cache(_MOST_PROFILES)
def profile_of(request: Request) -> Profile:
    return Profile(request)
