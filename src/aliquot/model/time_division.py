"""How the slices on one card divide its time, and which of them go first."""

from collections.abc import Collection
from typing import NamedTuple

from aliquot.model.live import MOST_LISTED, WHOLE_CARD, Neighbour, status_id

# Slices without a share have this among them even when the shares come to 100.
_LEAST_LEFT = WHOLE_CARD // 100


class Member(NamedTuple):
    """A slice that has a status on the card."""

    status: str  # its name
    percent: int = 0
    priority: int = 0
    may_burst: bool = False
    is_fixed: bool = False  # Its limiter reads no live page.


class Part(NamedTuple):
    weight: int = 0  # With 0, it runs free.
    rank: int = 0


class Division(NamedTuple):
    parts: dict[str, Part]  # by status
    listed: tuple[Neighbour, ...] = ()
    unlisted_weight: int = 0

    @property
    def top_rank(self) -> int:
        return max((each.rank for each in self.listed), default=0)


def weight_alone(percent: int) -> int:
    """A share of 100 is no limit."""
    return percent * WHOLE_CARD // 100 if percent < 100 else 0


def divide(members: Collection[Member]) -> Division:
    """Those without a share divide what the shares leave. Of that, those with a rank have half."""
    ranks = _ranks(members)
    if len(members) < 2 or not (ranks or any(each.percent for each in members)):
        return Division({each.status: Part(weight_alone(each.percent)) for each in members})
    weights = {each.status: each.percent * WHOLE_CARD // 100 for each in members if each.percent}
    left = max(_LEAST_LEFT, WHOLE_CARD - sum(weights.values()))
    unshared = [each.status for each in members if not each.percent]
    ranked = [status for status in unshared if status in ranks]
    for status in ranked:
        weights[status] = max(1, left // len(unshared), left // 2 // len(ranked))
    left -= sum(weights[status] for status in ranked)
    unlisted_weight = max(1, left // max(1, len(unshared) - len(ranked)))

    parts = {
        each.status: Part(weights.get(each.status, unlisted_weight), ranks.get(each.status, 0))
        for each in members
    }
    listed = [
        Neighbour(status_id(each.status), *parts[each.status], _is_capped(each))
        for each in members
        if each.status in weights
    ]
    listed.sort(key=lambda each: (-each.rank, -each.weight, each.id))
    return Division(parts, tuple(listed[:MOST_LISTED]), unlisted_weight)


def _is_capped(member: Member) -> bool:
    return 0 < member.percent < 100 and not member.may_burst


def _ranks(members: Collection[Member]) -> dict[str, int]:
    """Of those above the card's lowest priority.

    A fixed limiter cannot give way, and would be charged for work that went first in its turn.
    """
    if any(each.is_fixed for each in members):
        return {}
    levels = sorted({each.priority for each in members})
    highest = sorted(members, key=lambda each: (-each.priority, each.status))[:MOST_LISTED]
    return {each.status: rank for each in highest if (rank := levels.index(each.priority))}
