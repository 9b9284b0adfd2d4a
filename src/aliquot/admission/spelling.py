"""Finds the name that was probably meant."""

import difflib
from collections.abc import Callable, Sequence

LONGEST_KEY = 326  # that Kubernetes allows, in a quota


def nearest(
    word: str, known: Sequence[str], plain: Callable[[str], str] = str.lower, least: float = 0.85
) -> str | None:
    """Names are compared in their `plain` form. Of two that are alike in it, the first counts."""
    by_plain = {plain(name): name for name in reversed(known)}
    near = difflib.get_close_matches(plain(word[:LONGEST_KEY]), by_plain, 1, least)
    return by_plain[near[0]] if near else None
