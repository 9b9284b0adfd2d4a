"""When a card is withheld for its health, and when it returns."""

from typing import NamedTuple

from aliquot.model.conditions import Condition, Reason, withheld
from aliquot.model.xids import APPLICATION_XIDS

LOST = withheld(Reason.GPU_LOST, "it is lost")
_NEEDS_RESET = withheld(Reason.GPU_FAULT, "the driver says that it needs a reset")

SETTLING_SECONDS = 5.0
# An older driver does not say whether a card needs a reset. It must stand empty for this long.
QUIET_SECONDS = 600.0


class Signs(NamedTuple):
    lost: bool = False
    xids: tuple[int, ...] = ()  # since the last look
    needs_reset: bool | None = None  # None if the driver does not say
    in_use: bool = False


class Trouble(NamedTuple):
    condition: Condition
    last_sign: float


def trouble_after(earlier: Trouble | None, signs: Signs, now: float) -> Trouble | None:
    fatal = next((f"Xid {xid}" for xid in signs.xids if xid not in APPLICATION_XIDS), None)
    was_lost = earlier and earlier.condition.reason == Reason.GPU_LOST
    if signs.lost and fatal:
        return Trouble(withheld(Reason.GPU_LOST, f"{LOST.message} ({fatal})"), now)
    if signs.lost:
        return Trouble(earlier.condition if earlier and was_lost else LOST, now)
    if fatal:
        return Trouble(withheld(Reason.GPU_FAULT, f"it had a fatal error ({fatal})"), now)
    if signs.needs_reset:
        return Trouble(earlier.condition if earlier else _NEEDS_RESET, now)
    if earlier is None:
        return None
    if signs.needs_reset is None and not was_lost:
        if signs.in_use:
            return earlier._replace(last_sign=now)
        return earlier if now - earlier.last_sign < QUIET_SECONDS else None
    return earlier if now - earlier.last_sign < SETTLING_SECONDS else None
