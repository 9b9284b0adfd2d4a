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


class Shape(NamedTuple):
    """A profile, with the memory slots that it takes and those at which it may start."""

    name: str
    compute_slices: int
    memory_mib: int
    size: int
    starts: tuple[int, ...]


# Compute slices, memory slots and starts. The last of each is the whole card.
_OF_EIGHT = (
    (1, 1, (0, 1, 2, 3, 4, 5, 6)),
    (1, 2, (0, 2, 4, 6)),
    (2, 2, (0, 2, 4)),
    (3, 4, (0, 4)),
    (4, 4, (0,)),
    (7, 8, (0,)),
)
_OF_FOUR = (1, 1, (0, 1, 2, 3)), (2, 2, (0, 2)), (4, 4, (0,))
_GEOMETRIES = {r"\b(A[18]00|G?H[128]00|H20|G?B[23]00)\b": _OF_EIGHT, r"\bA30\b": _OF_FOUR}


def usual_shapes(model: str, total_mib: int) -> list[Shape]:
    geometry = next((g for name, g in _GEOMETRIES.items() if re.search(name, model, re.I)), None)
    if geometry is None:
        raise BadInputError(
            f"the MIG profiles of {model[:40]!r} are not known; name a model such as A30, A100, "
            "H100, H200 or B200"
        )
    gigabytes, all_slots = -(-total_mib // MIB_PER_GIB), geometry[-1][1]
    if not 20 <= gigabytes <= 999:
        raise BadInputError(f"no card with MIG has {total_mib} MiB; give the card's real size")
    shapes = []
    for slices, size, starts in geometry:
        profile = _parse_profile(f"{slices}g.{int(gigabytes * size / all_slots + 0.5)}gb")
        mib = min(profile.memory_mib, total_mib * size // all_slots)
        shapes.append(Shape(profile.name, slices, mib, size, starts))
    return shapes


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
