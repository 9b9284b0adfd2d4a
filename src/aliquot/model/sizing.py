"""Which size to advise for a slice, and when."""

from aliquot.model.grant import SMALLEST_USEFUL_MIB

_STEP_MIB = 256
_MARGIN_PERCENT = 20
# A slice is far too large if a size with a margin would save this part of it, and this much.
SAVING_PERCENT = 40
SAVING_MIB = 1024
# A program that is still loading says nothing about its size.
ADVICE_AFTER_SECONDS = 600
# One that was already running may have its peak behind it.
ADVICE_AFTER_A_MISSED_START_SECONDS = 86400


def enough_mib(peak_mib: int) -> int:
    """A size with room for the limiter's headroom, and for a peak that was missed."""
    wanted = max(peak_mib * (100 + _MARGIN_PERCENT) // 100, peak_mib + 128, SMALLEST_USEFUL_MIB)
    return -(-wanted // _STEP_MIB) * _STEP_MIB


def if_far_smaller(size_mib: int, booked_mib: int) -> int | None:
    saves_much = booked_mib - size_mib >= max(SAVING_MIB, booked_mib * SAVING_PERCENT // 100)
    return size_mib if saves_much else None


def is_watched_enough(seconds: float, from_start: bool) -> bool:
    return seconds >= (ADVICE_AFTER_SECONDS if from_start else ADVICE_AFTER_A_MISSED_START_SECONDS)
