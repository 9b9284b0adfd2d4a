"""How much of their memory eight A100s serve, with instances made on demand and fixed ones."""

import heapq
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from aliquot.model.config import Config
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.mig import usual_shapes
from aliquot.model.on_demand import MigProfile, OnDemand
from aliquot.model.quota import PodInfo
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.placement.placer import Placer

CARDS, CARD_MIB, LOAD = 8, 40960, 1.1
MIX = {"1g.5gb": 35, "2g.10gb": 25, "3g.20gb": 20, "4g.20gb": 10, "7g.40gb": 10}
REQUESTS, SEEDS, LEAST_GAIN = 10_000, 5, 1.15

_CARD = OnDemand.of(usual_shapes("A100", CARD_MIB), CARD_MIB)
_PROFILES = {each.name: each for each in _CARD.profiles if each.name in MIX}

Take = Callable[[MigProfile], Callable[[], object] | None]  # gives the way to leave again


class Arrival(NamedTuple):
    at: float
    stays: float
    profile: MigProfile


def arrivals(seed: int, requests: int = REQUESTS) -> list[Arrival]:
    """At random times, and with random stays that last 1 on average."""
    draw, now, found = random.Random(seed), 0.0, []
    mean_mib = statistics.fmean([_PROFILES[name].memory_mib for name in MIX], list(MIX.values()))
    for name in draw.choices(list(MIX), list(MIX.values()), k=requests):
        now += draw.expovariate(LOAD * CARDS * CARD_MIB / mean_mib)
        found.append(Arrival(now, draw.expovariate(1), _PROFILES[name]))
    return found


def served(requests: Sequence[Arrival], take: Take) -> float:
    """The memory-time that was asked for and given, as a part of all that the cards have."""
    leaving: list[tuple[float, int, Callable[[], object]]] = []
    total, end = 0.0, requests[-1].at
    for number, (at, stays, profile) in enumerate(requests):
        while leaving and leaving[0][0] <= at:
            heapq.heappop(leaving)[2]()
        if leave := take(profile):
            heapq.heappush(leaving, (at + stays, number, leave))
            total += profile.memory_mib * min(stays, end - at)
    return total / (end * CARDS * CARD_MIB)


def on_demand() -> Take:
    """The scheduler's own choice."""
    placer, numbers = Placer(Config()), count()
    cards = (Gpu(uuid=str(n), index=n, model="A100", memory_mib=CARD_MIB) for n in range(CARDS))
    placer.ledger.set_inventory("node", Inventory(gpus=tuple(c.handed_over(_CARD) for c in cards)))

    def take(profile: MigProfile) -> Callable[[], object] | None:
        wanted = ContainerRequest(name="main", form="offer", ask=Ask(offer=profile.resource))
        pod = PodInfo(str(next(numbers)), "", Request(containers=(wanted,)))
        if (best := placer.best(pod, placer.survey(pod).among(["node"]))) is None:
            return None
        placer.book(pod, *best)
        return lambda: placer.release(pod.key)

    return take


def first_free_place() -> Take:
    taken = Counter[int]()

    def take(profile: MigProfile) -> Callable[[], object] | None:
        for card in range(CARDS):
            for place in profile.free_places(taken[card]):
                taken[card] += place.tally
                return lambda: taken.subtract({card: place.tally})
        return None

    return take


def fixed(layout: tuple[str, ...], may_be_larger: bool) -> Take:
    """Every card has this layout."""
    free = Counter(layout * CARDS)

    def take(profile: MigProfile) -> Callable[[], object] | None:
        names = list(MIX)[list(MIX).index(profile.name) :] if may_be_larger else [profile.name]
        if (name := next((name for name in names if free[name]), None)) is None:
            return None
        free[name] -= 1
        return lambda: free.update([name])

    return take


def layouts(taken: int = 0, least: int = 0) -> Iterator[tuple[str, ...]]:
    """Those to which nothing can be added."""
    places = [place for each in _PROFILES.values() for place in each.free_places(taken)]
    if not places:
        yield ()
    for place in (place for place in places if place.start >= least):
        for rest in layouts(taken + place.tally, place.start + place.size):
            yield tuple(sorted((place.profile, *rest), reverse=True))


def mig_on_demand(seeds: int = SEEDS, requests: int = REQUESTS) -> tuple[list[list[str]], bool]:
    draws = [arrivals(seed, requests) for seed in range(seeds)]

    def mean(policy: Callable[..., Take], *settings: object) -> float:
        return statistics.fmean(served(each, policy(*settings)) for each in draws)

    def best_fixed(may_be_larger: bool) -> tuple[float, str]:
        return max((mean(fixed, each, may_be_larger), " + ".join(each)) for each in set(layouts()))

    ours, first = mean(on_demand), mean(first_free_place)
    (exact, exact_name), (larger, larger_name) = best_fixed(False), best_fixed(True)
    best = max(exact, larger)
    results = {
        f"the best fixed layout: {exact_name}": exact,
        f"the same, if a larger instance will do: {larger_name}": larger,
        "on demand, at the first free place": first,
        "on demand, as aliquot places them": ours,
    }
    rows = [["MIG ON EIGHT A100S", "MEMORY-TIME SERVED", "OVER THE BEST FIXED"]]
    rows += [[name, f"{part:.1%}", f"{part / best - 1:+.1%}"] for name, part in results.items()]
    return rows, ours >= LEAST_GAIN * best and ours > first
