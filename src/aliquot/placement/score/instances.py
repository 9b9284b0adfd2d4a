"""Where on a card new MIG instances leave the most large ones possible."""

from functools import lru_cache

from aliquot.model.on_demand import MigPlace, OnDemand

_MOST_REMEMBERED = 4096

Arrangement = tuple[MigPlace, ...]


@lru_cache(_MOST_REMEMBERED)
def worth(card: OnDemand, taken: int) -> int:
    """Of the instances that could still be made. A larger one outweighs several smaller ones."""
    return sum(
        len(each.free_places(taken)) * (each.size + each.compute_slices) ** 3
        for each in card.profiles
    )


def loss(card: OnDemand, taken: int, added: int) -> int:
    """Both are tallies."""
    return worth(card, taken) - worth(card, taken + added)


@lru_cache(_MOST_REMEMBERED)
def arrange(card: OnDemand, taken: int, profiles: tuple[str, ...]) -> Arrangement | None:
    """The best places for all of these profiles, in their order. None if they do not fit."""
    if not profiles:
        return ()
    first = next(each for each in card.profiles if each.name == profiles[0])
    ways = (
        (place, *rest)
        for place in first.free_places(taken)
        if (rest := arrange(card, taken + place.tally, profiles[1:])) is not None
    )
    return min(ways, key=lambda way: loss(card, taken, tally_in(way)), default=None)


def tally_in(places: Arrangement) -> int:
    return sum(place.tally for place in places)
