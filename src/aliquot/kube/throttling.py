"""Waits as the API server asks, when it answers 429."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")

# The API server asks for up to 32 s.
PATIENCE_SECONDS = 40.0
# A bind or an eviction that goes out later rests on a cache, or on a Lease, that may have changed.
DECISION_PATIENCE_SECONDS = 3.0


class Throttled(Exception):
    """The server was too busy to look at the call."""

    retry_after: float


async def retrying(call: Callable[[], Awaitable[T]], patience: float) -> T:
    """No attempt begins more than `patience` seconds after the first."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return await call()
        except Throttled as error:
            if time.monotonic() + error.retry_after > deadline:
                raise
            if patience == math.inf:
                log.warning("will try again in %g s: %s", error.retry_after, error)
            await asyncio.sleep(error.retry_after)


async def until_served(call: Callable[[], Awaitable[T]]) -> T:
    """For what a server cannot do without. Ending would only bring it back with more calls."""
    return await retrying(call, math.inf)
