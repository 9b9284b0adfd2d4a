"""Counts the lines of Python that a call runs, as a cost that no machine's speed changes."""

import sys

from aliquot.placement.filter.profile import profile_of


def steps(work):
    profile_of.cache_clear()  # Or the count would depend on which tests ran before.
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return count
