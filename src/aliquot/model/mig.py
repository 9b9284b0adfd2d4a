"""MIG profiles, for cards that are described and not read from a driver."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from aliquot.model.chips import COMPUTE_SLICES
from aliquot.model.errors import BadInputError
from aliquot.model.quantity import MIB_PER_GIB, SMALLEST_SLICE_MIB

_PROFILE = re.compile(r"(([1-7])g\.([1-9][0-9]{0,2})gb(?:\+[a-z.]{1,10})?)(?::([1-9][0-9]{2,6}))?")
# What an A100 leaves of each nominal size. Other sizes are estimated at 95%.
_MIB_OF_GB = {5: 4864, 10: 9856, 20: 19968, 40: 40192}


class Profile(NamedTuple):
    name: str
    compute_slices: int
    memory_mib: int


def parse_layout(texts: Iterable[str], card_mib: int) -> list[Profile]:
    """Each text is a profile such as `3g.20gb`, which may be followed by `:MIB`."""
    layout = [_parse_profile(text.strip()) for text in texts]
    slices = sum(profile.compute_slices for profile in layout)
    if slices > COMPUTE_SLICES:
        raise BadInputError(
            f"these instances take {slices}g, and a card has {COMPUTE_SLICES}g; remove some"
        )
    memory_mib = sum(profile.memory_mib for profile in layout)
    if memory_mib > card_mib:
        raise BadInputError(
            f"these instances take {memory_mib} MiB, and the card has {card_mib}; remove some, "
            "or give their real sizes, as in 3g.20gb:19968"
        )
    return layout


def _parse_profile(text: str) -> Profile:
    match = _PROFILE.fullmatch(text)
    if not match:
        raise BadInputError(f"{text[:40]!r} is no MIG profile; write one like 3g.20gb")
    name, slices, gigabytes, given_mib = match.groups()
    estimate = int(gigabytes) * MIB_PER_GIB * 95 // 100 // SMALLEST_SLICE_MIB * SMALLEST_SLICE_MIB
    return Profile(name, int(slices), int(given_mib or _MIB_OF_GB.get(int(gigabytes), estimate)))
