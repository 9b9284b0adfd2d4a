"""When a card is withdrawn, and when it returns."""

from typing import NamedTuple

# A program's own faults, which leave the GPU healthy.
APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})
PROGRAM_FAULTS = APPLICATION_XIDS - {45}  # That one is the clean-up after a kill.

LOST = "it is lost"

SETTLING_SECONDS = 5.0
# An older driver does not say whether a card needs a reset. It must stand empty for this long.
QUIET_SECONDS = 600.0


class Signs(NamedTuple):
    lost: bool = False
    xids: tuple[int, ...] = ()  # since the last look
    needs_reset: bool | None = None  # None if the driver does not say
    in_use: bool = False


class Trouble(NamedTuple):
    reason: str
    last_sign: float
    was_lost: bool = False


def trouble_after(earlier: Trouble | None, signs: Signs, now: float) -> Trouble | None:
    fatal = next((f"Xid {xid}" for xid in signs.xids if xid not in APPLICATION_XIDS), None)
    if signs.lost:
        reason = earlier.reason if earlier and earlier.was_lost and not fatal else None
        return Trouble(reason or LOST + f" ({fatal})" * bool(fatal), now, was_lost=True)
    if fatal:
        return Trouble(f"it had a fatal error ({fatal})", now)
    if signs.needs_reset:
        return (earlier or Trouble("the driver says that it needs a reset", now))._replace(
            last_sign=now
        )
    if earlier is None:
        return None
    if signs.needs_reset is None and not earlier.was_lost:
        if signs.in_use:
            return earlier._replace(last_sign=now)
        return earlier if now - earlier.last_sign < QUIET_SECONDS else None
    return earlier if now - earlier.last_sign < SETTLING_SECONDS else None
