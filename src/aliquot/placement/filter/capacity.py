"""Lower bounds of bin packing, which turn most nodes down without a search."""

from bisect import bisect_left
from collections.abc import Iterable
from heapq import nlargest
from itertools import accumulate
from operator import neg

_MOST_CUTS = 4


class Sizes:
    """Amounts of memory or compute that must all be on a node's cards at one time."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self._sizes = each = sorted(filter(None, sizes), reverse=True)
        self._sums = [0, *accumulate(each)]
        # Small sizes hide how badly the large ones fit, so those are also tested without them.
        drops = (n for n in range(1, len(each)) if each[n] < each[n - 1])
        cuts = nlargest(_MOST_CUTS, drops, key=lambda n: each[n - 1] / each[n])
        self._counts = [len(each), *cuts] if each else []

    def may_fit(self, gaps: list[int]) -> bool:
        """`gaps` has what is free on each card, the largest first. True promises nothing."""
        if self._sums[-1] > sum(gaps):
            return False
        return all(self._largest_may_fit(count, gaps) for count in self._counts)

    def _largest_may_fit(self, count: int, gaps: list[int]) -> bool:
        smallest, total = self._sizes[count - 1], self._sums[count]
        gaps = [gap for gap in gaps if gap >= smallest]
        if not gaps:
            return False
        # These leave no room for another on any card. At best they take the smallest gaps.
        alone = bisect_left(self._sizes, smallest - gaps[0], hi=count, key=neg)
        if alone > len(gaps):
            return False
        gaps = gaps[: len(gaps) - alone]
        places = sum(count - bisect_left(self._sums, total - gap) for gap in gaps)
        return places >= count - alone and sum(gaps) >= total - self._sums[alone]
