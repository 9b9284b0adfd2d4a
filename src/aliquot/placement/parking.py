"""Who is parked and who is woken on one card. The agent and `replay` both ask here."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aliquot.model.parking import State


class Timing(NamedTuple):
    idle_seconds: float = 1.0  # without a call, before it gives way to a waker
    least_stay_seconds: float = 10.0  # after a wake, so that two cannot keep swapping
    patience_seconds: float = 30.0  # of a waker, before a busy tenant gives way too


USUAL = Timing()


class Tenant(NamedTuple):
    key: str
    mib: int
    state: State  # RUNNING, PARKING, PARKED or WAKING
    park_after: float
    active_at: float = 0
    woken_at: float = 0
    wished_at: float | None = None  # since when a call has waited
    stays: bool = False  # It cannot be parked just now, or the driver hangs on it.


class Moves(NamedTuple):
    wake: str | None = None
    park: str | None = None
    insists: bool = False  # That tenant's calls do not call the park off.


def next_moves(
    tenants: Sequence[Tenant], room_mib: int, now: float, timing: Timing = USUAL
) -> Moves:
    """`room_mib` is what the slices that never park leave of the card.

    One park and one wake may be under way at a time. Wakers go in the order of their coming.
    """
    present = [each for each in tenants if each.state != State.PARKED]
    free_mib = room_mib - sum(each.mib for each in present)
    most_mib = room_mib - sum(each.mib for each in present if each.stays)
    wakers = (t for t in tenants if t.state == State.PARKED and t.mib <= most_mib)
    wishes = [(t.wished_at, t.key, t.mib) for t in wakers if t.wished_at is not None]
    wished_at, waker, needed_mib = min(wishes, default=(now, None, 0))
    under_way = {each.state for each in present if not each.stays}
    moves = Moves(waker if needed_mib <= free_mib and State.WAKING not in under_way else None)
    if State.PARKING in under_way:
        return moves
    running = [each for each in present if each.state == State.RUNNING and not each.stays]
    running.sort(key=lambda each: (each.active_at, each.woken_at, each.key))
    if free_mib < 0 and running:  # A slice has started or grown, and its room is due at once.
        return moves._replace(park=running[0].key, insists=True)
    leaving = [each for each in running if now >= each.active_at + each.park_after]
    if needed_mib > free_mib:
        settled = [each for each in running if now >= each.woken_at + timing.least_stay_seconds]
        leaving += (each for each in settled if now >= each.active_at + timing.idle_seconds)
        if settled and not leaving and now >= wished_at + timing.patience_seconds:
            longest = min(settled, key=lambda each: each.woken_at)
            return moves._replace(park=longest.key, insists=True)
    return moves._replace(park=leaving[0].key if leaving else None)


def turning_points(tenants: Sequence[Tenant], timing: Timing = USUAL) -> Iterator[float]:
    """The only times at which `next_moves` can change its answer for the same tenants."""
    for each in tenants:
        if each.state == State.RUNNING:
            yield each.active_at + each.park_after
            yield each.active_at + timing.idle_seconds
            yield each.woken_at + timing.least_stay_seconds
        elif each.wished_at is not None:
            yield each.wished_at + timing.patience_seconds
